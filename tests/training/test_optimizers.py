import itertools

import numpy as np
import pytest

from cnn_mr.training.methods.local_sgd import LocalSgdSettings
from cnn_mr.training.optimizers import Adam, GradientDescent, Lbfgs, Momentum, Rprop
from cnn_mr.training.optimizers.optimizer import Point


def walk(optimizer, function, start, iterations):
    at, steps = Point(np.array(start, np.float32), {}), []
    for iteration in range(1, iterations + 1):
        loss, gradient = function(optimizer.probe(at).astype(np.float64))
        steps.append(optimizer.step(at, gradient, loss, iteration))
        at = Point(steps[-1].weights.astype(np.float32), steps[-1].state)
    return steps


def bowl(w):
    return float(w @ w / 2), w


def rosenbrock(w):
    x, y = w
    return (1 - x) ** 2 + 100 * (y - x * x) ** 2, np.array([2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x)])


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (GradientDescent(learning_rate=0.1), [0.9, 0.81]),
        (Momentum(learning_rate=0.1, momentum=0.5), [0.9, 0.76]),
        (Momentum(learning_rate=0.1, momentum=0.5, nesterov=True), [0.85, 0.6975]),
        (Adam(learning_rate=0.5, beta1=0.5, beta2=0.5), [0.5, 0.5 - 0.5 * (2 / 3) / 0.5**0.5]),
        (Rprop(learning_rate=0.6, max_step=0.7), [0.4, -0.3, -0.3, 0.05]),
    ],
)
def test_first_steps_follow_the_equation(optimizer, expected):
    assert [step.weights[0] for step in walk(optimizer, bowl, [1], len(expected))] == pytest.approx(expected, abs=1e-6)


def test_lbfgs_solves_rosenbrock_and_its_loss_never_rises():
    steps = walk(Lbfgs(memory=5), rosenbrock, [-1.2, 1], 100)
    assert steps[-1].weights == pytest.approx([1, 1], abs=1e-3)
    assert all(later.loss <= earlier.loss for earlier, later in itertools.pairwise(steps))
    assert all(step.loss == rosenbrock(step.weights.astype(np.float64))[0] for step in steps)
    assert max(len(step.state["moves"]) for step in steps) == 5


def test_lbfgs_backs_away_from_a_trial_point_that_overflows():
    def cliff(w):
        return bowl(w) if w[0] > -0.1 else (np.nan, w * np.nan)

    assert walk(Lbfgs(), cliff, [0.2], 10)[-1].weights == pytest.approx([0], abs=1e-6)


def test_the_inner_learning_rate_is_flat_and_then_falls_to_zero():
    assert LocalSgdSettings(decay=0.4).decayed(np.array([0, 0.6, 0.8, 1])) == pytest.approx([1, 1, 0.5, 0])


def test_the_learning_rate_scales_with_the_batch_after_a_warm_up_that_spans_the_warm_start():
    settings = LocalSgdSettings(base_batch=16, warm_up=4, warm_start=2, decay=0)
    assert [settings.factors(n, 9, 3, batch=64).tolist() for n in range(3)] == [[1, 2], [3, 4, 4], [4, 4, 4]]
