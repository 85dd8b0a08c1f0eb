"""A picture at its own scale, as the windows that a network for masks takes. A TIFF is not held whole for that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets import tiffs
from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.masks.tiles import Box
from cnn_mr.datasets.pixels import Opened, Target, fitted, is_tiff, opened, seen, without_pillows_warnings
from cnn_mr.datasets.rasters import Raster
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.source import Images
from cnn_mr.datasets.windows import open_large


class Window(NamedTuple):
    """The pixels that are `missing` are those for which the picture has no data."""

    planes: Images
    missing: NDArray[np.bool_] | None = None


class FullSize(NamedTuple):
    """`georeference` has the tags that place a GeoTIFF on the earth."""

    height: int
    width: int
    windows: Callable[[Sequence[Box]], Iterator[Window]]
    georeference: Sequence[tiffs.Tag] = ()

    @classmethod
    def of(cls, planes: Images, missing: NDArray[np.bool_] | None = None) -> "FullSize":
        def windows(boxes: Sequence[Box]) -> Iterator[Window]:
            return (Window(planes[:, *box.slices], None if missing is None else missing[box.slices]) for box in boxes)

        return cls(planes.shape[1], planes.shape[2], windows)


def at_own_scale(inputs: Inputs) -> Target:
    return Target(channels=inputs.shape.channels, levels=inputs.levels)


@contextmanager
def by_windows(file: Address | Path | bytes, target: Target) -> Iterator[FullSize | None]:
    """If it can be read so. Only its header is read until windows are asked for."""
    with open_large(file, target.levels) as large:
        if not large:
            yield None
            return

        def windows(boxes: Sequence[Box]) -> Iterator[Window]:
            return (_window(raster, target) for raster in large.rasters(boxes))

        yield FullSize(large.height, large.width, windows, large.georeference)


@contextmanager
def in_full_size(file: Address | Path | bytes, target: Target) -> Iterator[FullSize]:
    """What is wrong with the file is raised as `Unfit`."""
    with by_windows(file, target) as large:
        yield large or _whole(file if isinstance(file, Path | bytes) else next(contents_at([file])), target)


def _whole(file: Path | bytes | str, target: Target) -> FullSize:
    def decoded(picture: Opened, content: bytes) -> FullSize:
        (planes, missing), tags = _window(picture, target), list[tiffs.Tag]()
        if is_tiff(content):
            with suppress(ValueError, IndexError):  # Pillow reads some that tifffile does not.
                no_data, tags = tiffs.marks_of(content)
                if no_data is not None and isinstance(picture, Image.Image):
                    missing = (np.atleast_3d(np.asarray(picture)) == no_data).all(axis=2)
        return FullSize.of(planes, missing)._replace(georeference=tags)

    with without_pillows_warnings:
        if isinstance(picture := opened(file, target, decoded), str):
            raise Unfit(picture)
    return picture


def _window(picture: Opened, target: Target) -> Window:
    planes = fitted(seen(picture, target), target)
    return Window(planes, _missing(picture, target) if isinstance(picture, Raster) else None)


def _missing(raster: Raster, target: Target) -> NDArray[np.bool_]:
    """Where no band has a value, or a TIFF is wholly transparent, as around a mosaic of aerial photographs."""
    if raster.palette is not None:
        return np.asarray(raster.values[0] == (np.nan if raster.no_data is None else raster.no_data))
    chosen = raster.chosen(target.levels, target.channels)
    empty = np.isnan(values := chosen.block[0])
    if raster.no_data is not None:
        with np.errstate(all="ignore"):
            empty |= values == raster.no_data
    missing: NDArray[np.bool_] = empty.all(axis=0)
    if chosen.alpha is not None and raster.alpha != "declared" and raster.whole.values[-1].any():
        missing |= chosen.alpha == 0
    return missing
