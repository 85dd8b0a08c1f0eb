"""Whole runs from the command line. Each function takes the folder of real data and a scratch folder."""

import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.gpu.kit import FLOWERS, MODEL, chosen_flowers


def _cnn_mr(*words: object) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "cnn_mr", *map(str, words), "--json"]))


def doctor(_data: Path, _folder: Path) -> dict[str, Any]:
    return {"passed": _cnn_mr("doctor")["backend"] == "cuda"}


def mnist(data: Path, folder: Path) -> dict[str, Any]:
    """The second run's workers share the GPU."""
    _cnn_mr("prepare", data / "mnist", "--out", folder / "data", "--shards", 8)
    first, second = (
        _cnn_mr("train", folder / "data", "--recipe", "lenet5", "--backend", "cuda", "--out", folder / run, *flags)[
            "weights_sha256"
        ]
        for run, flags in (("a", ()), ("b", ("-r", "local", "--workers", 2)))
    )
    score = _cnn_mr("evaluate", folder / "a", folder / "data", "--backend", "cuda")["accuracy"]
    return {"accuracy": score, "same bits": first == second, "passed": first == second and score >= 0.991}


def flowers_and_model(data: Path, folder: Path) -> tuple[Path, Path | str]:
    """A kit has MobileNetV3, and otherwise it comes from the hub."""
    with tarfile.open(data / FLOWERS) as archive:
        archive.extractall(folder, chosen_flowers(archive), filter="data")
    return folder / "flowers", data / MODEL if (data / MODEL).is_dir() else MODEL


def flowers(data: Path, folder: Path) -> dict[str, Any]:
    """All of MobileNetV3, with the default recipe."""
    photographs, model = flowers_and_model(data, folder)
    _cnn_mr("prepare", photographs, "--out", folder / "data", "--shards", 1, "--validation", 0)

    def accuracy(way: str) -> float:
        backend, precision = way.split(" in ")
        flags = "--init", model, "--backend", backend, "--precision", precision, "--threads", 8
        _cnn_mr("train", folder / "data", "--out", folder / way, *flags)
        return float(_cnn_mr("evaluate", folder / way, folder / "data", "--backend", backend)["accuracy"])

    ways = "native in float32", "cuda in float32", "cuda in bfloat16"
    with ThreadPoolExecutor(len(ways)) as pool:
        scores = list(pool.map(accuracy, ways))
    return dict(zip(ways, scores, strict=True)) | {"passed": all(abs(score - scores[0]) <= 0.01 for score in scores)}
