"""One of timm's networks in PyTorch, ONNX Runtime and OpenVINO, on one thread and on tensors that are in memory.

It runs in the peers' own interpreter. Each line of input names a measurement, and gets the samples a second in reply.
"""

import copy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime
import openvino
import timm
import torch

SIDE, CLASSES, BATCH = 224, 5, 32
LEAST_SECONDS = 2.0

Step = Callable[[], object]


@cache
def network(name: str) -> Any:
    return timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=CLASSES)


def training(name: str, *variant: str) -> Step:
    layout = torch.channels_last if "channels-last" in variant else torch.contiguous_format
    model = copy.deepcopy(network(name)).to(memory_format=layout).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(BATCH, 3, SIDE, SIDE).contiguous(memory_format=layout)
    labels = torch.randint(CLASSES, (BATCH,))
    forward = torch.compile(model) if "compiled" in variant else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled="bfloat16" in variant):
            loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()

    return step


def exported(name: str, batch: int) -> str:
    path = Path(folder) / f"{name.replace('/', ' ')} {batch}.onnx"
    if not path.exists():
        torch.onnx.export(network(name).eval(), (torch.zeros(batch, 3, SIDE, SIDE),), path, verbose=False)
    return str(path)


def onnx_runtime(name: str, batch: int) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported(name, batch), options)
    inputs = {session.get_inputs()[0].name: torch.randn(batch, 3, SIDE, SIDE).numpy()}
    return lambda: session.run(None, inputs)


def open_vino(name: str, batch: int) -> Step:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(exported(name, batch), "CPU", settings).create_infer_request()
    images = torch.randn(batch, 3, SIDE, SIDE).numpy()
    return lambda: request.infer([images], share_inputs=True)


@cache
def warm(name: str, work: str, *variant: str) -> tuple[Step, int]:
    """And the samples in a step."""
    batch = BATCH if work == "train" else int(variant[0])
    runtimes = {"onnxruntime": onnx_runtime, "openvino": open_vino}
    step = training(name, *variant) if work == "train" else runtimes[work](name, batch)
    step()
    return step, batch


def samples_a_second(step: Step, batch: int) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < LEAST_SECONDS:
        step()
        steps += 1
    return steps * batch / (time.perf_counter() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for line in sys.stdin:
            print(samples_a_second(*warm(*line.split())), flush=True)
