import json
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from cnn_mr.datasets.resizing import IMAGENET_DEVIATION, IMAGENET_MEAN, Resizing
from cnn_mr.datasets.stream import unlabelled
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy, SquaredError
from cnn_mr.models.importing.onnx import read_onnx
from cnn_mr.models.onnx import as_onnx
from cnn_mr.runtime.executor import Executor
from cnn_mr.tasks.task import Readout
from tests.backends.problem import LAYERS, Problem, assert_close, conv, dense, reference

FILES = Path(__file__).with_name("onnx_files")
# The random arrays that the networks below can name.
ARRAYS = {"w": (4, 3, 3, 3), "b": (4,), "each": (4, 1, 1), "rgb": (1, 3, 1, 1), "m": (4, 4), "fc": (5, 4)}
ARRAYS |= {"wide": (144, 5), "map": (6, 6), "grey": (4, 1, 3, 3), "line": (4, 3, 3), "column": (144, 1)}
HEAD = "pooled = GlobalAveragePool(z) flat = Flatten(pooled) out = Gemm<transB=1>(flat, fc)"


def read(path):
    return read_onnx(path, "given.onnx")


def graph_of(imported):
    return Graph(LAYERS.validate_python(imported.layers), imported.inputs.shape, len(imported.inputs.classes))


def scores(imported, pixels):
    graph = graph_of(imported)
    shapes = {name: array.shape for name, array in graph.named(graph.initial_values(0)).items()}
    assert shapes.keys() == imported.arrays.keys()
    values = graph.flat({name: imported.arrays[name].reshape(shape) for name, shape in shapes.items()})
    executor = Executor(reference(), graph, CrossEntropy(), imported.inputs, len(pixels), len(pixels))
    [(_, result, _)] = executor.score(values, unlabelled([pixels], len(pixels)), labelled=False)
    return result.reshape(len(pixels), -1)


def types(imported):
    return " ".join(layer["type"] for layer in imported.layers)


def numbers(**values):
    """Constant nodes, of whole numbers where they are lists."""
    return " ".join(
        f"{name} = Constant<{'value_ints' if isinstance(value, list) else 'value_float'}={value!r}>()"
        for name, value in values.items()
    )


def written(folder, nodes, given="float[N,3,8,8] x", opset=13, outputs="out", dtype=np.float32, **metadata):
    """Unless the nodes say otherwise, `y` is a convolution of the input, and a head reads `z`."""
    nodes = f"{'' if 'y =' in nodes else 'y = Conv(x, w, b)'} {nodes} {'' if 'out =' in nodes else HEAD}"
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model, random = (
        onnx.parser.parse_model(f"{header} g ({given}) => ({outputs}) {{ {nodes} }}"),
        np.random.default_rng(0),
    )
    used = {name for node in model.graph.node for name in node.input}
    arrays = {name: random.uniform(-1, 1, shape).astype(dtype) for name, shape in ARRAYS.items()}
    model.graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in arrays if name in used)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "a.onnx")
    return folder / "a.onnx"


def assert_agrees_with_onnxruntime(path, imported):
    pixels = np.random.default_rng(1).integers(0, 256, (2, *imported.inputs.shape), np.uint8)
    mean, deviation = np.reshape([IMAGENET_MEAN, IMAGENET_DEVIATION], (2, 3, 1, 1))
    x = (pixels - mean) / deviation if pixels.shape[1] == 3 else (pixels - mean.mean()) / deviation.mean()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    theirs = onnxruntime.InferenceSession(path, options).run(None, {"x": x.astype(np.float32)})[0]
    assert_close(scores(imported, pixels), theirs.reshape(2, -1))


def refusal(path):
    with pytest.raises(Error) as caught:
        read(path)
    problem, *advice = str(caught.value).splitlines()
    assert problem.startswith("given.onnx ")
    assert len(advice) == 1
    return str(caught.value)


