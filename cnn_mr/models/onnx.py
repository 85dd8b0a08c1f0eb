"""A model as an ONNX graph, from raw pixel values to probabilities or quantities. Each op writes its own part."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from cnn_mr.datasets.labels import MASKS, TAGS
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.models import any_size
from cnn_mr.models.importing.imported import FIRST_NODE, LAST_NODE, PROBABILITIES, QUANTITIES, READOUT
from cnn_mr.models.masks import palette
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


class _Scores(NamedTuple):
    """Their name in the graph. The sides of one sample's input and output are numbers, or names if they are open."""

    name: str
    given: Sequence[int | str]
    each: Sequence[int | str]


def as_onnx(model: AnyModel) -> bytes:
    inputs, checkpoint, graph = model.metadata.inputs, model.checkpoint, helper.make_graph([], "cnn-mr", [], [])
    first = _Exporter(graph, INPUT, [], inputs.shape)
    mean, deviation = np.array([inputs.mean, inputs.deviation], np.float32).reshape(2, -1, 1, 1)
    first.inputs = [first.add("Div", first.add("Sub", INPUT, mean), deviation)]
    last, readout = _Exporter(graph, PROBABILITIES, [], model.graph.output), model.readout()
    scores, given, each = (_of_pixels if inputs.kind == MASKS else _of_samples)(model, first, last)
    output = QUANTITIES if inputs.units else PROBABILITIES
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["N", *given]))
    graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", *each]))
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
    if inputs.kind == MASKS:
        properties["colours"] = json.dumps(palette(inputs))
    helper.set_model_props(exported, properties)
    return bytes(exported.SerializeToString())


def _of_samples(model: AnyModel, first: _Exporter, last: _Exporter) -> _Scores:
    classes, _, steps = model.graph.output
    each = [classes, steps] if steps > 1 else [classes]
    scores = _layers(model, first.graph, *first.inputs)
    return _Scores(last.add("Reshape", scores, np.array([0, *each], np.int64)), model.metadata.inputs.shape, each)


def _of_pixels(model: AnyModel, first: _Exporter, last: _Exporter) -> _Scores:
    """Padded sides are multiples of the stride, as the crop's are, so a pool's `ceil_mode` acts alike on all."""
    last.inputs = [_layers(model, first.graph, any_size.padded(first, model))]
    given, each = ((shape.channels, "H", "W") for shape in (model.graph.input, model.graph.output))
    return _Scores(any_size.at_input_size(last, model.graph), given, each)


def _layers(model: AnyModel, graph: Any, given: str) -> str:
    """Adds them to the ONNX `graph`, and returns the name of the last one's output."""
    checkpoint, outputs = model.checkpoint, {INPUT: given}
    for node in model.graph.nodes:
        sources = [outputs[name] for name in node.sources]
        arrays, source_arrays = checkpoint.arrays_of(node.name), checkpoint.arrays_of(node.sources[0])
        outputs[node.name] = node.op.export(_Exporter(graph, node.name, sources, node.input, arrays, source_arrays))
    return outputs[model.graph.nodes[-1].name]


def _reading(readout: Readout, inputs: Inputs) -> dict[str, Any]:
    """What the graph does not show of how its outputs are scored and read."""
    loss = {} if readout.loss.user_modules() else {"loss": readout.loss.fields()}
    return loss | ({"thresholds": readout.thresholds or [USUAL] * len(inputs.classes)} if inputs.kind == TAGS else {})


def _preprocessing(inputs: Inputs) -> dict[str, Any]:
    """What the caller must do to a picture. The normalisation is in the graph."""
    channels, height, width = inputs.shape
    levels = {name: value for name, value in inputs.levels.described().items() if value}
    if inputs.kind == MASKS:
        return {"channels": channels} | levels
    return {"channels": channels, "height": height, "width": width} | (inputs.resizing or Resizing()).fields() | levels
