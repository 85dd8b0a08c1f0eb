import errno
import logging
import os
import shutil

import pytest

import cnn_mr
from cnn_mr.backends import BACKENDS, NativeBackend
from cnn_mr.backends.cuda import hardware
from cnn_mr.checkpoints.run import Run
from cnn_mr.storage import Local
from tests.samples import contents, recipe_with


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(autouse=True)
def notes(caplog):
    caplog.set_level(logging.INFO, "cnn_mr")


def test_every_iteration_is_validated_and_the_last_matches_evaluate(dataset, finished_run):
    history = cnn_mr.inspect(finished_run)["history"]
    assert [(record["iteration"], record["samples"]) for record in history[1:]] == [(i, 550) for i in (1, 2, 3, 4)]
    for iteration in (3, 4):
        scored = cnn_mr.evaluate(Run(Local(finished_run)).path(iteration).path, dataset, split="validation")
        assert scored["accuracy"] == history[iteration]["validation_accuracy"] > 0.5
        assert scored["loss"] == history[iteration]["validation_loss"]


def test_a_target_loss_stops_the_run_at_the_first_iteration_below_it(dataset, recipe, tmp_path, caplog):
    result = cnn_mr.train(dataset, tmp_path, recipe=recipe, method="full-batch", iterations=50, target_loss=1.0)
    assert result["stopped"] == "target_loss"
    assert result["history"][-1]["loss"] <= 1.0 < result["history"][-2]["loss"]
    assert "reached the target" in caplog.text
    assert cnn_mr.evaluate(tmp_path, dataset, split="train")["loss"] == pytest.approx(result["loss"])


def test_a_plateau_stops_the_run_and_the_best_checkpoint_is_kept(dataset, tmp_path, caplog):
    recipe = recipe_with(tmp_path, stop={"iterations": 100, "patience": 2})
    result = cnn_mr.train(dataset, tmp_path / "run", recipe=recipe)
    last, scores = result["iteration"], [record["validation_accuracy"] for record in result["history"]]
    assert result["stopped"] == "plateau"
    assert "plateau" in caplog.text
    assert scores[last - 3] == max(scores[:last])
    assert max(scores[iteration] for iteration in Run(Local(tmp_path / "run")).iterations) == max(scores)
    assert len(Run(Local(tmp_path / "run")).iterations) <= 3
    assert cnn_mr.train(dataset, tmp_path / "run", resume=True, iterations=101)["iteration"] >= last + 3


def test_a_data_set_without_validation_trains(dataset, recipe, tmp_path):
    cnn_mr.prepare(dataset, tmp_path / "data", validation=0)
    result = cnn_mr.train(tmp_path / "data", tmp_path / "run", recipe=recipe)
    assert (result["stopped"], result["validation_accuracy"]) == ("iterations", None)


@pytest.mark.parametrize(
    "fields",
    [
        {"local_sgd": {"inner": {"type": "sgd", "learning_rate": 1e6}}},
        {"method": "full-batch", "full_batch": {"optimizer": {"type": "gradient_descent", "learning_rate": 100}}},
    ],
)
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(dataset, tmp_path, fields):
    layers = [{"type": "dense", "units": 8}, {"type": "dense", "units": "classes"}]
    recipe = recipe_with(tmp_path, layers=layers, loss="squared_error", **fields)
    with pytest.raises(cnn_mr.Error, match=r"NaN.*last good checkpoint is .*iteration-"):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=50)
    assert cnn_mr.evaluate(tmp_path / "run", dataset)["loss"] < float("inf")


