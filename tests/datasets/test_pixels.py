import io
import struct
import zlib

import numpy as np
import png
import pytest
from PIL import Image

from cnn_mr.datasets.pixels import Target, decode

RGB = Target(channels=3)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def by_pypng(path):
    """An independent decoder, with the file's samples scaled to bytes and laid over white."""
    width, height, rows, metadata = png.Reader(bytes=path.read_bytes()).read()
    values = np.array(list(map(list, rows)), float).reshape(height, width, -1)
    if metadata["planes"] == 1 and not metadata["greyscale"]:
        values = np.array([[*colour, 255][:4] for colour in metadata["palette"]])[values[..., 0].astype(int)] / 255
        colour, alpha = values[..., :3], values[..., 3:]
    else:
        top = 2 ** metadata["bitdepth"] - 1
        colour, alpha = (values[..., :-1] / top, values[..., -1:] / top) if metadata["alpha"] else (values / top, 1)
        if "transparent" in metadata:
            alpha = (values != metadata["transparent"]).any(axis=2, keepdims=True)
    return np.broadcast_to(255 * (colour * alpha + 1 - alpha), (height, width, 3)).transpose(2, 0, 1)


def test_every_kind_of_png_has_the_right_values(real_data):
    paths = sorted(real_data.glob("images/pngsuite/*.png"))
    errors = {path.name: np.abs(decode(path, RGB) - by_pypng(path)).max() for path in paths}
    assert len(errors) == 161
    assert {name: error for name, error in errors.items() if error > 2} == {}


@pytest.mark.parametrize("target", [RGB, Target((40, 60))])
def test_photographs_come_out_upright(real_data, target):
    upright, *others = (decode(path, target).astype(int) for path in sorted(real_data.glob("images/exif/*.jpg")))
    assert len(others) == 7
    for image in others:  # Each has its own number written on it.
        assert np.abs(image - upright).mean() < 5 < np.abs(image[:, :, ::-1] - upright).mean()


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF", (0, 255, 255)),
        (Image.new("1", (8, 8), 1), "BMP", (255,)),
        (Image.new("RGB", (8, 8), (9, 9, 9)), "PNG", (9,)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "WEBP", (255,)),
        (Image.new("RGB", (8, 8), (10, 200, 30)), "GIF", (10, 200, 30)),
        (Image.fromarray(np.full((8, 8), 257 * 100, ">u2")), "TIFF", (100,)),
        (Image.fromarray(np.full((8, 8), 257 * 100, np.int32)), "PPM", (100,)),
        (Image.new("F", (8, 8), 0.4), "TIFF", (102,)),
    ],
)
def test_other_modes_and_formats(image, kind, expected):
    np.testing.assert_allclose(decode(saved(image, kind), Target())[:, 4, 4], expected, atol=1)


def test_size_is_height_then_width():
    assert decode(saved(Image.new("RGB", (500, 300), "red"), "JPEG"), Target((4, 9), 1)).shape == (1, 4, 9)


def declaring(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    whole = saved(Image.new("L", (1, 1)), "PNG")
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


NOISE = Image.effect_noise((64, 64), 50)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "is not a picture"),
        (saved(NOISE, "EPS"), "is not a picture"),
        (saved(NOISE, "JPEG")[:900], "is cut short"),
        (saved(NOISE, "PNG")[:900], "is cut short"),
        (saved(Image.new("F", (8, 8), 300), "TIFF"), "say so with --range"),
        (declaring(9000), "past the limit"),
        (declaring(90000), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_picture_gives_its_cause(content, cause):
    assert cause in decode(content, Target())
