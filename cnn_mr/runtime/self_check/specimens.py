"""Small networks that together have every op and loss."""

from collections.abc import Iterator
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import AnyLoss
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape

CLASSES, BATCH = 5, 7


def specimens(frozen_statistics: bool = False) -> Iterator[tuple[Plan, Goal]]:
    for specimen in yaml.safe_load(Path(__file__).with_name("specimens.yaml").read_bytes()):
        layers = TypeAdapter(list[AnyLayer]).validate_python(specimen["layers"])
        graph = Graph(layers, Shape(*specimen["input"]), CLASSES, frozen_statistics=frozen_statistics)
        first, *others = TypeAdapter(list[AnyLoss]).validate_python(specimen["losses"])
        yield Plan(graph, first, BATCH, steps=1), Goal.TRAIN
        if graph.gives_maps:
            yield Plan(graph, first, BATCH, steps=1), Goal.SCORE
        # The other losses need only the last layer, which takes features.
        head = graph.halves(len(graph.nodes) - 1)[1]
        for loss in others:
            plan = Plan(head, loss.resolved(dict.fromkeys(map(str, range(CLASSES)), 1)), BATCH, steps=1)
            yield from ((plan, goal) for goal in (Goal.TRAIN, Goal.SCORE))