def test_resume_starts_a_run_that_has_no_checkpoint(dataset, recipe, finished_run, tmp_path):
    result = cnn_mr.train(dataset, tmp_path / "new", recipe=recipe, resume=True)
    assert result["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]


@pytest.mark.parametrize("iterations", [None, 2, 4])
def test_resume_leaves_a_finished_run_as_it_is(dataset, recipe, run, iterations):
    before = contents(run)
    assert cnn_mr.train(dataset, run, recipe=recipe, iterations=iterations, resume=True)["iteration"] == 4
    assert contents(run) == before


def test_resume_extends_a_run_and_says_how_the_schedule_goes_on(dataset, run, caplog):
    before = cnn_mr.inspect(run)["history"]
    result = cnn_mr.train(dataset, run, iterations=8, resume=True)
    assert (result["iteration"], result["history"][:5]) == (8, before)
    assert "from 4 to 8 iterations" in caplog.text
    assert "the learning rate goes on at" in caplog.text


def test_extending_full_batch_equals_the_longer_run(dataset, recipe, tmp_path):
    options = {"recipe": recipe, "method": "full-batch"}
    assert cnn_mr.train(dataset, tmp_path / "a", iterations=7, target_loss=1.7, **options)["iteration"] < 7
    extended = cnn_mr.train(dataset, tmp_path / "a", iterations=8, resume=True)
    assert (
        extended["weights_sha256"] == cnn_mr.train(dataset, tmp_path / "b", iterations=8, **options)["weights_sha256"]
    )


def test_another_back_end_is_used_only_when_asked_for_and_is_recorded(dataset, recipe, tmp_path, instruction_sets):
    cnn_mr.train(dataset, tmp_path, recipe=recipe, iterations=1, backend="numpy")
    cnn_mr.train(dataset, tmp_path, iterations=2, resume=True)
    result = cnn_mr.train(dataset, tmp_path, iterations=3, resume=True, backend="native")
    assert [record["backend"] for record in result["history"]] == ["numpy"] * 3 + ["native"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already holds a run.\nPass --resume"),
        ({"resume": True, "seed": 9}, "started with another `seed`"),
        ({"resume": True, "recipe": "mlp"}, "started with another `layers`"),
        ({"resume": True, "method": "full-batch"}, "started with another `method`"),
    ],
)
def test_an_existing_run_is_not_disturbed(dataset, run, options, message):
    before = contents(run)
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.train(dataset, run, **options)
    assert contents(run) == before


def test_resuming_on_other_data_is_refused(dataset, run, tmp_path):
    cnn_mr.prepare(dataset, tmp_path / "other", shards=3, seed=5)
    with pytest.raises(cnn_mr.Error, match="trained on other data"):
        cnn_mr.train(tmp_path / "other", run, resume=True)


def test_a_folder_of_other_files_is_not_taken_for_a_run(dataset, tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    with pytest.raises(cnn_mr.Error, match="not a run or an empty folder"):
        cnn_mr.train(dataset, tmp_path, resume=True)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_second_trainer_is_turned_away(dataset, recipe, finished_run, tmp_path):
    def intrude(status):
        with pytest.raises(cnn_mr.Error, match="another trainer"):
            cnn_mr.train(dataset, tmp_path, recipe=recipe, resume=True)

    result = cnn_mr.train(dataset, tmp_path, recipe=recipe, progress=intrude)
    assert result["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]


def test_a_damaged_latest_checkpoint_says_how_to_go_back(dataset, finished_run, run):
    latest = Run(Local(run)).path(4).path
    latest.write_bytes(latest.read_bytes()[:5000])
    with pytest.raises(cnn_mr.Error, match=r"000004.h5 is damaged.*\nMove it away.*iteration 3"):
        cnn_mr.train(dataset, run, resume=True)
    latest.unlink()
    assert cnn_mr.train(dataset, run, resume=True)["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]


def test_a_full_disk_loses_nothing(dataset, recipe, finished_run, tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "")

    def fill_the_disk(status):
        if status["iteration"] == 2:
            monkeypatch.setattr(os, "fsync", no_space)

    with pytest.raises(cnn_mr.Error, match=r"cannot write .*000003.h5: No space left"):
        cnn_mr.train(dataset, tmp_path, recipe=recipe, progress=fill_the_disk)
    monkeypatch.undo()
    assert cnn_mr.inspect(tmp_path)["iteration"] == 2
    assert (
        cnn_mr.train(dataset, tmp_path, resume=True)["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]
    )


def test_without_compiled_kernels_train_says_that_it_is_slow_and_why(dataset, recipe, tmp_path, monkeypatch, caplog):
    (tmp_path / "build-failure.txt").write_text("no C++ compiler was found")
    monkeypatch.setitem(BACKENDS, "native", lambda threads=1: NativeBackend(folder=tmp_path))
    monkeypatch.setattr(hardware, "has_nvidia_device", lambda: False)
    monkeypatch.setattr(hardware, "has_driver", lambda: False)
    assert cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=1)["backend"] == "numpy"
    assert "slow numpy back end" in caplog.text
    assert "no C++ compiler was found" in caplog.text


def test_repeating_the_command_never_reopens_a_finished_run(dataset, tmp_path):
    recipe = recipe_with(tmp_path, stop={"iterations": 30, "patience": 1})
    for seed, flags in [(0, {}), (1, {}), (2, {}), (3, {"iterations": 2})]:
        first = cnn_mr.train(dataset, tmp_path / str(seed), recipe=recipe, seed=seed, **flags)
        assert cnn_mr.train(dataset, tmp_path / str(seed), recipe=recipe, resume=True) == first


def test_a_target_that_is_given_again_still_holds(dataset, recipe, tmp_path):
    options = {"recipe": recipe, "target_loss": 9, "resume": True}
    assert cnn_mr.train(dataset, tmp_path, **options) == cnn_mr.train(dataset, tmp_path, iterations=9, **options)
