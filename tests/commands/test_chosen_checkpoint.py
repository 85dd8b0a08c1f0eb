"""Which checkpoint a run means."""

import json
import shutil

import pytest

import cnn_mr
from cnn_mr.checkpoints.checkpoint import Metadata, Record
from cnn_mr.checkpoints.choice import better_than_last
from cnn_mr.datasets.manifest import Inputs
from tests.samples import DEEP, cli, fashion, recipe_with

pytestmark = pytest.mark.usefixtures("blank_plots")

TOO_FAST = {"local_sgd.outer.learning_rate": 60, "local_sgd.warm_start": 100}


@pytest.fixture(scope="module")
def ruined(dataset, recipe, tmp_path_factory):
    result = cnn_mr.train(dataset, out := tmp_path_factory.mktemp("ruined"), recipe=recipe, iterations=3, set=TOO_FAST)
    assert result["validation_accuracy"] < 0.3 < 0.55 < result["history"][0]["validation_accuracy"]
    assert result["chosen_checkpoint"] == result["best_checkpoint"] != result["checkpoint"]
    return out, result["chosen_checkpoint"]


def test_a_ruined_run_means_its_best_checkpoint_and_says_so(ruined, dataset, tmp_path):
    (run, best), images = ruined, fashion("t10k", 50)[0]
    done = cli("export", run, "--out", tmp_path / "m.onnx", "--json")
    assert "means its iteration 0, with a validation accuracy of" in done.stderr
    assert json.loads(done.stdout)["iteration"] == 0
    assert cnn_mr.evaluate(run, dataset) == cnn_mr.evaluate(best, dataset)
    assert cnn_mr.predict(run, dataset) == cnn_mr.predict(best, dataset)
    assert cnn_mr.load(run).predict(images) == cnn_mr.load(best).predict(images)
    assert cnn_mr.diff(run, best)["identical"]
    assert cnn_mr.report(run, tmp_path / "r.html", check=0)["iteration"] == 0
    assert "went on to iteration 3, but means this one" in (tmp_path / "r.html").read_text()


def test_inspect_and_resume_go_by_the_latest(ruined, dataset, tmp_path, caplog):
    run = shutil.copytree(ruined[0], tmp_path / "run")
    assert cnn_mr.inspect(run)["iteration"] == cnn_mr.train(dataset, run, resume=True)["iteration"] == 3


def test_a_run_that_was_stopped_just_after_its_ruin_means_the_checkpoint_before(dataset, recipe, tmp_path):
    def stop(status):
        if status["iteration"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(dataset, tmp_path, recipe=recipe, set=TOO_FAST, progress=stop)
    assert (cnn_mr.inspect(tmp_path)["iteration"], cnn_mr.evaluate(tmp_path, dataset)["iteration"]) == (1, 0)


def test_fine_tuning_that_ruins_a_model_means_the_model_that_it_started_from(finished_run, dataset, tmp_path):
    result = cnn_mr.train(dataset, tmp_path, init=finished_run, iterations=3, lr=2)
    assert result["validation_accuracy"] < 0.3
    assert cnn_mr.diff(tmp_path, finished_run)["identical"]


def test_a_run_resumes_from_an_init_whose_meaning_has_changed(ruined, dataset, tmp_path):
    cnn_mr.train(dataset, tmp_path, init=ruined[0] / "checkpoints/iteration-000003.h5", iterations=1, lr=1e-9)
    assert cnn_mr.train(dataset, tmp_path, init=ruined[0], resume=True)["iteration"] == 1


def chosen(scores, samples, kind="classes", kept=range(9), recalls=None):
    records = [
        Record(
            iteration=number,
            loss=1,
            validation_accuracy=accuracy,
            validation_macro_recall=recalls and recalls[number],
            validation_loss=loss,
            validation_samples=samples,
            samples=1,
            seconds=1,
            mapper_seconds=(),
            backend="",
        )
        for number, (accuracy, loss) in enumerate(scores)
    ]
    inputs = Inputs(kind=kind, shape=(1, 1, 1), mean=(), deviation=(), classes=())
    found = better_than_last(
        Metadata(recipe={}, inputs=inputs, fingerprint="", shards=1, backend="", history=records), kept
    )
    return found and found[0].iteration


def test_only_a_difference_beyond_chance_counts():
    assert chosen([(0.9, 0.3), (0.86, 0.9)], 100) is None
    assert chosen([(0.9, 0.3), (0.86, 0.9)], 1000) == 0
    assert chosen([(0.9, 0.3), (0.8, 0.5), (0.2, 2)], 100, kept=[1, 2]) == 1
    assert chosen([(0.72, 0.3), (0.2, 2), (None, None)], 100) == 0
    assert chosen([(44 / 61, 0.3), (12 / 61, 2)], None) == 0
    assert chosen([(44 / 61, 0.3), (41 / 61, 2)], None) is None


def test_accuracy_that_comes_of_ignoring_a_rare_class_does_not_count():
    assert chosen([(0.95, 0.3), (0.88, 0.3)], 1000, recalls=[0.5, 0.87]) is None
    assert chosen([(0.95, 0.3), (0.94, 0.3), (0.6, 0.9)], 1000, recalls=[0.6, 0.9, 0.55]) == 1


def test_quantities_and_tags_go_by_the_loss():
    assert chosen([(None, 0.1), (None, 0.12)], 100, "regression") is None
    assert chosen([(None, 0.1), (None, 0.5)], 100, "regression") == 0
    assert chosen([(0, 0.1), (0, 0.5)], 100, "multi-label") == 0


def test_an_unfinished_run_measures_its_statistics_or_falls_back_or_refuses(dataset, tmp_path):
    data, run, options = shutil.copytree(dataset, tmp_path / "data"), tmp_path / "run", {"keep": 9}
    recipe = recipe_with(tmp_path, **DEEP)
    cnn_mr.train(data, tmp_path / "whole", recipe=recipe, **options)

    def stop(status):
        if status["iteration"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(data, run, recipe=recipe, progress=stop)
    measured = cnn_mr.evaluate(tmp_path / "whole/checkpoints/iteration-000002.h5", dataset)
    assert cnn_mr.evaluate(run, dataset)["loss"] == measured["loss"]
    shutil.rmtree(data)
    assert cnn_mr.evaluate(run, dataset)["iteration"] == 1
    with pytest.raises(cnn_mr.Error, match="is unfinished, and the data set"):
        cnn_mr.export(run / "checkpoints/iteration-000002.h5", tmp_path / "m.onnx")
