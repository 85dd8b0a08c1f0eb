"""What must give the same bits on x86 and on Arm. Each of the `RUNS` takes a folder and returns hashes, by name.

As a program, this does them all in the working folder and writes hashes.json. Then it runs pytest on its arguments,
which saves starting another emulated Python.
"""

import hashlib
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.backends import NativeBackend
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.arithmetic import Arithmetic
from cnn_mr.datasets.transforms import jittered
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends import test_masks, test_sequences
from tests.backends.problem import Problem, conv, dense
from tests.backends.test_channels_last import depthwise, network
from tests.backends.test_native import every_kernel
from tests.backends.test_operations import LOSSES, OPERATIONS
from tests.samples import DEEP, fashion, write_photographs

AUGMENTATION = {"resized_crop": 0.4, "flip": True, "rotate": 10, "jitter": 0.2, "mixup": 0.2}
FOR_PHOTOGRAPHS = [
    *[conv(16, 4, stride=4), "batch_norm", "relu", depthwise(16, 5, stride=2), "batch_norm", conv(32, 1), "gelu"],
    *["global_average_pool", dense("classes")],
]


def digest(*arrays: np.ndarray) -> str:
    assert all(np.isfinite(array).all() for array in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def operations(folder: Path) -> dict[str, str]:
    problems = {name: Problem([conv(2, 1), *layers]) for name, layers in OPERATIONS.items()}
    problems |= {repr(loss): Problem([], loss=loss) for loss in LOSSES}
    return {name: digest(problem.trained(NativeBackend, Sgd())) for name, problem in problems.items()}


def networks(folder: Path) -> dict[str, str]:
    small = {"shape": (3, 17, 18), "samples": 3}
    bfloat16 = partial(ChannelsLastBackend, precision="bfloat16", arithmetic=Arithmetic.EMULATED)
    cases = {
        "every kernel": (every_kernel(), partial(NativeBackend, 2)),
        "resnet": (network("resnet", **small), ChannelsLastBackend),
        "mobile": (network("mobile", **small), partial(ChannelsLastBackend, 2)),
        "mobile, frozen statistics": (network("mobile", frozen_statistics=True, **small), ChannelsLastBackend),
        "convnext": (network("convnext", **small), ChannelsLastBackend),
        "masks": (test_masks.network(test_masks.PYRAMID, shape=(3, 12, 20), samples=3), ChannelsLastBackend),
        "sequences": (test_sequences.stacked(), NativeBackend),
        "bfloat16": (network("convnext", **small), bfloat16),
    }
    return {name: digest(problem.trained(side, AdamW(), clip=1)) for name, (problem, side) in cases.items()}


def denormals(folder: Path) -> dict[str, str]:
    """The weights are below float32's least normal number, and then just above it and decaying."""
    problem, hashes = Problem([dense(6), "relu"]), {}
    decay = Update(Sgd(learning_rate=1e-37, weight_decay=9e36))
    for size in (1e-39, 1e-37):
        weights = problem.weights * np.float32(size)
        hashes[str(size)] = digest(problem.first_step(NativeBackend, weights, decay)[1])
    return hashes


def training(folder: Path) -> dict[str, str]:
    recipe = DEEP | {"local_sgd": {"warm_start": 2, "passes": 1}, "stop": {"iterations": 1}}
    return {"weights": cnn_mr.train(fashion("train", 80), folder / "run", recipe=recipe, shards=2)["weights_sha256"]}


def fine_tuning(folder: Path) -> dict[str, str]:
    """From JPEG files: a network with live statistics, and then a new head and all layers with frozen ones."""
    photographs, options = write_photographs(folder / "photographs", 12), {"size": 64, "iterations": 1, "shards": 2}
    options["validation"] = 0.25
    recipe = {"layers": FOR_PHOTOGRAPHS, "local_sgd": {"warm_start": 2, "epochs": 1}}
    first = cnn_mr.train(photographs, folder / "first", recipe=recipe, **options)
    for path in list(photographs.iterdir()):
        path.rename(path.with_name(f"other {path.name}"))
    recipe = {"augmentation": AUGMENTATION, "statistics": "frozen", "freeze": None}
    tuned = cnn_mr.train(photographs, folder / "tuned", init=folder / "first", recipe=recipe, **options)
    assert [record["iteration"] for record in tuned["history"]] == [0, 1], "no head was fitted"
    answers = cnn_mr.load(folder / "tuned").probabilities(sorted(photographs.glob("*red/*")))
    in_int8 = cnn_mr.predict(folder / "tuned", photographs, precision="int8", embeddings=True)
    return {
        "first": first["weights_sha256"],
        "tuned": tuned["weights_sha256"],
        "probabilities": digest(answers),
        "int8": digest(np.array([[row["probability"], *row["embedding"]] for row in in_int8])),
    }


def jitter(folder: Path) -> dict[str, str]:
    """With a contrast of exactly 1.1, a blend in floating point would differ between the processors."""
    picture = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    return {"pixels": digest(np.asarray(jittered(picture, 0.1, [0, 1, 0])))}


RUNS = [operations, networks, denormals, jitter, training, fine_tuning]


def hashes_in(folder: Path) -> dict[str, str]:
    hashes = {}
    for run in RUNS:
        (folder / run.__name__).mkdir(parents=True)
        hashes |= {f"{run.__name__}: {name}": value for name, value in run(folder / run.__name__).items()}
    return hashes


if __name__ == "__main__":
    Path("hashes.json").write_text(json.dumps([NativeBackend().describe(), hashes_in(Path())]))
    sys.exit(pytest.main(sys.argv[1:]))
