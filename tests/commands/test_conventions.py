"""Other programs' ONNX files, whose pixels may be scaled in any of the usual ways."""

import json
import logging
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image

import cnn_mr
from tests.models.test_onnx_import import FILES, HEAD, numbers, written
from tests.samples import cli, fashion

PIXELS = (
    np.random.default_rng(2).integers(0, 256, (4, 8, 8, 3), np.uint8) // np.uint8([1, 2, 3, 5])[:, None, None, None]
)
# Written out here, so that they share nothing with the code. Each takes pixels with their channels last.
FED = {
    "imagenet": lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "unit": lambda x: x / 255,
    "signed": lambda x: x / 127.5 - 1,
    "caffe": lambda x: x[..., ::-1] - [103.939, 116.779, 123.68],
    "raw": lambda x: x,
    "bgr": lambda x: x[..., ::-1],
}
FIRST, LAST = "float[N,3,8,8] x", "float[N,8,8,3] x"
TURN = "Transpose<perm=[0,3,1,2]>"
BODY = f"y = Conv(p, w, b) z = Tanh(y) {HEAD.replace('out', 'logits')}"


def constant(name, values, shape="3"):
    return f"{name} = Constant<value=float[{shape}] {{{', '.join(map(str, values))}}}>()"


def network(folder, before="p = Identity(x)", given=FIRST, end="out = Softmax(logits)", **metadata):
    return written(folder, f"{before} {BODY} {end}", given, **metadata)


def own_outputs(path, values):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    [given] = (session := onnxruntime.InferenceSession(path, options)).get_inputs()
    values = values if given.shape[-1] == 3 else values.transpose(0, 3, 1, 2)
    return session.run(None, {given.name: values.astype(np.uint8 if "uint8" in given.type else np.float32)})[0]


def assert_is_fed(path, convention, **options):
    theirs = own_outputs(path, FED[convention](PIXELS.astype(float)))
    assert theirs.std(axis=0).max() > 2e-3
    ours = cnn_mr.load(path, **options).probabilities(PIXELS)
    np.testing.assert_allclose(ours[:, -theirs.shape[1] :], theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("before", "given", "convention"),
    [
        (numbers(k=1 / 255) + " p = Mul(x, k)", FIRST, "raw"),
        (numbers(k=127.5, one=1.0) + f" a = Div(x, k) c = Sub(a, one) p = {TURN}(c)", LAST, "raw"),
        (numbers(k=255.0) + f" a = {TURN}(x) c = Cast<to=1>(a) p = Div(c, k)", "uint8[N,8,8,3] x", "raw"),
        (numbers(k=255.0) + " a = Div(x, k) c = Mul(a, rgb) p = Add(rgb, c)", FIRST, "raw"),
        (constant("k", [0.5, 0.45, 0.4], "3,1,1") + numbers(d=0.25) + " a = Sub(x, k) p = Div(a, d)", FIRST, "unit"),
        (numbers(two=2.0, one=1.0) + " a = Mul(x, two) p = Sub(a, one)", FIRST, "unit"),
        (numbers(two=2.0, one=1.0) + " a = Add(x, one) p = Div(a, two)", FIRST, "signed"),
        (
            constant("k", [103.939, 116.779, 123.68]) + numbers(bgr=[2, 1, 0], d=60.0)
            + f" a = Gather<axis=3>(x, bgr) c = Sub(a, k) e = Div(c, d) p = {TURN}(e)",
            LAST,
            "raw",
        ),
        (constant("k", [104, 117, 123], "3,1,1") + numbers(d=60.0) + " a = Sub(x, k) p = Div(a, d)", FIRST, "bgr"),
        (
            numbers(k=1 / 255) + " a = Mul(x, k) R, G, B = Split<axis=1>(a) p = Concat<axis=1>(G, B, R)",
            FIRST,
            "raw",
        ),
        (
            constant("k", [1, 2, 3]) + constant("mean", [90, 120, 100]) + constant("variance", [3000, 4000, 5000])
            + numbers(bgr=[2, 1, 0]) + " a = Gather<axis=1>(x, bgr) p = BatchNormalization(a, k, k, mean, variance)",
            FIRST,
            "raw",
        ),
        *(
            (
                constant("k", [weight] * 3) + constant("zero", [0] * 3) + constant("variance", [variance] * 3)
                + " p = BatchNormalization(x, k, zero, zero, variance)",
                FIRST,
                "raw",
            )
            for weight, variance in [(1, 255**2), (1 / 255, 1)]
        ),
    ],
)  # fmt: skip
def test_scaling_inside_the_graph_is_not_done_twice(tmp_path, caplog, before, given, convention):
    assert_is_fed(network(tmp_path, before, given), convention)
    assert "Assuming" not in caplog.text