@pytest.mark.parametrize("name", ["script", "script_11", "dynamo", "dynamo_unoptimised"])
def test_pytorch_exports_give_its_logits_with_its_own_layers(name):
    imported, answers = read(FILES / f"{name}.onnx"), np.load(FILES / "answers.npz")
    assert_close(scores(imported, answers["pixels"]), answers["logits"])
    weighted = {key.partition("/")[0] for key in imported.arrays}
    keeps_norm = name in ("script_11", "dynamo_unoptimised")
    modules = {"stem.0", "depthwise", "gate", "norm", "block.norm", "block.widen", "block.narrow", "block.scale"}
    assert weighted == {*modules, "head.1", *["stem.1"] * keeps_norm}
    assert ("stem.0/bias" in imported.arrays) != keeps_norm
    kinds = Counter(types(imported).split())
    assert [kinds[kind] for kind in ("silu", "hard_swish", "gelu", "multiply", "dense")] == [1] * 5


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w) z = Tanh(y)', "conv tanh"),
        ('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w) z = Identity(y)', "conv"),
        (
            numbers(p=[0, 0, 0, 1, 0, 0, 2, 3]) + " a = Pad(x, p) y = Conv<pads=[1,0,0,0]>(a, w) z = Relu(y)",
            "conv relu",
        ),
        (
            numbers(p=[0, 0, 1, 1] * 2) + " a = Pad(y, p) z = AveragePool<kernel_shape=[3,3]>(a)",
            "conv average_pool",
        ),
        ("z = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,1]>(y)", "conv average_pool"),
        ("z = AveragePool<kernel_shape=[3,2], pads=[1,1,1,1]>(y)", "conv average_pool"),
        ('z = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">(y)', "conv max_pool"),
        (
            numbers(p=[0, 0, 0, 0, 0, 0, 1, 1]) + " r = Relu(y) a = Pad(r, p) "
            "z = MaxPool<kernel_shape=[3,3], strides=[2,2]>(a)",
            "conv relu max_pool",
        ),
        ("a, c = Split<axis=1>(y) z = Concat<axis=1>(c, a)", "conv slice slice concat"),
        (
            numbers(s=[1, 3]) + " a, c = Split<axis=-3>(y, s) d = Relu(c) z = Concat<axis=1>(d, a)",
            "conv slice slice relu concat",
        ),
        (
            numbers(s=[0, 2, 4, 6, 6], t=[0, 8, 6, 6], start=[1], end=[5], axes=[1]) + " r = Relu(y) "
            "j = Concat<axis=1>(y, r) a = Reshape(j, s) c = Transpose<perm=[0,2,1,3,4]>(a) d = Reshape(c, t) "
            "z = Slice(d, start, end, axes)",
            "conv relu concat shuffle slice",
        ),
        (
            numbers(s=[-1, 2, 36], t=[2, -1, 4, 6, 6], odd=[1], axes=[0]) + " r = Relu(y) j = Concat<axis=1>(y, r) "
            "a = Reshape(j, s) c = Transpose<perm=[1,0,2]>(a) d = Reshape(c, t) e = Gather(d, odd) "
            "z = Squeeze(e, axes)",
            "conv relu concat shuffle slice",
        ),
        (
            numbers(s=[1], e=[5], axes=[1]) + " a = Flatten(y) c = MatMul(a, wide) out = Slice(c, s, e, axes)",
            "conv dense",
        ),
        (
            numbers(p=[0, 0, 1, 0, 0, 2, 1, 0]) + " a = Transpose<perm=[0,2,3,1]>(x) c = Pad(a, p) "
            "d = Transpose<perm=[0,3,1,2]>(c) y = Conv(d, w) z = Identity(y)",
            "conv",
        ),
        (numbers(s=[2, 4, 6, 6]) + " z = Resize(y, , , s)", "conv"),
        ("z = LeakyRelu<alpha=0.2>(y)", "conv scale relu scale add"),
        (numbers(p=[0, 0, 1, 1] * 2) + " a = Pad(y, p) z = MaxPool<kernel_shape=[2,2]>(a)", "conv conv max_pool"),
        ("z = GlobalMaxPool(y)", "conv max_pool"),
        ("a = ReduceMax<axes=[2]>(y) z = ReduceMean<axes=[-1]>(a)", "conv max_pool global_average_pool"),
        (numbers(k=0.3) + " a = Mul(k, y) c = Sub(each, a) z = Div(c, k)", "conv"),
        ("a = Mul(y, each) z = Add(a, each)", "conv scale"),
        ("a = Add(y, each) z = Mul(a, y)", "conv conv multiply"),
        (numbers(k=2.0) + " a = Sub(x, rgb) c = Div(a, k) d = Mul(c, rgb) y = Conv(d, w) z = Relu(y)", "conv relu"),
        (
            numbers(lo=0.0, hi=6.0, k=3.0) + " a = Add(y, k) c = Clip(a, lo, hi) d = Mul(c, y) z = Div(d, hi)",
            "conv hard_swish",
        ),
        (
            numbers(root=0.5**0.5, one=1.0, half=0.5) + " a = Mul(y, root) e = Erf(a) c = Add(one, e) "
            "d = Mul(half, c) z = Mul(y, d)",
            "conv gelu",
        ),
        ("a = Sigmoid(y) c = Mul(a, y) z = Add(c, a)", "conv sigmoid silu add"),
        ("a = Transpose<perm=[0,2,3,1]>(y) c = MatMul(a, m) z = Transpose<perm=[0,3,1,2]>(c)", "conv conv"),
        ("a = Transpose<perm=[0,3,1,2]>(y) c = Flatten(a) out = MatMul(c, wide)", "conv dense"),
        (
            "a = ReduceMean<axes=[2,3], keepdims=0>(y) out = Gemm<alpha=0.5, beta=2.0>(a, m, b)",
            "conv global_average_pool dense",
        ),
    ],
)
def test_other_spellings_give_onnxruntimes_logits(tmp_path, nodes, expected):
    imported = read(path := written(tmp_path, nodes))
    assert types(imported) == expected + ("" if "out =" in nodes else " global_average_pool dense")
    assert_agrees_with_onnxruntime(path, imported)


