"""Writes pytorch.npz. It needs PyTorch, and imports nothing of cnn-mr: each network is written out here by hand.

Run it only to add a network: `python tests/oracle/make_results.py`. networks.yaml has each one as a recipe.
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

SAMPLES, SHAPE, CLASSES, STEPS = 5, (2, 8, 7), 4, 3
MASK_SHAPE = (2, 12, 24)


class Layers:
    """Makes each array when it is first asked for, under the name that a checkpoint gives it."""

    def __init__(self, frozen=(), frozen_statistics=False):
        self.arrays, self.frozen, self.frozen_statistics, self.training = {}, frozen, frozen_statistics, False

    def array(self, layer, name, *shape, centre=0.0):
        if (key := f"{layer}/{name}") not in self.arrays:
            spread = 1.5 / np.prod(shape[1:]) ** 0.5 if shape[1:] else 0.4
            values = (centre + spread * (2 * torch.rand(shape) - 1)).double()
            self.arrays[key] = values.requires_grad_(layer not in self.frozen and name in ("weight", "bias"))
        return self.arrays[key]

    def conv(self, name, x, channels, size, **options):
        weight = self.array(name, "weight", channels, x.shape[1], size, size)
        return functional.conv2d(x, weight, self.array(name, "bias", channels), **options)

    def dense(self, name, x, units):
        x = x.flatten(1)
        return functional.linear(x, self.array(name, "weight", units, x.shape[1]), self.array(name, "bias", units))

    def norm(self, name, x):
        centres = {"mean": 0, "variance": 1, "weight": 1, "bias": 0}
        mean, variance, weight, bias = (self.array(name, own, x.shape[1], centre=at) for own, at in centres.items())
        if self.training and name not in self.frozen and not self.frozen_statistics:
            return functional.batch_norm(x, None, None, weight, bias, training=True)
        return functional.batch_norm(x, mean, variance, weight, bias)


def chain(net, x):
    x = functional.avg_pool2d(net.conv("conv1", x, 3, 3, padding=2).tanh(), 2, stride=1)
    x = functional.max_pool2d(net.conv("conv2", x, 4, 3, stride=2, padding=1).relu(), 2)
    return net.dense("dense2", net.dense("dense1", x, 6).sigmoid(), CLASSES)


def branches(net, x):
    stem = net.conv("stem", x, 3, 3, padding=1)
    total = stem + net.conv("conv2", stem, 3, 3, padding=1).relu()
    return net.dense("dense1", torch.cat([total, x, stem], dim=1), CLASSES)


def residual(net, x):
    def normalised(number, x, size, stride=1):
        convolved = net.conv(f"conv{number}", x, 4, size, stride=stride, padding=size // 2)
        return net.norm(f"batch_norm{number}", convolved)

    x = normalised(1, x, 3).relu()
    x = (normalised(3, normalised(2, x, 3, 2).relu(), 3) + normalised(4, x, 1, 2)).relu()
    x = (normalised(6, normalised(5, x, 3).relu(), 3) + x).relu()
    return net.dense("dense1", x.mean(dim=(2, 3)), CLASSES)


def text(net, x, units=3):
    """As [sample][class][step]. PyTorch's own GRU gets our arrays, one direction after the other."""
    x = net.conv("conv1", x, 2, 3, padding=1).relu()
    given = {
        "weight_ih": net.array("projection1", "weight", 6 * units, *x.shape[1:3], 1).flatten(1),
        "bias_ih": net.array("projection1", "bias", 6 * units),
        "weight_hh": net.array("gru1", "weight", 6 * units, units),
        "bias_hh": net.array("gru1", "bias", 6 * units),
    }
    halves = {
        f"{name}_l0{direction}": half
        for name, both in given.items()
        for direction, half in zip(("", "_reverse"), both.chunk(2), strict=True)
    }
    columns = x.flatten(1, 2).mT
    gru = torch.nn.GRU(columns.shape[2], units, batch_first=True, bidirectional=True).double()
    states, _ = torch.func.functional_call(gru, halves, columns)
    return net.conv("step_dense1", states.mT[:, :, None], CLASSES, 1)[:, :, 0]


def pyramid(net, x):
    fine = net.conv("conv1", x, 3, 2, stride=2).tanh()
    coarse = net.conv("coarse", fine, 3, 3, stride=3)
    smooth = functional.interpolate(coarse.tanh(), scale_factor=3, mode="bilinear", align_corners=False)
    blocks = functional.interpolate(coarse, scale_factor=3, mode="nearest")
    return net.conv("conv3", (smooth + blocks + fine).tanh(), CLASSES, 3, stride=2, padding=1)