@pytest.mark.parametrize(
    ("before", "given", "convention"),
    [
        ("p = Identity(x)", FIRST, "imagenet"),
        (f"p = {TURN}(x)", LAST, "unit"),
        (
            constant("k", [1, 1, 1]) + constant("mean", [-0.1, 0, -0.2]) + constant("variance", [0.2, 0.3, 0.25])
            + " p = BatchNormalization(x, k, k, mean, variance)",
            FIRST,
            "signed",
        ),
    ],
)  # fmt: skip
def test_otherwise_one_line_says_what_is_assumed(tmp_path, caplog, before, given, convention):
    assert_is_fed(network(tmp_path, before, given), convention)
    [line] = caplog.messages
    assert line.startswith("Assuming")
    assert "--preprocessing" in line


@pytest.mark.parametrize(
    ("told", "convention"),
    [
        *((name, name) for name in ("imagenet", "unit", "signed", "caffe", "raw")),
        (["mean=0.5", "deviation=0.5"], "signed"),
        ({"mean": [0.485, 0.456, 0.406], "deviation": [0.229, 0.224, 0.225]}, "imagenet"),
        (["raw", "order=bgr"], "bgr"),
    ],
)
def test_the_option_says_what_the_file_is_fed_and_an_export_keeps_that(tmp_path, caplog, told, convention):
    path = network(tmp_path, "a = Mul(x, rgb) p = Add(a, rgb)")
    assert_is_fed(path, convention, preprocessing=told)
    assert not caplog.messages
    cnn_mr.export(path, tmp_path / "b.onnx", preprocessing=told)
    expected = own_outputs(path, FED[convention](PIXELS.astype(float)))
    np.testing.assert_allclose(own_outputs(tmp_path / "b.onnx", PIXELS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ("tf", "has no `tf`"),
        ("size=3", "has no `size`"),
        (["unit", "raw"], "both unit and raw"),
        ("mean=127", "mean should be on a scale of 0 to 1"),
        ("deviation=0", "deviation should be greater than 0"),
        ("mean=[0, 0]", "2 numbers"),
    ],
)
def test_a_wrong_option_is_explained(tmp_path, told, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.load(network(tmp_path), preprocessing=told)


def test_a_run_refuses_the_option(finished_run):
    with pytest.raises(cnn_mr.Error, match="knows its own"):
        cnn_mr.load(finished_run, preprocessing="unit")


def test_a_final_sigmoid_gives_tags_or_two_classes(tmp_path):
    assert_is_fed(path := network(tmp_path, end="out = Sigmoid(logits)"), "imagenet")
    assert cnn_mr.inspect(path)["kind"] == "multi-label"
    one = numbers(k=[3]) + " a = Gather<axis=1>(logits, k) out = Sigmoid(a)"
    assert_is_fed(path := network(tmp_path, end=one), "imagenet")
    assert (cnn_mr.inspect(path)["kind"], cnn_mr.load(path).classes) == ("classes", ["0", "1"])


def test_a_file_from_keras_gives_its_probabilities():
    answers = np.load(FILES / "keras.npz")
    assert answers["probabilities"].std() > 0.01
    ours = cnn_mr.load(FILES / "keras.onnx").probabilities(answers["pixels"])
    np.testing.assert_allclose(ours[:, 1:], answers["probabilities"], atol=1e-5)


def test_an_ultralytics_file_has_its_names_and_its_scale(tmp_path):
    path = network(tmp_path, author="Ultralytics", names=str(dict(enumerate("vwxyz"))))
    assert_is_fed(path, "unit")
    assert cnn_mr.load(path).classes == list("vwxyz")


def stripped(path):
    model = onnx.load(path)
    model.ClearField("metadata_props")
    model.producer_name = "an optimiser"
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("task", ["classes", "multi-label", "regression"])
def test_our_own_export_scores_the_same_without_its_metadata(tmp_path, task):
    images, labels = fashion("train", 100)
    ticks = np.column_stack([labels < 5, labels % 2])
    source = (
        images,
        {"classes": np.char.add("c", labels.astype(str)), "multi-label": ticks, "regression": 50.5 * ticks}[task],
    )
    keywords, keys = (
        {} if task == "classes" else {"task": task},
        {"preprocessing.crop": 0.8, "preprocessing.filter": "bicubic"},
    )
    cnn_mr.train(source, tmp_path / "run", recipe="mlp", iterations=1, set=keys, **keywords)
    cnn_mr.export(tmp_path / "run", tmp_path / "a.onnx")
    source = images[..., 2:], source[1]
    whole, bare = cnn_mr.evaluate(tmp_path / "a.onnx", source), cnn_mr.evaluate(stripped(tmp_path / "a.onnx"), source)
    assert (bare["kind"], bare["classes"]) == (whole["kind"], whole["classes"])
    figure = "mae" if task == "regression" else "accuracy"
    assert (bare[figure], bare["loss"]) == pytest.approx((whole[figure], whole["loss"]), rel=1e-4)


def coloured(folder, splits):
    """Three classes, of which the last has more blue than red, and the middle one is the darkest."""
    random = np.random.default_rng(0)
    for split in splits:
        for name, colour in {"Red": (75, 60, 55), "black": (30, 30, 30), "cold": (55, 60, 80)}.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(8):
                pixels = np.add(colour, random.integers(-25, 25, (8, 8, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(folder / split / name / f"{number}.png")
    return folder


def nearest_colour(folder, convention, activation="Tanh"):
    """A network that is right only if it is fed in that way."""
    centres = FED[convention](np.array([(75.0, 60, 55), (30, 30, 30), (55, 60, 80)]))
    spread = centres.std() / 2
    model = onnx.load(
        path := written(folder, f"y = Conv(x, w, b) z = {activation}(y) " + HEAD.replace("fc)", "fc, m)"))
    )
    kernel = np.eye(3).reshape(3, 3, 1, 1) / spread / 4
    features = np.tanh((centres - centres.mean(axis=0)) / spread / 4)
    arrays = {
        "w": kernel,
        "b": -centres.mean(axis=0) / spread / 4,
        "fc": 40 * features,
        "m": -20 * (features**2).sum(1),
    }
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(array), name) for name, array in arrays.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("convention", ["imagenet", "unit", "signed", "caffe", "raw"])
def test_evaluate_finds_the_convention_on_training_pictures(tmp_path, caplog, convention):
    caplog.set_level(logging.INFO)
    path, source = nearest_colour(tmp_path, convention), coloured(tmp_path / "source", ["train", "test"])
    scores = cnn_mr.evaluate(path, source)
    assert (scores["accuracy"], scores["classes"]) == (1, ["Red", "black", "cold"])
    assert "24 training pictures" in caplog.text
    assert f"needs --preprocessing {convention}." in caplog.text
    assert cnn_mr.evaluate(path, source, preprocessing=convention)["loss"] == scores["loss"]


def test_the_test_split_never_chooses_while_there_is_another(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path, source = nearest_colour(tmp_path, "raw"), coloured(tmp_path / "source", ["val", "test"])
    cnn_mr.evaluate(path, source / "test")
    assert "24 of the scored pictures themselves" in caplog.text
    for file in (source / "test").rglob("*.png"):
        Image.open(file).point(lambda value: value // 100).save(file)
    cnn_mr.evaluate(path, source)
    assert "24 validation pictures" in caplog.messages[-1]
    assert caplog.messages[-1].endswith("--preprocessing raw.")


@pytest.mark.parametrize("told", [(), "unit"])
def test_a_crop_is_always_told_with_the_way_to_turn_it_off(tmp_path, caplog, told):
    caplog.set_level(logging.INFO)
    path, file = network(tmp_path, given="float[N,3,96,96] x"), tmp_path / "a.png"
    Image.fromarray(PIXELS[0]).resize((96, 96)).save(file)
    cnn_mr.load(path, preprocessing=told)
    cnn_mr.evaluate(path, ([file, file], [0, 1]), preprocessing=told)
    assert (
        caplog.text.count("other sizes are cropped to their central 87.5%, unless you pass --preprocessing crop=null")
        == 2
    )
    expected = own_outputs(path, np.asarray(Image.open(file))[None] / 255)
    np.testing.assert_allclose(cnn_mr.load(path, preprocessing="unit").probabilities([file]), expected, atol=1e-5)
    assert cnn_mr.predict(path, file, preprocessing="unit")[0]["probability"] == pytest.approx(expected.max(), abs=1e-5)
    cropped = cnn_mr.load(path, preprocessing=["unit", "crop=0.875"]).probabilities([file])
    assert not np.allclose(cropped, expected, atol=1e-5)


def test_an_open_size_is_told(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    cnn_mr.load(network(tmp_path, given="float[N,3,H,W] x"))
    assert "is given 224×224" in caplog.text


@pytest.mark.parametrize("end", ["Softmax", "Sigmoid"])
def test_labels_that_cannot_be_matched_to_unnamed_outputs_get_advice_that_works(tmp_path, end):
    end, labels = f"out = {end}(logits)", ["a", "b"] * 2 if end == "Softmax" else [["a"], ["a", "b"]] * 2
    with pytest.raises(cnn_mr.Error, match=r"no names for its 5 outputs.*`a`.*\n.*metadata `classes`"):
        cnn_mr.evaluate(network(tmp_path, end=end), (PIXELS, labels))
    assert (
        cnn_mr.evaluate(network(tmp_path, end=end, classes='["b", "c", "a", "d", "e"]'), (PIXELS, labels))["samples"]
        == 4
    )


def test_numbered_labels_are_told_apart_from_folders_sorted_as_text(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    model = onnx.load(path := network(tmp_path))
    [head] = (tensor for tensor in model.graph.initializer if tensor.name == "fc")
    head.CopyFrom(numpy_helper.from_array(np.tile(numpy_helper.to_array(head), (3, 1))[:12], "fc"))
    onnx.save(model, path)
    cnn_mr.evaluate(path, (np.tile(PIXELS, (3, 1, 1, 1)), np.arange(12)), preprocessing="unit")
    assert "Label 2 is taken for output 2" in caplog.text


def test_a_run_stores_the_convention_that_won_and_resumes_with_it(tmp_path):
    path, source, run = (
        nearest_colour(tmp_path, "caffe"),
        coloured(tmp_path / "source", ["train", "val"]),
        tmp_path / "run",
    )
    cnn_mr.train(source, run, init=path, iterations=1)
    stored = cnn_mr.inspect(run)["origin"]["expectation"]
    assert (stored["convention"], stored["order"], stored["basis"]) == ("caffe", "bgr", "measurement")
    told = cnn_mr.train(source, tmp_path / "told", init=path, iterations=1, preprocessing="caffe")
    assert told["weights_sha256"] == cnn_mr.inspect(run)["weights_sha256"]
    assert cnn_mr.train(source, run, init=path, iterations=2, resume=True)["validation_accuracy"] == 1
    with pytest.raises(cnn_mr.Error, match="another --preprocessing"):
        cnn_mr.train(source, run, init=path, resume=True, preprocessing="unit")


def test_other_labels_choose_by_a_new_head_on_the_features(tmp_path):
    """Fed in any other way, its ReLUs pass nothing."""
    path, source = nearest_colour(tmp_path, "raw", "Relu"), coloured(tmp_path / "source", ["train"])
    shutil.rmtree(source / "train/black")
    cnn_mr.train(source, tmp_path / "run", init=path, freeze="all")
    stored = cnn_mr.inspect(tmp_path / "run")["origin"]["expectation"]
    assert "R² of a new head" in stored["reason"]
    assert stored["convention"] == "raw"


@pytest.mark.slow
def test_the_command_line_takes_the_option(tmp_path):
    path, source = nearest_colour(tmp_path, "signed"), coloured(tmp_path / "source", ["train"])
    result = cli(
        "predict",
        path,
        source / "train/cold/0.png",
        "--preprocessing",
        "mean=0.5",
        "--preprocessing",
        "deviation=0.5",
        "--json",
    )
    assert (json.loads(result.stdout)[0]["label"], result.stderr) == ("2", "")
