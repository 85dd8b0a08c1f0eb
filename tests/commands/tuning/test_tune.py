import json
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import cnn_mr
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.storage import Local
from cnn_mr.storage.local import write_to_disk
from tests.samples import cli, contents, fashion

RATES = {"lr": [1e-6, 1e-5, 1e30, 0.01, 0.0101]}


def outcome(result):
    return [(trial["state"], trial["score"], trial["weights_sha256"]) for trial in [*result["trials"], result["mean"]]]


@pytest.fixture(scope="module")
def study(dataset, recipe, tmp_path_factory):
    return cnn_mr.tune(dataset, tmp_path_factory.mktemp("study"), recipe=recipe, try_=RATES)


def test_weak_trials_stop_and_the_best_has_the_highest_score(study):
    states = ["stopped early", "stopped early", "diverged", "finished", "finished"]
    assert [trial["state"] for trial in study["trials"]] == states
    assert [trial["iteration"] for trial in study["trials"]] == [2, 2, 0, 4, 4]
    assert study["best"]["score"] == max(trial["score"] for trial in [*study["trials"][3:], study["mean"]])
    assert study["chosen_on"] == "validation"


def test_trials_take_the_jobs_of_one_run_and_one_for_their_mean(dataset, recipe, tmp_path, jobs):
    cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, iterations=1)
    alone = list(jobs)
    jobs.clear()
    cnn_mr.tune(dataset, tmp_path / "study", recipe=recipe, iterations=1, **{"try": {"lr": [0.004, 0.005, 0.006]}})
    assert jobs == [*alone, "ScoringJob"]


def test_the_mean_is_that_of_the_best_trials_weights(study, dataset):
    first, second, mean = (
        open_checkpoint(Local(Path(trial["run"]))).weights for trial in [*study["trials"][3:], study["mean"]]
    )
    assert study["mean"]["mean_of"] == [4, 5]
    for name, array in mean.items():
        np.testing.assert_allclose(array, (first[name] + second[name]) / 2, atol=1e-7)
    assert cnn_mr.evaluate(study["mean"]["run"], dataset, split="validation")["accuracy"] == study["mean"]["score"]


def test_a_study_means_its_winner(study, dataset, tmp_path):
    assert cnn_mr.inspect(study["study"])["weights_sha256"] == study["best"]["weights_sha256"]
    assert cnn_mr.evaluate(study["study"], dataset, split="validation")["accuracy"] == study["best"]["score"]
    cnn_mr.export(study["study"], tmp_path / "model.onnx")
    with pytest.raises(cnn_mr.Error, match="is never replaced"):
        cnn_mr.export(study["study"], f"{study['study']}/study.json", overwrite=True)
    with pytest.raises(cnn_mr.Error, match="holds a study"):
        cnn_mr.train(dataset, study["study"], overwrite=True)
    with pytest.raises(cnn_mr.Error, match="holds a study"):
        cnn_mr.compress(study["study"], dataset, out=study["study"], overwrite=True)


# In the first checkpoints, between two trials' checkpoints at a rung, as they finish, and at their mean.
@pytest.mark.parametrize(
    "checkpoints", [3, 15, pytest.param(22, marks=pytest.mark.slow), pytest.param(24, marks=pytest.mark.slow)]
)
def test_a_study_that_is_killed_resumes_to_the_same_end(study, dataset, recipe, tmp_path, monkeypatch, checkpoints):
    store, stored = Run.store, count(1)

    def dying(run, checkpoint):
        store(run, checkpoint)
        if next(stored) == checkpoints:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "store", dying)
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.tune(dataset, tmp_path, recipe=recipe, try_=RATES)
    with pytest.raises(cnn_mr.Error, match="no winner yet"):
        cnn_mr.inspect(tmp_path)
    assert outcome(cnn_mr.tune(dataset, tmp_path, recipe=recipe, try_=RATES, resume=True)) == outcome(study)


def test_a_kill_as_the_data_set_takes_its_place_leaves_a_study_that_resumes(pictures, recipe, tmp_path, monkeypatch):
    def dying(path, *arguments):
        if path.parent.parent.name == "dataset" and next(written) == 2:
            raise KeyboardInterrupt
        write_to_disk(path, *arguments)

    written, options = count(1), {"recipe": recipe, "iterations": 1, "try_": "lr=0.01"}
    monkeypatch.setattr("cnn_mr.storage.locks.write_to_disk", dying)
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.tune(pictures, tmp_path, **options)
    (tmp_path / ".cnn-mr-dataset").mkdir()
    assert cnn_mr.tune(pictures, tmp_path, resume=True, **options)["best"]["finished"]
    assert not (tmp_path / ".cnn-mr-dataset").exists()


