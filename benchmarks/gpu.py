"""The GPU's figures. Each function takes the folder of real data and a scratch folder."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import cnn_mr
from benchmarks.against_pytorch import throughput
from benchmarks.networks import CASES, mnist, prepared
from benchmarks.timing import iterations
from cnn_mr.backends.cuda import CudaBackend, tiling
from cnn_mr.backends.cuda.grids import UNUSED, product
from cnn_mr.graph.tensors import Vector

Figures = dict[str, Any]


def accuracy(data: Path, folder: Path) -> Figures:
    cnn_mr.prepare(data / "mnist", folder / "data", shards=8)
    command = [sys.executable, "-m", "cnn_mr", "train", str(folder / "data"), "--backend", "cuda", "--json", "--out"]
    first, second = (json.loads(subprocess.check_output([*command, folder / run]))["weights_sha256"] for run in "ab")
    score = cnn_mr.evaluate(folder / "a", folder / "data", backend="cuda")["accuracy"]
    return {"accuracy": score, "same bits": first == second, "passed": first == second and score >= 0.991}


def against_one_core(data: Path, folder: Path) -> Figures:
    dataset, recipe, figures = prepared(mnist(data), folder / "data", 8), CASES[0].recipe(folder), {}
    for method in ("local-sgd", "full-batch"):
        cuda, native = (
            statistics.median(
                own.seconds for own in iterations(dataset, 3, backend, recipe=recipe, method=method, threads=1)
            )
            for backend in ("cuda", "native")
        )
        figures[method] = {"cuda seconds": cuda, "native seconds": native, "ratio": native / cuda}
    return figures


def against_pytorch(python: str, case: int) -> Callable[[Path, Path], Figures]:
    def measure(data: Path, folder: Path) -> Figures:
        probe = [python, "-c", "import torch; assert torch.cuda.is_available()"]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            return {"skipped": f"{python} has no PyTorch for CUDA"}
        # Enough samples that an iteration on a GPU is not all overhead.
        whole = replace(CASES[case], limit=CASES[case].limit and 20_000)
        return throughput(whole, data, folder, python, 3, "cuda", ["cuda eager", "cuda graph"])

    return measure


def split_k(_data: Path, _folder: Path, repeats: int = 200) -> Figures:
    """32×401 by 401×32, many times over in one graph, with the terms split and with one plain tile."""
    sizes, backend, seconds = tiling.Sizes(32, 32, 401), CudaBackend(), {}
    a, b, bias, out = Vector("a", 32 * 401), Vector("b", 32 * 401), Vector("bias", 32), Vector("out", 32 * 32)
    left, right = np.random.default_rng(0).normal(size=(2, 32, 401))
    split = tiling.choose(sizes)
    for name, cut in (("plain", split._replace(splits=1)), ("split", split)):
        for vector, values in ((a, left), (b, right), (out, np.zeros(out.size))):
            backend.write(vector, values)
        with patch.object(tiling, "choose", return_value=cut):
            replay = backend.capture(product("DenseForward<32, 401, 32, -1>", sizes, a, b, bias, out, UNUSED) * repeats)
        replay(1)
        np.testing.assert_allclose(backend.read(out), (left @ right.T).ravel(), atol=1e-3)
        started = time.perf_counter()
        replay(20)
        backend.read(out)
        seconds[name] = (time.perf_counter() - started) / (20 * repeats)
    return {**seconds, "ratio": seconds["plain"] / seconds["split"]}