@pytest.mark.parametrize("nodes", ["y = Conv(x, grey)", "a = Concat<axis=1>(x, x, x) y = Conv(a, w)"])
def test_one_channel_is_normalised_by_the_means_of_imagenets_three(tmp_path, nodes):
    path = written(tmp_path, f"{nodes} z = Relu(y)", "float[2,1,8,7] x")
    assert_agrees_with_onnxruntime(path, read(path))


def test_a_foreign_file_takes_photographs_of_224_unless_it_states_a_size(tmp_path):
    inputs = read(written(tmp_path, "z = Relu(y)", "float[N,3,H,W] x")).inputs
    assert (inputs.shape, inputs.resizing) == ((3, 224, 224), Resizing(crop=0.875, is_assumed=True))
    assert "fixed height" in refusal(written(tmp_path, "a = Flatten(y) out = MatMul(a, wide)", "float[N,3,H,W] x"))


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax"])
def test_a_final_softmax_and_what_only_later_outputs_need_are_dropped(tmp_path, ending):
    nodes = f"a = Flatten(y) c = MatMul(a, wide) out = {ending}(c) second = Elu(y)"
    imported = read(written(tmp_path, nodes, outputs="out, second"))
    assert (types(imported), imported.loss) == ("conv dense", "cross_entropy")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [(json.dumps(list("abcde")), "abcde"), ('["a"]', "01234"), (json.dumps(list("aabcd")), "01234"), ("[", "01234")],
)
def test_class_names_are_used_if_they_fit(tmp_path, stated, expected):
    assert read(written(tmp_path, "z = Relu(y)", classes=stated)).inputs.classes == tuple(expected)


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_floats_are_converted(tmp_path, kind, dtype):
    expected = read(written(tmp_path, "z = Relu(y)")).arrays
    for name, array in read(written(tmp_path, "z = Relu(y)", f"{kind}[N,3,8,8] x", dtype=dtype)).arrays.items():
        assert array.dtype == np.float32
        assert_close(array, expected[name], 1e-3)


