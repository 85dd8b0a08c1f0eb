"""What tasks do for a spool: decode samples into a file, find the copies among them, and read them back."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.manifest import Holding
from cnn_mr.datasets.photographs import as_stored
from cnn_mr.datasets.pixels import Target, decode, in_threads
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Rows
from cnn_mr.datasets.stream import block_samples
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Local, Location
from cnn_mr.storage.extents import Extent, Pile, read_extents
from cnn_mr.storage.temporary import temporary_folder

DIGEST = np.dtype("V16")
PHOTOGRAPHS_AT_ONCE = 32


class Spooled(NamedTuple):
    """Consecutive samples, end to end in `place`. A broken one has no bytes, and its number is among the `faults`."""

    place: Location
    sizes: NDArray[np.int32]
    shapes: NDArray[np.int32]
    faults: Sequence[tuple[int, str]] = ()
    brightest: int = 0


def digest_of(image: Images) -> bytes:
    """Grey is the same in one channel as in three."""
    is_grey = len(image) == 3 and (image == image[0]).all()
    return hashlib.blake2b((image[0] if is_grey else image).data, digest_size=DIGEST.itemsize).digest()


def is_too_large(shape: Shape) -> bool:
    return 3 * shape.height * shape.width > MAX_IMAGE_VALUES


def spool_pictures(
    files: Iterable[Path | bytes | str], target: Target, holds: Holding, skip_bad: bool, threads: int, folder: Location
) -> tuple[Spooled, NDArray[Any]]:
    """Also returns their digests. It ends early, at a picture for which the whole source will be refused."""
    sizes, shapes, faults = list[int](), list[Shape](), list[tuple[int, str]]()
    digests, brightest = bytearray(), 0
    with Pile(folder, "spool") as pile:
        for own in in_threads(partial(_decoded, target=target, holds=holds), files, threads):
            if isinstance(own, str):
                faults.append((len(sizes), own))
            content, shape, digest = (np.zeros(0, np.uint8), Shape(0, 0, 0), bytes(16)) if isinstance(own, str) else own
            sizes.append(pile.add(content).size)
            shapes.append(shape)
            digests += digest
            brightest = max(brightest, int(content.max(initial=0)))
            if (faults and not skip_bad) or (holds == "pixels" and is_too_large(shape)):
                break
    spooled = Spooled(pile.place, np.array(sizes, np.int32), np.array(shapes, np.int32), faults, brightest)
    return spooled, np.frombuffer(digests, DIGEST)


def _decoded(file: Path | bytes | str, target: Target, holds: Holding) -> tuple[Images, Shape, bytes] | str:
    if holds == "photographs":
        return as_stored(file)
    if isinstance(image := decode(file, target), str):
        return image
    image = np.ascontiguousarray(image)
    return image, Shape(*image.shape), digest_of(image)


def copies_among(digests: NDArray[Any], numbers: Rows) -> tuple[Rows, Rows]:
    """Those that have the digest of one with a lower number, and for each the lowest."""
    order = np.argsort(numbers)
    numbers = numbers[order]
    _, firsts, which = np.unique(digests[order], return_index=True, return_inverse=True)
    originals = numbers[firsts[which]]
    return numbers[originals != numbers], originals[originals != numbers]


class Scattered(NamedTuple):
    """Samples of a spool, in any order. Each lies in one of the `places`, which its entry of `files` picks."""

    places: Sequence[Location]
    files: NDArray[np.int32]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int32]

    def read(self, shape: Shape, holds: Holding) -> Iterator[Images]:
        """Blocks of pixels, in which a grey image among coloured ones repeats its channel. Or each photograph."""
        step = PHOTOGRAPHS_AT_ONCE if holds == "photographs" else block_samples(shape.size)
        with ExitStack() as held:
            is_local = all(isinstance(place, Local) for place in self.places)
            own = self if is_local else self._fetched(held.enter_context(temporary_folder()) / "samples")
            for start in range(0, len(self.sizes), step):
                contents = read_extents(own._extents(slice(start, start + step)))
                if holds == "photographs":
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
