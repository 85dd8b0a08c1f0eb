"""What a mapper of `evaluate` keeps of many tags' logits."""

import numpy as np
import pytest

from cnn_mr.mapreduce.wire import Wire
from cnn_mr.tasks import ranking
from cnn_mr.tasks.task import Readout
from tests.tasks.test_figures import task_of

TAGS = 40


def logits(samples):
    random = np.random.default_rng(0)
    targets = (random.random((samples, TAGS)) < 0.1).astype(np.float32)
    return targets, (np.rint(random.normal(2 * targets - 1, 2) * ranking.STEPS) / ranking.STEPS).astype(np.float32)


def counted(targets, scores, blocks):
    task = task_of("multi-label", TAGS)
    pairs = zip(np.array_split(targets, blocks), np.array_split(scores, blocks), strict=True)
    return task.count(pairs, Readout(task.default_loss))


def test_a_shards_counts_take_less_than_a_byte_for_each_logit():
    targets, scores = logits(5000)
    assert sum(map(len, Wire(None).pack(counted(targets, scores, 5)))) < scores.size


@pytest.mark.parametrize(("shards", "waiting"), [(1, 2**23), (1, 1000), (7, 1000)])
def test_each_tags_figures_are_exact_however_they_are_counted(monkeypatch, shards, waiting):
    monkeypatch.setattr(ranking, "WAITING_LOGITS", waiting)
    targets, scores = logits(700)
    scores[:300, -1] = 64 - 1 / ranking.STEPS
    counts = [counted(targets[rows], scores[rows], 5) for rows in np.split(np.arange(700), shards)]
    found = task_of("multi-label", TAGS).figures(counts)["per_class"].values()
    for figures, column, has in zip(found, scores.T, targets.T > 0, strict=True):
        precision = np.mean([has[column >= threshold].mean() for threshold in column[has]])
        assert figures["average_precision"] == pytest.approx(precision, rel=1e-12)
        assert (figures["samples"], figures["recall"]) == (has.sum(), (column[has] > 0).mean())