def test_ids_are_valid_and_unique_whatever_the_nodes_are_called(tmp_path):
    model = onnx.load(path := written(tmp_path, "a = Relu(y) c = Relu(a) d = Relu(c) z = Relu(d)"))
    modules = ["0", "input", "é" * 80, "twice", "twice", "twice", "", "all"]
    for node, module in zip(model.graph.node, modules, strict=True):
        node.name = f"/{module}/{node.op_type}"
    onnx.save(model, path)
    names = [node.name for node in graph_of(read(path)).nodes]
    assert (len(set(names)), names[0], names[3]) == (7, "layer0", "twice")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("z = Elu(y)", "an operator that cnn-mr cannot import: Elu (node `z`)."),
        ("a = Elu(y) c = Elu(a) z = Softplus(c)", "Elu (node `a`), Softplus (node `z`)."),
        ("z = other.Relu(y)", "other.Relu"),
        ("a = RandomUniformLike(each) z = Mul(y, a)", "eval()"),
        (numbers(s=[0, 4, 2, 18]) + " z = Reshape(y, s)", "splits an axis other than the channels"),
        (numbers(s=[0, 2, 2, 36]) + " a = Reshape(y, s) z = Relu(a)", "reads channels in groups"),
        ("z, rest = Split<axis=2, num_outputs=2>(y)", "other than some channels"),
        (numbers(s=[2, 4, 12, 12]) + " z = Resize(y, , , s)", "which it may not change"),
        (f"z = Relu(y) {HEAD.replace('out', 'c')} a = Sigmoid(c) out = Concat<axis=1>(a, a)", "at its very end"),
        ("c = Flatten(y) out = MatMul(c, column)", "a Sigmoid at its end"),
        (numbers(s=[0, 3, 64]) + " a = Reshape(x, s) y = Conv(a, line) z = Relu(y)", "Conv (node `y`) works in 1-D"),
        ("a = Transpose<perm=[0,1,3,2]>(x) y = Conv(a, w) z = Relu(y)", "takes axes in an order"),
        ("a = Transpose<perm=[0,1,3,2]>(y) z = Add(a, y)", "pairs axes"),
        ('z = Gelu<approximate="tanh">(y)', "tanh approximation"),
        (numbers(k=0.044715) + " a = Mul(y, y) c = Mul(y, a) z = Mul(k, c)", "tanh approximation"),
        ("z = Erf(y)", "Erf (node `z`) is not a part of GELU"),
        ("a = HardSigmoid(y) z = Mul(y, a)", "HardSigmoid (node `a`) is not PyTorch's"),
        (numbers(lo=0.0, hi=1.0) + " z = Clip(y, lo, hi)", "limits"),
        ("z = Mul(y, map)", "not one value for each channel"),
        ("z = Div(each, y)", "divides by"),
        ("a = Relu(y) z = Sub(a, y)", "combines two"),
        ("z = Concat<axis=2>(y, y)", "other than channels"),
        ("z = LayerNormalization(y, map)", "each pixel's channels"),
        (
            numbers(axes=[2, 3], two=2.0) + " a = ReduceMean(y, axes) c = Sub(y, a) d = Pow(c, two) "
            "e = ReduceMean(d, axes) f = Add(e, two) g = Sqrt(f) z = Div(c, g)",
            "each pixel's channels",
        ),
        (numbers(axes=[0]) + " z = ReduceMean(y, axes)", "other than rows and columns"),
        (numbers(p=[0, 0, 1, 1] * 2) + ' z = Pad<mode="reflect">(y, p)', "other than a constant"),
        (numbers(p=[0, 0, 1, 1] * 2) + " z = Pad(y, p)", "reads a Pad's output"),
        (numbers(p=[0, 0, 1, 1] * 2, k=1.0) + " a = Pad(y, p, k) z = MaxPool<kernel_shape=[3,3]>(a)", "be the largest"),
        ("z = MatMul(y, y)", "uses attention, as transformers do, in its MatMul (node `z`)"),
        ("z = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1], count_include_pad=1>(y)", "uneven"),
        ("z = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(y)", "unevenly"),
        ("z = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(y)", "dilated"),
        (numbers(bgr=[2, 1, 0]) + " a = Gather<axis=1>(x, bgr) c = Relu(a) y = Conv(c, w) z = Relu(y)", "reorders"),
        ("a = Mul(x, rgb) c = Conv(a, w) y = Conv(x, w) z = Add(c, y)", "more than one way"),
        (numbers(order=[0, 1, 3, 2]) + " z = Gather<axis=1>(y, order)", "neither a slice nor a shuffle"),
        ("z = Softmax<axis=1>(y)", "can only end a network"),
        ("a = Flatten(y) c = MatMul(a, wide) out = Softmax<axis=0>(c)", "other than the classes"),
        ("out = Relu(y)", "[2, 4, 6, 6], which is not one value for each"),
        ("y = Conv(x, grey) z = Relu(y)", "does not fit its input of 3×8×8"),
        ("out = GlobalAveragePool(x)", "no weights"),
        (numbers(zero=0.0) + " a = Div(zero, zero) c = Mul(w, a) y = Conv(x, c) z = Relu(y)", "NaN"),
        ("z = Relu<slope=0.1>(y)", "Relu (node `z`) is not valid in opset 20"),
        ("z = Add(y, nothing)", "reads a value that no layer gives"),
    ],
)
def test_what_no_layer_does_is_refused_by_name(tmp_path, nodes, message):
    assert message in refusal(written(tmp_path, nodes, opset=20))


