"""The five pretrained networks at their real sizes, with random weights, so that nothing need be downloaded."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.plan import Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.importing.families import Network, family_of

# peer.py writes it.
SHAPES = Path(__file__).with_name("shapes.json.gz")
NETWORKS = "resnet18", "resnet50", "mobilenetv3_large_100", "efficientnet_b0", "convnext_tiny"
BATCH, INPUT, CLASSES = 64, Shape(3, 224, 224), 5


@cache
def graph_of(name: str, frozen_statistics: bool = False) -> Graph:
    shapes, family = json.loads(gzip.decompress(SHAPES.read_bytes()))[name], family_of(name)
    assert family
    family(network := Network({key: np.broadcast_to(np.float32(0), shape) for key, shape in shapes.items()}))
    layers = TypeAdapter(list[AnyLayer]).validate_python(network.layers)
    return Graph(layers, INPUT, CLASSES, frozen_statistics=frozen_statistics)


def plan_of(name: str, frozen_statistics: bool = False) -> Plan:
    return Plan(graph_of(name, frozen_statistics), CrossEntropy(), BATCH, steps=1)
