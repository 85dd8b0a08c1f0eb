"""What a task does with pictures and their masks: it checks each pair, cuts it into tiles and counts their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.appearance import upright
from cnn_mr.datasets.identities import digest_of_bytes
from cnn_mr.datasets.masks import packing
from cnn_mr.datasets.masks.drawing import Sides, draw
from cnn_mr.datasets.masks.files import (
    Fault,
    File,
    OpenMask,
    Window,
    by_windows,
    open_mask,
    orientation_of,
    whole_file,
)
from cnn_mr.datasets.masks.regions import BACKGROUND, Mask, MaskFile, RunLengths, StoredMask
from cnn_mr.datasets.masks.stored import StoredTile
from cnn_mr.datasets.masks.tiles import Box, Tile, tiles_of
from cnn_mr.datasets.masks.values import MOST_VALUES, SMEARED, Tally, blend_in, tallied
from cnn_mr.datasets.photographs import upright_sides
from cnn_mr.datasets.pixels import Opened, Target, content_of, damage, is_named_tiff, opened, without_pillows_warnings
from cnn_mr.datasets.rasters import Raster, turned
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.thumbnails import Floats, part_of_thumbnail
from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.extents import Extent, ExtentWriter

# How a mask lies on a picture that EXIF turns, as far as its size tells.
Alignment = Literal["upright", "stored", "either"]


class Pair(NamedTuple):
    """A picture of several tiles is only measured, unless the numbers of some `tiles` are given as a range.

    A mask whose size fits either way lies on the upright picture, unless it is known to be `as_stored`.
    """

    picture: Address
    shown: str
    mask: Mask
    tiles: tuple[int, int] | None = None
    as_stored: bool = False

    @property
    def size(self) -> int:
        return self.tiles[1] - self.tiles[0] if self.tiles else 1

    @property
    def files(self) -> list[tuple[Address, str]]:
        """The picture's and then the mask's, and what each is called."""
        return [(self.picture, self.shown), *_files_of(self.mask)]

    def with_addresses(self, addresses: Sequence[Extent | str]) -> "Pair":
        """In the order of its `files`."""
        mask, others = self.mask, iter(addresses[1:])
        regions = (own._replace(address=next(others)) if isinstance(own, MaskFile) else own for own in mask.regions)
        stored = mask.stored._replace(address=next(others)) if mask.stored else None
        return self._replace(picture=addresses[0], mask=mask._replace(regions=tuple(regions), stored=stored))


class CutOut(NamedTuple):
    """A window of a picture of several tiles, with its core's digest and its part of the picture's thumbnail."""

    window: Extent
    digest: str
    thumbnail: Floats


class CutTile(NamedTuple):
    """`mask` is a packed `StoredTile` without its picture. One from a data set knows its `whole` already."""

    mask: Extent
    tally: Tally
    cut_out: CutOut | None = None
    whole: int = 0


class Cut(NamedTuple):
    """What became of a pair. The values of drawn regions are the numbers of their `names`."""

    sides: Sides = (0, 0)
    tiles: Sequence[CutTile] = ()
    names: Sequence[str] = ()
    is_jpeg: bool = False
    is_predicted: bool = False
    is_read_by_windows: bool = False
    fault: tuple[str, str, str] | None = None
    alignment: Alignment | None = None


class _Picture(NamedTuple):
    sides: Sides
    read: Callable[[Sequence[Box]], Iterable[Raster]] | None = None
    content: bytes = b""


def cut_pairs(pairs: Sequence[Pair], target: Target, skip_bad: bool, folder: Location) -> list[Cut]:
    """It ends early, at a pair for which the whole source will be refused."""
    files = _read_ahead([file for pair in pairs for file in pair.files])
    cuts = list[Cut]()
    with ExtentWriter(folder, "tiles") as writer, without_pillows_warnings:
        for pair in pairs:
            picture, *masks = islice(files, len(pair.files))
            try:
                with ExitStack() as held:
                    cuts.append(_cut(pair, picture, masks, target, writer, held))
            except Fault as fault:
                cuts.append(Cut(fault=fault.args))
                if not skip_bad:
                    break
    return cuts


def _files_of(mask: Mask) -> list[tuple[Address, str]]:
    files = [mask.stored] if mask.stored else [region for region in mask.regions if isinstance(region, MaskFile)]
    return [(file.address, file.shown) for file in files]


def _read_ahead(files: Sequence[tuple[Address, str]]) -> Iterator[File | None]:
    """None for those that may be too large to read whole."""
    contents = contents_at([address for address, shown in files if not is_named_tiff(shown)])
    return (None if is_named_tiff(shown) else next(contents) for _, shown in files)


def _cut(
    pair: Pair, file: File | None, masks: Sequence[File | None], target: Target, writer: ExtentWriter, held: ExitStack
) -> Cut:
    if stored := pair.mask.stored:
        return _as_stored(stored, masks[0] or whole_file(stored.address), writer)
    with _blaming(pair.shown):
        picture = _open_picture(pair, file, target, held)
    tiles = tiles_of(*picture.sides)
    if len(tiles) > 1 and not pair.tiles:
        return Cut(picture.sides, is_read_by_windows=not picture.content)
    tiles = tiles[slice(*pair.tiles or (0, 1))]
    with _blaming(shown := _name_of(pair.mask)):
        mask, names, alignment = _fitted(pair, picture, masks, held)
        windows = mask.read([tile.core for tile in tiles])
        cut = [_of_mask(tile, window, shown, writer) for tile, window in zip(tiles, windows, strict=True)]
    if picture.read and pair.tiles:
        with _blaming(pair.shown):
            rasters = zip(cut, tiles, picture.read([tile.window for tile in tiles]), strict=True)
            cut = [own._replace(cut_out=_cut_out(tile, raster, picture.sides, writer)) for own, tile, raster in rasters]
    return Cut(picture.sides, cut, names, mask.is_jpeg, mask.is_predicted, alignment=alignment)


def _of_mask(tile: Tile, window: Window, shown: str, writer: ExtentWriter) -> CutTile:
    numbers, tally = tallied(window)
    if len(tally) > MOST_VALUES:
        cause = f"has {len(tally):,} different values or more, as a photograph, a JPEG or a smoothly resized mask does"
        raise Fault(shown, cause, "Give each class one value, and save masks as PNG")
    if blend := blend_in(window):
        cause = "has stray values along its edges, such as {1} between {0} and {2}".format(*blend)
        raise Fault(shown, f"{cause}, {SMEARED[0]}", SMEARED[1])
    return CutTile(writer.add(StoredTile.of(0, tile.core.within(tile.window), numbers).packed()), tally)


def _cut_out(tile: Tile, raster: Raster, sides: Sides, writer: ExtentWriter) -> CutOut:
    if raster.palette is not None:
        raster = Raster(raster.palette.T[:, raster.values[0]])
    core = np.ascontiguousarray(raster.values[:, *tile.core.within(tile.window).slices])
    digest, part = digest_of_bytes(core.data).hex(), _shrunk(core, raster, tile.core, sides)
    return CutOut(writer.add(packing.packed(raster)), digest, part)


def _as_stored(stored: StoredMask, file: File, writer: ExtentWriter) -> Cut:
    content = file if isinstance(file, bytes | str) else content_of(file)
    if isinstance(content, str):
        raise Fault(stored.shown, content)
    numbers, pixels = np.arange(len(stored.pixels)), np.array(stored.pixels)
    tally = np.column_stack([numbers, numbers, pixels, pixels])
    return Cut((1, 1), [CutTile(writer.add(content), tally, whole=StoredTile.unpacked(content).whole)], stored.names)


@contextmanager
def _blaming(shown: str) -> Iterator[None]:
    try:
        yield
    except (Fault, Error, MemoryError):
        raise
    except Unfit as error:
        raise Fault(shown, str(error)) from error
    except Exception as error:  # The decoders have no common type of error.
        raise Fault(shown, damage(error)) from error


def _name_of(mask: Mask) -> str:
    return files[0][1] if len(files := _files_of(mask)) == len(mask.regions) == 1 else mask.origin


def _open_picture(pair: Pair, file: File | None, target: Target, held: ExitStack) -> _Picture:
    if file is None and (large := by_windows(pair.picture, target.levels, held)):
        return _Picture((large.height, large.width), large.rasters)

    def use(picture: Opened, content: bytes) -> _Picture:
        sides = picture.size[::-1] if isinstance(picture, Raster) else upright_sides(picture)
        if not pair.tiles:
            return _Picture(sides, None, content)
        if not isinstance(picture, Raster):
            picture = Raster(np.atleast_3d(np.asarray(upright(picture))).transpose(2, 0, 1))
        return _Picture(sides, partial(_windows_of, picture), content)

    picture = opened(whole_file(pair.picture) if file is None else file, target, use)
    if isinstance(picture, str):
        raise Fault(pair.shown, picture)
    return picture


def _windows_of(whole: Raster, boxes: Sequence[Box]) -> Iterator[Raster]:
    return (whole._replace(values=whole.values[:, *box.slices], overview=lambda: whole) for box in boxes)


def _shrunk(values: NDArray[Any], raster: Raster, core: Box, sides: Sides) -> Floats:
    """The range is not known yet, and a thumbnail needs none."""
    values = values[: 3 if len(values) >= 3 else 1]
    if raster.is_deep:
        with np.errstate(all="ignore"):
            known = np.where(values == raster.no_data, 0, values * (255.0 if values.dtype.kind == "f" else 1.0))
        values = np.rint(np.nan_to_num(known).clip(-(2**16), 2**16))
    return part_of_thumbnail(values, core.top, core.left, *sides)


def _alignment(orientation: int, sides: Sides, sizes: Sequence[Sides]) -> Alignment | None:
    """By the `sizes` that a mask gives for a picture that has those `sides` when it is upright."""
    if not (sizes and 2 <= orientation <= 8):
        return None
    if orientation < 5 or sides[0] == sides[1]:
        return "either"
    return "stored" if all(size == sides[::-1] for size in sizes) else "upright"


def _fitted(
    pair: Pair, picture: _Picture, files: Sequence[File | None], held: ExitStack
) -> tuple[OpenMask, list[str], Alignment | None]:
    """The mask, as it lies on the upright picture, the names of its regions, and how it lay."""
    mask, sides = pair.mask, picture.sides
    regions = [region for region in mask.regions if isinstance(region, MaskFile)]
    masks = [open_mask(region.address, region.shown, file, held) for region, file in zip(regions, files, strict=True)]
    stated = [(region.shown, "is", own.sides) for region, own in zip(regions, masks, strict=True)]
    stated += [(mask.origin, "is for a picture of", mask.size)] if mask.size else []
    orientation = 1 if any(own.is_turned or own.is_predicted for own in masks) else orientation_of(picture.content)
    alignment = _alignment(orientation, sides, [size for *_, size in stated])
    as_stored = alignment == "stored" or (alignment == "either" and pair.as_stored)
    own_sides = sides[::-1] if alignment == "stored" else sides
    for shown, verb, (height, width) in stated:
        if (height, width) != own_sides:
            cause = f"{verb} {height}×{width}, but {pair.shown} is {sides[0]}×{sides[1]}"
            raise Fault(shown, cause, "Give the mask its picture's size")
    for runs in (region.runs for region in mask.regions if isinstance(region, RunLengths) and len(region.runs)):
        if runs.min() < 0 or (end := int(runs.sum(axis=1, dtype=np.int64).max())) > sides[0] * sides[1]:
            cause = f"has a run that ends at pixel {end:,}" if runs.min() >= 0 else "has a negative run"
            cause += f", but {pair.shown} has {sides[0]}×{sides[1]} = {sides[0] * sides[1]:,} pixels"
            raise Fault(mask.origin, cause, "Give the picture the size that the runs were made for")
    if len(regions) == 1 and regions[0].name is None:
        fitted, names = masks[0], []
    else:
        names = list(dict.fromkeys([BACKGROUND, *(region.name or "" for region in mask.regions)]))
        fitted = OpenMask(own_sides, lambda boxes: _drawn(mask, names, masks, boxes, own_sides))
    if not as_stored:
        return fitted, names, alignment
    [whole] = fitted.read([Box(0, 0, *own_sides)])
    values = turned(whole.values[None], orientation)[0]
    fitted = fitted._replace(read=lambda boxes: (whole._replace(values=values[box.slices]) for box in boxes))
    return fitted, names, alignment


def _drawn(
    mask: Mask, names: Sequence[str], files: Sequence[OpenMask], boxes: Sequence[Box], sides: Sides
) -> Iterator[Window]:
    numbers, streams = {name: number for number, name in enumerate(names)}, [iter(file.read(boxes)) for file in files]
    for box in boxes:
        canvas, windows = np.zeros((box.height, box.width), np.uint16), zip(files, map(next, streams), strict=False)
        for region in mask.regions:
            if isinstance(region, MaskFile):
                canvas[_covered(region, *next(windows))] = numbers[region.name or ""]
            else:
                draw(region, numbers[region.name], canvas, box, sides)
        yield Window(canvas)


def _covered(region: MaskFile, file: OpenMask, window: Window) -> NDArray[np.bool_]:
    """By one class's own file. Black counts for nothing wherever a palette has it."""
    values, palette = window
    if file.is_jpeg and len(np.unique(values)) > 2:
        raise Fault(region.shown, f"has values between its classes', {SMEARED[0]}", SMEARED[1])
    if palette is not None and palette[0] and not palette[values].all():
        values = palette[values]
    return np.asarray(values > 0)
