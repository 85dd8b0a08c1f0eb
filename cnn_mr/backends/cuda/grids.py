"""One kernel's launch: feature maps go on blocks, and neurons or weights on threads."""

import hashlib
import math
from typing import NamedTuple

from cnn_mr.backends.cuda import tiling
from cnn_mr.backends.cuda.tiling import Sizes
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Tensor, Vector

WARP = 32
THREADS = 256
NO_FUNCTION = -1
# The other two streams work beside a recurrence.
STREAMS = MAIN, AHEAD, BEHIND = range(3)
# Stands in for an operand that a kernel does not touch.
UNUSED = Vector("unused", 1)


class Launch(NamedTuple):
    """`definition` is the line that specialises the kernel for its shapes, if it is a template.

    It starts once its `stream`, and the streams that it comes `after`, have done all their earlier launches.
    """

    kernel: str
    blocks: int
    threads: int
    arguments: tuple[object, ...]
    definition: str = ""
    stream: int = MAIN
    after: tuple[int, ...] = ()


def product(problem: str, sizes: Sizes, *operands: object, add: bool = False, stream: int = MAIN) -> list[Launch]:
    """`operands` are those of `Operands` in kernels/product.cuh."""
    cut, results = tiling.choose(sizes), sizes.rows * math.ceil(sizes.columns / 4) * 4
    types = f"{problem}, {template('Tiling', *cut)}"
    partial = Vector(f"partial sums {stream}", cut.splits * results) if cut.splits > 1 else UNUSED

    def stage(name: str, blocks: int, threads: int) -> Launch:
        kernel = f"{problem.partition('<')[0]}_{name}_{hashlib.sha256(types.encode()).hexdigest()[:12]}"
        definition = f"SPECIALISE({kernel}, {name}, {types})"
        return Launch(kernel, blocks, threads, (*operands, partial, add), definition, stream)

    first = stage("first", cut.tiles(sizes) * cut.splits, cut.threads)
    return [first, stage("second", math.ceil(results / WARP), THREADS)] if cut.splits > 1 else [first]


def template(name: str, *parameters: int | str) -> str:
    return f"{name}<{', '.join(part if isinstance(part, str) else str(int(part)) for part in parameters)}>"


def conv_geometry(x: Tensor, y: Tensor, window: Window) -> str:
    return template("Conv", x.batch, *x.shape, *y.shape, *window)


def neurons_of(tensor: Tensor) -> int:
    """In one feature map of every sample."""
    return tensor.batch * tensor.shape.height * tensor.shape.width


def by_item(kernel: str, blocks: int, items: int, *arguments: object) -> Launch:
    """One thread for each of a block's `items`, in whole warps. Past THREADS, a thread takes several."""
    return Launch(kernel, blocks, min(THREADS, math.ceil(items / WARP) * WARP), arguments)


def by_channel(kernel: str, tensor: Tensor, *arguments: object) -> Launch:
    return by_item(kernel, tensor.batch * tensor.shape.channels, tensor.shape.height * tensor.shape.width, *arguments)


def by_weight(kernel: str, size: int, *arguments: object) -> Launch:
    return Launch(kernel, math.ceil(size / THREADS), THREADS, (*arguments, size))


def by_neuron(kernel: str, tensor: Tensor, *arguments: object) -> Launch:
    """A dense layer's neurons count as one feature map."""
    neurons = tensor.shape.height * tensor.shape.width
    neurons = neurons if neurons > 1 else tensor.shape.channels
    return by_item(kernel, tensor.batch * tensor.shape.size // neurons, neurons, *arguments, neurons)
