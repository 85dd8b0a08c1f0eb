"""Fine-tunes all of a timm network with PyTorch's DistributedDataParallel over gloo, as one process on each host.

It runs in PyTorch's interpreter, so it imports nothing of cnn-mr. FOLDER has train/CLASS/ and test/CLASS/ on every
host. Rank 0 prints a line of JSON after each epoch. Its seconds, steps and bytes are totals so far. They include
sending the first weights and decoding the pictures, and leave out start-up and scoring.
"""

import argparse
import json
import math
import os
import time
from pathlib import Path
from typing import Any

import timm
import torch
from torchvision import datasets, transforms

MODEL = "mobilenetv3_large_100.ra_in1k"
LINK = "eth0"
HELD_OUT = 0.05
WARM_UP = 0.1


def _model(options: argparse.Namespace, classes: int) -> Any:
    source = {"pretrained_cfg_overlay": {"file": options.weights}} if options.weights else {}
    model = timm.create_model(MODEL, pretrained=True, num_classes=classes, **source)
    # timm draws a small head's weights so large that the first gradients would damage the features.
    torch.nn.init.zeros_(model.get_classifier().weight)
    return model.to(memory_format=torch.channels_last)


def _transforms(described: dict[str, Any], size: int) -> tuple[Any, Any]:
    """For training, as cnn-mr's `resized_crop: 0.5` and `flip`, and for scoring."""
    resampling = transforms.InterpolationMode(described["interpolation"])
    normalised = [transforms.ToTensor(), transforms.Normalize(described["mean"], described["std"])]
    crop = transforms.RandomResizedCrop(size, scale=(0.5, 1), interpolation=resampling)
    centre = [transforms.Resize(int(size / described["crop_pct"]), resampling), transforms.CenterCrop(size)]
    return (
        transforms.Compose([crop, transforms.RandomHorizontalFlip(), *normalised]),
        transforms.Compose([*centre, *normalised]),
    )


def _optimizer(model: Any, learning_rate: float, steps: int) -> tuple[Any, Any]:
    """AdamW, and a schedule that warms up linearly and then follows a cosine to zero."""
    groups = [
        {"params": [weights for weights in model.parameters() if weights.ndim > 1], "weight_decay": 0.05},
        {"params": [weights for weights in model.parameters() if weights.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)

    def share(step: int) -> float:
        return min((step + 1) / (WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, share)


def _accuracy(model: Any, pictures: Any) -> float:
    model.eval()
    with torch.no_grad():
        batches = torch.utils.data.DataLoader(pictures, 32)
        right = sum(int((model(x.to(memory_format=torch.channels_last)).argmax(1) == y).sum()) for x, y in batches)
    return right / len(pictures)


def _bytes_sent() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.partition(":")[2].split()[8]) for line in lines if line.strip().startswith(f"{LINK}:"))


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    classes = len(datasets.folder.find_classes(options.folder / "train")[0])
    model = _model(options, classes)
    augmented, plain = _transforms(model.pretrained_cfg, options.size)
    pictures = datasets.ImageFolder(options.folder / "train", augmented)
    order = torch.randperm(len(pictures), generator=torch.Generator().manual_seed(options.seed)).tolist()
    held = math.ceil(HELD_OUT * len(order))
    training = torch.utils.data.Subset(pictures, order[held:])
    scored = {
        "validation_accuracy": torch.utils.data.Subset(datasets.ImageFolder(pictures.root, plain), order[:held]),
        "test_accuracy": datasets.ImageFolder(options.folder / "test", plain),
    }
    sampler = torch.utils.data.DistributedSampler(training, seed=options.seed)
    # A last batch of a few pictures would give a noisy step and noisy statistics.
    batches = torch.utils.data.DataLoader(training, options.batch, sampler=sampler, drop_last=True)
    if not len(batches):
        raise SystemExit(f"error: each process has only {len(sampler)} pictures. Pass a smaller --batch.")
    optimizer, schedule = _optimizer(model, options.learning_rate, options.epochs * len(batches))
    torch.manual_seed(options.seed + 1 + options.rank)

    seconds, sent, replica = 0.0, 0, None
    for epoch in range(1, options.epochs + 1):
        torch.distributed.barrier()
        started, sent_before = time.perf_counter(), _bytes_sent()
        # Only rank 0's running statistics are ever used, so they need not travel.
        replica = replica or torch.nn.parallel.DistributedDataParallel(
            model, forward_sync_buffers=False, gradient_as_bucket_view=True
        )
        model.train(options.statistics == "live")
        sampler.set_epoch(epoch)
        for x, y in batches:
            optimizer.zero_grad()
            logits = replica(x.to(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, y, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        torch.distributed.barrier()
        seconds += time.perf_counter() - started
        torch.distributed.all_reduce(sent_by_all := torch.tensor(_bytes_sent() - sent_before))
        sent += int(sent_by_all)

        if options.rank == 0:
            scores = {name: _accuracy(model, split) for name, split in scored.items()}
            totals = {"epoch": epoch, "seconds": seconds, "steps": epoch * len(batches), "bytes": sent}
            print(json.dumps(totals | scores), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--master", default="worker1:29500", help="rank 0's host, and a port")
    parser.add_argument("--epochs", type=int, default=5, help="the schedule's length")
    parser.add_argument("--weights", help="timm's model.safetensors, if it is not in Hugging Face's cache")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--statistics", choices=["live", "frozen"], default="live", help="of batch normalisation")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--batch", type=int, default=32, help="in each process")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    os.environ["GLOO_SOCKET_IFNAME"] = LINK
    torch.distributed.init_process_group("gloo", f"tcp://{options.master}", rank=options.rank, world_size=options.ranks)
    train(options)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
