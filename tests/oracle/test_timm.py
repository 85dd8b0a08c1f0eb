import numpy as np
import pytest

import cnn_mr
from benchmarks.gpu.families import NETWORKS
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.pixels import Target, fitted
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.plan import Goal
from cnn_mr.runtime.self_check import fault_in_network
from cnn_mr.storage import Local
from tests.backends.problem import assert_close
from tests.oracle.timm_models import LABEL, picture, projection, results, write_model


@pytest.mark.parametrize("architecture", results())
def test_each_family_gives_timms_probabilities_and_gradients(architecture, tmp_path):
    expected, folder = results()[architecture], write_model(tmp_path, architecture)
    picture().save(tmp_path / "picture.png")
    [probabilities] = cnn_mr.load(folder).probabilities([tmp_path / "picture.png"])
    np.testing.assert_allclose(probabilities, expected["probabilities"], rtol=1e-3)
    assert_gradients_are_timms(architecture, open_model(Local(folder)).amended(backend="numpy"), 2e-3)


def one_picture(model):
    image = fitted([picture()], Target.of(model.metadata.inputs))
    return [Block(None, lambda: image, np.arange(1), np.array([LABEL]), unaugmented(1))]


def assert_gradients_are_timms(architecture, model, tolerance):
    expected = results()[architecture]["gradients"]
    gradient, _ = model.executor(1, batch=1).differentiate(model.values, one_picture(model))
    named = model.graph.named(model.values._replace(weights=gradient))
    assert len(expected) == sum(len(node.parameters) for node in model.graph.nodes)
    for name, (length, share) in expected.items():
        own = named[f"{name}/weight" if name.endswith("gamma") else "/".join(name.rsplit(".", 1))]
        assert projection(own) == pytest.approx([length, share], abs=tolerance * length), name


@pytest.mark.slow
@pytest.mark.parametrize("cuda", ["cuda-shim", "on-gpu"], indirect=True)
@pytest.mark.parametrize("architecture", NETWORKS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_each_family_gives_timms_results_on_a_gpu(cuda, architecture, precision, tmp_path):
    model = open_model(Local(write_model(tmp_path, architecture))).amended(backend="cuda")
    model, is_exact = model.with_settings(precision=precision, batch=1), precision == "float32"
    [(_, [scores], _)] = model.executor(1).score(model.values, one_picture(model))
    expected = np.log(results()[architecture]["probabilities"])
    assert_close(scores - scores.mean(), expected - expected.mean(), 1e-4 if is_exact else 3e-2)
    if is_exact:
        assert_gradients_are_timms(architecture, model, 2e-3)
    else:  # Rounding moves values across a ReLU's bend, so gradients can be compared only kernel by kernel.
        assert fault_in_network(model.backend(), model.plan(), Goal.TRAIN) is None


@pytest.mark.parametrize("architecture", ["resnet18", "mobilenetv3_large_100", "efficientnet_b0", "convnext_tiny"])
def test_each_family_gives_timms_embedding_and_grad_cam(architecture, tmp_path):
    expected, folder = results()[architecture], write_model(tmp_path, architecture)
    picture().save(path := tmp_path / "picture.png")
    np.testing.assert_allclose(cnn_mr.load(folder).embeddings([path])[0], expected["embedding"], rtol=1e-3, atol=1e-4)
    label = np.std(expected["grad_cam"], axis=(1, 2)).argmax()
    [[found]] = (own["heat_maps"] for own in cnn_mr.explain(folder, path, tmp_path / "maps", label=str(label)))
    assert np.ptp(found["heat"]) > 0.1
    np.testing.assert_allclose(found["heat"], expected["grad_cam"][label], atol=2e-3)


@pytest.mark.slow
def test_a_model_from_the_hub_gives_timms_answers_for_photographs(flowers):
    paths = [sorted((flowers / "test" / name).iterdir())[0] for name in ("daisy", "roses", "tulips")]
    answers = cnn_mr.predict("timm/resnet18.a1_in1k", paths)
    assert [answer["label"] for answer in answers] == ["admiral", "mask", "Walker hound"]
    assert [answer["probability"] for answer in answers] == pytest.approx([0.1565, 0.3613, 0.1668], abs=1e-3)
