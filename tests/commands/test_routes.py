"""The storage, the network and the recipe follow from the data, whether `train` gets a source or a data set."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from cnn_mr.training import defaults
from tests.samples import cli, fashion, write_photographs


@pytest.fixture(scope="module")
def of_one_size(tmp_path_factory):
    for path in (folder := write_photographs(tmp_path_factory.mktemp("one size"), 30)).rglob("*.jpg"):
        Image.open(path).resize((112, 112)).save(path)
    return folder


@pytest.mark.parametrize("with_init", [False, True])
def test_photographs_of_one_size_give_one_model_by_either_route(
    of_one_size, pretrained, tmp_path, monkeypatch, with_init
):
    monkeypatch.setattr(defaults, "PRETRAINED", str(pretrained))
    options, splits = {"size": 32, "iterations": 1} | ({"init": pretrained} if with_init else {}), {"holdout": 0.2}
    prepared = cnn_mr.prepare(of_one_size, tmp_path / "data", **splits)
    assert prepared["photographs"]
    from_data = cnn_mr.train(tmp_path / "data", tmp_path / "a", **options)
    from_source = cnn_mr.train(of_one_size, tmp_path / "b", **options, **splits)
    assert from_data["network"] == from_source["network"] == str(pretrained)
    assert from_data["weights_sha256"] == from_source["weights_sha256"]
    assert cnn_mr.inspect(tmp_path / "b/dataset")["fingerprint"] == prepared["fingerprint"]
    assert from_data["choices"] == from_source["choices"] != []


def test_enlarged_images_get_one_network_and_one_augmentation_by_either_route(
    pictures, pretrained, tmp_path, monkeypatch
):
    monkeypatch.setattr(defaults, "PRETRAINED", str(pretrained))
    for label in "34":
        shutil.copytree(pictures / label, tmp_path / "in" / label)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "data")
    options, augmentations = {"size": 96, "freeze": "stem.0", "iterations": 1, "set": "local_sgd.epochs=1"}, []
    for given in "in", "data":
        out = tmp_path / f"{given}-run"
        assert cnn_mr.train(tmp_path / given, out, **options)["network"] == str(pretrained)
        augmentations.append(cnn_mr.inspect(out)["recipe"]["augmentation"])
    assert augmentations[0] == augmentations[1]


def test_the_test_split_does_not_choose_the_network(pictures, tmp_path):
    for label in "34":
        shutil.copytree(pictures / label, tmp_path / "in" / label)
    for number, path in enumerate(sorted(write_photographs(tmp_path / "large", 120).rglob("*.jpg"))):
        (folder := tmp_path / "test" / "34"[number % 2]).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "data")
    for given in "in", "data":
        options = {"test": tmp_path / "test", "iterations": 1, "set": "local_sgd.warm_start=2"}
        assert cnn_mr.train(tmp_path / given, tmp_path / f"{given}-run", **options)["network"] == "plates"


@pytest.mark.parametrize("side", [100, 600])
def test_large_pictures_with_a_transparent_colour_or_a_turn_are_stored_as_they_look(tmp_path, side):
    (exif := Image.Exif())[274] = 6
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)).resize((2 * side, side))
    for label in "ab":
        (tmp_path / "in" / label).mkdir(parents=True)
    noise.quantize(16).save(tmp_path / "in/a/0.png", transparency=0)
    noise.save(tmp_path / "in/b/0.tif", exif=exif)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "data", validation=0)
    [shard], short = DataSet.open(Local(tmp_path / "data")).shards, min(side, 512)
    sizes = {Image.open(io.BytesIO(stored.tobytes())).size for stored in shard.rows("train", [0, 1])}
    assert sizes == {(2 * short, short), (short, 2 * short)}


def test_small_images_get_one_network_by_either_route_and_it_is_named(tmp_path):
    x, y = fashion("train", 60, step=4)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    cnn_mr.prepare(tmp_path / "a.npz", tmp_path / "data")
    quick = "--iterations", 1, "--set", "local_sgd.warm_start=2", "--json"
    runs = [cli("train", given, "--out", f"{given}-run", *quick, cwd=tmp_path) for given in ("a.npz", "data")]
    assert all("Training plates: " in done.stderr for done in runs)
    assert len({json.loads(done.stdout)["weights_sha256"] for done in runs}) == 1


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("flag", ["holdout", "validation", "test"])
def test_train_makes_splits_as_prepare_does_and_resumes_without_being_told_again(
    pictures, recipe, tmp_path, flag, is_prepared
):
    source, other = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "other"
    for label in "34":
        shutil.copytree(pictures / label, other / label)
    if is_prepared:
        cnn_mr.prepare(tmp_path / "in", source := tmp_path / "whole")
    splits = {flag: other if flag == "test" else 0.3}
    cnn_mr.train(source, tmp_path / "run", recipe=recipe, iterations=1, **splits)
    prepared = cnn_mr.prepare(source, tmp_path / "data", **splits)
    assert cnn_mr.inspect(tmp_path / "run/dataset")["fingerprint"] == prepared["fingerprint"]
    assert cnn_mr.train(source, tmp_path / "run", resume=True, iterations=2)["iteration"] == 2
    assert cnn_mr.train(tmp_path / "run/dataset", tmp_path / "run", resume=True, **splits)["iteration"] == 2
    assert cnn_mr.inspect(tmp_path / "run")["fingerprint"] == prepared["fingerprint"]


def test_a_changed_source_is_still_refused_when_test_is_not_repeated(pictures, recipe, tmp_path):
    source = shutil.copytree(pictures, tmp_path / "in")
    cnn_mr.train(source, tmp_path / "run", recipe=recipe, iterations=1, test=pictures)
    shutil.copy(next(source.glob("4/*")), next(source.glob("3/*")))
    with pytest.raises(cnn_mr.Error, match="was trained on other samples"):
        cnn_mr.train(source, tmp_path / "run", resume=True, iterations=2)
