"""A picture with its true mask, its predicted mask and their differences, each as a page can hold it inline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cnn_mr.datasets.masks.tiles import IGNORED
from cnn_mr.datasets.source import Images
from cnn_mr.reports.pictures import as_picture, inline

MAX_SIDE = 512
# Of a class's colour, over the picture in grey.
OPACITY = 0.7
WRONG = 255, 224, 0
# Pixels without a label are striped in these, since any one colour may be a class's.
STRIPES = np.array([[255] * 3, [150] * 3], np.uint8)
STRIPES_ACROSS = 96


class Overlays(NamedTuple):
    picture: str
    true: str
    predicted: str
    wrong: str


def overlays(planes: Images, true: Images, predicted: Images, colours: Sequence[tuple[int, int, int]]) -> Overlays:
    """The masks have a class for each pixel of the `planes`, which are [channel][row][column]."""
    picture, table = as_picture(planes), np.zeros((IGNORED + 1, 3), np.uint8)
    grey, table[: len(colours)] = picture.convert("L").convert("RGB"), colours
    rows, columns = np.nonzero(true == IGNORED)
    stripes = STRIPES[(rows + columns) // max(1, max(true.shape) // STRIPES_ACROSS) % 2]
    labelled, wrong = table[true], np.asarray(grey) // 3
    wrong[true != predicted] = WRONG
    labelled[rows, columns] = wrong[rows, columns] = stripes
    tinted = (Image.blend(grey, Image.fromarray(layer), OPACITY) for layer in (labelled, table[predicted], wrong))
    return Overlays(*(inline(shown, (MAX_SIDE, MAX_SIDE)) for shown in (picture, *tinted)))
