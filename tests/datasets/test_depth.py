"""Pictures of more than 8 bits, and HEIC."""

import numpy as np
import png
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets import pixels
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.pixels import Target, decode
from tests.samples import FOR_BARS, everything

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def in_8_bits(values):
    return np.rint(values / 4095 * 255)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_twelve_bits_of_grey_fill_the_range(tmp_path, name):
    Image.fromarray(RAMP).save(tmp_path / name)
    np.testing.assert_array_equal(decode(tmp_path / name, Target(levels=Levels.up_to(4095)))[0], in_8_bits(RAMP))
    assert "with --bits 10 they should be from 0 to 1023" in decode(tmp_path / name, Target(levels=Levels.up_to(1023)))


@pytest.mark.parametrize("interlace", [False, True])
def test_colours_keep_their_low_bytes(tmp_path, interlace):
    colours = np.stack([RAMP, RAMP.T, 4095 - RAMP], axis=2)
    with (tmp_path / "a.png").open("wb") as file:
        png.Writer(64, 64, greyscale=False, bitdepth=16, interlace=interlace).write(
            file, colours.reshape(64, -1).tolist()
        )
    np.testing.assert_array_equal(
        decode(tmp_path / "a.png", Target(levels=Levels.up_to(4095))), in_8_bits(colours).transpose(2, 0, 1)
    )


@pytest.mark.parametrize("widths", [(64, 64), (64, 60)], ids=["pixels", "photographs"])
def test_a_run_remembers_the_bits(tmp_path, widths):
    for number in range(8):
        (path := tmp_path / f"in/{number % 2}/{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(RAMP, number)[:, : widths[number % 2]]).save(path)
    cnn_mr.train(tmp_path / "in", run := tmp_path / "run", bits=12, recipe=FOR_BARS, set={"local_sgd.warm_start": 0})
    Image.fromarray(in_8_bits(RAMP).astype(np.uint8)).save(tmp_path / "plain.png")
    model, plain = cnn_mr.load(run), cnn_mr.predict(run, tmp_path / "plain.png")[0]["probability"]
    assert cnn_mr.predict(run, tmp_path / "in/0/0.png")[0]["probability"] == plain
    assert model.probabilities([RAMP]).max() == model.probabilities([Image.fromarray(RAMP)]).max() == plain
    assert (
        cnn_mr.evaluate(run, run / "dataset", split="train")["samples"] == cnn_mr.evaluate(run, tmp_path / "in")["seen"]
    )


def test_arrays_take_the_option_too(tmp_path):
    cnn_mr.prepare((np.stack([RAMP, RAMP.T]), ["a", "b"]), tmp_path, bits=12)
    assert everything(tmp_path)[0][0] == in_8_bits(RAMP).astype(np.uint8).tobytes()


def test_heic_is_read_upright_or_the_extra_is_named(tmp_path, monkeypatch):
    picture, exif = Image.new("RGB", (128, 64), "blue"), Image.Exif()
    picture.paste("red", (0, 0, 64, 64))
    exif[0x112] = 6
    picture.save(tmp_path / "a.heic", *pixels._heic_formats(), exif=exif.tobytes())
    image = decode(tmp_path / "a.heic", Target())
    assert (image.shape, image[:, 10, 32].argmax(), image[:, 120, 32].argmax()) == ((3, 128, 64), 0, 2)
    monkeypatch.setattr(pixels, "_heic_formats", tuple)
    assert "`heic` extra" in decode(tmp_path / "a.heic", Target())