def enlarged(scores):
    return functional.interpolate(scores, MASK_SHAPE[1:], mode="bilinear", align_corners=False)


def pixel_cross_entropy(scores, masks, alpha=(1, 0.3, 2, 1.5), dice=0.6):
    scores, weights, loss = enlarged(scores), torch.tensor(alpha, dtype=scores.dtype), 0
    for own, mask in zip(scores, masks.long(), strict=True):
        loss += functional.cross_entropy(own[None], mask[None], weights, ignore_index=255, reduction="sum")
        p, labels = own.softmax(0)[:, mask != 255], mask[mask != 255]
        overlaps = [(2 * p[k, labels == k].sum() + 1) / (p[k].sum() + (labels == k).sum() + 1) for k in labels.unique()]
        loss += dice * len(labels) * (1 - torch.stack(overlaps).mean())
    return loss / masks.numel()


def masks():
    """Some pixels are ignored, and the first two masks lack some classes."""
    labels = np.random.default_rng(0).choice(np.array([0, 0, 1, 2, 3, 255], np.uint8), (SAMPLES, *MASK_SHAPE[1:]))
    labels[0][labels[0] == 2], labels[1][labels[1] < 3] = 0, 1
    return labels


def ctc(scores, labels):
    logs, lengths = scores.permute(2, 0, 1).log_softmax(2), (labels >= 0).sum(1)
    steps = torch.full_like(lengths, len(logs))
    return functional.ctc_loss(logs, labels[labels >= 0], steps, lengths, CLASSES - 1, "none").mean()


CLASS_LABELS = partial(functional.cross_entropy, label_smoothing=0.1), [0, 3, 1, 1, 2]
TEXT_LABELS = ctc, [text + [-1] * (SHAPE[2] - len(text)) for text in ([0], [1, 1], [2, 0, 1], [0, 0, 2], [1, 2])]
MOMENTUM = partial(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01)
ADAMW = partial(torch.optim.AdamW, lr=0.01, eps=1e-3, weight_decay=0.1)
STEM = [f"{kind}{number}" for kind in ("conv", "batch_norm") for number in range(1, 5)]
CASES = {
    "chain": (chain, Layers(), CLASS_LABELS, MOMENTUM),
    "branches": (branches, Layers(), CLASS_LABELS, ADAMW),
    "residual": (residual, Layers(), CLASS_LABELS, partial(MOMENTUM, nesterov=True)),
    "frozen statistics": (residual, Layers(frozen_statistics=True), CLASS_LABELS, ADAMW),
    "frozen layers": (residual, Layers(frozen=STEM), CLASS_LABELS, MOMENTUM),
    "text": (text, Layers(), TEXT_LABELS, ADAMW),
    "masks": (pyramid, Layers(), (pixel_cross_entropy, masks()), ADAMW, MASK_SHAPE),
}


def results(network, net, targets, make_optimizer, shape=SHAPE):
    torch.manual_seed(0)
    loss, labels = targets[0], torch.tensor(targets[1])
    pixels = torch.randint(256, (SAMPLES, *shape), dtype=torch.uint8)
    x = (pixels.double() - 128) / 64
    outputs = enlarged(network(net, x)).argmax(1).byte() if shape == MASK_SHAPE else network(net, x)
    yield from {"pixels": pixels, "labels": labels, "outputs": outputs}.items()
    yield from ((f"before/{name}", array) for name, array in net.arrays.items())

    net.training = True
    trained = {name: array for name, array in net.arrays.items() if array.requires_grad}
    optimizer = make_optimizer(trained.values())
    for step in range(STEPS):
        optimizer.zero_grad()
        (value := loss(network(net, x), labels)).backward()
        if not step:
            yield "loss", value
            yield from ((f"gradient/{name}", array.grad) for name, array in trained.items())
        optimizer.step()
    yield from ((f"after/{name}", array) for name, array in trained.items())


if __name__ == "__main__":
    arrays = {
        f"{case}/{name}": (value.float() if value.is_floating_point() else value).detach().numpy().copy()
        for case, arguments in CASES.items()
        for name, value in results(*arguments)
    }
    np.savez_compressed(Path(__file__).with_name("pytorch.npz"), **arrays)
