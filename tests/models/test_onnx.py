import json

import numpy as np
import onnx
import onnxruntime
import pytest

import cnn_mr
from cnn_mr.training.recipe_file import BUILT_IN
from tests.backends.problem import conv, dense
from tests.samples import BRANCHING, HOSTILE, cli, fashion, recipe_with

ODD_LAYERS = [
    conv(3, [4, 2], padding="same"),
    "tanh",
    conv(4, 3, stride=[2, 1], padding=[0, 2]),
    {"type": "average_pool", "size": [2, 3], "stride": 2},
    {"type": "max_pool", "size": 2, "stride": 1},
    dense(9),
    "sigmoid",
    conv(5, 1),
    dense("classes"),
]


RECURRENT_LAYERS = [
    {"type": "gru", "units": 5, "bidirectional": True, "along": "rows"},
    {"type": "step_dense", "units": 7, "rank": 3},
    {"type": "lru", "units": 6, "bidirectional": True, "rank": 2, "input_rank": 4},
    {"type": "rnn", "units": 4, "bidirectional": True, "output": "last"},
    dense("classes") | {"rank": 5},
]
OWN = {
    "odd": {"layers": ODD_LAYERS},
    "recurrent": {"layers": RECURRENT_LAYERS, "loss": "squared_error"},
    "branching": {"layers": BRANCHING},
}


@pytest.mark.parametrize("name", [*sorted(BUILT_IN.keys() - {"crnn", "language", "unet"}), *OWN])
def test_onnxruntime_gives_our_probabilities(tmp_path, name):
    images, labels = fashion("train", 600)
    images, labels = images.reshape(-1, 3, 14, 14)[..., 1:] // np.uint8([1, 2, 3]).reshape(3, 1, 1), labels[::3]
    cnn_mr.prepare((images, labels), tmp_path / "data")
    recipe = name if name in BUILT_IN else recipe_with(tmp_path, **OWN[name])
    cnn_mr.train(tmp_path / "data", tmp_path / "run", recipe=recipe, iterations=1)
    cnn_mr.export(tmp_path / "run", tmp_path / "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    [theirs] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": images.astype(np.float32)})
    assert theirs.std(axis=0).max() > 1e-3
    np.testing.assert_allclose(theirs, cnn_mr.load(tmp_path / "run").probabilities(images), rtol=0, atol=1e-5)


def test_the_class_names_are_inside(hostile_run, tmp_path):
    cli("export", hostile_run, "--out", tmp_path / "new/a.onnx").check_returncode()
    metadata = onnxruntime.InferenceSession(tmp_path / "new/a.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == cnn_mr.inspect(hostile_run)["classes"]
    assert set(json.loads(metadata["classes"])) == set(HOSTILE)


@pytest.mark.parametrize("command", [cnn_mr.export, cnn_mr.report])
def test_a_checkpoint_is_never_written_over(finished_run, command):
    with pytest.raises(cnn_mr.Error, match="Choose another --out"):
        command(finished_run, finished_run / "checkpoints/iteration-000004.h5")
