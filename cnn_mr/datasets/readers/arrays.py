"""Reads arrays of images and labels: in memory, in NumPy's files, or in HDF5. Large ones are read a block at a time."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import VALUES
from cnn_mr.datasets.pixels import MAX_PIXELS, scale_of
from cnn_mr.datasets.readers import archives
from cnn_mr.datasets.readers.labels.arrays import labels_of
from cnn_mr.datasets.readers.labels.limits import check_arrays
from cnn_mr.datasets.readers.options import PLAIN, Reading
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import MAX_SAMPLES, Images, LabelType, Samples, Source, split_named, words
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

NUMPY_SUFFIXES = (".npz", ".npy")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_BYTES = archives.MAX_BYTES

# The first that matches decides, so `label_names` are classes and `data/labels` are labels.
_ROLES = {
    "classes": {"classes", "names"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "images": {"x", "image", "images", "data"},
}


class _OnDisk:
    """A .npy file. It is mapped anew for each slice, so that memory does not fill with its pages."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.shape, self.dtype = (mapped := self._mapped()).shape, mapped.dtype

    def _mapped(self) -> Any:
        try:
            return np.lib.format.open_memmap(self._path, "r")
        except ValueError as error:
            if "Python objects" in str(error):
                raise Error(
                    f"{self._path} holds pickled objects, which cnn-mr does not open.\nSave plain arrays."
                ) from error
            raise Error(f"{self._path} is damaged or cut short ({error}).") from error

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.array(self._mapped()[index])


def read_numpy(path: Path, workspace: Workspace, reading: Reading) -> Source:
    if path.suffix.lower() == ".npy":
        return {"train": as_samples(_OnDisk(path), None, str(path), reading=reading)}
    files = {file.stem: file for file in sorted(archives.unpack(path, workspace).glob("*.npy"))}
    return _by_split(path, {key: _OnDisk(files[key]) if _role(key) else None for key in files}, reading)


def read_hdf5(path: Path, workspace: Workspace, reading: Reading) -> Source:
    found: dict[str, Any] = {}
    with _readable(str(path)):
        file = workspace.enter_context(h5py.File(path, "r", locking=False))
        file.visititems(lambda key, item: found.update({key: item} if isinstance(item, h5py.Dataset) else {}))
    if isinstance(kind := file.attrs.get("format"), bytes) and kind.startswith(b"cnn-mr "):
        raise Error(f"{path} is a {kind.decode(errors='replace')}, not a source of images.")
    return _by_split(path, found, reading)


@contextmanager
def _readable(origin: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise Error(f"{origin} cannot be read ({error}).") from error


def _role(key: str) -> str | None:
    own = set(words(key.rpartition("/")[2]))
    if own & {"file", "filenames", "id", "ids", "path", "paths"} or (
        "names" in own and not own & {"class", "label", "target", "category"}
    ):
        return None
    return next((role for role, known in _ROLES.items() if own & known), None)


def _by_split(path: Path, arrays: Mapping[str, Any], reading: Reading) -> Source:
    keys: dict[tuple[str, str], str] = {}
    for key in arrays:
        if (role := _role(key)) and (other := keys.setdefault((role, split_named(key) or "train"), key)) != key:
            raise Error(f"{path} has both `{other}` and `{key}`, which look like {role} of one split.\nKeep only one.")
    if not any(role == "images" for role, _ in keys):
        raise Error(
            f"{path} has no array named as images (it has: {', '.join(list(arrays)[:8]) or 'none'}).\n"
            "Name the arrays x and y, or x_train, y_train, x_test and y_test."
        )
    if unused := [key for key in arrays if key not in keys.values()]:
        log.warning("Leaving out these arrays of %s: %s", path.name, ", ".join(unused[:8]) + ", …" * (len(unused) > 8))
    named = {kind: arrays[key] for kind, key in keys.items()}
    names = next((array for (role, _), array in named.items() if role == "classes"), None)
    return {
        split: as_samples(images, named.get(("labels", split)), f"{path}:{keys[role, split]}", names, reading)
        for (role, split), images in named.items()
        if role == "images"
    }


def as_samples(images: Any, labels: Any, origin: str, names: Any = None, reading: Reading = PLAIN) -> Samples:
    """`images` needs only a shape and slices. `names` says what numeric labels stand for."""
    shape, channels_last = _layout(images.shape or (), origin)
    count, step = images.shape[0], block_samples(shape.size)
    if count > MAX_SAMPLES or shape.size > 3 * MAX_PIXELS or count * shape.size > MAX_BYTES:
        raise Error(
            f"{origin} declares {count:,} images of {shape}, past the limit of {MAX_SAMPLES:,} images, "
            f"{MAX_PIXELS:,} pixels in each, and {MAX_BYTES:,} values in all."
        )

    def raw() -> Iterator[NDArray[Any]]:
        with _readable(origin):
            yield from (np.asarray(images[start : start + step]) for start in range(0, count, step))

    def blocks() -> Iterator[Images]:
        scale = scale_of(raw(), origin, reading.bits)
        for block in raw():
            pixels = block
            if block.dtype != np.uint8:
                pixels = np.rint(block * np.float32(scale)).clip(0, 255).astype(np.uint8)
            yield pixels.transpose(0, 3, 1, 2) if channels_last else pixels.reshape(-1, *shape)

    unlabelled = Samples(origin, shape, (), np.zeros(count, np.int32), blocks)
    if labels is None:
        return unlabelled
    if len(labels.shape or ()) not in (1, 2) or labels.shape[0] != count:
        raise Error(f"{origin} has {count:,} images, but its labels have the shape {labels.shape}.")
    with _readable(origin), suppress(*[] if reading.needs_labels else [Error]):
        check_arrays(labels, names, origin)
        names = None if names is None else np.ravel(names[()])
        kind, classes, numbers = labels_of(values := np.asarray(labels[()]), origin, names, reading)
        label_type = "str" if names is not None or kind == VALUES else _type_of(values)
        return Samples(origin, shape, classes, numbers, blocks, kind=kind, label_type=label_type)
    return unlabelled


def _type_of(labels: NDArray[Any]) -> LabelType:
    """Columns of ticks are known by their numbers. Whole floats equal the integers that are given for them."""
    if labels.dtype.kind == "O":
        items = (
            item
            for label in labels.flat
            for item in (label if isinstance(label, Collection) and not isinstance(label, str | bytes) else [label])
        )
        kinds = {np.dtype(kind).kind for kind in set(map(type, items))}
    else:
        kinds = {"i" if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind == "b" else labels.dtype.kind}
    return "bool" if kinds == {"b"} else "int" if kinds <= set("iuf") else "str"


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
    raise Error(
        f"{origin} has the shape {tuple(sides)}, which does not tell what its images' shape is.\n"
        "Reshape it to (images, height, width) or (images, height, width, channels)."
    )
