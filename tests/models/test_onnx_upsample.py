import numpy as np
import pytest
from onnx import TensorProto, checker, helper
from onnxruntime import InferenceSession

from cnn_mr.backends.numpy.interpolation import enlarged
from cnn_mr.graph.ops.upsample import Upsample
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.onnx import IR_VERSION, OPSET, _Exporter


@pytest.mark.parametrize("factor", [2, 3, 7])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_its_onnx_form_takes_any_size(mode, factor):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in "xy")
    graph = helper.make_graph([], "upsample", [x], [y])
    Upsample(factor=factor, mode=mode).export(_Exporter(graph, "upsample", ["x"], Shape(2, 2, 2)))
    graph.node[-1].output[0] = "y"
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    checker.check_model(model)
    maps = np.random.default_rng(0).random((1, 2, 5, 33), np.float32)
    [actual] = InferenceSession(model.SerializeToString()).run(None, {"x": maps})
    np.testing.assert_allclose(actual, enlarged(maps, factor, mode == "bilinear"), atol=1e-5)
