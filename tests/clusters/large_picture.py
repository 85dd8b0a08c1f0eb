"""A GeoTIFF whose tiles take several tasks, and the check that a cluster gives the masks that this process does."""

import tifffile
from PIL import Image

import cnn_mr
from tests.masks import scene


def write_large_and_small(folder):
    folder.mkdir()
    scale = (33550, "d", 3, (0.5, 0.5, 0), True)
    tifffile.imwrite(folder / "large.tif", scene(0, 5000, 48)[0], tile=(256, 16), compression="lzw", extratags=[scale])
    Image.fromarray(scene(1)[0]).save(folder / "small.png")
    return folder


def assert_masks_are_as_inline(out, run, folder):
    cnn_mr.predict(run, folder, out=(inline := folder.parent / "inline"))
    assert out.look().names == {path.name for path in inline.iterdir()}
    for name in ("large.tif", "small.png"):
        assert (out / name).read() == (inline / name).read_bytes()
