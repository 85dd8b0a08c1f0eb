"""What a timm model's configuration, and the hub, say about it."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cnn_mr
from tests.oracle.timm_models import SETTINGS, picture, uniform, write_model
from tests.samples import COMMAND

DAISY = 985


def edited(folder, change, architecture="resnet18", **config):
    tensors = load_file(write_model(folder, architecture, **config) / "model.safetensors")
    save_file(tensors | change(tensors), folder / "model.safetensors")
    return folder


def sees_daisies(folder, tag="a1_in1k", **config):
    def head(tensors):
        weight = uniform(2, (1000, tensors["fc.weight"].shape[1])) / 1000
        return {"fc.weight": weight, "fc.bias": 20 * (np.arange(1000) == DAISY).astype(np.float32)}

    return edited(folder, head, pretrained_cfg=SETTINGS | {"tag": tag}, **config)


def in_folders(root, *names):
    for number, name in enumerate(names):
        (root / name).mkdir(parents=True)
        picture().rotate(40 * number).save(root / name / "picture.png")
    return root


@pytest.mark.parametrize("tag", ["a1_in1k", "fb_in22k_ft_in1k_384"])
def test_imagenets_classes_have_names(tmp_path, tag):
    model = cnn_mr.load(sees_daisies(tmp_path, tag))
    assert model.predict([picture()]) == ["daisy"]
    assert (model.classes[0], model.classes[-1]) == ("tench", "toilet tissue")
    assert len({name.lower() for name in model.classes}) == 1000


@pytest.mark.parametrize("tag", [None, "untrained"])
def test_a_thousand_classes_of_other_data_are_numbered(tmp_path, tag):
    assert cnn_mr.load(sees_daisies(tmp_path, tag)).predict([picture()]) == [str(DAISY)]


def test_a_configurations_names_come_before_imagenets(tmp_path):
    model = sees_daisies(tmp_path, label_names=[f"kind {number}" for number in range(1000)])
    assert cnn_mr.load(model).predict([picture()]) == [f"kind {DAISY}"]


@pytest.mark.parametrize(
    ("config", "classes"),
    [
        ({"label_names": {"6": "g", "0": "a", "2": "c"}}, list("a1c345g")),
        ({"pretrained_cfg": SETTINGS | {"label_names": list("abcdefg")}}, list("abcdefg")),
        ({"label_names": list("abcdeff")}, [*"abcde", "f (5)", "f (6)"]),
        ({"label_names": [*"abcdff", "f (5)"]}, list("0123456")),
        ({"label_names": list("abc")}, list("0123456")),
        ({"label_names": {"7": "h"}}, list("0123456")),
    ],
)
def test_a_configurations_names_are_used_in_each_of_timms_forms(tmp_path, caplog, config, classes):
    assert cnn_mr.load(write_model(tmp_path, **config)).classes == classes
    assert ("label_names" in caplog.text) == (classes == list("0123456"))


@pytest.mark.parametrize("names", [("daisy", "tench"), (str(DAISY), "0")])
def test_imagenets_classes_may_be_given_by_name_or_by_number(tmp_path, names):
    model, pictures = sees_daisies(tmp_path / "model"), in_folders(tmp_path / "pictures", *names)
    scored = cnn_mr.evaluate(model, pictures)
    assert (scored["accuracy"], scored["confusion"][0][DAISY], scored["confusion"][DAISY][DAISY]) == (0.5, 1, 1)
    [explained] = cnn_mr.explain(model, pictures / names[0] / "picture.png", tmp_path / "maps", label=names[1])
    assert [heat_map["label"] for heat_map in explained["heat_maps"]] == [names[1]]


def test_data_with_imagenets_numbers_keeps_the_head(tmp_path):
    images = (uniform(3, (1100, 32, 32, 3)) * 127 + 128).astype(np.uint8)
    cnn_mr.prepare((images, np.arange(1100) % 1000), tmp_path / "data", validation=0, shards=1)
    options = {"freeze": "all", "size": 32, "iterations": 1, "lr": 1e-9}
    cnn_mr.train(tmp_path / "data", tmp_path / "run", init=sees_daisies(tmp_path / "model"), **options)
    assert [str(label) for label in cnn_mr.load(tmp_path / "run").predict(images[:3])] == [str(DAISY)] * 3


@pytest.mark.parametrize(("architecture", "stem"), [("resnet18", "conv1"), ("convnext_tiny", "stem.0")])
@pytest.mark.parametrize(
    "settings",
    [{}, {"input_size": (1, 64, 64)}, {"input_size": (1, 64, 64), "mean": [0.4], "std": [0.25]}],
    ids=["the colour model's settings", "its mean and deviation", "its own"],
)
def test_a_grey_model_answers_as_the_colour_one_that_it_came_from(tmp_path, architecture, stem, settings):
    def summed(tensors):
        return {f"{stem}.weight": tensors[f"{stem}.weight"].sum(axis=1, keepdims=True)}

    colour = write_model(tmp_path / "colour", architecture, pretrained_cfg=SETTINGS | {"mean": [0.4], "std": [0.25]})
    config = {"model_args": {"in_chans": 1}, "pretrained_cfg": SETTINGS | settings}
    grey, images = edited(tmp_path / "grey", summed, architecture, **config), [picture().convert("L")]
    expected = cnn_mr.load(colour).probabilities(images)
    np.testing.assert_allclose(cnn_mr.load(grey).probabilities(images), expected, rtol=1e-3)


def test_a_grey_model_is_fine_tuned_on_colour_photographs(photographs, tmp_path):
    model = edited(tmp_path / "model", lambda tensors: {"conv1.weight": tensors["conv1.weight"][:, :1].copy()})
    first, *_, last = cnn_mr.train(photographs, tmp_path / "run", init=model, iterations=1)["history"]
    assert (first["iteration"], last["iteration"]) == (0, 1)
    assert cnn_mr.predict(tmp_path / "run", photographs / "red/00.jpg")[0]["label"] in os.listdir(photographs)


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, "is gated"),
        (403, {"X-Error-Code": "GatedRepo"}, "is gated"),
        (403, {"X-Error-Message": "Enable access to gated repositories"}, "refuses access to timm/some.model: Enable"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "refuses access"),
        (401, {"X-Error-Code": "RepoNotFound"}, "does not exist, here or as a public model"),
    ],
)
def test_the_hubs_refusal_is_told_from_a_missing_model(tmp_path, status, headers, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_HEAD

    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        done = subprocess.run([*COMMAND, "inspect", "timm/some.model"], env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert message in done.stderr
    assert ("does not exist" in done.stderr, "hf auth login" in done.stderr) == ("does not exist" in message, True)


@pytest.mark.parametrize(
    ("config", "advises_onnx"),
    [
        ('{"architecture": "resnet50d"}', True),
        ('{"model_type": "regnet"}', True),
        ('{"architecture": "vit_base_patch16_224"}', False),
        ('{"architecture": "mobilenetv4_hybrid_medium"}', False),
        ('{"architecture": "convnextv2_atto"}', False),
        ('{"model_type": "swin"}', False),
        ('{"architecture": "resnet18", "model_args": {"aa_layer": "blur"}}', False),
    ],
)
def test_an_export_is_advised_only_where_it_would_be_imported(tmp_path, config, advises_onnx):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(cnn_mr.Error, match=" network") as refusal:
        cnn_mr.load(tmp_path)
    assert ("torch.onnx.export" in str(refusal.value)) == advises_onnx
