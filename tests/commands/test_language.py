"""A character language model, from a plain text."""

import math

import numpy as np
import pytest

import cnn_mr
from tests.samples import cli, recipe_with

HEAD = {"type": "step_dense", "units": "classes"}
LOCAL_SGD = {"inner": {"type": "adamw", "learning_rate": 0.02}, "warm_start": 150, "epochs": 1}


def text_of(words):
    """Each word is one toss of a coin, which its first letter gives away: one bit in four characters."""
    return "".join(np.random.default_rng(0).choice(['a"é\n', 'é"a\n'], words))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    (folder / "text.txt").write_text(text_of(8000), "utf-8")
    cnn_mr.prepare(folder / "text.txt", folder / "data", window=20, holdout=0.1, shards=2)
    return folder / "data"


def test_it_learns_all_that_can_be_predicted_and_no_more(data, tmp_path):
    recipe = recipe_with(tmp_path, layers=[{"type": "gru", "units": 16}, HEAD], augmentation={}, local_sgd=LOCAL_SGD)
    cnn_mr.train(data, tmp_path / "run", recipe=recipe)
    scores = cnn_mr.evaluate(tmp_path / "run", data)
    assert 0.24 < scores["bits_per_character"] < 0.28
    assert (scores["characters"], scores["loss"]) == (3200, pytest.approx(scores["bits_per_character"] * math.log(2)))
    cnn_mr.report(tmp_path / "run", tmp_path / "page.html")
    assert "windows of 20 characters from an alphabet of 4" in (tmp_path / "page.html").read_text("utf-8")
    assert "takes no images" in cli("predict", tmp_path / "run", data).stderr


def test_a_text_as_windows_saves_it_gives_the_same_data_set(data, tmp_path):
    (tmp_path / "A.TXT").write_bytes(text_of(8000).replace("\n", "\r\n").replace("é", "e\u0301").encode("utf-8-sig"))
    again = cnn_mr.prepare(tmp_path / "A.TXT", tmp_path / "data", window=20, holdout=0.1, shards=2)
    assert again["fingerprint"] == cnn_mr.inspect(data)["fingerprint"]


def test_splits_come_from_the_end_and_no_character_is_left_out(tmp_path):
    (tmp_path / "text.txt").write_text("a" * 34 + "b" + "c" * 15)
    splits = cnn_mr.prepare(tmp_path / "text.txt", tmp_path / "data", window=10, holdout=0.3, validation=0)["splits"]
    assert [split["class_counts"] for split in splits.values()] == [
        {"a": 39, "b": 1, "c": 0},
        {"a": 0, "b": 0, "c": 20},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("to be".encode("utf-16"), "not UTF-8"),
        (b"", "has 0 characters"),
        (b"ab" * 200, "20 characters for the validation split"),
        (b"cat/1.jpg cat\ndog/2.jpg dog\n" * 200, "neither rows of pixels nor a column of picture files"),
    ],
    ids=["utf-16", "empty", "short", "list"],
)
def test_what_is_no_running_text_is_refused(tmp_path, content, message):
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(tmp_path / "text.txt", tmp_path / "data")


@pytest.mark.parametrize(
    "layer", [{"type": "lru", "units": 4, "bidirectional": True}, {"type": "conv", "channels": 4, "padding": "same"}]
)
def test_a_network_that_would_see_the_answer_is_refused(data, tmp_path, layer):
    with pytest.raises(cnn_mr.Error, match="would see later characters"):
        cnn_mr.train(data, tmp_path / "run", recipe=recipe_with(tmp_path, layers=[layer, HEAD], augmentation={}))
