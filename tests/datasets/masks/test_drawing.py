"""Polygons and run lengths cover the same pixels in any window."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr.datasets.masks.drawing import draw
from cnn_mr.datasets.masks.regions import Polygon, RunLengths
from cnn_mr.datasets.masks.tiles import Box

SIDES = (9, 13)
BOXES = st.builds(Box, st.integers(0, 4), st.integers(0, 6), st.integers(1, 5), st.integers(1, 7))


def drawn(region, box):
    draw(region, 1, canvas := np.zeros(box[2:], np.uint8), box, SIDES)
    return canvas > 0


@given(st.integers(0, 10**6), BOXES, st.booleans())
def test_a_polygon_covers_the_pixels_whose_centres_it_has(seed, box, shares):
    points = np.random.default_rng(seed).uniform(-4, 16, (7, 2))
    y, x = np.indices(SIDES) + 0.5
    inside = np.zeros(SIDES, bool)
    for (x0, y0), (x1, y1) in zip(points, np.roll(points, 1, axis=0), strict=True):
        inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    assert np.array_equal(drawn(Polygon("", points / (SIDES[::-1] if shares else 1), shares), box), inside[box.slices])


def test_polygons_that_share_an_edge_through_pixel_centres_share_no_pixel():
    halves = [[(0, 0), (9, 9), (0, 9)], [(0, 0), (9, 0), (9, 9)]]
    first, second = (drawn(Polygon("", np.array(half)), Box(0, 0, 9, 9)) for half in halves)
    assert (first ^ second).all()


@given(st.lists(st.tuples(st.integers(0, 86), st.integers(0, 31)), max_size=6), BOXES, st.booleans())
def test_runs_cover_their_pixels_even_if_they_overlap(runs, box, by_rows):
    covered = np.zeros(SIDES[0] * SIDES[1], bool)
    for start, length in runs:
        covered[start : start + length] = True
    region = RunLengths("", np.array(runs, np.int32).reshape(-1, 2), by_rows)
    assert np.array_equal(drawn(region, box), covered.reshape(SIDES, order="C" if by_rows else "F")[box.slices])