def test_a_study_is_replaced_only_if_asked_and_by_one_that_can_start(study, dataset, source, recipe, tmp_path):
    out = shutil.copytree(study["study"], tmp_path / "study")
    (out / "trials/03/notes.txt").write_text("mine")
    before = contents(out)
    for options, message in [
        ({}, "already holds a study"),
        ({"resume": True}, "started with another --try"),
        ({"overwrite": True, "freeze": "nothing"}, "no layer called `nothing`"),
    ]:
        with pytest.raises(cnn_mr.Error, match=message):
            cnn_mr.tune(source, out, recipe=recipe, try_="lr=0.01", **options)
    assert contents(out) == before
    cnn_mr.tune(source, out, recipe=recipe, try_="lr=0.01", iterations=1, overwrite=True)
    assert sorted(path.name for path in (out / "trials").iterdir()) == ["01", "03"]
    assert (out / "trials/03/notes.txt").read_text() == "mine"
    with pytest.raises(cnn_mr.Error, match="is never replaced"):
        cnn_mr.tune(out / "dataset", out, recipe=recipe, try_="lr=0.01", overwrite=True)


def test_the_test_split_takes_no_part(recipe, tmp_path):
    images, labels = fashion("t10k", 100)
    results = [
        cnn_mr.tune(
            fashion("train", 150), tmp_path / name, test=(images, given), recipe=recipe, iterations=1, try_="lr=.01,.02"
        )
        for name, given in {"right": labels, "wrong": labels[::-1]}.items()
    ]
    assert outcome(results[0]) == outcome(results[1])


def test_a_size_or_shards_that_are_tried_give_the_data_set_that_train_would_make(source, recipe, tmp_path):
    common = {"recipe": recipe, "iterations": 1}
    trials = cnn_mr.tune(source, tmp_path / "study", try_=["size=10,12x8", "shards=2"], **common)["trials"]
    assert [trial["settings"] for trial in trials] == [{"size": 10, "shards": 2}, {"size": "12x8", "shards": 2}]
    alone = cnn_mr.train(source, tmp_path / "run", **common, **trials[1]["settings"])
    assert trials[1]["weights_sha256"] == alone["weights_sha256"]


@pytest.mark.slow
def test_features_are_computed_once_for_all_trials_and_folds(photographs, pretrained, tmp_path, jobs):
    common, tried = {"init": pretrained, "size": 32, "iterations": 1}, ["freeze=all,none", "head_penalty=1,10"]
    trials = cnn_mr.tune(photographs, tmp_path / "study", try_=tried, budget=99, **common)["trials"]
    assert [jobs.count(name) for name in ("FeaturesJob", "HeadJob", "IterationJob")] == [1, 1, 1]
    alone = cnn_mr.train(photographs, tmp_path / "run", freeze="none", set={"head_penalty": 10}, **common)
    assert trials[3]["weights_sha256"] == alone["weights_sha256"]

    jobs.clear()
    best = cnn_mr.tune(photographs, tmp_path / "folds", folds=2, budget=1, freeze="all", **common)["best"]
    assert [jobs.count(name) for name in ("FeaturesJob", "HeadJob", "IterationJob")] == [1, 1, 1]
    fold = open_checkpoint(Local(Path(best["fold_runs"][1])))
    view = {key: value for choice in fold.metadata.choices for key, value in choice.keys.items()}
    alone = cnn_mr.train(fold.metadata.dataset, tmp_path / "fold", freeze="all", set=view, **common)
    assert fold.weights_sha256 == alone["weights_sha256"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"try_": "lr"}, "takes KEY=V1,V2"),
        ({"try_": "lr=fast"}, "must be a number"),
        ({"try_": "holdout=0.1,0.2"}, "cannot vary `holdout`"),
        ({"try_": ["lr=1", "learning_rate=2"]}, "twice"),
        ({"try_": "lr=1,2", "lr": 3}, "both set and tried"),
        ({"try_": "local_sgd.epoch=1,2"}, "with local_sgd.epoch=1: "),
        ({"try_": {"seed": range(501)}}, "the limit is 500"),
        ({"try_": "iterations=1,9", "budget": 2}, "over the --budget"),
        ({"try_": "lr=1e30,1e31"}, "in every trial, the loss became NaN"),
    ],
)
def test_what_cannot_be_tried_is_refused(dataset, recipe, tmp_path, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.tune(dataset, tmp_path / "study", recipe=recipe, **options)
    assert (tmp_path / "study").exists() == ("NaN" in message)


@pytest.mark.slow
def test_the_command_says_the_cost_first_and_marks_the_winners_figure(dataset, recipe, tmp_path):
    command = ["tune", dataset, "--out", tmp_path, "--recipe", recipe, "--iterations", 1, "--try", "batch-size=16,32"]
    done = cli(*command)
    assert done.stderr.startswith("2 trials will take at most")
    assert "chosen on these validation data" in done.stdout
    trials = json.loads(cli(*command, "--resume", "--json").stdout)["trials"]
    assert [(trial["settings"], trial["finished"]) for trial in trials] == [({"batch-size": n}, True) for n in (16, 32)]
