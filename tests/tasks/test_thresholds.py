import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr.tasks.thresholds import USUAL, best_threshold


def drawn(samples, share, distance, middle, seed):
    has_tag = np.arange(samples) < share * samples
    return np.random.default_rng(seed).normal(middle + distance * (has_tag - 0.5)).astype(np.float32), has_tag


def test_a_rare_tag_that_is_ranked_well_but_seldom_given_is_found():
    logits, has_tag = drawn(20_000, 0.05, 3.5, -2.6, 99)
    assert (logits[has_tag] > 0).mean() < 0.25
    for seed in range(10):
        is_given = 1 / (1 + np.exp(-logits)) > best_threshold(*drawn(200, 0.05, 3.5, -2.6, seed))
        assert 2 * (is_given & has_tag).sum() / (is_given.sum() + has_tag.sum()) > 0.7


def test_chance_seldom_moves_a_threshold_that_is_right():
    assert sum(best_threshold(*drawn(200, 0.5, 3, 0, seed)) != USUAL for seed in range(40)) <= 2


def test_a_tag_that_cannot_be_learnt_is_not_given_to_every_picture():
    assert {best_threshold(*drawn(1000, share, 0, -3, 0)) for share in (0.05, 0.3)} == {USUAL}


@given(st.lists(st.tuples(st.floats(-1e4, 1e4, width=32), st.booleans()), max_size=12))
def test_a_threshold_is_a_probability(samples):
    logits, has_tag = np.array([row[0] for row in samples], np.float32), np.array([row[1] for row in samples], bool)
    assert 0 < best_threshold(logits, has_tag) < 1
