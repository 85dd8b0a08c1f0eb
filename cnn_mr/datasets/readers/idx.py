"""Reads a folder of IDX files, the format of MNIST and its relatives."""

import gzip
import hashlib
import math
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.labels import for_the_task
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Array, Samples
from cnn_mr.datasets.source import DEFAULT_KIND, MAX_IMAGE_VALUES, MAX_SAMPLES, Images, split_named
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.tensors import Shape

# Covers train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte and emnist-digits-test-images-idx3-ubyte.
IDX_NAME = re.compile(r"(?P<stem>.*?)[-_. ]*(?P<kind>image|label)s?[-_.]idx.*", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_READ_BYTES = 2**22


def find(source: Source) -> list[str]:
    names = [] if source.listing.is_one_file else source.listing.files
    return [name for name in names if IDX_NAME.fullmatch(name) and not is_picture(name)]


def read(source: Source, names: Sequence[str]) -> Samples:
    found: dict[str, dict[str, Path]] = {}
    for match in filter(None, map(IDX_NAME.fullmatch, names)):
        split, path = split_named(match["stem"]) or "train", source.path(match[0])
        first = found.setdefault(split, {}).setdefault(match["kind"].lower(), path)
        # Unpacking leaves a second copy of each file beside the first.
        if first != path and _checksum(first) != _checksum(path):
            raise Error(f"{first} and {path.name} both look like the {split} {match['kind']}s.\nKeep only one.")
    tables = []
    for split, pair in found.items():
        if missing := {"image", "label"} - pair.keys():
            raise Error(f"{next(iter(pair.values()))} has no matching file of {missing.pop()}s beside it.")
        origin = source.listing.shown(pair["image"].name)
        tables.append(Samples.of(*_read_pair(pair["image"], pair["label"], origin), split=split))
    return for_the_task(Samples.joined(tables), source)


def _read_pair(images: Path, labels: Path, origin: str) -> tuple[Array, Targets]:
    with _open(images) as file:
        dtype, (count, *sides) = _read_header(images, file)
    if len(sides) not in (2, 3) or (len(sides) == 3 and sides[2] > 4):
        raise Error(f"{images} holds no images: its dimensions are {(count, *sides)}, not (images, rows, columns).")
    if dtype != np.uint8:
        raise Error(f"{images} holds {dtype.name} pixels; only unsigned bytes are supported.")
    shape = Shape(sides[2] if len(sides) == 3 else 1, sides[0], sides[1])
    if shape.size > MAX_IMAGE_VALUES:
        raise Error(f"{images} declares images of {shape}, past the limit of {MAX_IMAGE_VALUES:,} values each.")

    with _open(labels) as file:
        dtype, sides = _read_header(labels, file)
        if math.prod(sides[1:]) != 1 or dtype.kind == "f":
            raise Error(f"{labels} holds no labels: it should have one whole number for each image.")
        if sides[0] != count:
            raise Error(f"{labels} has {sides[0]:,} labels, but {images.name} has {count:,} images.")
        values = np.frombuffer(b"".join(_read_items(labels, file, count, dtype.itemsize)), dtype)
    classes, numbers = np.unique(values, return_inverse=True)

    def blocks() -> Iterator[Images]:
        with _open(images) as file:
            _read_header(images, file)
            for block in _read_items(images, file, count, shape.size):
                pixels = np.frombuffer(block, np.uint8).reshape(-1, shape.height, shape.width, shape.channels)
                yield pixels.transpose(0, 3, 1, 2)

    return Array(origin, shape, blocks), Targets(DEFAULT_KIND, list(map(str, classes)), numbers.astype(np.int32))


@contextmanager
def _open(path: Path) -> Iterator[BufferedIOBase]:
    with os_errors(f"read {path}"), path.open("rb") as file:
        try:
            # Browsers unpack a download and keep its .gz name, so the name does not tell.
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except EOFError as error:
            raise Error(f"{path} is cut short (the compressed data ends early).\nCopy or download it again.") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Error(f"{path} is damaged ({error}).\nCopy or download it again.") from error


def _read_header(path: Path, file: BufferedIOBase) -> tuple[np.dtype[np.generic], list[int]]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
        raise Error(f"{path} is not an IDX file ({f'it starts with {magic!r}' if magic else 'it is empty'}).")
    header = file.read(4 * magic[3])
    if len(header) < 4 * magic[3]:
        raise Error(f"{path} is cut short (it ends inside its header).\nCopy or download it again.")
    sides = list(struct.unpack(f">{magic[3]}I", header))
    if not all(sides):
        raise Error(f"{path} is empty: its dimensions are {tuple(sides)}.")
    if sides[0] > MAX_SAMPLES:
        raise Error(f"{path} declares {sides[0]:,} samples, past the limit of {MAX_SAMPLES:,}.")
    return np.dtype(_TYPES[magic[2]]), sides


def _read_items(path: Path, file: BufferedIOBase, count: int, item_bytes: int) -> Iterator[bytes]:
    step = max(1, _READ_BYTES // item_bytes)
    for done in range(0, count, step):
        wanted = min(step, count - done) * item_bytes
        block = file.read(wanted)
        if len(block) < wanted:
            raise Error(
                f"{path} is cut short (it holds {done + len(block) // item_bytes:,} of {count:,} samples).\n"
                "Copy or download it again."
            )
        yield block
    if file.read(1):
        raise Error(f"{path} is damaged: it goes on after the {count:,} samples that its header declares.")


def _checksum(path: Path) -> bytes:
    with _open(path) as file:
        return hashlib.file_digest(file, "sha1").digest()
