"""Names the layers that lead to an output, and lists them as a recipe does."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from cnn_mr.graph.ops.layer import ALL, INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.importing.onnx.layers import Layer

# An id has up to 64 characters, and this leaves room for a prefix and a number.
_LONGEST_MODULE = 54


def as_recipe(last: Layer, keep_names: bool) -> tuple[list[dict[str, Any]], dict[str, Array], list[Layer]]:
    """The entries, their arrays, and the forms of the picture that they read."""
    needed, waiting = {last}, [last]
    while waiting:
        sources = set(waiting.pop().sources) - needed
        needed |= sources
        waiting += sources
    layers = sorted((layer for layer in needed if layer.type != INPUT), key=lambda layer: layer.number)
    ids, entries, arrays, previous = _ids(layers, keep_names), [], dict[str, Array](), INPUT
    for layer in layers:
        names = [ids.get(source, INPUT) for source in layer.sources]
        wiring = {} if names == [previous] else {"from": names}
        entries.append({"type": layer.type, "id": (previous := ids[layer]), **wiring, **layer.settings})
        parameters = layer.arrays
        if layer.type == "layer_norm":  # Ours always has both.
            parameters = {"weight": np.ones(layer.sizes["C"]), "bias": np.zeros(layer.sizes["C"])} | parameters
        arrays |= {f"{ids[layer]}/{name}": np.array(array, np.float32, order="C") for name, array in parameters.items()}
    return entries, arrays, list(needed.difference(layers))


def _ids(layers: list[Layer], keep_names: bool) -> dict[Layer, str]:
    """What a block does itself, such as its residual sum, is named after the block and its own type."""
    modules, ids, taken = sorted(layer.module for layer in layers), {}, {INPUT, ALL}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    # Layers with weights choose first, because fine-tuning matches those by their ids.
    for layer in sorted(layers, key=lambda layer: not layer.arrays):
        name = layer.module
        if not keep_names:
            has_children = bisect_left(modules, f"{name}.") < bisect_left(modules, f"{name}/")  # Slash follows dot.
            name = f"{name}.{layer.type}" if has_children else name
            name = name[-_LONGEST_MODULE:]
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
        name = name if not name or name[0].isalpha() else f"layer{name}"
        stem = f"{name[:59]}_" if name else layer.type
        numbered = (f"{stem}{number}" for number in numbers[stem])
        ids[layer] = name if name not in taken and 0 < len(name) <= 64 else next(n for n in numbered if n not in taken)
        taken.add(ids[layer])
    return ids
