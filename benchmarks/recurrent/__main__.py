"""Training steps of a GRU language model on one core, alternating between the forms."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.recurrent.step_by_step import unrolled
from benchmarks.timing import on_cores, spread
from cnn_mr.backends.native import NativeBackend
from cnn_mr.graph.calls import Call
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.ops.dense import StepDense
from cnn_mr.graph.ops.recurrent import Recurrent
from cnn_mr.graph.plan import Goal, Plan, backward_calls, compiled, forward_calls
from cnn_mr.graph.tensors import Shape, Vector
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers.adam import AdamW

ALPHABET, STEPS, SECONDS = 65, 100, 1
# Batch and units.
SIZES = [(32, 256), (32, 512), (32, 1024)]


def our_forms(batch: int, units: int) -> dict[str, Callable[[], float]]:
    """Each gives its characters a second. They are checked to give the same gradient first."""
    layers = [Recurrent(type="gru", units=units), StepDense(units="classes")]
    plan = Plan(Graph(layers, Shape(ALPHABET, 1, STEPS), ALPHABET), CrossEntropy(), batch, 1)
    labels = np.random.default_rng(0).integers(ALPHABET, size=(batch, STEPS))
    shown = (np.roll(labels, 1, axis=1)[:, None, None] == np.arange(ALPHABET)[:, None, None]).astype(np.float32)
    at_once, in_steps = NativeBackend(), NativeBackend()
    usual, lowered = unrolled(plan, in_steps), plan.lowered(Goal.TRAIN, mean=True)
    [decoupled] = compiled(plan, [*forward_calls(lowered)[1:], *backward_calls(lowered)])  # Without loading the batch.

    at_once.write_tensor(plan.input, shown)
    at_once.write(plan.labels, labels)
    for step in range(STEPS):
        in_steps.write_tensor(usual.inputs[step], shown[..., step : step + 1])
        in_steps.write(usual.labels[step], labels[:, step])

    def update(gradient: Vector) -> list[Call]:
        return Update(AdamW()).lower(plan.cursor, 1, plan.weights, gradient, plan.shares)[0]

    replays = {
        "decoupled": at_once.bind([*decoupled, *update(plan.gradient)]),
        "step by step": in_steps.bind([*usual.calls, *update(usual.gradient)]),
    }
    for backend, replay in zip((at_once, in_steps), replays.values(), strict=True):
        backend.write(plan.weights, plan.graph.initial_values(0).weights)
        backend.write(plan.cursor, np.array([0, batch]))
        replay(1)
    np.testing.assert_allclose(in_steps.read(usual.gradient) / STEPS, at_once.read(plan.gradient), rtol=0, atol=1e-6)

    def rate(replay: Callable[[int], None]) -> float:
        started, steps = time.perf_counter(), 0
        while time.perf_counter() - started < SECONDS:
            replay(1)
            steps += 1
        return steps * batch * STEPS / (time.perf_counter() - started)

    return {name: partial(rate, replay) for name, replay in replays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    command, pipe = [options.torch_python, Path(__file__).with_name("torch_peer.py")], subprocess.PIPE
    with on_cores(1), subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:

        def ask(*question: object) -> float:
            assert peer.stdout
            print(*question, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        for batch, units in SIZES:
            forms = our_forms(batch, units) | {
                f"PyTorch {module}": partial(ask, batch, units, module) for module in ("GRU", "GRUCell")
            }
            rounds = [[measure() for measure in forms.values()] for _ in range(options.rounds)]
            for name, rates in zip(forms, zip(*rounds, strict=True), strict=True):
                ratio = statistics.median(measured[0] for measured in rounds) / statistics.median(rates)
                print(f"batch {batch}, {units} units, {name}: {spread(rates)} characters/s; {ratio:.2f}×", flush=True)


if __name__ == "__main__":
    main()
