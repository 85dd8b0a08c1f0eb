"""Embeddings, true labels and heat maps. tests/oracle compares their values with PyTorch's."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import cnn_mr
from tests.samples import cli, contents


def test_embeddings_are_the_same_from_every_runner_and_in_every_form(finished_run, pictures, tmp_path):
    results = cnn_mr.predict(finished_run, pictures / "3", embeddings=True, out=tmp_path / "a.parquet")
    expected = cnn_mr.load(finished_run).embeddings([own["input"] for own in results])
    cnn_mr.predict(finished_run, pictures / "3", embeddings=True, out=tmp_path / "parts", runner="local")
    rows = list(csv.reader((tmp_path / "parts/part-00000.csv").read_text().splitlines()))[1:]
    assert expected.shape == (len(results), 4 * 6 * 6)
    np.testing.assert_array_equal([own.pop("embedding") for own in results], expected)
    np.testing.assert_array_equal(pq.read_table(tmp_path / "a.parquet")["embedding"].to_pylist(), expected)
    np.testing.assert_array_equal(np.array([row[4:] for row in rows], np.float32), expected)
    assert results == cnn_mr.predict(finished_run, pictures / "3")
    with pytest.raises(cnn_mr.Error, match="with or without --embeddings"):
        cnn_mr.predict(finished_run, pictures / "3", out=tmp_path / "parts")


def test_labelled_input_gives_the_true_label(finished_run, pictures, dataset):
    assert all(own["true_label"] == own["input"].split("/")[-2] for own in cnn_mr.predict(finished_run, pictures))
    right = [own["label"] == own["true_label"] for own in cnn_mr.predict(finished_run, dataset)]
    assert np.mean(right) == cnn_mr.evaluate(finished_run, dataset)["accuracy"]
    header, first, *_, last = cli("predict", finished_run, pictures, pictures / "3/", "--csv").stdout.splitlines()
    assert header == "input,label,probability,true_label,novelty"
    assert [row.split(",")[3] for row in (first, last)] == ["0", ""]


def test_each_tags_heat_lies_on_its_own_bar(tmp_path):
    layers = [
        {"type": "conv", "channels": 6, "padding": "same"},
        "relu",
        "global_average_pool",
        {"type": "dense", "units": "classes"},
    ]
    has, images = np.random.default_rng(0).random((64, 2)) < 0.5, np.zeros((64, 8, 8, 3), np.uint8)
    images[has[:, 0], :3, :, 0] = images[has[:, 1], 5:, :, 2] = 255
    cnn_mr.train((images, has), tmp_path / "run", task="multi-label", recipe={"layers": layers}, lr=0.05, iterations=3)
    Image.fromarray(images[has.all(axis=1)][0]).save(tmp_path / "both.png")
    [result] = cnn_mr.explain(tmp_path / "run", tmp_path / "both.png", tmp_path / "maps")
    heat = {own["label"]: np.array(own["heat"]) for own in result["heat_maps"]}
    assert heat["0"][:3].mean() > 3 * heat["0"][5:].mean()
    assert heat["1"][5:].mean() > 3 * heat["1"][:3].mean()
    red, _, blue = np.array(Image.open(tmp_path / "maps/both-0-heat.png"), int).T[..., ::100].mean(axis=1)
    assert red[0] > blue[0]
    assert red[2] < blue[2]


def test_pictures_of_one_name_get_a_file_each_and_no_input_is_lost(finished_run, pictures, tmp_path):
    for name in ("a/1.png", "b/1.png", "1-heat.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(next(pictures.glob("3/*")), tmp_path / name)
    before = contents(tmp_path)
    assert cli("explain", finished_run, tmp_path, "--out", tmp_path).stdout.count("-heat.png\n") == 3
    assert (before.items() <= contents(tmp_path).items(), len(contents(tmp_path))) == (True, 6)


def test_what_cannot_be_explained_is_refused(finished_run, dataset, pictures, tmp_path):
    cnn_mr.train(dataset, tmp_path / "mlp", recipe="mlp", iterations=1, set={"local_sgd.warm_start": 0})
    for model, images, label, message in (
        (tmp_path / "mlp", pictures, None, "makes no feature maps"),
        (finished_run, pictures, "cat", "has no class `cat`"),
        (finished_run, dataset, None, "holds no picture files"),
    ):
        with pytest.raises(cnn_mr.Error, match=message):
            cnn_mr.explain(model, images, tmp_path / "maps", label=label)
