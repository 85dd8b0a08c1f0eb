"""Writes small sources of masks, and reads back what a data set has of them."""

import numpy as np
import tifffile
from PIL import Image, ImageFile

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.levels import BY_FORMAT
from cnn_mr.datasets.masks.stored import StoredTile
from cnn_mr.datasets.pixels import Target, decode
from cnn_mr.storage import Local


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def stripes(*values, height=12, each=4):
    """Of numbers or colours, side by side."""
    row = np.repeat(np.array(values, np.uint8 if np.min(values) >= 0 and np.max(values) < 256 else None), each, axis=0)
    return np.repeat(row[None], height, axis=0)


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(picture, ImageFile.ImageFile):
        path.write_bytes(picture.fp.getvalue())
    elif isinstance(picture, Image.Image):
        picture.save(path)
    elif picture.dtype == np.uint8:
        Image.fromarray(picture).save(path)
    else:
        tifffile.imwrite(path.with_suffix(".tif"), picture, photometric="minisblack")


def write_masks(folder, masks, legend=None):
    for number, mask in enumerate(masks):
        sides = mask.size[::-1] if isinstance(mask, Image.Image) else mask.shape[:2]
        save(folder / f"images/{number}.png", noise(number, *sides))
        save(folder / f"masks/{number}.png", mask)
    if legend:
        (folder / "classes.txt").write_text("\n".join(legend))
    return folder


def tiles_in(folder):
    """By name: each one's split, its core, the classes of that, and its window as [row][column][channel]."""
    dataset, found = DataSet.open(Local(folder)), {}
    for split, names in dataset.names().items():
        rows = (
            content for shard in dataset.holding(split) for content in shard.rows(split, range(shard.samples(split)))
        )
        for name, content, label in zip(names, rows, dataset.labels(split), strict=True):
            tile = StoredTile.unpacked(content.tobytes())
            window = decode(tile.picture, Target(levels=BY_FORMAT)).transpose(1, 2, 0)
            found[name.rpartition("/")[2]] = (split, *tile.classes(label), window)
    return found
