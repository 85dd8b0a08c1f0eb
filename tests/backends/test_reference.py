"""The reference against values worked out by hand, since everything else is measured against it."""

import math

import numpy as np
import pytest

from cnn_mr.backends.numpy.kernels import batch, batch_norm, conv, dropout, losses, pool
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.ops.pool import Pooling
from cnn_mr.graph.ops.window import Window

IMAGE = np.arange(1.0, 10).reshape(1, 1, 3, 3)
ONE_SAMPLE = np.array([0, 1])


def test_convolution_is_a_cross_correlation_over_zero_padding():
    y = np.empty((1, 1, 2, 2))
    conv.conv_forward(IMAGE, np.array([1000.0, 100, 10, 1]), np.array([0.5]), y, Window(2, 2, 2, 2, 1, 1))
    assert y.ravel().tolist() == [1.5, 23.5, 407.5, 5689.5]


@pytest.mark.parametrize(("pooling", "expected"), [(Pooling.MAX, [5, 6, 8, 9]), (Pooling.AVERAGE, [3, 4, 6, 7])])
def test_pooling(pooling, expected):
    y = np.empty((1, 1, 2, 2))
    pool.pool_forward(IMAGE, y, Window(2, 2, 1, 1), pooling)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("augmentation", "expected"),
    [
        ({"DOWN": 1, "RIGHT": -1}, [[3, 5, 5], [3, 5, 5], [9, 11, 11]]),
        ({"MIRROR": 1}, [[5, 3, 1], [11, 9, 7], [17, 15, 13]]),
        ({"DOWN": 1, "RIGHT": -1, "BLANK_ROWS": 1, "BLANK_COLUMNS": -1}, [[0, 0, 0], [3, 5, 0], [9, 11, 0]]),
        ({"HOLE_TOP": -1, "HOLE_LEFT": 1, "HOLE_SIZE": 2}, [[1, 0, 0], [7, 9, 11], [13, 15, 17]]),
    ],
)
def test_images_are_augmented_and_normalised(augmentation, expected):
    y, row = np.empty((1, 1, 3, 3)), np.array([augmentation.get(column.name, 0) for column in Augment])
    batch.load_batch(ONE_SAMPLE, IMAGE.ravel(), np.array([0]), row, np.array([2.0]), np.array([-1.0]), y)
    assert y[0, 0].tolist() == expected


def test_batch_normalisation_leaves_out_the_places_past_the_last_sample():
    x, moments = np.array([1.0, 5, 99]).reshape(3, 1, 1, 1), np.array([10.0, 0, 0])
    y, w, b = np.empty_like(x), np.array([3.0]), np.array([1.0])
    batch_norm.batch_norm_forward(np.array([0, 2]), x, w, b, y, np.empty(2), moments, keep=0.5, epsilon=0)
    assert (y.ravel().tolist(), moments.tolist()) == ([-2, 4, 0], [7, 6, 26])


def test_dropout_drops_its_share_and_differs_between_samples_and_layers():
    x, augmentations = np.ones((2, 10, 40, 50)), np.arange(2 * len(Augment))
    first, second = np.empty_like(x), np.empty_like(x)
    for layer, y in enumerate((first, second)):
        dropout.dropout_mask(np.array([0, 2]), augmentations, x, y, layer, threshold=2**22, scale=4 / 3, whole=False)
    assert (set(first.ravel()), first.mean()) == ({0, 4 / 3}, pytest.approx(1, abs=0.01))
    masks = np.array([first[0].ravel(), first[1].ravel(), second[0].ravel(), np.roll(first[0].ravel(), 1)])
    assert np.abs(np.corrcoef(masks) - np.eye(4)).max() < 0.03


@pytest.mark.parametrize(("sigmoid", "weight"), [(False, 0.25**2), (True, 1 / (1 + math.exp(2.5)))])
def test_focal_losses(sigmoid, weight):
    x, found, alpha = np.log([0.25, 0.75]).reshape(1, 2, 1, 1), np.empty(1), np.array([7, 3])
    losses.focal_loss(ONE_SAMPLE, np.array([1]), x, np.empty_like(x), found, True, alpha, sigmoid, 2, 10, 0.5)
    assert found[0] == pytest.approx(-3 * weight * math.log(0.75))


def test_smoothed_cross_entropy():
    x, found = np.log([0.25, 0.75]).reshape(1, 2, 1, 1), np.empty(1)
    losses.cross_entropy_loss(ONE_SAMPLE, np.array([1]), x, np.empty_like(x), found, mean=True, smoothing=0.2)
    assert found[0] == pytest.approx(-0.1 * math.log(0.25) - 0.9 * math.log(0.75))
