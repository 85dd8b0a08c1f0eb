import csv
import json
import shutil

import pytest
import yaml

import cnn_mr
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs import profiling
from tests.samples import DEEP, cli, recipe_with


@pytest.fixture(scope="module")
def staged_run(dataset, recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("staged")
    said = cli("train", dataset, "--out", out, "--recipe", recipe, "--stages", 2).stderr
    assert "2 stages, and is cut before" in said
    assert "too little work for stages" in said
    return out


def sha(run):
    return cnn_mr.inspect(run)["weights_sha256"]


def test_a_pipelined_run_learns_and_its_recipe_repeats_it(dataset, staged_run, finished_run, tmp_path):
    stored = yaml.safe_load((staged_run / "recipe.yaml").read_text())["pipeline"]
    assert (stored["stages"], stored["micro_batches"], len(stored["cuts"])) == (2, 1, 1)
    assert cnn_mr.evaluate(staged_run, dataset)["accuracy"] > cnn_mr.evaluate(finished_run, dataset)["accuracy"] - 0.05
    cnn_mr.train(dataset, tmp_path / "again", recipe=staged_run / "recipe.yaml", runner="local")
    assert sha(tmp_path / "again") == sha(staged_run) != sha(finished_run)
    three = cnn_mr.train(dataset, tmp_path / "three", recipe=staged_run / "recipe.yaml", stages=3, iterations=1)
    assert len(three["history"][-1]["stages_busy"]) == 3


def test_a_profile_is_taken_once_and_the_run_resumes_to_the_same_bits(dataset, tmp_path, monkeypatch):
    def stop(status):
        if status["iteration"] == 1:
            raise KeyboardInterrupt

    recipe = recipe_with(tmp_path, **DEEP, pipeline={"cuts": "profile"}, stop={"iterations": 2})
    timed, costs = profiling.timed, {"forward": [99, 9, 9, 9, 9], "crossing": [0] * 5}  # These outweigh any noise.
    monkeypatch.setattr(profiling, "timed", lambda *given: timed(*given)._replace(**costs))
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, stages=2, progress=stop)
    monkeypatch.delattr(profiling, "timed")
    cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, resume=True)
    assert cnn_mr.inspect(tmp_path / "run")["recipe"]["pipeline"]["cuts"] == ["batch_norm1"]
    cnn_mr.train(dataset, tmp_path / "unbroken", recipe=tmp_path / "run/recipe.yaml")
    assert sha(tmp_path / "run") == sha(tmp_path / "unbroken")


def test_the_history_table_has_one_number_in_each_cell(staged_run):
    first = next(csv.DictReader((staged_run / "history.csv").read_text().splitlines()))
    assert all(float(cell) >= 0 for column, cell in first.items() if column != "backend")


def test_a_run_keeps_its_stages(dataset, staged_run, tmp_path):
    run = shutil.copytree(staged_run, tmp_path / "run")
    with pytest.raises(Error, match="started with another `pipeline`"):
        cnn_mr.train(dataset, run, stages=3, iterations=5, resume=True)
    assert len(cnn_mr.train(dataset, run, stages=2, iterations=5, resume=True)["history"][-1]["stages_busy"]) == 2


def test_the_flag_overrides_named_cuts_and_the_same_command_resumes(dataset, tmp_path):
    recipe = recipe_with(tmp_path, pipeline={"stages": 2, "cuts": ["dense1"], "micro_batches": 1})
    command = "train", dataset, "--out", tmp_path / "run", "--recipe", recipe, "--stages", 3, "--resume"
    said = cli(*command, "--iterations", 1).stderr
    assert "for another number of stages" in said
    assert "as 2 micro-batches" in said
    assert "stale" not in said
    assert len(json.loads(cli(*command, "--iterations", 2, "--json").stdout)["history"][-1]["stages_busy"]) == 3


@pytest.mark.parametrize(
    ("mode", "message"), [("continuous", "2 updates stale"), ("intermittent", "only one stage works")]
)
def test_too_few_micro_batches_are_warned_of(dataset, tmp_path, mode, message):
    recipe = recipe_with(tmp_path, batch=50, pipeline={"stages": 3, "mode": mode}, stop={"iterations": 1})
    assert message in cli("train", dataset, "--out", tmp_path / "run", "--recipe", recipe).stderr


def test_a_micro_batch_too_small_to_normalise_is_refused_unless_it_is_not_used(dataset, tmp_path):
    layers = [{"type": "dense", "units": 4}, "batch_norm", {"type": "dense", "units": "classes"}]
    recipe = recipe_with(tmp_path, layers=layers, pipeline={"stages": 2, "micro_batches": 32})
    with pytest.raises(Error, match="fewer micro-batches"):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe)
    assert cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, method="full-batch", iterations=1)["iteration"] == 1


def test_full_batch_has_the_same_weights_in_any_number_of_stages(dataset, tmp_path):
    options = {"recipe": recipe_with(tmp_path, **DEEP), "method": "full-batch", "iterations": 3}
    assert len({cnn_mr.train(dataset, tmp_path / str(n), stages=n, **options)["weights_sha256"] for n in (1, 3)}) == 1


def test_stages_change_no_answer(dataset, pictures, staged_run):
    assert json.loads(cli("evaluate", staged_run, dataset, "--stages", 3, "--json").stdout) == cnn_mr.evaluate(
        staged_run, dataset
    )
    for inputs in (dataset, pictures):
        assert cnn_mr.predict(staged_run, inputs, stages=2) == cnn_mr.predict(staged_run, inputs)


@pytest.mark.slow
def test_the_report_shows_the_stages(staged_run, tmp_path):
    cnn_mr.report(staged_run, tmp_path / "staged.html")
    page, inspected = (tmp_path / "staged.html").read_text(), cnn_mr.inspect(staged_run)
    [cut], (_, busy) = inspected["recipe"]["pipeline"]["cuts"], inspected["history"][-1]["stages_busy"]
    assert f"<td>2</td><td>{cut}</td><td>{busy:.0%}</td>" in page
    assert "What each stage did" in page


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ({"stages": 4}, "3 stages at most, not 4"),
        ({"stages": 0}, "pipeline.stages should be greater than or equal to 1"),
        ({"stages": 2, "micro_batches": 5}, "32 does not divide into 5"),
        ({"stages": 2, "cuts": ["relu1"]}, "name 1 of these layers, in order: max_pool1, dense1"),
        ({"stages": 3, "cuts": ["dense1", "max_pool1"]}, "name 2 of these"),
        ({"stages": 3, "cuts": ["dense1"]}, "name 2 of these"),
        ({"cuts": ["dense1"]}, "pipeline.stages"),
        ({"stage": 2}, "Did you mean `stages`"),
    ],
)
def test_a_pipeline_that_cannot_be_is_refused(dataset, tmp_path, pipeline, message):
    with pytest.raises(Error, match=message):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe_with(tmp_path, pipeline=pipeline))
    assert not (tmp_path / "run").exists()
