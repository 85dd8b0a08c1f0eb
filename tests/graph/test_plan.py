import pytest

from cnn_mr.graph.calls import unfused
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from tests.backends.problem import LAYERS, conv, dense


def plan_of(layers, shape=(2, 8, 8), freeze=None):
    return Plan(Graph(LAYERS.validate_python([*layers, dense(10)]), Shape(*shape), 10, freeze), CrossEntropy(), 32, 1)


@pytest.mark.parametrize(
    ("freeze", "expected"),
    [
        (None, "dense_gradient dense_backward conv_gradient conv_backward activation_backward conv_gradient"),
        ("conv1", "dense_gradient dense_backward conv_gradient"),
        ("all", "dense_gradient"),
    ],
)
def test_the_backward_pass_ends_at_the_first_layer_that_trains(freeze, expected):
    program = plan_of(["max_pool", conv(2, 1), "relu", conv(2, 1)], freeze=freeze).program(Goal.DIFFERENTIATE)
    kernels = [call.kernel_name() for call in unfused(program)]
    assert kernels[kernels.index("cross_entropy_loss") + 1 : kernels.index("accumulate")] == expected.split()


def test_inference_takes_no_more_memory_for_a_deeper_network():
    shallow, deep = (plan_of([{"type": "residual", "channels": 2, "blocks": blocks}]) for blocks in (1, 20))
    assert shallow.sample_bytes(Goal.PREDICT) == deep.sample_bytes(Goal.PREDICT) == 3 * 4 * 2 * 8 * 8


def test_training_keeps_only_what_a_gradient_reads():
    """Of a block's seven nodes, those are the two convolutions' outputs and the two ReLUs'."""
    shallow, deep = (plan_of([{"type": "residual", "channels": 2, "blocks": blocks}]) for blocks in (2, 3))
    assert deep.sample_bytes() - shallow.sample_bytes() == 4 * 4 * 2 * 8 * 8


def test_frozen_layers_take_the_memory_of_inference():
    shallow, deep = (plan_of([{"type": "residual", "channels": 2, "blocks": n}], freeze="all") for n in (1, 20))
    assert shallow.sample_bytes() == deep.sample_bytes()
