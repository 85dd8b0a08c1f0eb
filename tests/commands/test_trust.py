"""What keeps a figure or a probability from misleading."""

import shutil

import numpy as np
import onnxruntime
import pytest

import cnn_mr
from cnn_mr.commands.opening import open_model
from cnn_mr.storage import Local
from tests.samples import ROOT, cli, fashion, write_pictures

pytestmark = pytest.mark.usefixtures("blank_plots")

X, Y = fashion("train", 300)
FORMAT_1 = ROOT / "tests/formats/1"


def test_seen_counts_what_a_run_and_its_ancestors_were_trained_on(recipe, tmp_path, caplog):
    for name, rows, init in (("a", slice(100), None), ("b", slice(100, 200), tmp_path / "a")):
        cnn_mr.prepare((X[rows], Y[rows]), tmp_path / "data", validation=0)
        status = cnn_mr.train(tmp_path / "data", tmp_path / name, recipe=recipe, init=init, iterations=1)
        shutil.rmtree(tmp_path / "data")
    alone = shutil.copy(status["checkpoint"], tmp_path)
    assert (cnn_mr.evaluate(alone, (X[200:], Y[200:]))["seen"], caplog.text) == (0, "")
    write_pictures(tmp_path / "renamed", X[70:250], Y[70:250])
    assert [cnn_mr.evaluate(model, tmp_path / "renamed")["seen"] for model in (tmp_path / "a", alone)] == [30, 130]
    assert "Leaving out 130 of the 180 samples" in caplog.text


def test_a_photograph_is_known_at_any_size(photographs, recipe, tmp_path, caplog):
    trained = cnn_mr.prepare(photographs, tmp_path / "small", size=14)["splits"]["train"]["samples"]
    cnn_mr.train(tmp_path / "small", tmp_path / "run", recipe=recipe, iterations=1)
    scores = cnn_mr.evaluate(tmp_path / "run", tmp_path / "small", split="train")
    assert (scores["samples"], scores["seen"], caplog.text) == (trained, 0, "")
    cnn_mr.prepare(photographs, tmp_path / "whole", test=photographs, validation=0)
    assert cnn_mr.evaluate(tmp_path / "run", tmp_path / "whole")["seen"] == trained


def test_format_1_is_asked_through_its_data_set_and_is_not_calibrated(tmp_path):
    run, data = shutil.copytree(FORMAT_1 / "local-sgd", tmp_path / "run"), FORMAT_1 / "dataset"
    assert cnn_mr.evaluate(run, data)["seen"] == 0
    cnn_mr.prepare(data, tmp_path / "cut", validation=0.5)
    assert cnn_mr.evaluate(run, tmp_path / "cut", split="validation")["seen"] is None
    assert cnn_mr.train(data, run, resume=True, iterations=3)["temperature"] is None
    assert cnn_mr.evaluate(run, tmp_path / "cut", split="validation")["seen"] > 0


def test_every_accuracy_is_printed_with_its_count_and_interval(dataset, recipe, tmp_path):
    done = cli("train", dataset, "--out", tmp_path, "--recipe", recipe, "--iterations", 1)
    assert " of 60 [" in done.stderr
    assert "% on 60 samples, 95% interval " in done.stdout
    low, high = cnn_mr.evaluate(tmp_path, dataset)["accuracy_interval"]
    assert cli("evaluate", tmp_path, dataset).stdout.endswith(f"95% interval {low:.1%} to {high:.1%}\n")


def test_the_temperature_reaches_every_answer_and_the_export(finished_run, tmp_path):
    images, model = X[:5], cnn_mr.load(finished_run)
    temperature, weights = (
        cnn_mr.inspect(finished_run)["temperature"],
        open_model(Local(finished_run)).checkpoint.weights,
    )
    powers = np.exp((model.embeddings(images) @ weights["dense1/weight"].T + weights["dense1/bias"]) / temperature)
    assert abs(temperature - 1) > 0.1
    expected = powers / powers.sum(axis=1, keepdims=True)
    np.save(tmp_path / "x.npy", images)
    cnn_mr.export(finished_run, tmp_path / "a.onnx")
    [exported] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": images[:, None].astype("f4")})
    for own in (model.probabilities(images), exported, cnn_mr.load(tmp_path / "a.onnx").probabilities(images)):
        np.testing.assert_allclose(own, expected, atol=1e-5)
    assert cnn_mr.predict(finished_run, tmp_path / "x.npy")[0]["probability"] == pytest.approx(
        expected[0].max(), abs=1e-5
    )


def test_the_best_checkpoint_gets_its_own_temperature(dataset, recipe, tmp_path):
    status = cnn_mr.train(dataset, tmp_path, recipe=recipe, set={"local_sgd.outer.learning_rate": 9}, iterations=2)
    best = cnn_mr.inspect(status["best_checkpoint"])
    assert best["temperature"] == status["history"][best["iteration"]]["temperature"] != status["temperature"]


def test_swapped_labels_are_the_first_suspects(tmp_path):
    images, labels = fashion("train", 2000)
    images, labels = images[np.isin(labels, (1, 8, 9))], labels[np.isin(labels, (1, 8, 9))]
    labels[::20] = np.select([labels[::20] == 1, labels[::20] == 8], [8, 9], 1)
    names = write_pictures(tmp_path / "in", images, labels)
    cnn_mr.train(tmp_path / "in", tmp_path / "run", recipe="lenet5", iterations=2, set={"local_sgd.epochs": 3})
    suspects = cnn_mr.report(tmp_path / "run", tmp_path / "a.html")["suspects"]
    assert len(suspects) == -(-len(names) // 10)
    assert len({own["input"] for own in suspects} & set(names[::20])) >= 0.9 * len(names[::20])
    assert len(cnn_mr.report(tmp_path / "run", tmp_path / "a.html", check=100)["suspects"]) < len(suspects) / 2


@pytest.mark.slow
def test_labels_that_a_head_has_learnt_by_heart_are_suspected_too(photographs, pretrained, tmp_path):
    files = sorted(photographs.glob("*/*"))
    wrong = {str(files[0]): "red", str(files[20]): "blue", str(files[40]): "green"}
    rows = "".join(f"{file},{wrong.get(str(file), file.parent.name)}\n" for file in files)
    (tmp_path / "labels.csv").write_text(f"file,label\n{rows}")
    cnn_mr.prepare(tmp_path / "labels.csv", tmp_path / "data", validation=0.05, shards=2, seed=1)
    cnn_mr.train(tmp_path / "data", tmp_path / "run", init=pretrained, freeze="all", size=32)
    suspects = cnn_mr.report(tmp_path / "run", tmp_path / "a.html")["suspects"]
    scores = cnn_mr.evaluate(tmp_path / "run", tmp_path / "data", split="train")
    assert round((1 - scores["accuracy"]) * scores["samples"]) < len(wrong)
    assert {own["input"]: own["true_label"] for own in suspects[:3]} == wrong
    assert {(own["split"], own["label"] == own["true_label"]) for own in suspects[:3]} == {("train", False)}
