from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cnn_mr.graph.graph import Graph
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.runtime.pipeline.allocation import best_cuts, units
from cnn_mr.runtime.pipeline.settings import Pipeline
from cnn_mr.training.recipe_file import parse_recipe
from tests.backends.problem import Problem, conv, dense
from tests.training.recipes import read_recipe


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20)), min_size=1, max_size=9), st.data())
def test_no_other_cuts_give_a_faster_slowest_stage(pairs, data):
    costs, tolls = [cost for cost, _ in pairs], [toll for _, toll in pairs[:-1]]
    stages = data.draw(st.integers(1, len(costs)))

    def slowest(cuts):
        toll = [0, *tolls, 0]
        return max(sum(costs[i:j]) + toll[i] + toll[j] for i, j in pairwise([0, *cuts, len(costs)]))

    every = list(combinations(range(1, len(costs)), stages - 1))
    found = tuple(best_cuts(costs, tolls, stages))
    assert found in every
    assert slowest(found) == min(map(slowest, every))


def test_residual_blocks_and_activations_are_not_cut_off():
    graph = Problem([conv(2, 3), "relu", {"type": "residual", "channels": 4, "blocks": 2}, "max_pool"]).graph
    assert [(graph.nodes[unit[0]].name, len(unit)) for unit in units(graph)] == [
        ("conv1", 2),
        ("conv2", 9),
        ("conv5", 7),
        ("max_pool1", 1),
        ("dense1", 1),
    ]


def resolved(recipe, shape, **settings):
    plan = Plan(Graph(recipe.layers, Shape(*shape), 10), recipe.loss, recipe.batch, steps=1)
    return Pipeline(**settings).resolved(plan, Goal.TRAIN)


def test_the_estimate_follows_the_arithmetic_and_not_the_number_of_layers():
    layers = [conv(64, 5, padding=2), conv(64, 5, padding=2), conv(64, 5, padding=2), "global_average_pool"]
    recipe = parse_recipe({"layers": [*layers, *[dense(8)] * 6, dense(10)]}, "")
    assert resolved(recipe, (1, 28, 28), stages=2).cuts == ("conv3",)


@pytest.mark.parametrize(("batch", "micro_batches"), [(8, 1), (32, 2), (40, 1), (48, 3), (1024, 8)])
def test_micro_batches_fill_the_lanes(batch, micro_batches):
    recipe = read_recipe("lenet5").changed(batch=batch)
    assert resolved(recipe, (1, 28, 28), stages=2, mode="intermittent").micro_batches == micro_batches


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 1), (3, 2), (5, 4)])
def test_continuous_training_divides_a_batch_only_to_limit_staleness(stages, micro_batches):
    recipe = read_recipe("lenet5").changed(batch=256)
    assert resolved(recipe, (1, 28, 28), stages=stages).micro_batches == micro_batches
