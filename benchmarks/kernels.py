"""Each native kernel's time in a training step, and its arithmetic as a share of the core's sgemm rate."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.networks import CASES, Case
from cnn_mr.backends.native import NativeBackend
from cnn_mr.backends.native.fusion import with_relus
from cnn_mr.graph.calls import Call, Fused, unfused
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.runtime.update import Update
from cnn_mr.training.recipe_file import parse_recipe


def best_seconds(run: Callable[[int], object], budget: float = 0.1) -> float:
    """The least time that one repetition took. Noise only ever adds."""
    started = time.perf_counter()
    run(1)
    times, best = max(1, int(budget / 8 / (time.perf_counter() - started))), float("inf")
    for _ in range(8):
        started = time.perf_counter()
        run(times)
        best = min(best, (time.perf_counter() - started) / times)
    return best


def sgemm_gflops() -> float:
    a = np.ones((1536, 1536), np.float32)
    with threadpool_limits(1):
        return 2 * len(a) ** 3 / best_seconds(lambda times: [a @ a for _ in range(times)]) / 1e9


def _flops(call: Call) -> int:
    """As the direct method counts them, so Winograd's kernels can pass 100%."""
    fields = vars(call)
    weights, output = fields.get("w") or fields.get("dw"), fields.get("y") or fields.get("dy")
    return 2 * weights.size * output.batch * output.shape.area if weights and output else 0


def measure(case: Case, instruction_set: str | None = None) -> list[dict[str, Any]]:
    recipe = parse_recipe({"layers": case.layers}, case.name)
    graph = Graph(recipe.layers, Shape(*case.shape), 10)
    plan, backend = Plan(graph, recipe.loss, recipe.batch, steps=1), NativeBackend(1, instruction_set)
    backend.write(plan.pixels, np.random.default_rng(0).integers(0, 256, plan.pixels.size))
    backend.write(plan.scale, np.full(plan.scale.size, 0.01))
    backend.write(plan.weights, graph.initial_values(0).weights)
    backend.write(plan.cursor, np.array([0, recipe.batch]))
    update, _ = Update(recipe.local_sgd.inner).lower(plan.cursor, 1, plan.weights, plan.gradient, plan.shares)
    step = plan.program(Goal.TRAIN, update)[:-1]
    rows, plain, lowered = [], unfused(step), plan.lowered(Goal.TRAIN)
    layers = [layer.node.name for layer in lowered for _ in layer.forward]
    layers += [layer.node.name for layer in reversed(lowered) for _ in layer.backward] + [""]
    for call, more in with_relus(step):
        at = plain.index(call)
        seconds = best_seconds(partial(backend.bind([Fused(tuple(plain[at : at + 1 + any(more)]))])))
        name = f"{type(call).__name__} {layers[at]}"
        rows.append({"kernel": name, "microseconds": seconds * 1e6, "flops": _flops(call)})
    return rows


def show(peak: float, kernels: dict[str, list[dict[str, Any]]]) -> None:
    print(f"sgemm: {peak:.0f} GFLOPS")
    for name, rows in kernels.items():
        print(f"{name}: {sum(row['microseconds'] for row in rows):.0f} µs a batch")
        for row in rows:
            share = f"{row['flops'] / row['microseconds'] / 1e3 / peak:5.0%}" if row["flops"] else ""
            print(f"  {row['kernel']:32}{row['microseconds']:9.1f} µs {share}", flush=True)


if __name__ == "__main__":
    show(sgemm_gflops(), {case.name: measure(case) for case in CASES})
