import numpy as np
import pytest

from cnn_mr.tasks.confusion import macro_recall
from cnn_mr.tasks.shifts import best_shifts
from cnn_mr.tasks.task import HeldOut

COUNTS = 950, 50


def drawn(common, rare, distance, seed=0):
    """Exact logits for two normal distributions, at the training split's shares."""
    labels = np.repeat([0, 1], [common, rare])
    values = np.random.default_rng(seed).normal(distance * labels)
    odds = distance * values - distance**2 / 2 + np.log(COUNTS[1] / COUNTS[0])
    return HeldOut(labels, np.column_stack([0 * odds, odds]).astype(np.float32))


def recall_of(held_out, shifts):
    right = (held_out.scores + (shifts or 0)).argmax(axis=1) == held_out.targets
    return macro_recall(np.bincount(held_out.targets, right), np.bincount(held_out.targets))


@pytest.mark.parametrize("rare", [0, 4])
def test_a_few_rare_samples_or_none_are_enough_to_near_the_best_macro_recall(rare):
    new = drawn(5000, 5000, 3, seed=99)
    recalls = [recall_of(new, best_shifts(drawn(120, rare, 3, seed), COUNTS, 1)) for seed in range(20)]
    assert recall_of(new, ()) < 0.86
    assert np.median(recalls) > 0.91  # The most that can be had is 0.933.


def test_a_network_that_knows_nothing_is_not_made_to_guess():
    shifts = best_shifts(held_out := drawn(950, 50, 0.1), COUNTS, 1)
    assert not (held_out.scores + (shifts or 0)).argmax(axis=1).any()


def test_a_shift_that_changes_no_answer_is_made_only_if_the_rare_samples_are_too_few_to_tell():
    assert best_shifts(drawn(120, 4, 12), COUNTS, 1)
    assert not best_shifts(drawn(5000, 300, 12), COUNTS, 1)


def test_a_class_without_training_samples_is_not_favoured():
    labels, scores = drawn(950, 50, 3)
    shifts = best_shifts(HeldOut(labels, np.pad(scores, [(0, 0), (0, 1)], constant_values=-9)), (*COUNTS, 0), 1)
    assert shifts[0] == shifts[2] == 0 < shifts[1]
