"""One body for every back end."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from cnn_mr import Error
from cnn_mr.graph.losses import UNKNOWN, BinaryCrossEntropy, CrossEntropy, Focal, Huber, SigmoidFocal, SquaredError
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends.problem import UNIT_STEP, Problem, assert_close, conv, dense, pool, reference

# Each follows a convolution, whose gradient shows the gradient that the operation passes back.
OPERATIONS = {
    "conv": [conv(3, 3)],
    "strided padded conv": [conv(2, [3, 2], stride=[2, 3], padding=[2, 1])],
    "even same conv": [conv(2, 4, padding="same")],
    "max pool": ["max_pool"],
    "overlapping max pool": [{"type": "max_pool", "size": 3, "stride": [1, 2]}],
    "average pool": ["average_pool"],
    "overlapping average pool": [{"type": "average_pool", "size": [3, 2], "stride": 1}],
    "dilated conv": [conv(3, [3, 2], dilation=[2, 3], stride=[1, 2], padding="same")],
    "conv padded on two sides": [conv(3, 3, stride=2, padding=[0, 0, 1, 2])],
    "grouped conv": [conv(6, 1), conv(4, [2, 3], groups=2, stride=[2, 1], padding=1, dilation=[2, 1])],
    "depthwise conv": [conv(2, 5, groups="depthwise", padding=2), conv(2, [3, 2], groups=2, stride=2, dilation=2)],
    "depthwise conv with two filters each": [conv(4, 3, groups="depthwise", bias=False)],
    "padded pools": [pool("max", 3, stride=2, padding=1), pool("average", 2, stride=1, padding=[1, 0])],
    "ceil-mode pools": [pool("max", 2, ceil_mode=True), pool("average", 3, stride=2, padding=1, ceil_mode=True)],
    "average pool without its padding": [pool("average", 3, stride=2, padding=1, ceil_mode=True, count_padding=False)],
    **{  # Scaled up, so that the inputs lie on both sides of every bend.
        name: [{"type": "scale", "initial": 4}, name, conv(2, 1), name, "max_pool"]
        for name in ("relu6", "hard_sigmoid", "hard_swish", "silu", "gelu")
    },
    "layer norm": [conv(5, 2), "layer_norm", "global_average_pool", {"type": "layer_norm", "epsilon": 0.1}],
    "scale": [{"type": "scale", "initial": 0.5, "bias": True}],
    "stochastic depth": [
        {"type": "tanh", "id": "a"},
        {"type": "stochastic_depth", "rate": 0.5, "id": "b"},
        {"type": "add", "from": ["a", "b"]},
    ],
    "multiply": [{"type": "tanh", "id": "a"}, {"type": "multiply", "from": ["a", "a"]}],
    "multiply by channel": [
        {"type": "tanh", "id": "a"},
        "global_average_pool",
        dense(2, id="gate"),
        {"type": "multiply", "from": ["gate", "a"]},
    ],
    "multiply by pixel": [{"type": "tanh", "id": "a"}, conv(1, 1, id="b"), {"type": "multiply", "from": ["a", "b"]}],
    "upsample": ["upsample", "tanh", "max_pool", {"type": "upsample", "factor": 3, "mode": "nearest"}],
    "dense": [dense(5)],
    "relu": ["relu"],
    "tanh": ["tanh"],
    "sigmoid": ["sigmoid"],
    "activations in a row": ["tanh", "sigmoid", "tanh"],
    "batch norm": ["batch_norm", "relu"],
    "batch norm of a dense layer": [dense(4), "tanh", "batch_norm"],
    "dropout": ["tanh", "dropout", dense(9), {"type": "dropout", "rate": 0.2}],
    "global average pool": ["global_average_pool"],
    "residual blocks": ["relu", {"type": "residual", "channels": 2, "blocks": 2}],
    "residual block with a projection": ["tanh", {"type": "residual", "channels": 3, "stride": 2}],
    "no biases": [conv(3, 2, bias=False), dense(4, bias=False)],
    "add": [{"type": "tanh", "id": "a"}, {"type": "relu", "id": "b"}, {"type": "add", "from": ["a", "b", "input"]}],
    "concat": [{"type": "tanh", "id": "a"}, conv(3, 1, id="b"), {"type": "concat", "from": ["b", "input", "a"]}],
    "slice": [conv(5, 1), "tanh", {"type": "slice", "start": 1, "channels": 3}],
    "shuffle": [conv(6, 1), "tanh", {"type": "shuffle", "groups": 2}],
}
LOSSES = [
    CrossEntropy(),
    CrossEntropy(label_smoothing=0.3),
    SquaredError(),
    Focal(alpha="balanced"),
    Focal(gamma=0.5),
    SigmoidFocal(alpha=(1, 0.2, 3), steepness=8, midpoint=0.4),
    BinaryCrossEntropy(),
    Huber(delta=0.7),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_layer_gradient_matches_numeric_differences(backend, operation):
    problem = Problem([conv(2, 1), *OPERATIONS[operation]])
    problem.assert_gradient_matches_differences(backend)
    problem.assert_agrees_with_the_reference(backend)


def test_gradient_through_frozen_statistics_matches_numeric_differences(backend):
    problem = Problem([conv(2, 1), "batch_norm", "tanh", "batch_norm", "relu"], frozen_statistics=True)
    problem.assert_gradient_matches_differences(backend)
    problem.assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_loss_gradient_matches_numeric_differences(backend, loss):
    Problem([], loss=loss).assert_gradient_matches_differences(backend)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


LAYER = st.one_of(
    st.builds(conv, st.integers(1, 9), pairs(1, 5), stride=pairs(1, 3), padding=pairs(0, 3) | st.just("same")),
    st.builds(conv, st.integers(1, 9), st.integers(1, 3)),
    st.fixed_dictionaries(
        {"type": st.sampled_from(["max_pool", "average_pool"]), "size": pairs(1, 3), "stride": pairs(1, 3)}
    ),
    st.builds(
        conv,
        st.just(18),
        pairs(1, 4),
        groups=st.sampled_from([2, 3, "depthwise"]),
        dilation=pairs(1, 2),
        padding=pairs(0, 3),
    ),
    st.builds(pool, st.sampled_from(["max", "average"]), pairs(2, 3), padding=pairs(0, 1), ceil_mode=st.booleans()),
    st.builds(dense, st.integers(1, 40)),
    st.sampled_from(["relu", "tanh", "sigmoid"]),
)


@given(
    layers=st.lists(LAYER, min_size=2, max_size=4),
    shape=st.tuples(st.integers(1, 3), st.integers(3, 12), st.integers(3, 12)),
    classes=st.integers(2, 19),
    loss=st.sampled_from([CrossEntropy(label_smoothing=0.1), SquaredError()]),
    batch=st.sampled_from([1, 5, 16, 17, 37]),
    samples=st.integers(1, 45),
    shift=st.sampled_from([0, 2, 20]),
)
def test_back_ends_agree_on_random_shapes(backend, layers, shape, classes, loss, batch, samples, shift):
    try:
        problem = Problem(layers, shape, classes, loss, batch, samples, shift=shift)
    except Error:
        reject()
    problem.assert_agrees_with_the_reference(backend)


def test_back_ends_agree_on_a_block_of_a_mobile_network(backend):
    """With several groups of 16 samples, and feature maps wider than a register tile."""
    layers = [
        conv(6, 1),
        "layer_norm",
        conv(6, 3, groups=6, padding=1, id="a"),
        "global_average_pool",
        dense(6, id="b"),
    ]
    layers += [{"type": "multiply", "from": ["a", "b"]}, conv(4, 3, groups=2, stride=2)]
    Problem(layers, (2, 5, 19), batch=19, samples=21).assert_agrees_with_the_reference(backend)


@settings(max_examples=8)
@given(channels=pairs(16, 35), sides=pairs(3, 11), padding=pairs(1, 3) | st.just(0), batch=st.sampled_from([3, 18]))
def test_back_ends_agree_on_wide_3_by_3_layers(backend, channels, sides, padding, batch):
    layers = [conv(channels[0], 1), conv(channels[1], 3, padding=padding), "tanh"]
    Problem(layers, (2, *sides), batch=batch, samples=batch).assert_agrees_with_the_reference(backend)


def test_back_ends_agree_past_the_limits_of_a_thread_block(backend):
    """More than 1,024 neurons in a feature map, weights in a filter and classes, and more than 48 KB of weights."""
    layers = [conv(2, 1), "tanh", conv(13, 23, stride=6), "sigmoid", "sigmoid", dense(14)]
    Problem(layers, shape=(1, 35, 34), classes=1030, batch=3, samples=3).assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize(("batch", "samples"), [(5, 8), (19, 36)])
def test_back_ends_agree_on_training_with_normalisation_and_dropout(backend, batch, samples):
    layers = [conv(3, 3), "batch_norm", "relu", "dropout", {"type": "residual", "channels": 3}]
    problem, results = Problem(layers, batch=batch, samples=samples), []
    for executor in map(problem.executor, (backend, reference)):
        after, _ = executor.train(problem.values, [problem.block] * 2, Update(Sgd()), np.ones(4))
        results.append((after - problem.weights, executor.moments()))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-4)


def test_adam_goes_on_from_the_squares_that_it_is_given(backend):
    problem, update = Problem([conv(3, 3)], batch=4, samples=4), Update(AdamW(beta1=0, beta2=0.5))
    whole, first, second = (problem.executor(backend) for _ in range(3))
    expected, _ = whole.train(problem.values, [problem.block] * 2, update, np.ones(2))
    halfway, _ = first.train(problem.values, [problem.block], update, np.ones(1))
    second.continue_squares(first.squares(), 1)
    actual, _ = second.train(problem.at(halfway), [problem.block], update, np.ones(1))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("keys", [{"crop": 3, "flip": True, "cutout": 3}, {"crop": 9, "shift": 9, "cutout": 8}])
def test_back_ends_agree_on_flips_crops_and_cutout(backend, keys):
    Problem([], batch=20, samples=37, **keys).assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize("loss", [Focal(gamma=0), Focal(gamma=0.3), Focal(), SigmoidFocal(steepness=1000)], ids=repr)
@pytest.mark.parametrize("scale", [8, 1e4])
def test_focal_losses_are_stable_where_p_is_near_0_or_1(backend, loss, scale):
    problem = Problem([], loss=loss, batch=20, samples=20)
    problem.weights *= scale
    assert_close(problem.score(backend)[1], problem.score(reference)[1], 1e-4)
    gradient = problem.gradient(backend)
    assert np.isfinite(gradient).all()
    assert_close(gradient, problem.gradient(reference), 1e-4)


def test_back_ends_agree_where_pooling_is_fused(backend):
    layers = [conv(5, 3, padding=1), "relu", "max_pool", conv(9, [3, 2]), "max_pool"]
    Problem(layers, shape=(2, 12, 10), batch=5, samples=8).assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize(
    "optimizer", [Sgd(weight_decay=0.1), Sgd(nesterov=True), AdamW(weight_decay=0.1, epsilon=1e-3)], ids=repr
)
def test_inner_optimisers_agree(backend, optimizer):
    problem = Problem([conv(3, 3), "tanh"], batch=5, samples=12)
    moved = problem.trained(backend, optimizer) - problem.weights
    assert_close(moved, problem.trained(reference, optimizer) - problem.weights, 1e-4)


@pytest.mark.parametrize("optimizer", [Sgd(learning_rate=1, momentum=0), AdamW(epsilon=1e-3)], ids=repr)
def test_each_weight_gets_its_share_of_the_learning_rate(backend, optimizer):
    problem = Problem([conv(3, 3), "tanh"])
    shares = np.linspace(0, 1, len(problem.weights), dtype=np.float32)
    whole, shared = (
        problem.first_step(backend, problem.weights, Update(optimizer, None, factors))[1] for factors in (None, shares)
    )
    assert_close(shared, whole * shares, 1e-4)


@pytest.mark.parametrize("limit", [0.3, 1e3])
def test_a_gradient_is_clipped_to_the_limit(backend, limit):
    problem = Problem([dense(200)])
    _, gradient = problem.first_step(reference, problem.weights)
    _, clipped = problem.first_step(backend, problem.weights, UNIT_STEP._replace(clip=limit))
    assert 0.3 < np.linalg.norm(gradient) < 1e3
    assert_close(clipped, gradient * min(1, limit / np.linalg.norm(gradient)))


def test_features_of_a_trunk_give_the_whole_networks_scores(backend):
    problem = Problem([conv(3, 3), "tanh"], batch=20, samples=23, shift=0)
    named, block = problem.graph.named(problem.values), problem.block
    for half in problem.graph.halves(2):
        executor = Executor(backend(), half, problem.loss, problem.inputs, problem.batch, problem.samples)
        [(_, outputs, _)] = executor.score(half.flat(named), [block], labelled=False)
        block = block._replace(images=outputs[::-1].astype(np.float32).view(np.uint8).copy)
    assert_close(outputs, problem.score(reference)[0])


def test_stochastic_depth_drops_whole_samples(backend):
    problem = Problem([{"type": "stochastic_depth", "rate": 0.5}], batch=1, samples=12)
    gradients = (problem.by_parameter(problem.gradient_of(backend, problem.weights, [n]))[0] for n in range(12))
    assert {round((gradient != 0).mean(), 1) for gradient in gradients} == {0, 1}


@pytest.mark.parametrize("function", ["tanh", "sigmoid", "relu", "gelu", "silu"])
def test_huge_values_stay_finite_and_right(backend, function):
    problem = Problem([dense(6), function])
    problem.weights *= 300
    assert_close(problem.score(backend)[1], problem.score(reference)[1], 1e-4)
    assert np.isfinite(problem.gradient(backend)).all()


@pytest.mark.parametrize("function", ["tanh", "sigmoid", "relu", "relu6", "hard_sigmoid", "gelu"])
def test_nan_reaches_the_loss(backend, function):
    problem = Problem([dense(6), function])
    problem.weights[0] = np.nan
    assert np.isnan(problem.score(backend)[1])


def test_an_unknown_tag_has_no_loss_and_no_gradient(backend):
    problem = Problem([], loss=BinaryCrossEntropy())
    (targets := problem.block.labels)[:, 2] = UNKNOWN
    scores, loss = problem.score(backend)
    each = np.logaddexp(0, np.where(targets > 0, -scores, scores))
    assert loss == pytest.approx(each[targets != UNKNOWN].sum() / len(targets), rel=1e-5)
    biases = problem.by_parameter(problem.gradient(backend))[-1]
    assert (biases != 0).tolist() == [True, True, False]
    problem.assert_agrees_with_the_reference(backend)
