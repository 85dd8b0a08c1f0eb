"""Reading texts from images, from the table to the exported model."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from cnn_mr.tasks import decoding
from cnn_mr.tasks.ctc import COLUMNS_A_STEP
from cnn_mr.training.defaults import default_network
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model
from tests.samples import cli, recipe_with, write_strips

LAYERS = [
    {"type": "conv", "channels": 6, "size": [3, 4], "stride": [1, 4]},
    "relu",
    {"type": "lru", "units": 12, "bidirectional": True},
    {"type": "step_dense", "units": "classes"},
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    table, texts = write_strips(folder / "strips")
    cnn_mr.prepare(table, folder / "data", shards=2, holdout=0.25)
    local_sgd = {"inner": {"type": "adamw", "learning_rate": 0.02}, "warm_start": 200, "epochs": 10}
    cnn_mr.train(
        folder / "data", folder / "run", recipe=recipe_with(folder, layers=LAYERS, local_sgd=local_sgd, augmentation={})
    )
    return folder, texts


@pytest.mark.parametrize("beam", [1, 4])
def test_texts_are_learnt_and_read(trained, beam):
    folder, texts = trained
    scores = cnn_mr.evaluate(folder / "run", folder / "data", beam=beam)
    held_out = cnn_mr.inspect(folder / "data")["splits"]["test"]["samples"]
    assert (scores["accuracy"], scores["character_error_rate"], scores["samples"]) == (1, 0, held_out)
    assert [result["label"] for result in cnn_mr.predict(folder / "run", folder / "strips", beam=beam)] == texts
    assert cnn_mr.load(folder / "run").predict([Image.open(folder / "strips/000.png")], beam=beam) == texts[:1]


def test_mistakes_are_counted_by_text_and_by_character(trained, tmp_path):
    folder, texts = trained
    rows = [f"{folder}/strips/{number:03d}.png;{text}" for number, text in enumerate([texts[0] + "京", *texts[1:4]])]
    (tmp_path / "other.csv").write_text("\n".join(["\ufeffPlates", "File;Text", *rows, ""]), "utf-8")
    cnn_mr.prepare(tmp_path / "other.csv", tmp_path / "data", validation=0)
    said = cli("evaluate", folder / "run", tmp_path / "data", "--split", "train").stdout
    assert f"character error rate: {1 / (len(''.join(texts[:4])) + 1):.2%}" in said
    assert "accuracy: 75.00%" in said
    cnn_mr.report(folder / "run", tmp_path / "page.html", dataset=tmp_path / "data")
    assert f"<b>{texts[0]}京</b><br><small>{texts[0]} (" in (tmp_path / "page.html").read_text("utf-8")


def test_several_readings_come_likeliest_first(trained):
    folder, texts = trained
    [result] = json.loads(cli("predict", folder / "run", folder / "strips/001.png", "--top", 3, "--json").stdout)
    shares = [answer["probability"] for answer in result["top"]]
    assert (result["label"], len({answer["label"] for answer in result["top"]})) == (texts[1], 3)
    assert shares[0] > 0.5 > max(shares[1:])
    assert sum(shares) <= 1 + 1e-9


def test_the_exported_model_reads_the_same(trained, tmp_path):
    folder, texts = trained
    classes = cnn_mr.export(folder / "run", tmp_path / "model.onnx")["classes"]
    image = np.asarray(Image.open(folder / "strips/002.png"), np.float32)[None, None]
    [[steps]] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": image})
    assert "".join(classes[number] for number in decoding.greedy(steps.T)) == texts[2]


def test_cutting_again_keeps_each_image_with_its_text(trained, tmp_path):
    folder, _ = trained
    cnn_mr.prepare(folder / "data", tmp_path / "data", shards=3)
    assert cnn_mr.evaluate(folder / "run", tmp_path / "data", split="train")["accuracy"] == 1


def test_a_text_too_long_for_its_image_is_named(tmp_path):
    table, _ = write_strips(tmp_path / "strips", 5)
    table.write_text("file,text\n000.png,010101\n001.png,text\n002.png,00110\n003.png,007")
    with pytest.raises(cnn_mr.Error, match=r"002\.png is too narrow for its text of 5 characters.* 28, not 24"):
        cnn_mr.prepare(table, tmp_path / "data")
    result = cnn_mr.prepare(table, tmp_path / "data", skip_bad=True, validation=0)
    assert (result["classes"], result["splits"]["train"]["samples"]) == (list("017etx"), 3)
    assert result["found"]["skipped"][0]["input"].endswith("002.png")
    assert cnn_mr.prepare(table, tmp_path / "wide", size="8x28")["found"]["images"] == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "step_dense"),
        ({"layers": LAYERS, "loss": "focal"}, "focal is not for texts"),
        ({"layers": [{"type": "max_pool", "size": 8}, LAYERS[-1]]}, "needs 5 steps, but the network makes 3"),
        ({"layers": LAYERS, "augmentation": {"flip": True}}, "mirror"),
    ],
)
def test_a_recipe_that_cannot_read_is_refused(trained, tmp_path, fields, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.train(trained[0] / "data", tmp_path / "run", recipe=recipe_with(tmp_path, **fields))


def test_texts_and_classes_do_not_mix(trained, dataset, finished_run):
    with pytest.raises(cnn_mr.Error, match="holds classes of images, but"):
        cnn_mr.evaluate(trained[0] / "run", dataset)
    with pytest.raises(cnn_mr.Error, match="--beam is for reading texts"):
        cnn_mr.evaluate(finished_run, dataset, beam=2)


def test_a_pipeline_learns_and_reads_too(trained, tmp_path):
    run, data = trained[0] / "run", trained[0] / "data"
    assert cnn_mr.evaluate(run, data, stages=3) == cnn_mr.evaluate(run, data)
    cnn_mr.train(data, tmp_path, recipe=trained[0] / "recipe-under-test.yaml", stages=3)
    assert cnn_mr.evaluate(tmp_path, data)["accuracy"] > 0.9


def test_crnn_is_the_default_and_makes_a_step_of_four_columns(trained):
    data = DataSet.open(Local(trained[0] / "data"))
    model = first_model(Request(chosen=default_network(data.manifest, None)[0]), data)
    assert (model.recipe.loss.type, model.graph.output) == ("ctc", (3 + 1, 1, 24 // COLUMNS_A_STEP))
