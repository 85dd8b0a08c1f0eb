"""`load` answers in the type that the labels had."""

import numpy as np
import pytest

import cnn_mr
from tests.samples import fashion

FORMS = {
    "uint8": (lambda y: y, int),
    "negative": (lambda y: y.astype(int) * 10 - 20, int),
    "float": (lambda y: y.astype(float), int),
    "objects": (lambda y: np.array(y.tolist(), object), int),
    "bool": (lambda y: y > 4, bool),
    "digits as text": (lambda y: y.astype(str), str),
}


@pytest.mark.parametrize("form", FORMS)
def test_predictions_compare_equal_to_the_labels(recipe, tmp_path, form):
    (x, y), (convert, kind) = fashion("train", 300), FORMS[form]
    cnn_mr.train((x, y := convert(y)), tmp_path, recipe=recipe)
    predicted = (model := cnn_mr.load(tmp_path)).predict(x)
    assert (predicted == y).mean() > 0.5
    assert {type(label) for label in [*predicted, *model.classes]} == {kind}
    assert [model.classes[best] for best in model.probabilities(x).argmax(axis=1)] == predicted


def test_the_type_survives_cutting_again_and_follows_the_new_data_in_fine_tuning(finished_run, tmp_path):
    x, y = fashion("train", 100)
    cnn_mr.prepare((x, y > 4), tmp_path / "data")
    cnn_mr.train(tmp_path / "data", tmp_path / "run", init=finished_run, shards=2, iterations=1)
    assert cnn_mr.load(tmp_path / "run").classes == [False, True]


@pytest.mark.parametrize("as_ticks", [False, True])
def test_tags_that_were_numbers_come_back_as_numbers(recipe, tmp_path, as_ticks):
    x, y = fashion("train", 200)
    tags = np.column_stack([y < 5, y >= 5, y % 2 == 0]) if as_ticks else [[0] if label < 5 else [1, 2] for label in y]
    cnn_mr.train((x, tags), tmp_path, recipe=recipe, task="multi-label", iterations=1)
    model = cnn_mr.load(tmp_path)
    assert model.classes == [0, 1, 2]
    assert {type(tag) for answer in model.predict(x) for tag in answer} == {int}
