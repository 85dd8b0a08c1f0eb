import numpy as np
import pytest

from cnn_mr.commands.opening import open_model
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.network_recipe import stride_of
from cnn_mr.models.pyramid import with_pyramid
from cnn_mr.storage import Local
from cnn_mr.training.recipe_file import parse_recipe
from tests.oracle.timm_models import results, write_model


@pytest.mark.parametrize("architecture", sorted(results()))
def test_every_family_gets_a_pyramid_that_never_looks_at_the_whole_picture(architecture, tmp_path):
    layers, arrays = with_pyramid(open_model(Local(write_model(tmp_path, architecture))), "")
    graph = Graph(parse_recipe({"layers": layers}, "").layers, Shape(3, 96, 160), 5)
    outputs = {node.name: node.output for node in graph.nodes}
    assert [outputs[name][1:] for name in layers[-2]["from"]] == [(24, 40), (12, 20), (6, 10), (3, 5)]
    assert (graph.output, stride_of(graph)) == ((5, 24, 40), (32, 32))
    assert min(shape.area for shape in outputs.values()) == 15
    assert all(f"{node.name}/weight" in arrays for node in graph.nodes if node.size and node.entry < len(layers) - 2)


def test_a_gate_becomes_what_it_gives_for_its_normalisations_mean(tmp_path):
    model = open_model(Local(write_model(tmp_path, next(name for name in results() if "efficientnet" in name))))

    def layer(name):
        arrays = model.checkpoint.arrays_of(f"blocks.1.0.{name}")
        return arrays["weight"].squeeze(), arrays["bias"]

    def silu(x):
        return x / (1 + np.exp(-x))

    (scale, shift), (down, first), (up, second) = map(layer, ("bn2", "se.conv_reduce", "se.conv_expand"))
    mean = silu(shift + scale * np.random.default_rng(0).normal(size=(100_000, 1))).mean(axis=0)
    gate = 1 / (1 + np.exp(-(up.reshape(len(up), -1) @ silu(down @ mean + first) + second)))
    assert np.ptp(gate) > 0.1
    assert with_pyramid(model, "").arrays["blocks.1.0.se/weight"] == pytest.approx(gate, abs=0.02)
