"""What tasks do for a spool: decode samples into a file, find the copies among them, and read them back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.blas import one_thread
from cnn_mr.datasets.identities import DIGEST, Identities, digest_of, digest_of_bytes, identities_of
from cnn_mr.datasets.manifest import FILES, Holding
from cnn_mr.datasets.masks import packing
from cnn_mr.datasets.masks.stored import StoredTile
from cnn_mr.datasets.near_copies import Pairs
from cnn_mr.datasets.photographs import SHORT_SIDE, as_stored, share_kept
from cnn_mr.datasets.pixels import (
    Layers,
    Opened,
    Target,
    fitted,
    in_threads,
    large_enough,
    open_picture,
    opened,
    planes_of,
    seen,
)
from cnn_mr.datasets.ranges import NO_SUMMARY, SAMPLE, Summary
from cnn_mr.datasets.rasters import ALPHA_MODES, Raster
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Rows
from cnn_mr.datasets.stream import block_samples
from cnn_mr.datasets.thumbnails import Gatherer, Thumbnails
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Local, Location
from cnn_mr.storage.extents import Extent, ExtentWriter, read_extents
from cnn_mr.storage.temporary import temporary_folder

FILES_AT_ONCE = {"photographs": 32, "tiles": 8}


class Decoding(NamedTuple):
    """How pictures are to be decoded. If it `measures`, those of more than 8 bits are only summed up."""

    target: Target
    holds: Holding
    skip_bad: bool
    measures: bool = False
    finds_near_copies: bool = True


class Copies(NamedTuple):
    """The samples that have the digest of one with a lower number, and for each the lowest."""

    numbers: Rows
    originals: Rows


class NearCopies(NamedTuple):
    """By the samples' numbers."""

    pairs: Pairs


class Spooled(NamedTuple):
    """Consecutive samples, end to end in `place`. A broken one has no bytes, and its number is among the `faults`.

    `identities` are those as given and as stored. The `summary` is of those that were only measured.
    `transparent` counts those whose last band was taken for alpha.
    """

    place: Location
    sizes: NDArray[np.int32]
    shapes: NDArray[np.int32]
    identities: Identities
    thumbnails: Thumbnails
    faults: Sequence[tuple[int, str]] = ()
    brightest: int = 0
    summary: Summary = NO_SUMMARY
    transparent: int = 0


class _Sample(NamedTuple):
    content: Images = np.zeros(0, np.uint8)
    shape: Shape = Shape(0, 0, 0)
    given: bytes = bytes(DIGEST.itemsize)
    stored: bytes = bytes(DIGEST.itemsize)
    brightest: int = 0
    summary: Summary = NO_SUMMARY
    has_alpha: bool = False
    # What its thumbnail is made of.
    whole: Images = np.zeros((1, 1, 1), np.uint8)


def is_too_large(shape: Shape) -> bool:
    return 3 * shape.height * shape.width > MAX_IMAGE_VALUES


def spool_pictures(
    files: Iterable[Path | bytes | str], how: Decoding, threads: int, folder: Location
) -> tuple[Spooled, NDArray[Any]]:
    """Also returns their digests. It ends early, at a picture for which the whole source will be refused."""
    sizes, shapes, faults = list[int](), list[Shape](), list[tuple[int, str]]()
    given, stored, brightest, transparent, summaries = bytearray(), bytearray(), 0, 0, [NO_SUMMARY]
    thumbnails = Gatherer()
    with ExtentWriter(folder, "spool") as writer, one_thread:
        for result in in_threads(partial(_decoded, how=how), files, threads):
            if isinstance(result, str):
                faults.append((len(sizes), result))
            sample = _Sample() if isinstance(result, str) else result
            if len(sample.summary):
                sample.summary[:, SAMPLE] = len(sizes)
                summaries.append(sample.summary)
            sizes.append(writer.add(sample.content).size)
            shapes.append(sample.shape)
            given += sample.given
            stored += sample.stored
            thumbnails.add(sample.whole)
            brightest = max(brightest, sample.brightest)
            transparent += sample.has_alpha
            if (faults and not how.skip_bad) or (how.holds == "pixels" and is_too_large(sample.shape)):
                break
    columns = np.array(sizes, np.int32), np.array(shapes, np.int32)
    identities = np.column_stack([identities_of(given), identities_of(stored)])
    small, summary = thumbnails.finished(), np.concatenate(summaries)
    spooled = Spooled(writer.place, *columns, identities, small, faults, brightest, summary, transparent)
    return spooled, np.frombuffer(stored, DIGEST)


def _decoded(file: Path | bytes | str, how: Decoding) -> _Sample | str:
    if how.holds == "tiles" and isinstance(file, bytes) and packing.is_packed(file):
        try:
            return _sample(packing.unpacked(file), file, how)
        except Unfit as error:
            return str(error)
    return opened(file, how.target, partial(_sample, how=how))


