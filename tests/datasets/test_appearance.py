"""What a network is shown of a picture, whether from a data set or from its file."""

import io
import tempfile
from pathlib import Path

import numpy as np
import png
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.pixels import Target, decode
from cnn_mr.storage import Local


def by_pillow(mode, suffix, **options):
    def write(path, values, orientation):
        (exif := Image.Exif())[274] = orientation
        image = Image.fromarray((values[..., :4] >> 4).astype(np.uint8))
        image = image.convert("RGB").quantize(16) if mode == "P" else image.convert(mode)
        image.save(path.with_suffix(suffix), exif=exif, **options)

    return write


def by_tifffile(bands, dtype, **options):
    def write(path, values, orientation):
        tags, planes = [(274, "H", 1, orientation, True)], values.transpose(2, 0, 1)[:bands].astype(dtype)
        tifffile.imwrite(path.with_suffix(".tif"), planes, extratags=tags, **options)

    return write


def deep_png(path, values, _):
    with path.with_suffix(".png").open("wb") as file:
        writer = png.Writer(*values.shape[1::-1], greyscale=False, bitdepth=16)
        writer.write(file, values[..., :3].reshape(len(values), -1).tolist())


def deep_ppm(path, values, _):
    header = b"P6 # a comment\n%d %d\n65535\n" % values.shape[1::-1]
    path.with_suffix(".ppm").write_bytes(header + values[..., :3].astype(">u2").tobytes())


WRITERS = [
    *(by_pillow(mode, ".png", transparency=key) for mode, key in [("P", 0), ("L", 7), ("RGB", (1, 2, 3))]),
    *(by_pillow(*form) for form in [("RGB", ".jpg"), ("RGB", ".tif"), ("CMYK", ".tif"), ("P", ".gif"), ("1", ".png")]),
    by_tifffile(1, "f4"),
    by_tifffile(2, "i2", photometric="minisblack"),
    by_tifffile(3, "u2", photometric="rgb", planarconfig="separate"),
    by_tifffile(4, "u1", photometric="rgb", planarconfig="separate"),
    by_tifffile(5, "u2", photometric="miniswhite"),
    deep_png,
    deep_ppm,
]


@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=3)
@given(
    seed=st.integers(0, 99),
    orientation=st.integers(1, 8),
    are_mixed=st.booleans(),
    options=st.sampled_from([{}, {"size": 9}, {"bands": [1]}, {"range": (9, 200)}, {"range": (500, 3000)}]),
)
def test_storing_a_picture_and_predicting_on_its_file_give_the_same_pixels(
    write, seed, orientation, are_mixed, options
):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name, "in"), Path(name, "out")
        for number in range(2):
            (source / str(number)).mkdir(parents=True)
            values = random.integers(0, 4096, (20, 30 + number * are_mixed, 5), np.uint16)
            write(source / f"{number}/picture", values, orientation)
        cnn_mr.prepare(source, out, validation=0, **options)
        dataset = DataSet.open(Local(out))
        stored = np.concatenate(list(dataset.images("train")))
        read = [decode(source / name, Target.of(dataset.manifest.inputs)) for name in dataset.inputs_of("train")]
    np.testing.assert_array_equal(stored, read)
    assert np.ptp(stored) > 30


def test_a_large_turned_tiff_keeps_its_proportions(tmp_path):
    (exif := Image.Exif())[274] = 6
    for label in "ab":
        (tmp_path / "in" / label).mkdir(parents=True)
        ImageDraw.Draw(image := Image.new("L", (1200, 600))).ellipse((400, 100, 800, 500), 255)
        image.save(tmp_path / f"in/{label}/circle.tif", exif=exif)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out")
    [content] = DataSet.open(Local(tmp_path / "out")).shards[0].rows("train", [0])
    [circle] = decode(content.tobytes(), Target()) > 128
    assert circle.shape == (1024, 512)
    assert circle.any(0).sum() == pytest.approx(circle.any(1).sum(), abs=2)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
@pytest.mark.parametrize("colours", [["white"], ["black"], ["#e8e8e8"], ["gray"], ["white", "black", "red"]])
def test_strokes_of_any_colour_stand_out(colours, kind):
    image = Image.new("RGBA", (32, 32))
    for number, colour in enumerate(colours):
        ImageDraw.Draw(image).line((4, 8 + 8 * number, 28, 8 + 8 * number), colour, 3)
    image.save(file := io.BytesIO(), kind)
    planes = decode(file.getvalue(), Target(channels=3)).astype(int)
    assert all(np.abs(planes[:, 8 + 8 * number, 16] - planes[:, 0, 0]).max() > 100 for number in range(len(colours)))


def test_what_is_white_within_an_outline_stays_on_white():
    ImageDraw.Draw(image := Image.new("RGBA", (32, 32))).ellipse((2, 2, 29, 29), "white", "black", 2)
    image.save(file := io.BytesIO(), "PNG")
    assert decode(file.getvalue(), Target())[0, 0, 0] == 255
