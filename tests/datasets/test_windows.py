"""A window of a TIFF becomes the same bytes as that part of the picture decoded whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tifffile
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets import segments, windows
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.masks.tiles import Box
from cnn_mr.datasets.pixels import Target, decode, fitted, seen
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.windows import open_large
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent, InMemory
from cnn_mr.storage.location import Span

HEIGHT, WIDTH = 70, 101
BOXES = [Box(0, 0, HEIGHT, WIDTH), Box(0, 0, 20, 30), Box(15, 31, 34, 35), Box(60, 90, 10, 11), Box(33, 7, 1, 1)]
TILED, STRIPED = {"tile": (32, 48)}, {"rowsperstrip": 16}
NO_DATA = [(42113, "s", 0, "-9999", True)]


def noise(*shape: int, top: int = 256, dtype: Any = np.uint8) -> NDArray[Any]:
    return np.random.default_rng(0).integers(top, size=shape).astype(dtype)


RGB, GREY = noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH)
DEEP = noise(5, HEIGHT, WIDTH, top=60_000, dtype=np.uint16)


def with_corner(values: NDArray[Any], value: Any) -> NDArray[Any]:
    """The second box is unlike the rest of the picture."""
    values = values.copy()
    values[BOXES[1].slices] = value
    return values


def assert_windows_match(path: Path, target: Target, boxes: list[Box] = BOXES) -> None:
    whole = decode(path, target)
    assert not isinstance(whole, str), whole
    with open_large(Local(path), target.levels) as picture:
        assert picture
        assert (picture.height, picture.width) == whole.shape[1:]
        for box, raster in zip(boxes, picture.rasters(boxes), strict=True):
            np.testing.assert_array_equal(fitted(seen(raster, target), target), whole[:, *box.slices])


OPAQUE = np.full((HEIGHT, WIDTH), 255, np.uint8)
RGBA = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
FILES: dict[str, tuple[NDArray[Any], dict[str, Any], Target]] = {
    **{
        name: (RGB, {"compression": name}, Target(channels=3))
        for name in ("none", "lzw", "packbits", "zlib", "zstd", "lzma", "jpeg")
    },
    "lerc": (DEEP[0], {"compression": "lerc"}, Target(channels=1)),
    "predictor": (DEEP[0], {"compression": "zlib", "predictor": True, "byteorder": ">"}, Target(channels=1)),
    "big": (RGB, {"bigtiff": True}, Target(channels=1)),
    "planar": (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, Target(channels=3)),
    "pages": (DEEP, {"photometric": "minisblack"}, Target(channels=5)),
    "some pages": (DEEP, {"ome": True, "metadata": {"axes": "CYX"}}, Target(channels=2, levels=Levels(bands=(4, 2)))),
    "bands of grey": (GREY, {}, Target(channels=2, levels=Levels(bands=(3, 1)))),
    "one bit": (GREY > 99, {"photometric": "miniswhite"}, Target(channels=3)),
    "four bits": (GREY // 16, {"bitspersample": 4}, Target(channels=1)),
    "palette": (GREY, {"colormap": noise(3, 256, top=65536, dtype=np.uint16)}, Target(channels=3)),
    "no data": (
        with_corner(DEEP[0].astype(np.float32), -9999),
        {"extratags": NO_DATA},
        Target(channels=1, levels=Levels(range=((-20_000, 50_000),))),
    ),
    "a flat corner of 16 bits": (with_corner(DEEP[0], DEEP[0, :20, :30] % 9), {}, Target(channels=1)),
    "a dark corner of floats": (
        with_corner(GREY.astype(np.float32), 0.5),
        {},
        Target(channels=1, levels=Levels.up_to(255)),
    ),
    "a transparent corner": (np.dstack([RGB, with_corner(OPAQUE, 0)]), RGBA, Target(channels=3)),
    "light on transparent": (np.dstack([RGB | 240, with_corner(OPAQUE, 0)]), RGBA, Target(channels=3)),
    "infrared with a saturated corner": (np.dstack([RGB, with_corner(GREY, 255)]), RGBA, Target()),
}


@pytest.mark.parametrize("layout", [TILED, STRIPED], ids=["tiled", "striped"])
@pytest.mark.parametrize("name", FILES)
def test_windows_are_parts_of_the_whole(tmp_path: Path, name: str, layout: dict[str, Any]) -> None:
    values, options, target = FILES[name]
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options, **layout)
    assert_windows_match(path, target)


def test_a_picture_past_a_window_is_judged_by_patches(tmp_path: Path) -> None:
    values = np.dstack([noise(40, 3000, 3), np.repeat([[0, 255]], 1500, axis=1).repeat(40, axis=0).astype(np.uint8)])
    tifffile.imwrite(path := tmp_path / "a.tif", values, **RGBA, **TILED)
    assert_windows_match(path, Target(channels=3), [Box(0, 0, 40, 1200), Box(0, 1200, 40, 1200)])


def test_a_pyramid_is_read_in_its_full_size(tmp_path: Path) -> None:
    with tifffile.TiffWriter(path := tmp_path / "a.svs") as writer:
        writer.write(RGB, description="Aperio Image Library", metadata=None, compression="jpeg", tile=(32, 32))
        writer.write(RGB[::4, ::4], description="Aperio thumbnail", metadata=None)
        writer.write(RGB[::2, ::2], description="Aperio", metadata=None, compression="jpeg", tile=(32, 32))
    assert_windows_match(path, Target(channels=3))


def test_pages_that_imagej_does_not_describe_are_found(tmp_path: Path) -> None:
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP, imagej=True, truncate=True, metadata={"axes": "CYX"})
    assert_windows_match(path, Target(channels=5))


def test_tiles_that_are_left_out_have_no_data(tmp_path: Path) -> None:
    tiles = iter([np.ones((16, 16), np.int16), None])
    options: dict[str, Any] = {"shape": (16, 32), "dtype": np.int16, "tile": (16, 16), "extratags": NO_DATA}
    tifffile.imwrite(path := tmp_path / "a.tif", tiles, compression="zlib", **options)
    with open_large(path, AS_STORED) as picture:
        assert picture
        [raster] = picture.rasters([Box(3, 15, 1, 2)])
    assert (raster.values.tolist(), raster.no_data) == ([[[1, -9999]]], -9999)


def test_a_palette_gives_its_indices(tmp_path: Path) -> None:
    image = Image.fromarray(GREY % 2)
    image.putpalette([1, 2, 3, 200, 100, 50])
    image.save(path := tmp_path / "a.tif")
    with open_large(path, AS_STORED) as picture:
        assert picture
        assert picture.palette is not None
        assert picture.palette[:2].tolist() == [[1, 2, 3], [200, 100, 50]]
        np.testing.assert_array_equal(next(picture.rasters(BOXES)).values[0], GREY % 2)


class Counted(InMemory):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.sizes: list[int] = []

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        for span in spans:
            self.sizes.append(span[1])
            yield from super().read_spans([span])


@pytest.mark.parametrize("layout", [{"tile": (128, 128)}, {"rowsperstrip": 8}, {"rowsperstrip": 1200}])
def test_a_row_of_boxes_takes_one_read_of_its_own_bytes(tmp_path: Path, layout: dict[str, Any]) -> None:
    tifffile.imwrite(path := tmp_path / "a.tif", values := noise(1200, 1024), **layout)
    archive = Counted(b"another member" + path.read_bytes())
    with open_large(Extent(archive, 14, path.stat().st_size), AS_STORED) as picture:
        assert picture
        archive.sizes.clear()
        rasters = list(picture.rasters([Box(256, 0, 128, 600), Box(256, 400, 128, 624)]))
    assert archive.sizes == [128 * 1024]
    np.testing.assert_array_equal(rasters[1].values[0], values[256:384, 400:])


def test_boxes_and_bytes_are_read_a_few_at_a_time(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(windows, "GROUP_BYTES", 3 * 32 * WIDTH)
    monkeypatch.setattr(segments, "JOINED_BYTES", 1)
    monkeypatch.setattr(segments, "BATCH_BYTES", 1)
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, **STRIPED)
    with open_large(Extent(file := Counted(path.read_bytes()), 0, path.stat().st_size), AS_STORED) as picture:
        assert picture
        file.sizes.clear()
        first = next(picture.rasters([Box(0, 0, 32, WIDTH), Box(32, 0, 32, WIDTH)]))
    assert file.sizes == [3 * 16 * WIDTH] * 2
    np.testing.assert_array_equal(first.values, RGB[:32].transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compression": "zlib", "rowsperstrip": HEIGHT}, "compressed strips are too large.*tiled TIFF"),
        ({"extratags": [(274, "H", 1, 6, True)], **TILED}, "stored turned.*upright"),
        ({"compression": "png", **TILED}, "compressed with PNG"),
    ],
)
def test_what_has_no_windows_is_refused_only_past_the_limits(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, options: dict[str, Any], cause: str
) -> None:
    monkeypatch.setattr(windows, "SEGMENT_BYTES", 10_000)
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, **options)
    with open_large(path, AS_STORED) as picture:
        assert picture is None
    monkeypatch.setattr(windows, "MAX_PIXELS", 1000)
    with pytest.raises(Unfit, match=cause), open_large(path, AS_STORED):
        pass


def test_other_files_are_left_to_be_read_whole(tmp_path: Path) -> None:
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "empty.tif").touch()
    (tmp_path / "bad.tif").write_bytes(b"II*\0 and no more")
    for name in ("a.png", "empty.tif", "bad.tif", "missing.tif", ""):
        with open_large(Local(tmp_path / name), AS_STORED) as picture:
            assert picture is None


def test_a_damaged_tile_is_unfit(tmp_path: Path) -> None:
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, compression="zlib", tile=(32, 32))
    with open_large(path.read_bytes()[:-50] + bytes(50), AS_STORED) as picture:
        assert picture
        with pytest.raises(Unfit, match="is damaged"):
            list(picture.rasters(BOXES))
