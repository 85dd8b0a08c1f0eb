"""scikit-learn's X and y, as `train` and a loaded model take them."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from cnn_mr.datasets.pixels import as_array
from cnn_mr.datasets.readers.classes import loosely
from cnn_mr.datasets.readers.labels.sheet import MISSING
from cnn_mr.datasets.source import class_name
from cnn_mr.errors import Error, os_errors


class BadInput(Error, ValueError):
    """Programs for scikit-learn expect a ValueError."""


def as_pictures(X: Any) -> Any:
    """An array of numbers, or a list of paths, files' bytes or images."""
    if isinstance(X, str | os.PathLike | Image.Image):
        raise BadInput("X must have a picture for each sample.\nPass a list of paths or images, or an array.")
    if hasattr(X, "toarray"):
        raise BadInput("X is sparse, which images are not.\nPass X.toarray().")
    if not isinstance(X, list | tuple):
        if (X := np.asarray(X)).ndim == 0:
            raise BadInput("X must be an array, a list, a Series or a DataFrame.")
        if X.dtype.kind in "UO" and X.shape[1:] == (1,):  # As ColumnTransformer gives a column.
            X = X[:, 0]
    if not len(X):
        raise BadInput("X has no samples.")
    if isinstance(X[0], float | int | np.number):
        raise BadInput("X has one number for each sample. Reshape your data: for one image, pass [image].")
    if isinstance(X, np.ndarray) and X.ndim > 1:
        return X
    # Hugging Face has a picture as {"bytes": …, "path": …}.
    pictures = [(item.get("bytes") or item.get("path")) if isinstance(item, dict) else item for item in X]
    are_rows = all(isinstance(item, np.ndarray | list | tuple) and np.ndim(item) == 1 for item in pictures)
    return np.asarray(pictures) if are_rows else pictures


def of_one_size_or_saved(pictures: Any, folder: Path) -> Any:
    """`train` takes images of mixed sizes only as files."""
    if isinstance(pictures, np.ndarray) or not all(isinstance(item, np.ndarray | Image.Image) for item in pictures):
        return pictures
    if len({item.shape if isinstance(item, np.ndarray) else (item.size, item.mode) for item in pictures}) == 1:
        return pictures
    paths = [folder / f"{number:08d}.png" for number in range(len(pictures))]
    for number, (picture, path) in enumerate(zip(pictures, paths, strict=True)):
        [pixels] = as_array([picture])
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            raise BadInput(
                f"X has images of mixed sizes, and number {number} is not grey, RGB or RGBA of type uint8.\n"
                "Resize them to one size, or give their files."
            )
        with os_errors(f"write {path}"):
            Image.fromarray(pixels).save(path, compress_level=1)
    return paths


def as_squares(rows: NDArray[Any]) -> NDArray[Any]:
    side = math.isqrt(rows.shape[1])
    if side**2 != rows.shape[1]:
        raise BadInput(
            f"X has {rows.shape[1]:,} values in a row, which is not a square grey image.\n"
            "Reshape it to (images, height, width) or (images, height, width, channels)."
        )
    return rows.reshape(-1, side, side)


class Labels(NamedTuple):
    """`classes` are in scikit-learn's order, and the model knows them by their `names`. `train` is `given` those."""

    classes: NDArray[Any]
    names: list[str]
    given: NDArray[Any]

    @classmethod
    def of(cls, y: Any, task: str | None) -> Self:
        if task == "regression":
            raise BadInput("a Classifier learns classes or tags.\nFor quantities, use cnn_mr.train.")
        if task == "segmentation" or getattr(y, "ndim", 0) > 2:
            raise BadInput("a Classifier learns classes or tags.\nFor masks, give cnn_mr.train their folder.")
        if task != "classification" and is_multilabel(y):
            ticks = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
            if not np.isin(ticks, (0, 1)).all():
                raise BadInput("y has a column for each tag, so it must hold only 0 and 1.")
            return cls(tags := np.arange(ticks.shape[1]), list(map(str, tags)), ticks.astype(int))
        if task == "multi-label":
            raise BadInput("for tags, y must have a column of 0 and 1 for each.\nMultiLabelBinarizer makes those.")
        y = column_or_1d(y, warn=True)
        if gaps := [row for row, label in enumerate(y) if _is_missing(label)]:
            raise BadInput(f"y has no label, or NaN, in row {gaps[0]} counted from 0.")
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise BadInput("y has only one class, and a classifier needs two.")
        known = classes.astype(np.int64) if classes.dtype.kind == "f" else classes
        if not _stay_apart(list(map(str, known))):
            known = np.arange(len(classes))
        return cls(classes, list(map(str, known)), known[numbers])

    @property
    def are_tags(self) -> bool:
        return self.given.ndim == 2

    @property
    def task(self) -> str:
        return "multi-label" if self.are_tags else "classification"


def _stay_apart(names: list[str]) -> bool:
    """The readers take `Cat` for `cat`, and `null` for no label. To scikit-learn those are classes like any other."""
    are_plain = all(name.isprintable() and name == class_name(name) and name not in MISSING for name in names)
    return are_plain and len(set(map(loosely, names))) == len(names)


def _is_missing(label: object) -> bool:
    """NaN is not equal to itself, and pandas' NA is neither that nor unequal."""
    return label is None or not isinstance(is_same := label == label, bool | np.bool_) or not is_same
