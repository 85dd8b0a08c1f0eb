import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr.tasks.significance import Jackknife, holm, sign_test, t_tails


@given(st.lists(st.integers(-4, 4), max_size=9))
def test_the_sign_test_counts_the_ways_to_flip_the_leads(leads):
    totals = [abs(np.dot(signs, leads)) for signs in itertools.product((-1, 1), repeat=len(leads))]
    assert sign_test(np.array(leads, int)) == pytest.approx(np.mean(np.array(totals) >= abs(sum(leads))))


@pytest.mark.parametrize(("won", "lost"), [(1, 9), (30, 30), (1040, 1200), (0, 400)])
def test_for_single_samples_it_is_mcnemars_exact_test(won, lost):
    exact = min(1, 2 * sum(math.comb(won + lost, count) for count in range(won + 1)) / 2 ** (won + lost))
    assert sign_test(np.repeat([1, -1, 0], [won, lost, 50])) == pytest.approx(exact, rel=1e-8, abs=0)


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.7062), (2, 4.3027), (3, 3.1824), (10, 2.2281), (19, 2.0930)])
def test_students_t_has_its_tabled_quantiles(freedom, t):
    assert t_tails(-t, freedom) == pytest.approx(0.05, abs=1e-5)


def test_the_jackknife_of_a_mean_is_the_t_test():
    values = np.random.default_rng(0).normal(0.3, 1, 20)
    mean, error = Jackknife(values.mean(), (values.sum() - values) / 19), values.std(ddof=1) / math.sqrt(20)
    assert mean.interval() == pytest.approx(values.mean() + np.array([-2.0930, 2.0930]) * error, abs=1e-4)
    assert mean.p_value() == pytest.approx(t_tails(values.mean() / error, 19))
    assert mean.minus(mean).p_value() == 1


def test_holms_adjustment_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert (holm([]), holm([0.6, 0.7])) == ([], [1, 1])
