"""`make bench-masks`: training steps of MobileNetV3 with a pyramid on one core, and its gradients, against PyTorch.

Both sides start from the same weights, and take AdamW's steps on the same crops, which are in memory.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from benchmarks.pretrained.against_peers import KEEPING, NETWORKS, VARIANTS, fastest
from benchmarks.pretrained.turns import Contender, race
from cnn_mr.backends import BACKENDS
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.graph import Floats, Graph, Values, length
from cnn_mr.graph.losses import IGNORED, PixelCrossEntropy
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.tensors import Shape
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.models.pyramid import with_pyramid
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers.adam import AdamW

TRUNK, PEER = NETWORKS["mobilenet"][0], Path(__file__).parent / "pretrained" / "masks_peer.py"
BATCH, SIDE, CLASSES, LEARNING_RATE = 8, 256, 11, 1e-4
RACE_SECONDS, MOST_STEPS = 20, 10_000


class Steps:
    def __init__(self, statistics: str, dice: float) -> None:
        trunk = open_model(Configuration(None).storage.locate(TRUNK))
        layers, arrays = with_pyramid(trunk, TRUNK)
        shape, self._statistics = Shape(3, SIDE, SIDE), statistics
        parsed = TypeAdapter(list[AnyLayer]).validate_python(layers)
        self._graph = graph = Graph(parsed, shape, CLASSES, frozen_statistics=statistics == "frozen")
        self._values = graph.flat(graph.named(graph.initial_values(0)) | arrays)
        self._inputs = trunk.metadata.inputs.changed(shape=shape)
        self._loss = PixelCrossEntropy(alpha=tuple(np.linspace(0.5, 2, CLASSES).tolist()), dice=dice)
        random = np.random.default_rng(0)
        squares = random.choice([*range(CLASSES), IGNORED], (BATCH, 16, 16)).astype(np.uint8)
        masks = squares.repeat(SIDE // 16, 1).repeat(SIDE // 16, 2)
        pixels = random.integers(0, 64, (BATCH, *shape), np.uint8) + masks[:, None] % 12 * 16
        self._block = Block(None, lambda: pixels, np.arange(BATCH), masks, unaugmented(BATCH))

    def take(self) -> None:
        """As a contender of turns.py."""

        def blocks() -> Iterator[Block]:
            for samples in itertools.count(0, BATCH):
                yield self._block
                print(time.monotonic(), samples, flush=True)

        self._executor().train(self._values, blocks(), Update(AdamW(learning_rate=LEARNING_RATE)), np.ones(MOST_STEPS))

    def save(self, path: Path) -> None:
        """All that the peer needs."""
        images = self._block.images() * self._inputs.scale[:, None, None] + self._inputs.offset[:, None, None]
        given: dict[str, Any] = {"images": images.astype(np.float32), "masks": self._block.labels}
        given |= {"alpha": self._loss.alpha}
        given |= {"trunk": TRUNK, "dice": self._loss.dice, "statistics": self._statistics, "rate": LEARNING_RATE}
        np.savez(path, allow_pickle=False, **given, **self._named(self._values))

    def compare(self, path: Path) -> None:
        """With the loss and the gradients that the peer has stored."""
        gradient, tally = self._executor().differentiate(self._values, [self._block])
        with np.load(path) as theirs:
            named = self._named(self._values._replace(weights=gradient))
            names = [name for name in theirs if name != "loss"]
            assert sum(named[name].size for name in names) == gradient.size, "the two networks train other weights"
            errors = {name: length(named[name].ravel() - theirs[name].ravel()) for name in names}
            print(f"The loss is {tally.loss / tally.samples:.6f}, and PyTorch's {theirs['loss']:.6f}.")
        whole = length(gradient)
        # Live statistics cancel some gradients, which are then rounding noise.
        worst = max(errors[name] / max(length(named[name]), 1e-4 * whole) for name in names)
        share = length(np.array(list(errors.values()))) / whole
        print(f"The gradient differs by {share:.1e} of its length, and no parameter's by more than {worst:.1e}.")

    def _named(self, values: Values) -> dict[str, Floats]:
        """With the pyramid's layers numbered from 1, as the peer has them."""
        nodes, names = self._graph.nodes, dict[str, str]()
        for kind in ("conv", "layer_norm"):
            alike = (node for node in nodes if (node.entry, node.kind) == (nodes[-2].entry, kind))
            names |= {node.name: f"{kind}{number}" for number, node in enumerate(alike, 1)}
        named = ((name.split("/"), array) for name, array in self._graph.named(values).items())
        return {f"{names.get(layer, layer)}/{own}": array for (layer, own), array in named}

    def _executor(self) -> Executor:
        backend = BACKENDS["native"]().suited_to("float32", self._graph)
        return Executor(backend, self._graph, self._loss, self._inputs, BATCH, BATCH)


def measure(steps: Steps, python: str, variants: list[str], folder: Path) -> None:
    def pytorch(variant: str) -> Contender:
        return Contender([python, PEER, "train", given, *variant.split()], 1, KEEPING)

    steps.save(given := folder / "given.npz")
    subprocess.run([python, PEER, "differentiate", given, gradients := folder / "gradients.npz"], check=True)
    steps.compare(gradients)
    best = fastest("masks", variants, pytorch)
    sides = [Contender([sys.executable, "-m", "benchmarks.masks_speed", *sys.argv[1:], "--contend"]), pytorch(best)]
    ours, theirs = race({"ours": sides[0], "theirs": sides[1]}, RACE_SECONDS).values()
    print(
        f"masks, training: cnn-mr {ours:.1f}, PyTorch ({best}) {theirs:.1f} crops/s: {ours / theirs:.2f}×. "
        f"Peak memory {sides[0].peak_bytes / 1e6:,.0f} against {sides[1].peak_bytes / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable, help="with timm")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="of PyTorch, instead of trying all")
    parser.add_argument("--statistics", choices=("frozen", "live"), default="live")
    parser.add_argument("--dice", type=float, default=1.0)
    parser.add_argument("--contend", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    steps = Steps(options.statistics, options.dice)
    if options.contend:
        steps.take()
    else:
        with tempfile.TemporaryDirectory() as folder:
            measure(steps, options.torch_python, options.variant or list(VARIANTS), Path(folder))
