"""Looking into checkpoints, keeping them, and starting from one."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import cnn_mr
from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.storage import Local
from tests.samples import cli, fashion, recipe_with


def weights(path):
    return open_checkpoint(Local(path)).weights


def changed(run, path, **arrays):
    checkpoint = open_checkpoint(Local(run))
    named = {
        name.replace("_", "/"): change(checkpoint.weights[name.replace("_", "/")]) for name, change in arrays.items()
    }
    file.write(replace(checkpoint, weights=checkpoint.weights | named), path)
    return path


def test_inspect_and_diff_agree_on_the_last_change(finished_run):
    compared = cnn_mr.diff(finished_run / "checkpoints/iteration-000003.h5", finished_run)
    inspected = cnn_mr.inspect(finished_run)
    assert not compared["identical"]
    assert inspected["warnings"] == []
    changes = {layer["name"]: layer["change"] for layer in inspected["layers"] if layer["parameters"]}
    assert changes == pytest.approx({layer["name"]: layer["change"] for layer in compared["layers"]})


def test_diff_tells_layers_apart(finished_run, hostile_run, tmp_path):
    other = changed(
        finished_run,
        tmp_path / "a.h5",
        dense1_weight=lambda weights: -2 * weights,
        dense1_bias=lambda weights: -2 * weights,
    )
    same, moved = cnn_mr.diff(finished_run, other)["layers"]
    assert (same["status"], moved["change"], moved["cosine"]) == ("same", pytest.approx(3), pytest.approx(-1))
    assert "are identical" in cli("diff", finished_run, finished_run).stdout
    said = cli("diff", finished_run, hostile_run).stdout
    assert "other shape" in said
    assert "classes: " in said


@pytest.mark.parametrize(
    ("arrays", "warning"),
    [
        ({"conv1_bias": lambda weights: weights - 20}, "conv1 is dead: 4 of the 4 outputs of relu1"),
        ({"dense1_weight": lambda weights: 0 * weights}, "dense1 is dead"),
        ({"dense1_weight": lambda weights: 1000 * weights}, "dense1 is exploding"),
    ],
)
def test_dead_and_exploding_layers_get_a_warning(finished_run, tmp_path, arrays, warning):
    said = cli("inspect", changed(finished_run, tmp_path / "a.h5", **arrays)).stdout
    assert said.count("warning: ") == 1
    assert f"warning: {warning}" in said


def test_a_layer_without_a_bias_is_compared_and_watched(dataset, finished_run, tmp_path):
    layers = cnn_mr.inspect(finished_run)["recipe"]["layers"]
    recipe = recipe_with(tmp_path, layers=[*layers[:-1], layers[-1] | {"bias": False}])
    cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=1)
    assert cnn_mr.diff(finished_run, tmp_path / "run")["layers"][-1]["status"] == "other shape"
    assert cnn_mr.inspect(tmp_path / "run")["warnings"] == []
    grown = changed(tmp_path / "run", tmp_path / "a.h5", dense1_weight=lambda weights: 1000 * weights)
    assert "dense1 is exploding" in cnn_mr.inspect(grown)["warnings"][0]


def test_a_run_keeps_what_it_was_asked_to_also_after_resuming(dataset, recipe, tmp_path):
    cnn_mr.train(dataset, tmp_path, recipe=recipe, keep=3)
    status = cnn_mr.train(dataset, tmp_path, iterations=6, resume=True)
    best = max(status["history"], key=lambda record: (record["validation_accuracy"], -record["validation_loss"]))[
        "iteration"
    ]
    assert set(Run(Local(tmp_path)).iterations) == {best, 3, 4, 5, 6}
    assert cnn_mr.inspect(status["best_checkpoint"])["iteration"] == best


def test_a_reader_keeps_up_with_a_trainer_that_removes_checkpoints(finished_run, tmp_path):
    run = Run(Local(shutil.copytree(finished_run, tmp_path / "run")))
    run.iterations = [-1]
    assert run.latest().metadata.iteration == 4


def test_tensorboard_gets_each_figure_once(dataset, recipe, tmp_path):
    for iterations in (2, 4):
        options = {"recipe": recipe, "iterations": iterations, "resume": True, "tensorboard": tmp_path / "events"}
        history = cnn_mr.train(dataset, tmp_path / "run", **options)["history"]
    events = EventAccumulator(str(tmp_path / "events")).Reload()
    for tag, name in (("loss/train", "loss"), ("accuracy/validation", "validation_accuracy")):
        drawn = [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]
        assert drawn == [(record["iteration"], pytest.approx(record[name])) for record in history]


def first_weights(dataset, run, **options):
    seen = []
    cnn_mr.train(dataset, run, iterations=1, progress=lambda _: seen.append(weights(run)), **options)
    return seen[0]


def test_fine_tuning_takes_every_layer_and_the_normalisation(finished_run, tmp_path):
    images, labels = fashion("train", 200)
    cnn_mr.prepare((images // 2, labels), tmp_path / "data")
    np.testing.assert_equal(
        first_weights(tmp_path / "data", tmp_path / "run", init=finished_run), weights(finished_run)
    )
    assert not {"mean", "deviation"} & cnn_mr.diff(finished_run, tmp_path / "run")["settings"].keys()
    assert (
        cnn_mr.train(tmp_path / "data", tmp_path / "run", init=finished_run, resume=True, iterations=2)["iteration"]
        == 2
    )
    with pytest.raises(cnn_mr.Error, match="did not start from"):
        cnn_mr.train(tmp_path / "data", tmp_path / "run", init=tmp_path / "run", resume=True)


@pytest.mark.parametrize("names", ["abcdefghij", "aabbbccccc"])
def test_other_classes_get_a_new_last_layer(finished_run, tmp_path, names):
    images, labels = fashion("train", 200)
    cnn_mr.prepare((images, np.array(list(names))[labels]), tmp_path / "data")
    first, old = first_weights(tmp_path / "data", tmp_path / "run", init=finished_run), weights(finished_run)
    np.testing.assert_equal(first["conv1/weight"], old["conv1/weight"])
    np.testing.assert_equal(first["dense1/bias"], np.zeros(len(set(names))))


def test_fine_tuning_refuses_what_does_not_fit(finished_run, dataset, tmp_path):
    other = recipe_with(tmp_path, layers=[{"type": "conv", "channels": 5}, {"type": "dense", "units": "classes"}])
    with pytest.raises(cnn_mr.Error, match=r"conv1 of \(5, 1, 3, 3\) where"):
        cnn_mr.train(dataset, tmp_path / "run", init=finished_run, recipe=other)
    cnn_mr.prepare(dataset, tmp_path / "small", size=8)
    with pytest.raises(cnn_mr.Error, match="Pass --size 14x14"):
        cnn_mr.train(tmp_path / "small", tmp_path / "run", init=finished_run)
    assert not (tmp_path / "run").exists()
