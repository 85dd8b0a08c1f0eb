"""Whether a source's last band is a channel or transparency."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import cnn_mr
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.pixels import Target, decode
from tests.samples import everything

SIDES = 12, 14


def noise(low, high, seed=0, bands=(), dtype=np.uint8):
    return np.random.default_rng(seed).integers(low, high + 1, (*SIDES, *bands)).astype(dtype)


def with_last(last, seed=0):
    return np.dstack([noise(0, 255, seed, [3]), np.broadcast_to(np.uint8(last), SIDES)])


def write(folder, pictures, suffix):
    for number, values in enumerate(pictures):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{'ab'[number % 2]}/{number}{suffix}")
    return folder


@pytest.mark.parametrize(
    ("suffix", "last"),
    [(".png", noise(0, 12)), (".png", noise(197, 203)), (".tif", noise(200, 400, dtype=int).clip(0, 255))],
    ids=["dark", "narrow", "saturated"],
)
def test_a_last_band_that_is_never_both_none_and_whole_is_a_channel(tmp_path, suffix, last):
    write(tmp_path, [values := with_last(last)], suffix)
    np.testing.assert_array_equal(decode(tmp_path / f"a/0{suffix}", Target()), values.transpose(2, 0, 1))


@pytest.mark.parametrize("low", [0, 20000])
def test_so_is_that_of_a_png_of_16_bits_in_a_narrow_range(low):
    content = imagecodecs.png_encode((values := noise(0, 255, bands=[4])) + np.uint16(low))
    target = Target(levels=Levels(range=((low, low + 255),)))
    np.testing.assert_array_equal(decode(content, target), values.transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("flat", [0, 255])
def test_a_band_that_is_flat_in_some_pictures_is_a_channel_in_all(tmp_path, suffix, flat):
    pictures = [with_last(noise(20, 200) if seed % 2 else flat, seed) for seed in range(4)]
    cnn_mr.prepare(write(tmp_path / "in", pictures, suffix), tmp_path / "out")
    expected = {values.transpose(2, 0, 1).tobytes() for values in pictures}
    assert {image for image, _ in everything(tmp_path / "out")} == expected


def test_one_soft_picture_among_cut_outs_has_transparency_too(tmp_path, caplog):
    pictures = [with_last(255 * noise(0, 1) if seed else noise(20, 200), seed) for seed in range(12)]
    with caplog.at_level("INFO", "cnn_mr"):
        cnn_mr.prepare(source := write(tmp_path / "in", pictures, ".png"), tmp_path / "out")
    assert "the last band of 12 pictures as transparency" in caplog.text
    expected = {decode(path, Target(channels=3)).tobytes() for path in source.glob("*/*")}
    assert {image for image, _ in everything(tmp_path / "out")} == expected


def test_a_band_that_many_pictures_lack_stops_with_advice_that_works(tmp_path):
    source = write(tmp_path / "in", [with_last(noise(20, 200)), noise(0, 255, 1, [3])], ".png")
    with pytest.raises(cnn_mr.Error, match=r"0.png has 4 channels, but .*\n.*--bands 1,2,3\..*--channels 3"):
        cnn_mr.prepare(source, tmp_path / "out")
    for name, value in ("bands", "1,2,3"), ("channels", 3):
        cnn_mr.prepare(source, tmp_path / name, **{name: value})
        assert {len(image) for image, _ in everything(tmp_path / name)} == {3 * 12 * 14}


def test_alpha_that_was_left_unset_hides_nothing(tmp_path):
    write(tmp_path, [values := with_last(0), np.zeros_like(values)], ".png")
    np.testing.assert_array_equal(decode(tmp_path / "a/0.png", Target()), values[..., :3].transpose(2, 0, 1))
    assert (decode(tmp_path / "b/1.png", Target()) == 255).all()


def test_alpha_needs_no_tag_in_a_tiff_of_colours():
    tifffile.imwrite(file := io.BytesIO(), values := with_last(255), photometric="rgb")
    extra_samples, unknown = b"\x52\x01\x03\x00", b"\xe8\xfd\x03\x00"
    assert file.getvalue().count(extra_samples) == 1
    content = file.getvalue().replace(extra_samples, unknown)
    np.testing.assert_array_equal(decode(content, Target()), values[..., :3].transpose(2, 0, 1))
