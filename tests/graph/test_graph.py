import numpy as np
import pytest

from cnn_mr import Error
from cnn_mr.graph import calls
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.training.recipe_file import BUILT_IN, read_recipe
from tests.backends.problem import LAYERS, conv, dense

MNIST = Shape(1, 28, 28)


def test_lenet5_has_the_published_size():
    assert Graph(read_recipe("lenet5").layers, MNIST, 10).size == 61_706


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 10, 12), (1, 20, 20), (3, 32, 32), (3, 24, 94)])
def test_built_in_recipes_adapt_to_the_data(name, shape):
    steps = {"crnn": shape[2] // 4, "language": shape[2]}
    network = Graph(read_recipe(name).layers, Shape(*shape), 65, stepwise=name in steps)
    assert network.output == (65, 1, steps.get(name, 1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([conv(2, 21), conv(2, 9), dense(10)], r"layer 2 \(conv2\) does not fit 1×28×28 images.* 8×8 input"),
        ([dense(7)], "gives 7×1×1 values, but there are 10 classes"),
        ([dense(2_000_000), dense(10)], "weights; it must have from 1 to 100,000,000"),
    ],
)
def test_a_network_that_cannot_work_is_refused(layers, message):
    with pytest.raises(Error, match=message):
        Graph(LAYERS.validate_python(layers), MNIST, 10)


def test_the_first_layer_gets_no_input_error():
    plan = Plan(Graph(read_recipe("lenet5").layers, MNIST, 10), CrossEntropy(), batch=32, steps=1)
    program = plan.program(Goal.DIFFERENTIATE)
    assert [call.dx.shape for call in program if isinstance(call, calls.ConvBackward)] == [(6, 14, 14)]


def test_initial_weights_follow_the_seed_and_the_fan_in():
    network = Graph(read_recipe("mlp").layers, MNIST, 10)
    weights = network.initial_weights(3)
    assert np.array_equal(weights, network.initial_weights(3))
    assert not np.array_equal(weights, network.initial_weights(4))
    assert network.named(weights)["dense1/weight"].var() == pytest.approx(1 / 784, rel=0.02)
