"""What `inspect`, `compare` and the commands for other tasks make of a run for masks."""

import numpy as np
import pytest

import cnn_mr
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.masks.stored import truth_of
from cnn_mr.reports.standings import standing
from cnn_mr.storage import Local
from tests.masks import TINY, write_scenes
from tests.samples import cli


def test_inspect_shows_the_crops_and_each_iterations_mean_iou(masked_run):
    printed, last = cli("inspect", masked_run).stdout, cnn_mr.inspect(masked_run)["history"][-1]
    assert "in crops of 3×64×64" in printed
    assert printed.partition("validation mean IoU")[2].count(f" {last['validation_mean_iou']:.4f} ") == 1


def test_compare_gives_the_mean_iou_and_the_interval_of_evaluate(masked_run, tmp_path):
    cnn_mr.train(masked_run / "dataset", weak := tmp_path / "weak", recipe=TINY, iterations=1, lr=1e-4)
    source = write_scenes(write_scenes(tmp_path / "new", range(300, 305)), [400], height=40, width=2100)
    compared, evaluated = cnn_mr.compare([weak, masked_run], dataset=source), cnn_mr.evaluate(masked_run, source)
    assert (compared["compared_by"], compared["best"], compared["samples"]) == ("mean_iou", str(masked_run), 6)
    for key in "mean_iou", "mean_iou_interval":
        assert compared["runs"][1][key] == pytest.approx(evaluated[key])
    assert compared["pairs"][0]["beyond_chance"]


def test_the_tiles_of_a_picture_are_left_out_together(masked_run):
    model, rng = open_model(Local(masked_run)), np.random.default_rng(0)
    masks, wholes = rng.integers(3, size=(5, 2, 1, 8, 8), dtype=np.uint8), [7, 7, 8, 9, 9]
    counts = [
        (part, model.task.count([(truth_of(whole, true[0]), predicted)], model.readout()))
        for part, (whole, (true, predicted)) in enumerate(zip(wholes, masks, strict=True), 1)
    ]
    found = standing(model.task, counts, np.zeros(5, np.int64), 5)
    assert (found.samples, len(found.jackknife.without)) == (3, 3)


def test_what_means_nothing_for_masks_is_refused(masked_run, tmp_path):
    source = write_scenes(tmp_path / "new", [300])
    with pytest.raises(cnn_mr.Error, match="is for masks, which already show"):
        cnn_mr.explain(masked_run, [source / "images"], tmp_path / "maps")
    with pytest.raises(cnn_mr.Error, match="is for masks, and only dense"):
        cnn_mr.compress(masked_run, source, tmp_path / "smaller")
    with pytest.raises(cnn_mr.Error, match="For masks, give"):
        cnn_mr.Classifier().fit(np.zeros((4, 8, 8), np.uint8), np.zeros((4, 8, 8), np.uint8))
