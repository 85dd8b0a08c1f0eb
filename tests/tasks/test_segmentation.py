import numpy as np
import pytest
from sklearn.metrics import f1_score, jaccard_score

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.masks.stored import truth_of
from cnn_mr.tasks.segmentation import Segmentation

TASK = Segmentation(Inputs(kind="segmentation", shape=(3, 32, 32), mean=(), deviation=(), classes=tuple("abcd")))


def counts_of(tiles):
    blocks = [(truth_of(whole, np.uint8(mask)), np.uint8(classes)[None]) for whole, mask, classes in tiles]
    return TASK.count(blocks, None)


@pytest.fixture(scope="module")
def tiles():
    rng = np.random.default_rng(0)
    masks = [rng.choice([0, 1, 2, 255], (9, 5 + number), p=[0.6, 0.2, 0.1, 0.1]) for number in range(12)]
    wrong = [rng.random(mask.shape) < rng.random() for mask in masks]
    return [
        (n, mask, np.where(wrong[n] | (mask == 255), rng.integers(0, 3, mask.shape), mask))
        for n, mask in enumerate(masks)
    ]


def test_the_figures_are_scikit_learns_over_all_labelled_pixels(tiles):
    figures = TASK.figures([counts_of(tiles[:5]), counts_of([]), counts_of(tiles[5:])])
    true, given = (np.concatenate([tile[column][tile[1] != 255] for tile in tiles]) for column in (1, 2))
    assert [figures["per_class"][name]["iou"] for name in "abc"] == pytest.approx(
        jaccard_score(true, given, average=None)
    )
    assert figures["mean_iou"] == pytest.approx(jaccard_score(true, given, average="macro"))
    assert figures["mean_dice"] == pytest.approx(f1_score(true, given, average="macro"))
    assert figures["pixel_accuracy"] == (true == given).mean()
    assert figures["per_class"]["d"] == dict.fromkeys(["iou", "iou_interval", "dice", "dice_interval"]) | {"pixels": 0}
    assert TASK.mean_iou([counts_of(tiles)]) == figures["mean_iou"]


def test_a_class_that_is_only_predicted_lowers_the_mean():
    assert TASK.figures([counts_of([(1, [[0, 0]], [[0, 3]])])])["mean_iou"] == 0.25


def test_cutting_pictures_into_tiles_does_not_narrow_the_interval(tiles):
    cut = [(whole, mask[rows], classes[rows]) for rows in (slice(4), slice(4, 9)) for whole, mask, classes in tiles]
    figures, of_halves = TASK.figures([counts_of(tiles)]), TASK.figures([counts_of(cut[:12]), counts_of(cut[12:])])
    low, high = figures["mean_iou_interval"]
    assert (of_halves["samples"], of_halves["mean_iou_interval"]) == (12, [low, high])
    assert low + 0.05 < figures["mean_iou"] < high - 0.05
    assert TASK.figures([counts_of([(7, *tile[1:]) for tile in tiles])])["mean_iou_interval"] is None


def test_a_tile_with_no_label_is_not_scored(tiles):
    counts = counts_of([tiles[0], (5, [[255]], [[1]])])
    assert (counts["unscored"], TASK.figures([counts])["samples"]) == (1, 1)
