"""What every reader of users' files produces."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

MAX_SAMPLES = 100_000_000
MAX_IMAGE_VALUES = 2**24
MAX_CLASSES = 10_000
# The task, unless a source says that its labels are something else.
DEFAULT_KIND = "classes"

Images = NDArray[np.uint8]
# Classes' numbers as int32. A sample may have a row of them, or of float64 values.
Labels = NDArray[Any]
Rows = NDArray[np.intp]
LabelType = Literal["str", "int", "bool"]

_SPLIT_WORDS = {
    "train": ("train", "training", "trainset"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "testset", "t10k"),
}


@dataclass(frozen=True)
class Samples:
    """Images of one shape. `images()` yields [sample][channel][row][column] blocks in order.

    `labels` index `classes`, which is empty if the source has no labels. `names` are the files they once were.
    `kind` names the task that the labels are for. Those of a data set keep their `identities`.
    `label_type` is what the labels were before they became the names of classes or tags.
    """

    origin: str
    shape: Shape
    classes: tuple[str, ...]
    labels: Labels
    images: Callable[[], Iterator[Images]]
    names: Sequence[str] = ()
    prepared: bool = False
    kind: str = DEFAULT_KIND
    identities: NDArray[np.uint64] | None = None
    label_type: LabelType = "str"


class Picture(NamedTuple):
    """An image file that has yet to be decoded. `name` is its place in the source, and `label` may be empty.

    The driver holds one for each picture, so its `file` is a string, which takes a third of a `Path`'s memory.
    `group` is the identity of its patient or site, and `identity` its own, if a data set has kept it. Else they are 0.
    """

    label: str
    name: str
    file: str
    kind: str = DEFAULT_KIND
    prepared: bool = False
    group: int = 0
    identity: int = 0

    @property
    def path(self) -> Path:
        return Path(self.file)


# By split: `train`, `validation` or `test`.
Source = dict[str, Samples | list[Picture]]


def first_of(samples: Samples | list[Picture]) -> Samples | Picture:
    """What tells a split's `kind`, and whether it comes from a data set that was `prepared`."""
    return samples if isinstance(samples, Samples) else samples[0]


def has_labels(samples: Samples | list[Picture]) -> bool:
    return bool(samples.classes if isinstance(samples, Samples) else samples[0].label)


def kind_of(source: Source) -> str:
    kinds = {first_of(samples).kind for samples in source.values()}
    if len(kinds) > 1:
        raise Error("one source has a column `text` and the other has classes.\nGive both the same kind of label.")
    return kinds.pop()


def words(name: str) -> list[str]:
    return re.findall(r"t10k|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """The split that a name such as `val`, `x_test` or `Training Set` speaks of."""
    found = [split for word in words(name) for split, known in _SPLIT_WORDS.items() if word in known]
    if set(found) == {"train", "validation"} and "/" not in name:
        return "train"  # As in `train_val`.
    return found[-1] if found else None


def choose_split(splits: Collection[str], wanted: str | None, origin: object) -> str:
    """By default the one that training has seen least of."""
    if wanted is None:
        return next(split for split in reversed(_SPLIT_WORDS) if split in splits)
    wanted = split_named(wanted) or wanted
    if wanted not in splits:
        raise Error(f"{origin} has no {wanted} split.\nChoose --split from: {', '.join(splits)}.")
    return wanted


def natural_order(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,99})", name))], name


def class_name(text: str) -> str:
    """A Mac's file system spells accents in another way than its keyboard does."""
    return unicodedata.normalize("NFC", text).strip()
