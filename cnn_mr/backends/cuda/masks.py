"""The launches of kernels/masks.cu."""

import math

from cnn_mr.backends.cuda.launch import Launch, Part, by_item, by_value
from cnn_mr.graph.losses.pixels import PixelCrossEntropyLoss, StoreClasses
from cnn_mr.graph.tensors import Vector

# As in the kernels.
PIXEL_FIELDS, SUM_FIELDS = 3, 4
STRIP_PIXELS = 4096


def launches(call: PixelCrossEntropyLoss | StoreClasses, part: Part) -> list[Launch]:
    x, area = call.x, call.x.shape.area * call.factor**2
    masks = call.cursor, x, part.batch, part.skip, x.shape, call.factor
    if isinstance(call, StoreClasses):
        return [by_value("store_classes", x.batch * area, call.classes, masks)]
    classes, strips, labels = x.shape.channels, math.ceil(area / STRIP_PIXELS), call.labels
    pixels = Vector("softmax of each pixel", x.batch * area * PIXEL_FIELDS)
    sums = Vector("sums of each class", x.batch * classes * strips * SUM_FIELDS)
    slopes, rest = Vector("slopes of the Dice term", x.batch * classes * 2), (strips, call.dice, masks)
    return [
        by_value("mask_softmax", x.batch * area, pixels, masks),
        by_item("mask_sums", x.batch * classes * strips, area, labels, pixels, sums, rest),
        by_item("mask_losses", x.batch, classes, sums, call.alpha, call.losses, slopes, rest),
        *([by_value("mask_mean_slopes", x.batch * area, labels, slopes, pixels, masks)] if call.dice else []),
        by_value(
            "mask_gradient", x.batch * x.shape.size, labels, pixels, call.alpha, slopes, call.dx, call.mean, masks
        ),
    ]
