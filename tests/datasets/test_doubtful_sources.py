"""Sources that could be misread in silence."""

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from tests.samples import everything, fashion, pairs, write_pictures

X, Y = fashion("train", 60)


def test_floats_may_overshoot_one(tmp_path):
    images = X / 255
    images[X.max() == X], images[X == 0] = 1.04, -0.02
    cnn_mr.prepare((images, Y), tmp_path)
    assert everything(tmp_path) == pairs(X, Y)


def test_nearly_black_images_get_a_note(tmp_path, caplog):
    write_pictures(tmp_path / "in", X // 15, Y)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "a")
    cnn_mr.prepare((X.astype(np.uint16) // 15, Y), tmp_path / "b")
    assert caplog.text.count("is 17 of 255") == 2


def test_palette_images_give_their_colours(finished_run):
    pictures = [Image.fromarray(255 - image).convert("P") for image in X]
    for picture in pictures:
        picture.putpalette([255 - level for level in range(256) for _ in "rgb"])
    model = cnn_mr.load(finished_run)
    assert np.array_equal(model.probabilities(pictures), model.probabilities(X))


def test_file_names_are_not_classes_and_unused_arrays_are_named(tmp_path, caplog):
    np.savez(tmp_path / "a.npz", x=X[:40], y=Y[:40], xTest=X[40:], yTest=Y[40:], image_names=[f"{n}.png" for n in Y])
    cnn_mr.prepare(tmp_path / "a.npz", tmp_path / "out")
    assert everything(tmp_path / "out", "test") == pairs(X[40:], Y[40:])
    assert "arrays of a.npz: image_names" in caplog.text


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (range(60), {}, "row numbers"),
        (["cat", "dog", float("nan")] * 20, {}, "empty label"),
        (range(4), {"holdout": 0.5}, "too few different images"),
    ],
)
def test_useless_labels_and_splits_are_refused(tmp_path, labels, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare((X[: len(labels)], list(labels)), tmp_path, **options)


def test_names_that_are_nearly_the_same_are_reported(tmp_path):
    found = cnn_mr.prepare((X, ["1", "1.0", "a", "A", "Co", "CO"] * 10), tmp_path)["found"]
    assert found["similar_classes"] == [["CO", "Co"]]


def test_predict_takes_a_folders_split_and_a_list_without_labels(finished_run, tmp_path):
    names = write_pictures(tmp_path / "trainData", X[:40], Y[:40])
    write_pictures(tmp_path / "valData", X[40:], Y[40:])
    assert len(cnn_mr.predict(finished_run, tmp_path, split="val")) == 20
    (tmp_path / "a.csv").write_text("file,width,height\n" + "".join(f"trainData/{name},14,14\n" for name in names))
    assert len(cnn_mr.predict(finished_run, tmp_path / "a.csv")) == 40
