"""Small ONNX files that stand for more than can be computed."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.models.test_onnx_import import assert_agrees_with_onnxruntime, numbers, read, refusal, written

ONES = "ConstantOfShape<value=float[1] {1}>"
LONG = 40_000_000
COLUMN_AND_ROW = f"{numbers(tall=[6000, 1], flat_=[1, 6000])} column = {ONES}(tall) row = {ONES}(flat_)"


def chain(count, step, first="y"):
    """`step` makes `{b}` of `{a}`. The last is called `last`."""
    names = [first, *(f"v{number}" for number in range(1, count)), "last"]
    return " ".join(step.format(a=a, b=b) for a, b in pairwise(names))


GROWING = {
    "Concat": chain(25, "{b} = Concat<axis=0>({a}, {a})", "b") + " k = Identity(last)",
    "ConstantOfShape": f"{numbers(s=[LONG])} k = {ONES}(s)",
    "Expand": f"{numbers(s=[LONG // 4, 4])} k = Expand(b, s)",
    "Tile": f"{numbers(s=[LONG // 4])} k = Tile(b, s)",
    "Range": f"{numbers(start=0.0, end=float(LONG), step=1.0)} k = Range(start, end, step)",
    "Pad": f"{numbers(s=[0, LONG])} k = Pad(b, s)",
    "Add": f"{COLUMN_AND_ROW} k = Add(column, row)",
    "MatMul": f"{COLUMN_AND_ROW} k = MatMul(column, row)",
    "Gemm": f"{COLUMN_AND_ROW} k = Gemm<transB=1>(column, column)",
    "Gather": f"{COLUMN_AND_ROW} s = ConstantOfShape<value=int64[1] {{0}}>(tall) k = Gather(row, s)",
    "ReduceSum": f"{numbers(s=[0], to=[0, LONG])} none = {ONES}(s) wide_ = Reshape(none, to) k = ReduceSum(wide_, s)",
}


@pytest.mark.parametrize("operator", GROWING)
def test_a_constant_that_would_grow_is_not_computed(tmp_path, operator):
    message = refusal(written(tmp_path, f"{GROWING[operator]} z = Mul(y, k)"))
    assert "constants past the limit of 67," in message
    assert f"at its {operator} " in message


def test_an_operator_of_unknown_cost_is_not_folded(tmp_path):
    nodes = f"{numbers(s=[1, 3, 1, 1])} k = Resize(rgb, , , s) t = Mul(x, k) y = Conv(t, w) z = Relu(y)"
    assert "cannot import: Resize" in refusal(written(tmp_path, nodes))


def test_layers_cannot_share_a_weight_without_end(tmp_path):
    nodes = f"{numbers(first=[512, 3, 1, 1], rest=[512, 512, 1, 1])} u = {ONES}(first) k = {ONES}(rest) y = Conv(x, u)"
    nodes += f" {chain(100, '{b} = Conv({a}, k)')} out = GlobalAveragePool(last)"
    assert "reads constants past the limit" in refusal(written(tmp_path, nodes))


def test_folding_factors_into_a_layer_counts_its_copies(tmp_path):
    nodes = f"{numbers(s=[2**16, 3, 2, 2], factor=1.01)} k = {ONES}(s) y = Conv(x, k)"
    nodes += f" {chain(40, '{b} = Mul({a}, factor)')} out = GlobalAveragePool(last)"
    assert "makes constants past the limit" in refusal(written(tmp_path, nodes))


def test_tensors_cannot_share_an_external_file_without_end(tmp_path):
    names = [f"k{number}" for number in range(100)]
    model = onnx.load(path := written(tmp_path, f"k = Sum({', '.join(names)}) z = Mul(y, k)"))
    (tmp_path / "data").write_bytes(bytes(2**20))
    for name in names:
        tensor = model.graph.initializer.add(name=name, dims=[2**18], data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="data")
    path.write_bytes(model.SerializeToString())
    assert "at its tensor `k" in refusal(path)


def test_ordinary_arithmetic_on_weights_is_folded(tmp_path):
    nodes = f"""{numbers(twice=[2, 1], pads=[0, 0, 1, 1, 0, 0, 1, 1])}
        centre = ReduceMean<axes=[1, 2, 3]>(w) centred = Sub(w, centre) padded = Pad(centred, pads) y = Conv(x, padded)
        pooled = GlobalAveragePool(y) flat = Flatten(pooled)
        product = MatMul(fc, m) head = Tile(product, twice) out = Gemm<transB=1>(flat, head)"""
    assert_agrees_with_onnxruntime(path := written(tmp_path, nodes), read(path))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (chain(10_000, "{b} = Relu({a})"), "past the limit of 10,000 nodes"),
        (chain(40, "{b} = Concat<axis=1>({a}, {a})"), "channels, past the limit of 1,048,576"),
        (f"last = Concat<axis=1>({', '.join(['y'] * 300)})", "has 300 inputs, past the limit of 256"),
        (f"last = Concat<axis=1>({', '.join(['y'] * 100_000)})", "past the limit of 100,000 inputs and outputs"),
    ],
    ids=["nodes", "channels", "inputs", "connections"],
)
def test_a_graph_that_is_too_large_is_refused(tmp_path, nodes, message):
    assert message in refusal(written(tmp_path, f"{nodes} out = GlobalAveragePool(last)"))


def test_an_input_that_is_too_large_is_refused(tmp_path):
    assert "pictures of 3×90000×90000" in refusal(written(tmp_path, "z = Relu(y)", "float[N,3,90000,90000] x"))


def with_functions(folder, levels, calls, innermost=None):
    """Each function calls the one before it so many times."""
    model = onnx.load(path := written(folder, f"z = local.f{levels}(y)"))
    model.opset_import.add(domain="local", version=1)
    names = ["in", *(f"t{number}" for number in range(1, calls)), "out"]
    bodies = [innermost or [helper.make_node("Relu", ["in"], ["out"])]]
    for level in range(levels):
        pairs = pairwise(names)
        bodies.append([helper.make_node(f"f{level}", [a], [b], domain="local") for a, b in pairs])
    for level, body in enumerate(bodies):
        model.functions.append(helper.make_function("local", f"f{level}", ["in"], ["out"], body, model.opset_import))
    onnx.save(model, path)
    return path


def test_functions_are_counted_before_they_are_spelt_out(tmp_path):
    assert "10,000 nodes, with its functions spelt out" in refusal(with_functions(tmp_path, 14, 2))
    assert "nested past the limit of 32 levels" in refusal(with_functions(tmp_path, 40, 1))
    assert len(read(with_functions(tmp_path, 3, 2)).layers) == 11


def test_a_constant_in_a_function_counts_for_each_call(tmp_path):
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(np.zeros(2**18, np.float32)))
    path = with_functions(tmp_path, 7, 2, [constant, helper.make_node("Relu", ["in"], ["out"])])
    assert "bytes, with its functions spelt out" in refusal(path)
