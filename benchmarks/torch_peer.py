"""Trains a cnn-mr recipe's network in PyTorch. It runs in PyTorch's interpreter, so it imports nothing of cnn-mr.

FOLDER holds checkpoint.json (from `cnn-mr inspect`) and train.npz. PyTorch is spared what cnn-mr does besides training
steps: its images are normalised in memory, and it does not augment, validate or store checkpoints.
"""

import argparse
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch


class Peer:
    def __init__(self, folder: Path, variant: str) -> None:
        described, data = json.loads((folder / "checkpoint.json").read_text()), np.load(folder / "train.npz")
        self.recipe, self.batch = described["recipe"], described["recipe"]["batch"]
        self.layout = torch.channels_last if "channels-last" in variant else torch.contiguous_format
        self.model = _network(self.recipe, described["shape"], len(described["classes"])).to(memory_format=self.layout)
        unbiased = [module for module in self.model.modules() if getattr(module, "bias", 0) is None]
        spared = sum(len(module.weight) for module in unbiased)
        assert sum(weights.numel() for weights in self.model.parameters()) + spared == described["parameters"]
        images = torch.from_numpy(data["images"]).float()
        self.mean, self.deviation = images[::50].mean(), images[::50].std()
        self.images, self.labels = self.normalised(images), torch.from_numpy(data["labels"]).long()
        if on_gpu := "cuda" in variant:
            torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
            self.model, self.images, self.labels = self.model.cuda(), self.images.cuda(), self.labels.cuda()
        self.forward = torch.nn.parallel.DistributedDataParallel(self.model) if "ddp" in variant else self.model
        inner = self.recipe["local_sgd"]["inner"]
        betas = inner["beta1"], inner["beta2"]
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            inner["learning_rate"],
            betas,
            weight_decay=inner["weight_decay"],
            fused=True,
            capturable=on_gpu,
        )
        self.loss = torch.compile(self._loss, dynamic=False) if "compiled" in variant else self._loss

    def normalised(self, images: Any) -> Any:
        return images.sub_(self.mean).div_(self.deviation).contiguous(memory_format=self.layout)

    def _loss(self, x: Any, y: Any) -> Any:
        return torch.nn.functional.cross_entropy(
            self.forward(x), y, label_smoothing=self.recipe["loss"]["label_smoothing"]
        )

    def step(self, rows: Any) -> None:
        self.optimizer.zero_grad()
        self.loss(self.images.index_select(0, rows).contiguous(memory_format=self.layout), self.labels[rows]).backward()
        self.optimizer.step()

    def random_step(self) -> None:
        self.step(torch.randint(len(self.labels), (self.batch,), device=self.labels.device))


class _Block(torch.nn.Module):
    def __init__(self, given: int, channels: int, stride: int) -> None:
        def normalised(inputs: int, size: int, stride: int) -> list[Any]:
            return [
                torch.nn.Conv2d(inputs, channels, size, stride, size // 2, bias=False),
                torch.nn.BatchNorm2d(channels),
            ]

        super().__init__()
        self.body = torch.nn.Sequential(*normalised(given, 3, stride), torch.nn.ReLU(True), *normalised(channels, 3, 1))
        self.shortcut = torch.nn.Sequential(*([] if (given, stride) == (channels, 1) else normalised(given, 1, stride)))

    def forward(self, x: Any) -> Any:
        return self.body(x).add_(self.shortcut(x)).relu_()


def _network(recipe: dict[str, Any], shape: list[int], classes: int) -> Any:
    layers: list[Any] = []
    channels, flat = shape[0], False
    for layer, following in itertools.pairwise(list[Any]([*recipe["layers"], {"type": None}])):
        bias = following["type"] != "batch_norm"
        match layer["type"]:
            case "conv":
                padding = {"auto": 0, "same": layer["size"] // 2}.get(layer["padding"], layer["padding"])
                layers.append(
                    torch.nn.LazyConv2d(layer["channels"], layer["size"], layer["stride"], padding, bias=bias)
                )
                channels = layer["channels"]
            case "dense":
                layers += [
                    torch.nn.Flatten(),
                    torch.nn.LazyLinear(classes if layer["units"] == "classes" else layer["units"], bias),
                ]
                flat = True
            case "batch_norm":
                layers.append(torch.nn.LazyBatchNorm1d() if flat else torch.nn.LazyBatchNorm2d())
            case "dropout":
                layers.append(torch.nn.Dropout(layer["rate"]))
            case "global_average_pool":
                layers.append(torch.nn.AdaptiveAvgPool2d(1))
            case "residual":
                for number in range(layer["blocks"]):
                    layers.append(_Block(channels, layer["channels"], 1 if number else layer["stride"]))
                    channels = layer["channels"]
            case "relu":
                layers.append(torch.nn.ReLU(inplace=True))
            case "max_pool":
                layers.append(torch.nn.MaxPool2d(layer["size"]))
            case other:
                raise ValueError(other)
    model = torch.nn.Sequential(*layers)
    model(torch.zeros(2, *shape))
    return model


def serve_rates(folder: Path) -> None:
    """For each line `SECONDS VARIANT` on stdin, print the steady samples/s. Compiling is not timed."""
    steps: dict[str, tuple[Callable[[], None], int]] = {}
    for line in sys.stdin:
        seconds, variant = line.strip().split(maxsplit=1)
        if variant not in steps:
            peer = Peer(folder, variant)
            steps[variant] = _captured(peer.random_step) if "graph" in variant else peer.random_step, peer.batch
        (step, batch), finish = steps[variant], torch.cuda.synchronize if "cuda" in variant else lambda: None
        for _ in range(5):
            step()
        finish()
        started, samples = time.perf_counter(), 0
        while time.perf_counter() - started < float(seconds):
            step()
            samples += batch
        finish()
        print(samples / (time.perf_counter() - started), flush=True)


def _captured(step: Callable[[], None]) -> Callable[[], None]:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # A capture must follow a few steps on a stream other than the default.
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()

    def replay() -> None:
        graph.replay()
        _ = step  # The graph points into the peer's tensors, which this keeps alive.

    return replay


def train(folder: Path, variant: str, rank: int, ranks: int) -> None:
    """Follow the recipe's schedule. Prints the time at which training ended, and the accuracy on test.npz."""
    if "ddp" in variant:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    peer = Peer(folder, variant)
    method, count = peer.recipe["local_sgd"], len(peer.labels)
    epochs = method["epochs"] * peer.recipe["stop"]["iterations"]
    steps = epochs * math.ceil(count / peer.batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        peer.optimizer, lambda step: min(1, (1 - step / steps) / method["decay"])
    )
    for _ in range(epochs):
        for rows in torch.randperm(count).split(peer.batch):
            peer.step(rows[rank::ranks])
            schedule.step()
    ended, test = time.time(), np.load(folder / "test.npz")
    with torch.no_grad():
        predicted = peer.model(peer.normalised(torch.from_numpy(test["images"]).float())).argmax(1).numpy()
    print(ended, (predicted == test["labels"]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", metavar="VARIANT")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    if options.train:
        train(options.folder, options.train, options.rank, options.ranks)
    else:
        serve_rates(options.folder)


if __name__ == "__main__":
    main()
