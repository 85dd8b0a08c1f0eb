import shutil

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.commands.choosing import network
from cnn_mr.errors import Error
from tests.masks import CLASSES, TINY, scene, write_scenes, write_source
from tests.samples import cli

BRIEF = {"iterations": 1, "set": {"augmentation.per_tile": 1, "augmentation.flip": False}}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("masks") / "run"
    return run, cnn_mr.train(scenes, run, recipe=TINY, shards=2)


def test_evaluate_scores_the_very_masks_that_are_predicted(scenes, trained):
    figures, model = cnn_mr.evaluate(trained[0], scenes), cnn_mr.load(trained[0])
    pictures, masks = zip(*map(scene, range(200, 208)), strict=True)
    true, given = np.array(masks), np.array(model.predict(list(pictures)))
    ious = [((true == n) & (given == n)).sum() / ((true == n) | (given == n)).sum() for n in range(3)]
    assert [figures["per_class"][name]["iou"] for name in CLASSES] == pytest.approx(ious)
    assert (figures["samples"], figures["seen"]) == (8, 0)
    assert figures["mean_iou_interval"][0] < figures["mean_iou"] == pytest.approx(np.mean(ious))
    assert figures["mean_iou"] > 0.8


def test_a_large_picture_is_scored_once_in_all_its_tiles(trained, tmp_path):
    figures = cnn_mr.evaluate(trained[0], write_scenes(tmp_path, [300], height=41, width=2501))
    assert (figures["samples"], figures["mean_iou_interval"]) == (1, None)
    assert [row["pixels"] for row in figures["per_class"].values()] == np.bincount(
        scene(300, 41, 2501)[1].ravel()
    ).tolist()
    assert figures["mean_iou"] > 0.8


def test_the_command_line_gives_each_class_with_its_interval(scenes, trained):
    lines = [" ".join(line.split()) for line in cli("evaluate", trained[0], scenes).stdout.splitlines()]
    assert "class pixels IoU 95% interval Dice 95% interval" in lines
    assert lines[-1].startswith("test mean IoU: 0.")
    assert " on 8 pictures, 95% interval 0." in lines[-1]


def test_a_run_has_the_same_weights_when_it_is_resumed_on_another_runner(scenes, trained, tmp_path):
    def interrupt(status):
        if status["iteration"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(scenes, tmp_path, recipe=TINY, shards=2, progress=interrupt, threads=2)
    resumed = cnn_mr.train(scenes, tmp_path, recipe=TINY, resume=True, runner="local")
    assert resumed["weights_sha256"] == trained[1]["weights_sha256"]
    assert [record["epochs"] for record in resumed["history"]] == [1, 1]
    assert resumed["history"][-1]["validation_mean_iou"] == resumed["validation_figures"]["mean_iou"]


def test_a_study_goes_by_the_mean_iou(scenes, trained, tmp_path):
    study = cnn_mr.tune(scenes, tmp_path, recipe=TINY, shards=2, try_={"lr": [1e-5, 0.03]}, folds=2)
    assert (study["measure"], study["best"]["settings"]) == ("mean_iou", {"lr": 0.03})
    assert study["best"]["weights_sha256"] == trained[1]["weights_sha256"]
    assert len((tmp_path / "out-of-fold.csv").read_text().splitlines()) == 31


def test_the_default_is_a_pyramid_whose_recipe_gives_the_same_run(scenes, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "TRUNK", str(pretrained))
    first = cnn_mr.train(scenes, tmp_path / "first", freeze="all", **BRIEF)
    layers = cnn_mr.inspect(tmp_path / "first")["layers"]
    assert [layer["frozen"] for layer in layers if layer["name"] in ("stem.0", "pyramid", "scores")] == [
        True,
        False,
        False,
    ]
    again = cnn_mr.train(scenes, tmp_path / "again", init=pretrained, recipe=tmp_path / "first/recipe.yaml")
    assert again["weights_sha256"] == first["weights_sha256"]
    with pytest.raises(Error, match="multiple of 32"):
        cnn_mr.train(scenes, tmp_path / "odd", size=112, **BRIEF)


def test_a_model_is_updated_with_a_new_class_and_keeps_the_others(scenes, trained, tmp_path):
    shutil.copytree(scenes, more := tmp_path / "more")
    (more / "classes.txt").write_text("\n".join([*CLASSES, "speck"]))
    mask = np.array(Image.open(more / "train/masks/0.png"))
    mask[:2, :2] = 3
    Image.fromarray(mask).save(more / "train/masks/0.png")
    result = cnn_mr.train(more, tmp_path / "run", init=trained[0], lr=1e-9, **BRIEF)
    assert "added speck" in [choice["choice"] for choice in result["choices"]]
    before, after = (cnn_mr.evaluate(run, scenes)["per_class"]["red"]["iou"] for run in (trained[0], tmp_path / "run"))
    assert after == pytest.approx(before, abs=0.05)


@pytest.mark.parametrize(("has_sides", "flips"), [(False, True), (True, False)])
def test_a_flip_is_used_only_if_it_keeps_the_classes(tmp_path, has_sides, flips):
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (tmp_path / "in" / name).mkdir(parents=True)
    for number in range(12):
        mask = np.kron(rng.integers(0, 2, (2, 2)), np.ones((24, 24))).astype(np.uint8)
        rows, columns = np.indices(mask.shape)
        stripes = np.where(mask, rows + columns, rows - columns) % 4 // 2
        picture = (150 * (stripes if has_sides else mask) + rng.integers(0, 60, mask.shape)).astype(np.uint8)
        Image.fromarray(picture).save(tmp_path / f"in/images/{number}.png")
        Image.fromarray(mask).save(tmp_path / f"in/masks/{number}.png")
    layers = [{"type": "conv", "channels": 32, "padding": 1}, "relu", TINY["layers"][-1]]
    cnn_mr.train(
        tmp_path / "in", tmp_path / "run", recipe={"layers": layers}, iterations=1, set={"augmentation.per_tile": 1}
    )
    augmentation = cnn_mr.inspect(tmp_path / "run")["recipe"]["augmentation"]
    assert (augmentation["flip"], augmentation["quarter_turns"]) == (flips, flips)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"augmentation": {"shift": 2}}, "augmentation.shift is not for masks"),
        ({"method": "full-batch"}, "random crops"),
        ({"loss": "cross_entropy"}, "is not for masks"),
        ({"layers": [{"type": "dense", "units": "classes"}]}, "masks need a map"),
        ({"layers": [{"type": "conv", "channels": "classes"}]}, "padding: same"),
    ],
)
def test_a_recipe_that_cannot_learn_masks_is_refused(scenes, tmp_path, changed, message):
    with pytest.raises(Error, match=message):
        cnn_mr.train(scenes, tmp_path / "run", recipe=TINY | changed)
    assert not (tmp_path / "run").exists()


def test_a_picture_that_is_scored_in_part_is_left_out_by_its_tiles(tmp_path, caplog):
    source = write_scenes(tmp_path / "strip", [0], height=32, width=2300)
    cnn_mr.train(source, tmp_path / "run", recipe=TINY, iterations=1)
    assert cnn_mr.evaluate(tmp_path / "run", source)["samples"] == 1
    assert "Leaving out 2 of the pictures' 3 tiles" in caplog.text
