import numpy as np
import pytest

import cnn_mr
from cnn_mr.mapreduce.jobs.head import fit_heads
from cnn_mr.training import head
from tests.mapreduce.trials import assert_the_same_together_as_alone, runner_called, untrained
from tests.samples import fashion


@pytest.mark.parametrize("name", ["inline", "local"])
def test_models_that_share_jobs_get_the_bits_of_their_own_runs_though_one_diverges(dataset, tmp_path, name):
    with runner_called(name) as runner:
        assert_the_same_together_as_alone(runner, dataset, tmp_path)


def test_two_heads_are_fitted_by_the_same_two_jobs(finished_run, tmp_path, jobs):
    trials, (images, labels) = [], fashion("train", 200)
    for classes in (2, 3):
        cnn_mr.prepare((images, labels % classes), data := tmp_path / f"data{classes}", shards=classes)
        trial = untrained(data, tmp_path / f"run{classes}", init=finished_run, freeze="all")
        trials.append(trial._replace(model=head.to_fit(trial.model)))
    jobs.clear()
    with runner_called("inline") as runner:
        together = fit_heads(runner, trials)
        assert jobs == ["FeaturesJob", "HeadJob"]
        for trial, (model, tally) in zip(trials, together, strict=True):
            [(alone, expected)] = fit_heads(runner, [trial])
            assert (tally, model.values.weights.tobytes()) == (expected, alone.values.weights.tobytes())
            assert not np.array_equal(model.values.weights, trial.model.values.weights)
