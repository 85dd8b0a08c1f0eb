"""The types, limits and names of splits and classes that sources and data sets share."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cnn_mr.errors import Error

MAX_SAMPLES = 100_000_000
MAX_IMAGE_VALUES = 2**24
MAX_CLASSES = 10_000
# The task, unless a source says that its labels are something else.
DEFAULT_KIND = "classes"

Images = NDArray[np.uint8]
# Classes' numbers as int32. A sample may have a row of them, or of float64 values.
Labels = NDArray[Any]
Rows = NDArray[np.intp]
# Some of a table's rows.
Selection = Rows | NDArray[np.bool_] | slice
LabelType = Literal["str", "int", "bool"]

_SPLIT_WORDS = {
    "train": ("train", "training", "trainset", "trainlist", "trainval"),
    "validation": ("val", "valid", "validation", "vallist", "dev"),
    "test": ("test", "testing", "testset", "testlist", "t10k", "eval"),
}


def words(name: str) -> list[str]:
    return re.findall(r"t10k|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """The split that a name such as `val`, `x_test` or `Training Set` speaks of."""
    found = [split for word in words(name) for split, known in _SPLIT_WORDS.items() if word in known]
    if set(found) == {"train", "validation"} and "/" not in name:
        return "train"  # As in `train_val`.
    return found[-1] if found else None


def is_only_a_split(name: str) -> bool:
    """As `val` and `Test Set` are, and `test tube` is not."""
    said = [word for word in words(name) if word not in ("set", "data", "split", "images", "public", "private")]
    return len(said) == 1 and bool(split_named(said[0]))


def choose_split(splits: Collection[str], wanted: str | None, origin: object) -> str:
    """By default the one that training has seen least of."""
    if wanted is None:
        return next(split for split in reversed(_SPLIT_WORDS) if split in splits)
    wanted = split_named(wanted) or wanted
    if wanted not in splits:
        raise Error(f"{origin} has no {wanted} split.\nChoose --split from: {', '.join(splits)}.")
    return wanted


def shared_levels(paths: Iterable[Sequence[str]]) -> int:
    """How many folders they all begin with."""
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))


def natural_order(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,99})", name))], name


def class_name(text: str) -> str:
    """A Mac's file system spells accents in another way than its keyboard does."""
    return unicodedata.normalize("NFC", text).strip()
