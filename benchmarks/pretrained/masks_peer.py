"""timm's MobileNetV3 with a pyramid, in PyTorch on one thread, from what masks_speed.py has stored.

It runs in the peers' own interpreter, to store its gradients or as a contender of turns.py.
"""

import itertools
import sys
import time
from typing import Any

import numpy as np
import timm
import torch
from timm.layers import LayerNorm2d
from torch import nn
from torch.nn import functional

# The blocks that end the stages at strides of 4, 8, 16 and 32, with their channels.
STAGES = {1: 24, 2: 40, 4: 112, 5: 160}
CHANNELS, IGNORED = 64, 255


class Scale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Any) -> Any:
        return x * self.weight[:, None, None]


class Network(nn.Module):
    """Its modules have the names of our layers. It returns the loss, so that all of that is compiled too."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__()
        trunk = timm.create_model(f"hf-hub:{given['trunk']}")
        self.conv_stem, self.bn1, self.blocks = trunk.conv_stem, trunk.bn1, trunk.blocks[: max(STAGES) + 1]
        for block in itertools.chain(*self.blocks):
            if not isinstance(block.se, nn.Identity):
                block.se = Scale(block.conv_dw.out_channels)
        for number, (inputs, size) in enumerate(
            [*((count, 1) for count in reversed(STAGES.values())), (CHANNELS, 3)], 1
        ):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, CHANNELS, size, padding=size // 2))
            self.add_module(f"layer_norm{number}", LayerNorm2d(CHANNELS, eps=1e-6))
        self.scores = nn.Conv2d(CHANNELS, len(given["alpha"]), 1)
        self.alpha, self.dice = torch.tensor(given["alpha"], dtype=torch.float32), float(given["dice"])
        for name, array in self.state_dict().items():
            if array.is_floating_point():
                array.copy_(torch.tensor(given[_our_name(name)]).reshape(array.shape))
        self.train(str(given["statistics"]) == "live")

    def forward(self, images: Any, masks: Any) -> Any:
        x, stages = self.bn1(self.conv_stem(images)), []
        for number, blocks in enumerate(self.blocks):
            x = blocks(x)
            stages += [x] if number in STAGES else []
        x = self._normalised_conv(1, stages.pop())
        for number, stage in enumerate(reversed(stages), 2):
            x = functional.interpolate(x, scale_factor=2, mode="bilinear") + self._normalised_conv(number, stage)
        scores = self.scores(self._normalised_conv(len(STAGES) + 1, x).relu())
        scores = functional.interpolate(scores, masks.shape[1:], mode="bilinear")
        loss = functional.cross_entropy(scores, masks, self.alpha, ignore_index=IGNORED, reduction="sum")
        return (loss + self.dice * _summed_dice(scores, masks) if self.dice else loss) / masks.numel()

    def _normalised_conv(self, number: int, x: Any) -> Any:
        return getattr(self, f"layer_norm{number}")(getattr(self, f"conv{number}")(x))


def _summed_dice(scores: Any, masks: Any) -> Any:
    t = masks[:, None] == torch.arange(scores.shape[1])[:, None, None]
    p, areas = scores.softmax(1) * (masks != IGNORED)[:, None], t.sum((2, 3))
    each = 1 - (2 * (p * t).sum((2, 3)) + 1) / (p.sum((2, 3)) + areas + 1)
    return (areas.sum(1) * (each * (areas > 0)).sum(1) / (areas > 0).sum(1)).sum()


def _our_name(name: str) -> str:
    layer, _, array = name.rpartition(".")
    return f"{layer}/{ {'running_mean': 'mean', 'running_var': 'variance'}.get(array, array) }"


def differentiate(given: dict[str, Any], path: str) -> None:
    """In float64, so that the difference is our own error."""
    network = Network(given).double()
    network.alpha = network.alpha.double()
    (loss := network(torch.tensor(given["images"]).double(), torch.tensor(given["masks"]).long())).backward()
    gradients = {_our_name(name): array.grad.numpy() for name, array in network.named_parameters()}
    np.savez(path, loss=loss.item(), **gradients)


def train(given: dict[str, Any], *variant: str) -> None:
    layout = torch.channels_last if "channels-last" in variant else torch.contiguous_format
    network = Network(given).to(memory_format=layout)
    optimizer = torch.optim.AdamW(network.parameters(), float(given["rate"]), fused=True)
    images, masks = torch.tensor(given["images"]).contiguous(memory_format=layout), torch.tensor(given["masks"]).long()
    loss_of = torch.compile(network) if "compiled" in variant else network
    for samples in itertools.count(0, len(images)):
        optimizer.zero_grad()
        loss_of(images, masks).backward()
        optimizer.step()
        print(time.monotonic(), samples, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    work, stored, *more = sys.argv[1:]
    with np.load(stored) as file:
        arrays = dict(file)
    if work == "train":
        train(arrays, *more)
    else:
        differentiate(arrays, *more)
