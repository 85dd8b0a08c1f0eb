"""Times every product of some networks with each tiling and several splits, beside what `tiling.choose` takes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.families import plan_of
from benchmarks.networks import CASES
from cnn_mr.backends import CudaBackend, Precision
from cnn_mr.backends.cuda import tiling
from cnn_mr.backends.cuda.grids import Product
from cnn_mr.backends.cuda.launch import Launch, Part
from cnn_mr.backends.cuda.steps import Step
from cnn_mr.backends.cuda.tiling import Sizes, Tiling
from cnn_mr.graph.calls import unfused
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.mapreduce.machine import usable_cores

Choice = tuple[Tiling, int]

NETWORKS: list[tuple[str, Precision]] = [
    ("resnet18", "bfloat16"),
    ("resnet50", "bfloat16"),
    ("mobilenetv3_large_100", "bfloat16"),
    ("resnet18", "float32"),
]
REPEATS = 5


def choices(sizes: Sizes) -> Iterator[Choice]:
    """Except those whose tiles would be mostly empty, or whose few blocks would take very long."""
    yield tiling.choose(sizes)
    for cut, splits in tiling.choices(sizes):
        is_filled = cut.rows < 2 * max(sizes.rows, 32) and cut.columns < 2 * max(sizes.columns, 32)
        if is_filled and sizes.terms < 20_000 * splits:
            yield cut, splits


def timed(plan: Plan, precision: Precision) -> list[dict[str, Any]]:
    """For each different product, how often it occurs and the microseconds of each choice, of which ours is first."""
    gpu, part = CudaBackend(usable_cores()).suited_to(precision), Part(plan.batch, 0, plan.batch)
    program, products = plan.program(Goal.DIFFERENTIATE, passes=gpu.compiled), dict[str, dict[str, Any]]()
    trials: dict[tuple[str, Choice], list[Launch]] = {}
    for step in unfused(program):
        if isinstance(step, Step) and isinstance(step.grid, Product):
            name, sizes = step.launches(part)[-1].kernel, step.grid.sizes_for(plan.batch)
            products.setdefault(name, {"kind": step.kernel.name, "sizes": sizes, "count": 0, "choices": []})
            products[name]["count"] += 1
            trials |= {(name, choice): step.grid.launches(step.whole, part, choice) for choice in choices(sizes)}
    gpu.capture(launch for launches in trials.values() for launch in launches)  # This compiles them side by side.

    # A GPU multiplies zeros faster, so the buffers get a real batch's values.
    pixels = np.random.default_rng(0).integers(0, 256, plan.pixels.size)
    given = {plan.pixels: pixels, plan.order: np.arange(plan.batch), plan.cursor: np.array([0, plan.batch])}
    given |= {plan.scale: np.full(plan.scale.size, 0.01), plan.weights: plan.graph.initial_values(0).weights}
    for vector, values in given.items():
        gpu.write(vector, values)
    gpu.bind(program)(1)
    for (name, choice), launches in trials.items():
        replay = gpu.capture(launches * REPEATS)
        replay(1)
        start = gpu.mark()
        replay(1)
        products[name]["choices"].append((*choice, round(gpu.seconds(start, gpu.mark()) / REPEATS * 1e6, 1)))
    return list(products.values())


def compared(_data: Path, _folder: Path) -> dict[str, Any]:
    plans = {f"{name} in {precision}": (plan_of(name), precision) for name, precision in NETWORKS}
    plans["LeNet-5 in float32"] = CASES[0].plan(), "float32"
    figures: dict[str, Any] = {"details": {name: timed(*plan) for name, plan in plans.items()}}
    for name, products in figures["details"].items():
        times = [(product["count"], [microseconds for *_, microseconds in product["choices"]]) for product in products]
        chosen, best = (round(sum(count * pick(each) for count, each in times)) for pick in (lambda each: each[0], min))
        figures[name] = {"microseconds as chosen": chosen, "at best": best}
    return figures
