import numpy as np
import pytest

import cnn_mr
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.head import fit_heads
from cnn_mr.mapreduce.runners.inline import InlineRunner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.mapreduce.work import Needs
from cnn_mr.training import head
from cnn_mr.training.iteration import Iteration
from tests.mapreduce.trials import (
    RING,
    assert_trials_get_the_bits_of_their_own_runs,
    iterated,
    runner_called,
    untrained,
)
from tests.samples import fashion


@pytest.mark.parametrize("name", ["inline", "local"])
def test_models_that_share_jobs_get_the_bits_of_their_own_runs_though_one_diverges(dataset, tmp_path, name):
    assert_trials_get_the_bits_of_their_own_runs(dataset, tmp_path, runner=name)


def test_two_heads_are_fitted_by_the_same_two_jobs(finished_run, tmp_path, jobs):
    trials, (images, labels) = [], fashion("train", 200)
    for classes in (2, 3):
        cnn_mr.prepare((images, labels % classes), data := tmp_path / f"data{classes}", shards=classes)
        trial = untrained(data, tmp_path / f"run{classes}", init=finished_run, freeze="all", drop_classes=True)
        trials.append(trial._replace(model=head.to_fit(trial.model)))
    jobs.clear()
    with runner_called("inline") as runner:
        trials = list(map(Trial, [trial.model for trial in trials], FeatureStore(runner).of(runner, trials)))
        together = fit_heads(runner, trials, folder := runner.depot.lasting_folder("heads"))
        assert jobs == ["FeaturesJob", "HeadJob"]
        for trial, (weights, tally) in zip(trials, together, strict=True):
            [(alone, expected)] = fit_heads(runner, [trial], folder)
            assert (tally, np.asarray(weights).tobytes()) == (expected, np.asarray(alone).tobytes())
            assert not np.array_equal(weights, trial.model.values.weights)


def test_a_job_asks_for_what_its_most_demanding_model_needs(dataset, recipe, tmp_path, monkeypatch):
    small, large = untrained(dataset, tmp_path / "a", recipe=recipe), untrained(dataset, tmp_path / "b", recipe=RING)
    asked, run = [], InlineRunner.run
    monkeypatch.setattr(InlineRunner, "run", lambda runner, work: asked.append(work.needs) or run(runner, work))
    with runner_called("inline") as runner:
        iterated(runner, [small])
        iterated(runner, [small] * 4 + [large])
    alone, most = (Needs.to_train(trial.model, Iteration.after(trial.model)) for trial in (small, large))
    assert (asked[0], alone.mapper_uses_storage) == (alone, False)
    assert (asked[1].reducers, asked[1].mapper_mb, asked[1].mapper_uses_storage) == (
        most.reducers,
        most.mapper_mb,
        True,
    )
