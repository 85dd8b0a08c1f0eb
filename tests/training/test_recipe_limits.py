"""Small recipes that stand for more than can be read or computed."""

import pytest

import cnn_mr
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.tensors import Shape
from cnn_mr.training.overrides import overridden, parse_settings
from cnn_mr.training.recipe_file import read_fields
from tests.training.recipes import read_recipe

LISTS = "[&a0 [1], " + ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(11)) + "]"
MERGES = "[&a0 {x: 1}, " + ", ".join(f"&a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(17)) + "]"
TOO_MUCH = {
    "lists": (LISTS, "200,000 values, with any aliases"),
    "merges": (MERGES, "200,000 values, with any aliases"),
    "texts": (f"[&a {'x' * 2000}{', *a' * 2000}]", "2,097,152 characters, with any aliases"),
    "cycle": ("&a [*a]", "an alias that contains itself"),
    "depth": ("[" * 40 + "]" * 40, "32 levels"),
    "depth by aliases": ("[&a0 [], " + ", ".join(f"&a{n + 1} [*a{n}]" for n in range(40)) + "]", "32 levels"),
    "number": (f"[0x{'f' * 5000}]", "2,000 characters"),
    "sexagesimal": (f"[1{':1' * 400}.0]", "not valid YAML"),
}


@pytest.mark.parametrize(("text", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_yaml_that_stands_for_too_much_is_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(cnn_mr.Error, match=rf"mine\.yaml.*{message}"):
        read_fields(str(tmp_path / "mine.yaml"))
    with pytest.raises(cnn_mr.Error, match=f"--set layers.*{message}"):
        parse_settings([f"layers={text}"])


def test_aliases_may_repeat_layers(tmp_path):
    (tmp_path / "mine.yaml").write_text("[&c {type: conv, channels: 4}, *c, {<<: *c, size: 1}]")
    assert [layer.size for layer in read_recipe(str(tmp_path / "mine.yaml")).layers] == [3, 3, 1]


def test_a_dotted_key_cannot_nest_without_end():
    with pytest.raises(cnn_mr.Error, match="32 levels"):
        overridden({}, {"a." * 5000 + "a": 1})


DOUBLING = ", ".join(f"{{type: concat, id: a{n + 1}, from: [a{n}, a{n}]}}" for n in range(30))
TOO_LARGE = {
    "layers": ("relu, " * 5000 + "relu", "5,002 layers, past the limit of 5,000"),
    "inputs": (f"{{type: add, from: [{'input, ' * 300}]}}", "300 inputs, past the limit of 256"),
    "values": (f"{{type: relu, id: a0}}, {DOUBLING}", "values for each sample, past the limit"),
    "dilation": ("{type: conv, channels: 1, dilation: 9000, padding: same}", "needs less padding"),
    "pool's padding": ("{type: max_pool, size: 20000, padding: 9000}", "needs less padding"),
    "products": ("{type: conv, channels: 1, size: 2000, padding: 1999}", "operations a sample, past the limit"),
    "comparisons": (
        "{type: max_pool, size: 2500, stride: 1, padding: 2499}, {type: max_pool, size: 1250, stride: 1}",
        "operations a sample, past the limit",
    ),
}


@pytest.mark.parametrize(("layers", "message"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_network_that_is_too_large_is_refused(tmp_path, layers, message):
    (tmp_path / "mine.yaml").write_text(f"[{layers}, {{type: dense, units: classes}}]")
    with pytest.raises(cnn_mr.Error, match=message):
        Graph(read_recipe(str(tmp_path / "mine.yaml")).layers, Shape(1, 16, 16), 2)


def test_nested_aliases_in_an_mrjob_configuration_are_refused(tmp_path):
    levels = ["&a0 [1,1,1,1]", *(f"&a{n} [{','.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 8))]
    (tmp_path / "mrjob.conf").write_text(f"runners: {{inline: {{label: [{','.join(levels)}]}}}}")
    with pytest.raises(cnn_mr.Error, match=r"mrjob\.conf.* limit"):
        cnn_mr.doctor(conf_path=tmp_path / "mrjob.conf")
