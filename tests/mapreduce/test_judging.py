import numpy as np
import pytest

import cnn_mr
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.judging import judge_head
from tests.mapreduce.trials import runner_called, untrained
from tests.samples import fashion


@pytest.fixture
def judged(finished_run, tmp_path):
    def verdict(images, labels, runner="inline", **options):
        cnn_mr.prepare((images, labels), data := tmp_path / "data", shards=2, overwrite=True, **options)
        trial = untrained(data, tmp_path / "run", init=finished_run, freeze="all", drop_classes=True, overwrite=True)
        with runner_called(runner) as opened:
            [features] = FeatureStore(opened).of(opened, [trial])
            return judge_head(opened, trial._replace(dataset=features), trial.dataset)

    return verdict


@pytest.mark.slow
def test_a_head_is_judged_by_a_validation_split_that_is_large_enough_on_any_runner(judged):
    images, labels = fashion("train", 400)
    verdict = judged(images, is_shoe := np.isin(labels, (5, 7, 9)), validation=0.3)
    assert verdict.skill > 0.8
    assert verdict.figure.startswith("macro recall 9")
    assert "validation" in verdict.figure
    assert judged(images, is_shoe, "local", validation=0.3) == verdict


def test_copies_share_a_fold_so_labels_learnt_by_heart_show_no_skill(judged):
    images, labels = fashion("train", 30)[0], np.random.default_rng(0).permutation(30) % 2
    verdict = judged(np.repeat(images, 5, axis=0), np.repeat(labels, 5), validation=0)
    assert verdict.skill < 0.3
    assert verdict.figure.endswith("on 150 held-out pictures")


@pytest.mark.slow
def test_quantities_are_judged_by_the_worst_target(judged):
    images = fashion("train", 200)[0]
    values = np.column_stack([images.reshape(200, -1).mean(axis=1), np.random.default_rng(0).random(200)])
    assert judged(images, values[:, 0], task="regression").skill > 0.5
    assert judged(images, values, task="regression").skill < 0.1