def _sample(picture: Opened, content: bytes, how: Decoding) -> _Sample:
    """As given, a picture is known by its pixels. One that is seldom decoded whole is known by its file."""
    target, longer = how.target, max(picture.size)
    given = None if how.holds == "tiles" or share_kept(picture) == 1 else digest_of_bytes(content)
    if isinstance(picture, Raster):
        has_alpha = picture.has_alpha(target.levels, target.channels)
    else:
        has_alpha = picture.mode in ALPHA_MODES
    if isinstance(picture, Raster) and picture.is_deep:
        chosen = picture.chosen(target.levels, target.channels)
        given = given or chosen.digest(target.levels)
        if how.measures:
            shape = Shape(chosen.block.shape[1], *((how.holds == "pixels" and target.size) or picture.size[::-1]))
            return _Sample(shape=shape, given=given, stored=given, summary=chosen.summary(), has_alpha=has_alpha)
    if how.holds in FILES:
        kept, shape, planes = as_stored(picture, content, target, is_tile=how.holds == "tiles")
        whole = planes
    else:
        layers = large_enough(picture, target)
        whole = kept = planes = np.ascontiguousarray(fitted(layers, target))
        shape = Shape(*planes.shape)
        if given:
            whole = _reduced(layers)
        elif target.size or target.channels:
            whole = planes_of(layers if max(layers[0].size) == longer else seen(open_picture(content), target), None)
            given = digest_of(whole)
    stored = digest_of(planes)
    return _Sample(kept, shape, given or stored, stored, int(planes.max()), has_alpha=has_alpha, whole=whole)


def _reduced(layers: Layers) -> Images:
    """A thumbnail is of the whole picture, whatever a network crops, but needs few of its pixels."""
    factors = max(1, layers[0].width // SHORT_SIDE), max(1, layers[0].height // SHORT_SIDE)
    return planes_of([layer.reduce(factors) for layer in layers], None)


def copies_among(digests: NDArray[Any], numbers: Rows) -> Copies:
    order = np.argsort(numbers)
    numbers = numbers[order]
    _, firsts, which = np.unique(digests[order], return_index=True, return_inverse=True)
    originals = numbers[firsts[which]]
    return Copies(numbers[originals != numbers], originals[originals != numbers])


class Scattered(NamedTuple):
    """Samples of a spool, in any order. Each lies in one of the `places`, which its entry of `files` picks.

    Tiles also have their `masks`, and the identities of their pictures.
    """

    places: Sequence[Location]
    files: NDArray[np.int32]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int32]
    masks: "tuple[Scattered, Identities] | None" = None

    @classmethod
    def of(cls, extents: Sequence[Extent]) -> "Scattered":
        numbers = dict[Any, int]()
        rows = [(numbers.setdefault(file, len(numbers)), start, size) for file, start, size in extents]
        files, starts, sizes = np.array(rows, np.int64).T
        return cls(list(numbers), files.astype(np.int32), starts, sizes.astype(np.int32))

    def read(self, shape: Shape, holds: Holding) -> Iterator[Images]:
        """Blocks of pixels, in which a grey image among coloured ones repeats its channel. Or each file."""
        if not self.masks:
            yield from self._read(shape, holds)
            return
        masks, wholes = self.masks
        for mask, whole, picture in zip(
            masks.read(shape, holds), wholes.tolist(), self._read(shape, holds), strict=True
        ):
            tile = StoredTile.unpacked(mask.tobytes())._replace(whole=whole, picture=picture.tobytes())
            yield np.frombuffer(tile.packed(), np.uint8)

    def _read(self, shape: Shape, holds: Holding) -> Iterator[Images]:
        step = FILES_AT_ONCE.get(holds) or block_samples(shape.size)
        with ExitStack() as held:
            is_local = all(isinstance(place, Local) for place in self.places)
            local = self if is_local else self._fetched(held.enter_context(temporary_folder()) / "samples")
            for start in range(0, len(self.sizes), step):
                contents = read_extents(local._extents(slice(start, start + step)))
                if holds in FILES:
                    yield from (np.frombuffer(content, np.uint8) for content in contents)
                else:
                    joined = b"".join(content * (shape.size // len(content)) for content in contents)
                    yield np.frombuffer(joined, np.uint8).reshape(-1, *shape)

    def _extents(self, rows: slice | Rows) -> list[Extent]:
        columns = zip(self.files[rows].tolist(), self.starts[rows].tolist(), self.sizes[rows].tolist(), strict=True)
        return [Extent(self.places[file], start, size) for file, start, size in columns]

    def _fetched(self, path: Path) -> "Scattered":
        """Into one local file, in the order in which they lie, so that each remote one is opened only a few times."""
        order, starts = np.lexsort((self.starts, self.files)), np.empty_like(self.starts)
        starts[order] = ends = np.cumsum(self.sizes[order], dtype=np.int64) - self.sizes[order]
        with path.open("wb") as file:
            for rows in np.split(order, np.flatnonzero(np.diff(ends >> 24)) + 1):
                file.writelines(read_extents(self._extents(rows)))
        return Scattered([Local(path)], np.zeros_like(self.files), starts, self.sizes)
