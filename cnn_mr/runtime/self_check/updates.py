"""The kernels that follow a batch's gradient, which are the same for every network."""

import numpy as np

from cnn_mr.backends import Backend, CudaBackend, NumpyBackend
from cnn_mr.graph import calls
from cnn_mr.graph.tensors import Vector
from cnn_mr.runtime.self_check.tolerance import difference

SIZE = 999


def fault_in_updates(gpu: CudaBackend) -> str | None:
    cursor, total, sums = Vector("cursor", 2, "int32"), Vector("total", SIZE, "float64"), Vector("sums", 3, "float64")
    vectors = schedule, weights, gradient, shares, mean, square = [Vector(f"check {n}", SIZE) for n in range(6)]
    step = cursor, schedule, weights, gradient, shares
    programs: dict[str, tuple[list[calls.Call], Vector]] = {
        "the mean of gradients": ([calls.Accumulate(gradient, total), calls.Average(cursor, total, mean, 4)], mean),
        "a clipped gradient": ([calls.SumSquares(gradient, sums), calls.ClipGradient(gradient, sums, 0.5)], gradient),
        "a step of SGD": ([calls.NextBatch(cursor), calls.SgdStep(*step, mean, 0.9, 0.1, True)], weights),
        "a step of AdamW": ([calls.AdamStep(*step, mean, square, 0.8, 0.9, 1e-3, 0.1)], weights),
    }
    for what, (program, result) in programs.items():
        sides: list[Backend] = [gpu.suited_to("float32"), NumpyBackend()]
        for backend in sides:
            backend.write(cursor, np.array([0, 3]))
            for number, vector in enumerate(vectors):
                backend.write(vector, np.random.default_rng(number).uniform(0.5, 1, SIZE))
            backend.bind(program)(1)
        if found := difference(sides[0].read(result), sides[1].read(result)):
            return f"{what} {found}"
    return None
