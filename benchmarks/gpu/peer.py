"""One of timm's networks in eager PyTorch, with cuDNN. It runs in PyTorch's interpreter, and imports nothing of cnn-mr.

For each line `NETWORK PRECISION LAYOUT STEPS` on stdin, it prints the samples a second of that many training steps, on
a batch that is already on the GPU. With arguments, it writes those networks' shapes instead.
"""

import gzip
import json
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import timm
import torch

BATCH, SIDE, CLASSES = 64, 224, 5


@lru_cache(2)
def training(name: str, precision: str, layout: str) -> Callable[[], None]:
    memory_format = getattr(torch, layout)
    model = timm.create_model(name, num_classes=CLASSES).cuda().to(memory_format=memory_format).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(BATCH, 3, SIDE, SIDE, device="cuda").contiguous(memory_format=memory_format)
    labels = torch.randint(CLASSES, (BATCH,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    for _ in range(3):
        step()
    return step


def serve_rates() -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    for line in sys.stdin:
        *variant, steps = line.split()
        step = training(*variant)
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(int(steps)):
            step()
        torch.cuda.synchronize()
        print(BATCH * int(steps) / (time.perf_counter() - started), flush=True)


def write_shapes(names: list[str]) -> None:
    states = {name: timm.create_model(name, num_classes=CLASSES).state_dict() for name in names}
    shapes = {name: {key: list(tensor.shape) for key, tensor in state.items()} for name, state in states.items()}
    Path(__file__).with_name("shapes.json.gz").write_bytes(gzip.compress(json.dumps(shapes).encode(), mtime=0))


if __name__ == "__main__":
    write_shapes(sys.argv[1:]) if sys.argv[1:] else serve_rates()