@pytest.mark.parametrize("given", ["float[N,8,8,5] x", "float[N,3,8] x", "int64[N,3,8,8] x"])
def test_an_input_that_is_no_batch_of_feature_maps_is_refused(tmp_path, given):
    assert "[batch, channels, height, width]" in refusal(written(tmp_path, "z = Relu(y)", given))


@pytest.mark.parametrize("content", [b"", b"\x89PNG\r\n\x1a\n" * 9, b"{}", (FILES / "script.onnx").read_bytes()[:5000]])
def test_a_damaged_file_is_called_so(tmp_path, content):
    (tmp_path / "a.onnx").write_bytes(content)
    assert "is damaged, or is not an ONNX file" in refusal(tmp_path / "a.onnx")


def test_a_missing_or_short_file_of_weights_is_named(tmp_path):
    path = Path(shutil.copy(FILES / "dynamo.onnx", tmp_path))
    assert "dynamo.onnx.data" in refusal(path)
    (tmp_path / "dynamo.onnx.data").write_bytes((FILES / "dynamo.onnx.data").read_bytes()[:-8])
    assert "dynamo.onnx.data" in refusal(path)


EVERY_LAYER = [
    {"type": "scale", "bias": True},
    conv(4, [4, 2], padding="same", bias=False) | {"id": "stem"},
    "batch_norm",
    {"type": "silu", "id": "a"},
    conv(4, 3, padding=2, dilation=2, groups=2),
    *("layer_norm", "gelu", "scale", "hard_swish"),
    {"type": "relu6", "id": "a.b"},
    *("global_average_pool", dense(4), {"type": "hard_sigmoid", "id": "gate"}),
    {"type": "multiply", "id": "gated", "from": ["a.b", "gate"]},
    {"type": "add", "id": "sum", "from": ["a", "a.b", "gated"]},
    {"type": "concat", "from": ["sum", "input"]},
    {"type": "shuffle", "groups": 3},
    {"type": "slice", "start": 1, "channels": 4},
    {"type": "max_pool", "size": 2, "ceil_mode": True},
    {"type": "average_pool", "size": 3, "stride": 1, "padding": 1, "count_padding": False},
    *(dense(9), "tanh", conv(5, 1), "sigmoid"),
]


def exported(problem, resizing=None):
    arrays = problem.graph.named(problem.values)

    def arrays_of(node):
        return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{node}/")}

    model = SimpleNamespace(
        graph=problem.graph,
        metadata=SimpleNamespace(inputs=problem.inputs.changed(resizing=resizing, classes=("猫", "b", "a"))),
        checkpoint=SimpleNamespace(arrays_of=arrays_of, weights_sha256=""),
        readout=lambda: Readout(problem.loss),
        task=SimpleNamespace(takes_images=True),
    )
    return onnx.load_model_from_string(as_onnx(model))


@pytest.mark.parametrize("loss", [CrossEntropy(), SquaredError()])
def test_our_own_export_comes_back_as_it_was(tmp_path, loss):
    problem = Problem(EVERY_LAYER, loss=loss)
    onnx.save(exported(problem), tmp_path / "a.onnx")
    imported, arrays, pixels = read(tmp_path / "a.onnx"), problem.graph.named(problem.values), problem.block.images()
    assert (imported.loss, imported.inputs.classes) == (loss.fields(), ("猫", "b", "a"))
    for theirs, ours in zip(graph_of(imported).nodes, problem.graph.nodes, strict=True):
        assert (theirs.name, theirs.kind, theirs.sources) == (ours.name, ours.kind, ours.sources)
    np.testing.assert_equal(imported.arrays, arrays)
    original = imported._replace(layers=[*EVERY_LAYER, dense(3)], arrays=arrays, inputs=problem.inputs)
    assert_close(scores(imported, pixels), scores(original, pixels), 1e-6)


@pytest.mark.parametrize("resizing", [None, Resizing(crop=0.9, filter="bicubic")])
def test_our_own_export_keeps_its_resizing_without_its_metadata_unless_it_is_an_older_one(tmp_path, resizing):
    onnx.save(model := exported(Problem([]), resizing), tmp_path / "a.onnx")
    assert read(tmp_path / "a.onnx").inputs.resizing == resizing
    onnx.helper.set_model_props(model, {"classes": '["a", "b", "c"]'})
    onnx.save(model, tmp_path / "a.onnx")
    assert read(tmp_path / "a.onnx").inputs.resizing == resizing
    model.graph.node[0].name = "input/0"
    onnx.save(model, tmp_path / "a.onnx")
    assert read(tmp_path / "a.onnx").inputs.resizing is None
