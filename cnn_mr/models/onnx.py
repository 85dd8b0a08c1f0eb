"""A model as an ONNX graph, from raw pixel values to probabilities or quantities. Each op writes its own part."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from cnn_mr.datasets.labels import TAGS
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.importing.imported import FIRST_NODE, LAST_NODE, PROBABILITIES, QUANTITIES, READOUT
from cnn_mr.models.model import AnyModel
from cnn_mr.tasks.task import Readout
from cnn_mr.tasks.thresholds import USUAL

# Old enough for every runtime in use.
OPSET, IR_VERSION = 13, 7


@dataclass
class _Exporter:
    """The values that it makes are named `prefix/number`, which no layer's name can be."""

    graph: Any
    prefix: str
    inputs: Sequence[str]
    shape: Shape
    arrays: Mapping[str, Array] = field(default_factory=dict)
    source_arrays: Mapping[str, Array] = field(default_factory=dict)

    def add(self, operator: str, *inputs: str | Array, output: int = 0, **attributes: Any) -> str:
        name, names = f"{self.prefix}/{len(self.graph.node)}", []
        for number, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}/constant {number}")
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        outputs = [*(f"{name}/unused {number}" for number in range(output)), name]
        self.graph.node.append(helper.make_node(operator, names, outputs, name, **attributes))
        return name


def as_onnx(model: AnyModel) -> bytes:
    inputs, checkpoint, (classes, _, steps) = model.metadata.inputs, model.checkpoint, model.graph.output
    each = [classes, steps] if steps > 1 else [classes]
    given = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["N", *inputs.shape])
    output = QUANTITIES if inputs.units else PROBABILITIES
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", *each])
    graph = helper.make_graph([], "cnn-mr", [given], [result])

    first = _Exporter(graph, INPUT, [], inputs.shape)
    mean, deviation = np.array([inputs.mean, inputs.deviation], np.float32).reshape(2, -1, 1, 1)
    outputs = {INPUT: first.add("Div", first.add("Sub", INPUT, mean), deviation)}
    for node in model.graph.nodes:
        sources = [outputs[name] for name in node.sources]
        arrays, source_arrays = checkpoint.arrays_of(node.name), checkpoint.arrays_of(node.sources[0])
        exporter = _Exporter(graph, node.name, sources, node.input, arrays, source_arrays)
        outputs[node.name] = node.op.export(exporter)
    last = _Exporter(graph, PROBABILITIES, [], model.graph.output)
    last.inputs = [last.add("Reshape", outputs[model.graph.nodes[-1].name], np.array([0, *each], np.int64))]
    [scores], readout = last.inputs, model.readout()
    temperature = readout.temperature
    if inputs.units:
        mean, deviation = np.array(inputs.units, np.float32).T
        last.add("Add", last.add("Mul", scores, deviation), mean)
    else:
        logits = last.add("Add", scores, np.array(readout.shifts, np.float32)) if readout.shifts else scores
        last.inputs = [logits if temperature == 1 else last.add("Div", logits, np.array(temperature, np.float32))]
        readout.loss.export(last)
    graph.node[-1].output[0] = output
    graph.node[-1].name = LAST_NODE + json.dumps(reading := _reading(readout, inputs))
    if model.task.takes_images:
        graph.node[0].name = FIRST_NODE + json.dumps(_preprocessing(inputs))

    exported = helper.make_model(
        graph, producer_name="cnn-mr", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
    )
    properties = {"classes": json.dumps(inputs.classes), "weights_sha256": checkpoint.weights_sha256}
    properties |= {"kind": inputs.kind, "temperature": json.dumps(temperature)}
    if inputs.units or inputs.kind == TAGS or temperature != 1 or readout.shifts:
        ending = {"scores": scores, "loss": readout.loss.type, "units": inputs.units, "shifts": readout.shifts}
        properties[READOUT] = json.dumps(ending)
    properties |= {key: json.dumps(value) for key, value in reading.items()}
    if model.task.takes_images:
        properties["preprocessing"] = json.dumps(_preprocessing(inputs))
    helper.set_model_props(exported, properties)
    return bytes(exported.SerializeToString())


def _reading(readout: Readout, inputs: Inputs) -> dict[str, Any]:
    """What the graph does not show of how its outputs are scored and read."""
    loss = {} if readout.loss.user_modules() else {"loss": readout.loss.fields()}
    return loss | ({"thresholds": readout.thresholds or [USUAL] * len(inputs.classes)} if inputs.kind == TAGS else {})


def _preprocessing(inputs: Inputs) -> dict[str, Any]:
    """What the caller must do to a picture. The normalisation is in the graph."""
    channels, height, width = inputs.shape
    levels = {name: value for name, value in inputs.levels.described().items() if value}
    return {"channels": channels, "height": height, "width": width} | (inputs.resizing or Resizing()).fields() | levels
