import base64
import io

import numpy as np
from PIL import Image

from cnn_mr.reports.overlays import MAX_SIDE, overlays

COLOURS = [(0, 0, 250), (0, 250, 0)]


def decoded(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))), int)


def test_each_mask_has_its_colours_and_only_labelled_pixels_are_wrong():
    true, predicted = np.uint8([[0, 1, 255]]), np.uint8([[0, 0, 1]])
    _, *shown = map(decoded, overlays(np.zeros((1, 1, 3), np.uint8), true, predicted, COLOURS))
    blue, green, white, yellow, black = [0, 0, 1], [0, 1, 0], [1, 1, 1], [1, 1, 0], [0, 0, 0]
    expected = [[blue, green, white], [blue, blue, green], [black, yellow, white]]
    assert [(picture[0] > 100).tolist() for picture in shown] == expected


def test_a_large_tile_is_shrunk():
    mask = np.zeros((300, 1200), np.uint8)
    shown = overlays(np.zeros((5, *mask.shape), np.uint8), mask, mask, COLOURS)
    assert {decoded(address).shape for address in shown} == {(MAX_SIDE // 4, MAX_SIDE, 3)}
