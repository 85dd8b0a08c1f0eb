"""Tags and quantities, from the source to the export."""

import csv
import json

import h5py
import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from PIL import Image

import cnn_mr
from tests.samples import FOR_BARS, cli

RUNS = ["tagged_run", "measured_run"]


def test_tags_are_learnt_and_given(tagged_run, bars):
    scores, results = cnn_mr.evaluate(tagged_run, bars), cnn_mr.predict(tagged_run, bars)
    assert (scores["accuracy"], scores["macro"]["f1"], scores["mean_average_precision"]) == (1, 1, 1)
    assert [own["labels"] for own in results] == [own["true_labels"] for own in results]
    assert {len(own["labels"]) for own in results} == {0, 1, 2, 3}
    assert cnn_mr.load(tagged_run).predict([own["input"] for own in results]) == [own["labels"] for own in results]
    assert "test accuracy (all tags right): 100.00% on 40" in cli("evaluate", tagged_run, bars).stdout


def test_a_head_for_tags_starts_smaller_if_the_other_layers_will_move(pretrained, bars, tmp_path):
    lengths = []
    for freeze in (None, "all"):
        cnn_mr.train(
            bars,
            run := tmp_path / str(freeze),
            task="multi-label",
            init=pretrained,
            size=32,
            freeze=freeze,
            iterations=1,
        )
        with h5py.File(run / "checkpoints/iteration-000000.h5") as file:
            lengths.append(np.linalg.norm(file["weights/head.fc/weight"]))
    assert 0 < 2 * lengths[0] < lengths[1]


def test_quantities_are_learnt_and_come_in_the_users_units(measured_run, bars):
    scores, results = cnn_mr.evaluate(measured_run, bars), cnn_mr.predict(measured_run, bars)
    for name, figures in scores["per_target"].items():
        given, true = (np.array([own[key][name] for own in results]) for key in ("values", "true_values"))
        mean_square = np.square(given - true).mean()
        expected = {"mae": np.abs(given - true).mean(), "rmse": mean_square**0.5, "r2": 1 - mean_square / true.var()}
        assert figures == pytest.approx(expected, rel=1e-3)
    assert (scores["r2"] > 0.98, scores["accuracy"]) == (True, None)
    assert {own["true_values"]["offset"] - 10**6 for own in results} == {0, 50, 100, 150}
    assert "R²: 0.9" in cli("evaluate", measured_run, bars).stdout


def test_targets_are_matched_by_name(measured_run, bars, tmp_path):
    cnn_mr.prepare(bars, tmp_path / "swapped", task="regression", label_column=["offset", "<b>"])
    assert cnn_mr.evaluate(measured_run, tmp_path / "swapped")["r2"] == pytest.approx(
        cnn_mr.evaluate(measured_run, bars)["r2"]
    )
    with pytest.raises(cnn_mr.Error, match="lacks the target `<b>`"):
        cnn_mr.evaluate(measured_run, bars, label_column="offset")


@pytest.mark.parametrize("run", RUNS)
def test_tables_hold_the_answers(request, run, bars, tmp_path):
    run = request.getfixturevalue(run)
    [first, *_] = cnn_mr.predict(run, bars, out=tmp_path / "a.csv")
    cnn_mr.predict(run, bars, out=tmp_path / "a.parquet")
    [text, *_] = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    [typed, *_] = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert text.keys() == typed.keys()
    if "labels" in first:
        assert (typed["labels"], typed["probability_=low"]) == (first["labels"], first["probabilities"]["=low"])
        assert text["true_labels"].lstrip("'") == "|".join(first["true_labels"])
    else:
        assert (typed["value_offset"], typed["true_<b>"]) == (first["values"]["offset"], first["true_values"]["<b>"])
        assert float(text["value_offset"]) == pytest.approx(first["values"]["offset"], abs=0.01)
    assert "(true: " in cli("predict", run, bars).stdout


@pytest.mark.parametrize("run", RUNS)
def test_the_export_gives_the_same_answers_and_comes_back(request, run, bars, tmp_path):
    run, paths = request.getfixturevalue(run), sorted(bars.parent.glob("images/000*"))
    cnn_mr.export(run, tmp_path / "a.onnx")
    pixels = np.array([Image.open(path) for path in paths], np.float32)[:, None]
    [theirs] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": pixels})
    for model in (run, tmp_path / "a.onnx"):
        ours = [list((own.get("values") or own["probabilities"]).values()) for own in cnn_mr.predict(model, paths)]
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_another_runner_and_cutting_again_change_nothing(measured_run, tagged_run, tmp_path):
    for run in (measured_run, tagged_run):
        again = cnn_mr.train(run / "dataset", tmp_path / run.name, recipe=FOR_BARS, runner="local", workers=2)
        assert [again[key] for key in ("weights_sha256", "temperature")] == [
            cnn_mr.inspect(run)[key] for key in ("weights_sha256", "temperature")
        ]
        cut = cnn_mr.prepare(run / "dataset", tmp_path / f"{run.name}-cut", shards=3)
        assert [cut.get(key) for key in ("splits", "targets")] == [
            cnn_mr.inspect(run / "dataset").get(key) for key in ("splits", "targets")
        ]


def test_a_classifier_is_fine_tuned_for_one_quantity_without_flips(pretrained, photographs, tmp_path):
    options = {"task": "regression", "label_pattern": r"(\d+)\.", "size": 32, "iterations": 1}
    status = cnn_mr.train(photographs, tmp_path / "run", init=pretrained, **options)
    recipe = cnn_mr.inspect(tmp_path / "run")["recipe"]
    assert (recipe["loss"]["type"], recipe["augmentation"]["flip"], status["validation_figures"].keys()) == (
        "huber",
        False,
        {"mae", "rmse", "r2"},
    )
    cnn_mr.export(tmp_path / "run", tmp_path / "a.onnx")
    ours, back = (cnn_mr.load(tmp_path / name).predict([photographs / "red/00.jpg"]) for name in ("run", "a.onnx"))
    assert ours == pytest.approx(back, rel=1e-4)


def test_a_built_in_recipe_resumes_without_its_augmentation(bars, tmp_path):
    command = "train", bars, "--out", tmp_path, "--label-column", "offset", "--recipe", "mlp", "--resume"
    assert "validation R²" in cli(*command, "--task", "regression", "--iterations", 1).stdout
    assert json.loads(cli(*command, "--iterations", 2, "--json").stdout)["iteration"] == 2
    assert cnn_mr.inspect(tmp_path)["recipe"]["augmentation"]["shift"] == 0


def test_what_belongs_to_another_task_is_refused(tagged_run, measured_run, finished_run, tmp_path):
    with pytest.raises(cnn_mr.Error, match="cross_entropy is not for tags"):
        cnn_mr.train(tagged_run / "dataset", tmp_path, recipe=FOR_BARS | {"loss": "cross_entropy"})
    with pytest.raises(cnn_mr.Error, match="which --task cannot change"):
        cnn_mr.train(tagged_run / "dataset", tmp_path, task="regression")
    with pytest.raises(cnn_mr.Error, match="holds tags of images"):
        cnn_mr.evaluate(measured_run, tagged_run / "dataset")
    with pytest.raises(cnn_mr.Error, match="no probabilities"):
        cnn_mr.load(measured_run).probabilities(np.zeros((1, 12, 12)))
