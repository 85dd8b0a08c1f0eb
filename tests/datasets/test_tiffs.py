"""TIFFs as instruments and their programs write them."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.photographs import sides_of
from cnn_mr.datasets.pixels import Target, decode

BYTES = np.random.default_rng(0).integers(0, 256, (5, 40, 48), np.uint8)
DEEP = 1000 + 2 * BYTES.astype(np.uint16)
RANGED = Target(levels=Levels(range=((1000, 1510),)))
GREY = {"photometric": "minisblack"}


def tiff(*pages, ome=False, imagej=False, **options):
    """A page is its values, or those and its own options."""
    with tifffile.TiffWriter(file := io.BytesIO(), ome=ome, imagej=imagej) as writer:
        for values, page_options in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            writer.write(values, **options | page_options)
    return file.getvalue()


def last(planes):
    return planes.transpose(1, 2, 0)


FORMS = {
    "interleaved": lambda: tiff(last(DEEP), planarconfig="contig", compression="lzw", predictor=True, **GREY),
    "planar and tiled": lambda: tiff(DEEP, planarconfig="separate", compression="zlib", tile=(16, 16), **GREY),
    "floats": lambda: tiff(DEEP.astype("f4"), planarconfig="separate", compression="zstd", predictor=True, **GREY),
    "lerc": lambda: tiff(DEEP.astype("i2"), planarconfig="separate", compression="lerc", **GREY),
    "pages": lambda: tiff(DEEP, metadata=None, **GREY),
    "pages one by one": lambda: tiff(*DEEP),
    "a page for each row": lambda: tiff(last(DEEP), **GREY),
    "ImageJ": lambda: tiff(DEEP, imagej=True, metadata={"axes": "CYX"}),
    "OME pyramid": lambda: tiff(
        (DEEP, {"subifds": 1, "metadata": {"axes": "CYX"}}), (DEEP[:, ::2, ::2], {"subfiletype": 1}), ome=True, **GREY
    ),
    "overviews": lambda: tiff(DEEP, (DEEP[:, ::2, ::2], {"subfiletype": 1}), planarconfig="separate", **GREY),
    "a thumbnail first": lambda: tiff(BYTES[0, :8, :8], DEEP, metadata=None, **GREY),
    "white as zero": lambda: tiff(65535 - DEEP, photometric="miniswhite"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_bands(form):
    np.testing.assert_array_equal(decode(content := FORMS[form](), RANGED), BYTES)
    assert sides_of([content]) == [(40, 48)]
    chosen = Target(levels=RANGED.levels.changed(bands=(5, 1)))
    np.testing.assert_array_equal(decode(content, chosen), BYTES[[4, 0]])


def test_a_range_for_white_as_zero_may_be_in_the_files_own_values():
    given = Target(levels=RANGED.levels.changed(basis="user"))
    np.testing.assert_array_equal(decode(tiff(DEEP[0], photometric="miniswhite"), given), 255 - BYTES[:1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_pictures_are_turned_as_ordinary_ones_are(orientation):
    tags = {"extratags": [(274, "H", 1, orientation, True)]}
    expected = decode(ordinary := tiff(BYTES[0], **tags), Target())
    np.testing.assert_array_equal(decode(deep := tiff(DEEP[0], **tags), RANGED), expected)
    assert sides_of([ordinary, deep]) == [(48, 40) if orientation > 4 else (40, 48)] * 2 == [expected.shape[1:]] * 2


@pytest.mark.parametrize(
    "content",
    [
        tiff(DEEP, imagej=True, metadata={"axes": "ZYX"}),
        tiff(DEEP, ome=True, metadata={"axes": "TYX"}),
        tiff(last(DEEP[:3]), last(DEEP[2:]), photometric="rgb"),
    ],
    ids=["slices", "moments", "colours"],
)
def test_pages_that_may_be_several_pictures_need_bands(content):
    assert "channels or several pictures: take the first with --bands 1" in decode(content, RANGED)
    np.testing.assert_array_equal(decode(content, Target(levels=RANGED.levels.changed(bands=(1,)))), BYTES[:1])


def test_a_fourth_band_is_alpha_only_if_it_looks_so():
    np.testing.assert_array_equal(decode(infrared := tiff(last(BYTES[:4])), Target()), BYTES[:4])
    assert "has 4 bands, but 3 are wanted: choose them with --bands" in decode(infrared, Target(channels=3))
    cut_out = np.concatenate([BYTES[:3] // 2, np.where(BYTES[3:4] > 99, 255, 0).astype(np.uint8)])
    np.testing.assert_array_equal(decode(tiff(last(cut_out)), Target()), np.where(cut_out[3], cut_out[:3], 255))
    for target in Target(channels=4), Target(levels=Levels(bands=(1, 2, 3, 4))):
        np.testing.assert_array_equal(decode(tiff(last(cut_out)), target), cut_out)
    Image.fromarray(last(BYTES[:4] // 2 + 9)).save(png := io.BytesIO(), "PNG")
    np.testing.assert_array_equal(decode(png.getvalue(), Target()), BYTES[:4] // 2 + 9)


def test_a_palette_gives_its_colours():
    colours = np.random.default_rng(1).integers(0, 256, (3, 256), np.uint16)
    np.testing.assert_array_equal(decode(tiff(BYTES[0], colormap=colours << 8), Target()), colours[:, BYTES[0]])


def with_tags(content, **values):
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        changed = bytearray(content)
        for name, value in values.items():
            struct.pack_into("<I", changed, file.pages.first.tags[name].valueoffset, value)
    return bytes(changed)


SMALL = tiff(DEEP[0], compression="zlib", tile=(48, 48), metadata=None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_tags(SMALL, ImageWidth=10**5, ImageLength=10**5), "past the limit of 80,000,000 pixels"),
        (with_tags(SMALL, TileWidth=2**20, TileLength=2**20), "unpacks to more than the limit"),
        (SMALL[:-100], "is cut short"),
        (SMALL[:8], "is cut short"),
        (tiff(np.zeros((33, 40, 40), np.uint8), **GREY), "past the limit of 32: choose some with --bands"),
        (tiff(DEEP[0].astype("c8")), "complex64, not pixels"),
        (tiff(DEEP[0], compression="jpeg2000"), "save it with deflate or LZW"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gives_its_cause(content, cause):
    assert cause in decode(content, RANGED)
