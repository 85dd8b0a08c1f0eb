import numpy as np
import pytest

from cnn_mr import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Shape
from cnn_mr.training.recipe_file import BUILT_IN
from tests.backends.problem import LAYERS, conv, dense
from tests.training.recipes import read_recipe

MNIST = Shape(1, 28, 28)
# `side` does not feed `left`.
FORKED = [
    conv(2, 1, id="stem"),
    "batch_norm",
    conv(2, 1, id="left"),
    conv(2, 1, id="side", **{"from": "stem"}),
    {"type": "add", "from": ["left", "side"]},
    "batch_norm",
    dense(10),
    "batch_norm",
]


def graph_of(layers, **options):
    return Graph(LAYERS.validate_python(layers), MNIST, 10, **options)


def reading(*sources, kind="add", **more):
    return {"type": kind, "from": sources, **more}


def test_lenet5_has_the_published_size():
    assert Graph(read_recipe("lenet5").layers, MNIST, 10).size == 61_706


def test_the_u_net_scores_a_picture_at_half_its_size():
    assert Graph(read_recipe("unet").layers, Shape(3, 32, 48), 65).output == (65, 16, 24)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "unet"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 10, 12), (1, 20, 20), (3, 32, 32), (3, 24, 94)])
def test_built_in_recipes_adapt_to_the_data(name, shape):
    steps = {"crnn": shape[2] // 4, "language": shape[2]}
    assert Graph(read_recipe(name).layers, Shape(*shape), 65).output == (65, 1, steps.get(name, 1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([conv(2, 21), conv(2, 9)], r"layer 2 \(conv2\) does not fit 1×28×28 images.* 8×8 input"),
        ([dense(2_000_000)], "weights; it must have from 1 to 200,000,000"),
        ([conv(2, 1, id="stem"), reading("stem", "sten")], r"layer 2 \(add\) reads `sten`.*\nDid you mean `stem`"),
        ([reading("input", "b", id="a"), conv(1, 1, id="b")], r"layer 1 \(a\) is in a cycle: a → b → a"),
        ([reading("a", kind="relu", id="a")], r"layer 1 \(a\) is in a cycle"),
        ([conv(2, 1, id="a"), reading("a", "input")], r"layer 2 \(add1\) .* a gives 2×28×28 and input gives 1×28×28"),
        ([conv(2, 3, id="a"), reading("a", "input", kind="concat")], r"layer 2 \(concat1\) needs .* one height"),
        ([conv(2, 1, id="a"), conv(2, 1, id="a")], r"layer 2 \(a\) has the same id as layer 1"),
        ([conv(2, 1), "add"], r"layer 2 \(add\) needs two or more inputs"),
        ([reading("input", "input", kind="relu")], r"layer 1 \(relu\) takes one input, not 2"),
        ([conv(2, 1), reading("input", kind="relu")], r"nothing reads layer 1 \(conv\)"),
        ([{"type": "residual", "channels": 1, "blocks": 200}] * 8, "past the limit of 10,000 layers"),
    ],
)
def test_a_network_that_cannot_work_is_refused(layers, message):
    with pytest.raises(Error, match=message):
        graph_of([*layers, dense(10)])


def test_a_layer_may_read_one_that_is_listed_after_it():
    graph = graph_of([reading("b", kind="relu", id="a"), conv(2, 1, id="b", **{"from": "input"}), reading("a", "b")])
    assert [node.name for node in graph.nodes] == ["b", "a", "add1"]


def test_a_numbered_name_gives_way_to_an_id():
    assert [node.name for node in graph_of([conv(2, 1), conv(2, 1, id="conv1")]).nodes] == ["conv2", "conv1"]


def test_residual_is_shorthand_for_a_subgraph():
    def wiring(graph):
        numbers = {node.name: number for number, node in enumerate(graph.nodes)}
        return [(node.kind, node.size, node.output, list(map(numbers.get, node.sources))) for node in graph.nodes]

    body = [conv(1, 3, padding=1), "batch_norm", "relu", conv(1, 3, padding=1), {"type": "batch_norm", "id": "body"}]
    spelt_out = graph_of([*body, reading("body", "input"), "relu"])
    assert wiring(graph_of([{"type": "residual", "channels": 1}])) == wiring(spelt_out)


@pytest.mark.parametrize(
    ("freeze", "trained", "live_channels"),
    [
        (None, "stem batch_norm1 left side batch_norm2 dense1 batch_norm3", 14),
        ("left", "side batch_norm2 dense1 batch_norm3", 12),
        ("all", "dense1 batch_norm3", 10),
    ],
)
def test_freezing_a_layer_freezes_all_that_feeds_it(freeze, trained, live_channels):
    graph = graph_of(FORKED, freeze=freeze)
    assert [node.name for node in graph.nodes if graph.trains(node)] == trained.split()
    assert graph.weights.size == sum(node.size for node in graph.nodes if node.name in trained.split())
    assert graph.statistics.size == 2 * live_channels
    assert list(graph.named(graph.initial_values(0))) == list(
        graph_of(FORKED).named(graph_of(FORKED).initial_values(0))
    )


@pytest.mark.parametrize(
    ("freeze", "message"), [("lefd", "Did you mean `left`"), ("batch_norm3", "no weights to train")]
)
def test_a_freeze_that_cannot_work_is_refused(freeze, message):
    with pytest.raises(Error, match=message):
        graph_of(FORKED, freeze=freeze)


def test_initial_weights_follow_the_seed_and_the_fan_in():
    graph = Graph(read_recipe("mlp").layers, MNIST, 10)
    values = graph.initial_values(3)
    assert np.array_equal(values.weights, graph.initial_values(3).weights)
    assert not np.array_equal(values.weights, graph.initial_values(4).weights)
    assert graph.named(values)["dense1/weight"].var() == pytest.approx(1 / 784, rel=0.02)
