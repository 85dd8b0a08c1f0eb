"""Reads arrays of images and labels: in memory, in NumPy's files, or in HDF5. Large ones are read a block at a time."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.rasters import MAX_PIXELS
from cnn_mr.datasets.readers import archives
from cnn_mr.datasets.readers.archive_checks import MAX_BYTES
from cnn_mr.datasets.readers.labels.arrays import targets_of
from cnn_mr.datasets.readers.labels.limits import check_arrays
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.readers.options import PLAIN, Reading
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Array, Samples
from cnn_mr.datasets.source import MAX_SAMPLES, split_named, words
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".hdf")

# The first that matches decides, so `label_names` are classes and `data/labels` are labels.
_ROLES = {
    "classes": {"classes", "names"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "images": {"x", "image", "images", "data"},
}


class OnDisk:
    """An array that is mapped anew for each slice, so that memory does not fill with its pages."""

    def __init__(self, mapped: Callable[[], NDArray[Any]]) -> None:
        self._mapped = mapped
        self.shape, self.dtype = (array := mapped()).shape, array.dtype

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.array(self._mapped()[index])


def _npy(path: Path) -> OnDisk:
    try:
        return OnDisk(partial(np.lib.format.open_memmap, path, "r"))
    except ValueError as error:
        if "Python objects" in str(error):
            raise Error(f"{path} holds pickled objects, which cnn-mr does not open.\nSave plain arrays.") from error
        raise Error(f"{path} is damaged or cut short ({error}).") from error


def find(source: Source) -> list[str]:
    """Beside folders of pictures, such a file holds something else."""
    return [] if source.listing.picture_folders else source.listing.files_ending(*SUFFIXES)


def read(source: Source, names: Sequence[str]) -> Samples:
    listing, reading, workspace = source
    name = source.the_one_of(names)
    origin, path = listing.shown(name), source.path(name)
    reading.refuse_columns(origin)
    if path.suffix.lower() == ".npy":
        return as_samples(_npy(path), None, origin, reading=reading)
    arrays: dict[str, Any] = {}
    if path.suffix.lower() == ".npz":
        files = sorted(archives.unpack(path, workspace.folder(origin)).glob("*.npy"))
        arrays = {file.stem: _npy(file) if _role(file.stem) else None for file in files}
    else:
        with _readable(origin):
            file = workspace.enter_context(h5py.File(path, "r", locking=False))
            file.visititems(lambda key, item: arrays.update({key: item} if isinstance(item, h5py.Dataset) else {}))
        if isinstance(kind := file.attrs.get("format"), bytes) and kind.startswith(b"cnn-mr "):
            raise Error(f"{origin} is a {kind.decode(errors='replace')}, not a source of images.")
    return _by_split(origin, arrays, reading)


@contextmanager
def _readable(origin: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise Error(f"{origin} cannot be read ({error}).") from error


def _role(key: str) -> str | None:
    said = set(words(key.rpartition("/")[2]))
    has_other_names = "names" in said and not said & {"class", "label", "target", "category"}
    if has_other_names or said & {"file", "filenames", "id", "ids", "path", "paths"}:
        return None
    return next((role for role, known in _ROLES.items() if said & known), None)


def _by_split(origin: str, arrays: Mapping[str, Any], reading: Reading) -> Samples:
    keys: dict[tuple[str, str], str] = {}
    for key in arrays:
        if (role := _role(key)) and (other := keys.setdefault((role, split_named(key) or "train"), key)) != key:
            raise Error(
                f"{origin} has both `{other}` and `{key}`, which look like {role} of one split.\nKeep only one."
            )
    names = next((arrays[key] for (role, _), key in keys.items() if role == "classes"), None)
    tables = [
        as_samples(arrays[key], arrays.get(keys.get(("labels", split), "")), f"{origin}:{key}", names, reading, split)
        for (role, split), key in keys.items()
        if role == "images"
    ]
    if not tables:
        raise Error(
            f"{origin} has no array named as images (it has: {listed(list(arrays), 8) or 'none'}).\n"
            "Name the arrays x and y, or x_train, y_train, x_test and y_test."
        )
    if unused := [key for key in arrays if key not in keys.values()]:
        log.warning("Leaving out these arrays of %s: %s", origin.rpartition("/")[2], listed(unused, 8))
    return Samples.joined(tables)


def as_samples(
    images: Any, labels: Any, origin: str, names: Any = None, reading: Reading = PLAIN, split: str = "train"
) -> Samples:
    """`names` says what numeric labels stand for."""
    array, count = array_of(images, origin), images.shape[0]
    targets = Targets.none(count)
    if labels is not None:
        if len(labels.shape or ()) not in (1, 2) or labels.shape[0] != count:
            raise Error(f"{origin} has {count:,} images, but its labels have the shape {labels.shape}.")
        with _readable(origin), nullcontext() if reading.needs_labels else suppress(Error):
            check_arrays(labels, names, origin)
            targets = targets_of(
                np.asarray(labels[()]), origin, None if names is None else np.ravel(names[()]), reading
            )
    return Samples.of(array, targets, split=split)


def array_of(images: Any, origin: str) -> Array:
    """`images` needs only a shape, a type and slices."""
    shape, channels_last = _layout(images.shape or (), origin)
    count, step = images.shape[0], block_samples(shape.size)
    if count > MAX_SAMPLES or shape.size > 3 * MAX_PIXELS or count * shape.size > MAX_BYTES:
        raise Error(
            f"{origin} declares {count:,} images of {shape}, past the limit of {MAX_SAMPLES:,} images, "
            f"{MAX_PIXELS:,} pixels in each, and {MAX_BYTES:,} values in all."
        )

    if images.dtype.kind not in "buif":
        raise Error(f"{origin} holds values of type {images.dtype}, not pixels.")

    def blocks() -> Iterator[NDArray[Any]]:
        for start in range(0, count, step):
            with _readable(origin):
                block = np.asarray(images[start : start + step])
            yield block.transpose(0, 3, 1, 2) if channels_last else block.reshape(-1, *shape)

    return Array(origin, shape, blocks)


def _layout(sides: Sequence[int], origin: str) -> tuple[Shape, bool]:
    """An image's shape, and whether its channels come last."""
    match list(sides):
        case [*every] if not all(every):
            raise Error(f"{origin} is empty: its shape is {tuple(sides)}.")
        case [_, values] if math.isqrt(values) ** 2 == values:
            return Shape(1, math.isqrt(values), math.isqrt(values)), False
        case [_, height, width]:
            return Shape(1, height, width), False
        case [_, height, width, channels] if channels <= 4 < height:
            return Shape(channels, height, width), True
        case [_, channels, height, width] if channels <= 4 < width:
            return Shape(channels, height, width), False
        # Many bands are told from the sides by being the odd one out, or else the fewest.
        case [_, first, second, third] if first != third and min(first, second, third) > 4:
            if first == second or (second != third and third < min(first, second)):
                return Shape(third, first, second), True
            if second == third or first < min(second, third):
                return Shape(first, second, third), False
    raise Error(
        f"{origin} has the shape {tuple(sides)}, which does not tell what its images' shape is.\n"
        "Reshape it to (images, height, width) or (images, height, width, channels)."
    )
