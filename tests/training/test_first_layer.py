"""Trained networks on pictures of other bands, or of another range."""

import numpy as np
import pytest
import tifffile

import cnn_mr
from cnn_mr.training import defaults
from tests.datasets.test_ranges import QUICK, thermal, write


def write_scenes(folder, bands, count=60):
    """Of mixed sizes. Only the last band tells the class."""
    random = np.random.default_rng(0)
    for number in range(count):
        planes = random.integers(1000, 2000, (bands, 96, 96 + number % 3), np.uint16)
        planes[-1] = planes[-1] // 4 + 1000 + 500 * (number % 2)
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number % 2}/{number}.tif", planes, photometric="minisblack")
    return folder


@pytest.mark.parametrize("bands", [2, 7])
def test_the_default_network_sees_every_band(pretrained, tmp_path, monkeypatch, bands):
    monkeypatch.setattr(defaults, "PRETRAINED", str(pretrained))
    source = write_scenes(tmp_path / "in", bands)
    assert cnn_mr.train(source, tmp_path / "run", size=32, validation=0.3, freeze="all")["validation_accuracy"] == 1
    assert cnn_mr.inspect(tmp_path / "run")["shape"] == [bands, 32, 32]
    assert cnn_mr.inspect(tmp_path / "run/dataset")["photographs"]


@pytest.mark.parametrize("band", [5, 7])
def test_a_frozen_network_is_turned_to_the_band_that_tells_the_class(pretrained, tmp_path, caplog, band):
    """One band's stripes run one way or the other. The rest are clutter, even those of its own three."""
    caplog.set_level("INFO")
    random, stripes = np.random.default_rng(0), np.indices((32, 32)) % 2 * 255
    images = random.integers(0, 256, (60, 7, 32, 32), np.uint8)
    images[:, band - 1] = np.tile(stripes, (30, 1, 1))
    result = cnn_mr.train((images, [0, 1] * 30), tmp_path, init=pretrained, freeze="all")
    assert result["validation_accuracy"] == 1
    assert f"looks at band {band}," in caplog.text


@pytest.mark.parametrize(("bands", "freeze", "is_new"), [(1, None, True), (7, None, True), (7, "all", False)])
def test_the_default_gives_way_where_brightness_tells_the_class(
    pretrained, tmp_path, monkeypatch, caplog, bands, freeze, is_new
):
    """Each picture has a pattern of its own, so that only its mean rises with the class."""
    monkeypatch.setattr(defaults, "PRETRAINED", str(pretrained))
    random, labels = np.random.default_rng(0), np.arange(36) % 4
    images = random.normal(size=(36, bands, 6, 6)).repeat(16, 2).repeat(16, 3) * random.uniform(0, 9, (36, 1, 1, 1))
    images -= images.mean(axis=(2, 3), keepdims=True)
    images[:, -1] += 290 + labels[:, None, None]
    caplog.set_level("INFO")
    cnn_mr.train((images, labels), tmp_path, set={"preprocessing.size": 32}, freeze=freeze, dry_run=True)
    assert ("Network: the recipe vgg-small, since" in caplog.text) == is_new


@pytest.mark.slow
def test_all_layers_train_on_many_bands_with_every_augmentation(pretrained, tmp_path):
    source, run = write_scenes(tmp_path / "in", 5), tmp_path / "run"
    augmentation = {"resized_crop": 0.5, "rotate": 10, "jitter": 0.1, "mixup": 0.1, "flip": True}
    cnn_mr.train(source, run, init=pretrained, size=32, iterations=1, set={"augmentation": augmentation})
    assert cnn_mr.evaluate(run, source)["accuracy"] > 0.9
    cnn_mr.report(run, tmp_path / "report.html")
    assert "data:image/png" in (tmp_path / "report.html").read_text()


def test_a_run_goes_on_with_the_same_meaning_of_its_bands_and_values(tmp_path):
    block = thermal(bands=5)
    cnn_mr.train(write(tmp_path / "old", block), tmp_path / "first", bands=[4, 2], **QUICK)
    new = write(tmp_path / "new", thermal(low=29100, bands=5, seed=1))
    cnn_mr.train(new, tmp_path / "second", init=tmp_path / "first", bands=[2, 4], lr=1e-12, iterations=1)
    assert cnn_mr.inspect(tmp_path / "second")["range"] == [29100, 30000]
    runs = [tmp_path / "first", tmp_path / "second"]
    before, after = (cnn_mr.load(run).embeddings(block) for run in runs)
    np.testing.assert_allclose(after, before, atol=0.02 * np.abs(before).max())
