"""A character language model, from a plain text."""

import math
from collections import Counter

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


@pytest.fixture(scope="module")
def run(data):
    recipe = recipe_with(data.parent, layers=[{"type": "gru", "units": 16}, HEAD], augmentation={}, local_sgd=LOCAL_SGD)
    cnn_mr.train(data, data.parent / "run", recipe=recipe)
    return data.parent / "run"


def test_it_generates_the_language_past_its_window_and_tosses_a_fair_coin(run):
    result = cnn_mr.generate(run, prompt='a"é\né', length=395, temperature=0.7)
    words = Counter(result["text"].split("\n")[:-1])
    assert (result["text"], words.keys()) == ('a"é\né' + result["generated"], {'a"é', 'é"a'})
    assert 30 < words['a"é'] < 70
    texts = [cnn_mr.generate(run, length=60, seed=seed)["text"] for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert cli("generate", run, "--prompt", "é", "--length", 2, "--temperature", 0).stdout == 'é"a\n'


def test_generate_names_what_it_cannot_take(run, finished_run):
    with pytest.raises(cnn_mr.Error, match="the character 'z'"):
        cnn_mr.generate(run, prompt="az")
    with pytest.raises(cnn_mr.Error, match="generates no text"):
        cnn_mr.generate(finished_run)


def test_it_learns_all_that_can_be_predicted_and_no_more(data, run, tmp_path):
    scores = cnn_mr.evaluate(run, data)
    assert 0.24 < scores["bits_per_character"] < 0.28
    assert (scores["characters"], scores["loss"]) == (3200, pytest.approx(scores["bits_per_character"] * math.log(2)))
    low, high = scores["accuracy_interval"]
    assert high - low < 0.03
    cnn_mr.report(run, tmp_path / "page.html")
    assert "windows of 20 characters from an alphabet of 4" in (tmp_path / "page.html").read_text("utf-8")
    assert "takes no images" in cli("predict", run, data).stderr


@pytest.mark.parametrize(("encoding", "accent"), [("utf-8-sig", "e\u0301"), ("utf-16", "é"), ("cp1252", "é")])
def test_a_text_as_windows_saves_it_gives_the_same_data_set(tmp_path, encoding, accent):
    text = "Un été, le général a préféré rester dans sa vallée.\n" * 20
    (tmp_path / "plain.txt").write_text(text, "utf-8")
    (tmp_path / "A.TXT").write_bytes(text.replace("\n", "\r\n").replace("é", accent).encode(encoding))
    first, again = (cnn_mr.prepare(tmp_path / name, tmp_path / name[0], window=20) for name in ("plain.txt", "A.TXT"))
    assert again["fingerprint"] == first["fingerprint"]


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
        (b"to\0be", "is not text"),
        (b"", "has 0 characters"),
        (b"ab" * 200, "20 characters for the validation split"),
        (b"cat/1.jpg cat\ndog/2.jpg dog\n" * 200, "1.jpg does not exist"),
    ],
    ids=["binary", "empty", "short", "list"],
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


def test_a_text_scores_as_its_prepared_windows_do(run, tmp_path):
    (text := tmp_path / "text.txt").write_text(text_of(203), "utf-8")
    cnn_mr.prepare(text, tmp_path / "data", window=20, validation=0)
    given, prepared = cnn_mr.evaluate(run, text), cnn_mr.evaluate(run, tmp_path / "data", split="train")
    assert (given["split"], given["samples"], given["characters"]) == ("all", 41, 820)
    assert given["bits_per_character"] == pytest.approx(prepared["bits_per_character"])
