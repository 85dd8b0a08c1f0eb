"""What a source says a network should learn of each sample, and the column of the table that holds it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cnn_mr.datasets.masks.regions import Legend, Mask, Value
from cnn_mr.datasets.source import DEFAULT_KIND, MAX_CLASSES, Labels, LabelType, Selection
from cnn_mr.errors import Error

TAGS, VALUES, TEXTS, MASKS = "multi-label", "regression", "texts", "segmentation"


class Tags(tuple[str, ...]):
    """The tags that a picture has, in alphabetical order. It lacks all others, except those that are `unknown`.

    A tag that is given as both is present.
    """

    unknown: tuple[str, ...] = ()

    def __new__(cls, present: Iterable[str], unknown: Iterable[str] = ()) -> Self:
        tags = super().__new__(cls, sorted(set(present)))
        if undecided := set(unknown).difference(tags):
            tags.unknown = tuple(sorted(undecided))
        return tags

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.unknown == getattr(other, "unknown", ())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((tuple(self), self.unknown) if self.unknown else tuple(self))

    def __getnewargs__(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return tuple(self), self.unknown

    def __repr__(self) -> str:
        return f"Tags{self.__getnewargs__()}"

    def __str__(self) -> str:
        return ", ".join([*self, *(f"{tag}?" for tag in self.unknown)])


class Numbers(NamedTuple):
    names: tuple[str, ...]
    values: tuple[float, ...]

    def by_name(self) -> dict[str, float]:
        return dict(zip(self.names, self.values, strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{name} {value!r}" for name, value in self.by_name().items())


# A string is a class or a text. A new type of target, such as boxes, is added here and in `sort_key`.
Label = str | Tags | Numbers | Mask | None


def sort_key(label: Label) -> str:
    """Equal for equal labels. It orders a data set's pictures and is hashed into plans, so it must never change."""
    match label:
        case Tags():
            return "\x1f" + "\x1f".join(label) + "".join(f"\x1e{tag}" for tag in label.unknown)
        case Numbers():
            return "\x1f".join(f"{name}\x1e{value!r}" for name, value in label.by_name().items())
        case Mask():
            return label.origin
    return label or ""


@dataclass(frozen=True)
class Targets:
    """Sample i has the label `distinct[numbers[i]]`, whose type the task's `kind` decides.

    `label_type` is what classes or tags were before they became names. A source with a column for each tag has those
    as its `tag_columns`, and says nothing of any other tag. One that lists a picture's tags has none.
    A source of masks may have a `legend`.
    """

    kind: str
    distinct: Sequence[Any]
    numbers: Labels
    label_type: LabelType = "str"
    tag_columns: tuple[str, ...] = ()
    legend: Legend | None = None

    @classmethod
    def of(cls, kind: str, labels: Iterable[Label], label_type: LabelType = "str") -> "Targets":
        distinct: list[Label] = []
        seen: dict[str, int] = {}

        def number_of(label: Label) -> int:
            if (number := seen.setdefault(sort_key(label), len(seen))) == len(distinct):
                distinct.append(label)
            return number

        return cls(kind, distinct, np.fromiter(map(number_of, labels), np.int32), label_type)

    @classmethod
    def none(cls, count: int) -> "Targets":
        return cls.of(DEFAULT_KIND, [None]).repeated(count)

    @classmethod
    def joined(cls, columns: Sequence["Targets"]) -> "Targets":
        """Labels go by name, so a split that lacks a class does not shift the others."""
        kinds = {column.kind for column in columns if column.has_labels} or {DEFAULT_KIND}
        if len(kinds) > 1 and MASKS in kinds:
            raise Error("one source has masks and the other has none.\nGive both the same kind of label.")
        if len(kinds) > 1:
            raise Error("one source has a column `text` and the other has classes.\nGive both the same kind of label.")
        types = {column.label_type for column in columns}
        tags = sorted(set().union(*(column.tags for column in columns)))
        labels = (label for column in columns for label in column.distinct_among(tags))
        starts = np.cumsum([0, *(len(column.distinct) for column in columns)])
        rows = np.concatenate([start + column.numbers for start, column in zip(starts, columns, strict=False)])
        joined = cls.of(kinds.pop(), labels, types.pop() if len(types) == 1 else "str")[rows]
        joined = replace(joined, legend=_joined_legend(columns))
        return replace(joined, tag_columns=tuple(tags) if all(column.tag_columns for column in columns) else ())

    @property
    def tags(self) -> set[str]:
        """All that it speaks of."""
        return set(self.tag_columns).union(*(label + label.unknown for label in self.distinct if type(label) is Tags))

    def distinct_among(self, tags: Iterable[str]) -> Sequence[Any]:
        """Its labels, where those of the `tags` that it has no column for are unknown."""
        if not (self.tag_columns and (lacking := set(tags).difference(self.tag_columns))):
            return self.distinct
        return [None if label is None else Tags(label, lacking.union(label.unknown)) for label in self.distinct]

    def __getitem__(self, rows: Selection) -> "Targets":
        """It keeps only the labels that those rows have."""
        used, numbers = np.unique(self.numbers[rows], return_inverse=True)
        return replace(self, distinct=[self.distinct[number] for number in used], numbers=numbers.astype(np.int32))

    def __iter__(self) -> Iterator[Any]:
        return map(self.distinct.__getitem__, self.numbers.tolist())

    def repeated(self, count: int) -> "Targets":
        return replace(self, numbers=np.repeat(self.numbers, count))

    def at(self, row: int) -> Any:
        return self.distinct[self.numbers[row]]

    @property
    def has_labels(self) -> bool:
        return any(label is not None for label in self.distinct)

    def ranks(self, order: Sequence[Any]) -> Labels:
        """Each sample's place among the different labels, when those are sorted by their keys in `order`."""
        return np.argsort(sorted(range(len(order)), key=order.__getitem__)).astype(np.int32)[self.numbers]


def _joined_legend(columns: Sequence[Targets]) -> Legend | None:
    """Mask files that come with no legend take that of the others, if it has values or only two classes."""
    legend = one_legend([column.legend for column in columns if column.legend])
    masks = (label for column in columns if not column.legend for label in column.distinct if type(label) is Mask)
    if legend and not legend.values and legend.names[2:] and (mask := next(masks, None)):
        raise Error(
            f"{legend.origin} names its classes, but nothing says which of them the values of {mask.origin} are.\n"
            "Put a classes.txt beside that mask's folder."
        )
    return legend


def one_legend(legends: Sequence[Legend]) -> Legend | None:
    """Classes go by name, in the order in which they first come. Mask files must agree on their values."""
    if not legends:
        return None
    of_files = [legend for legend in legends if legend.values]
    by_name, by_value = dict[str, tuple[Value, str]](), dict[Value, tuple[str, str]]()
    for names, values, origin in of_files:
        for name, value in zip(names, values, strict=True):
            first, other = by_name.setdefault(name, (value, origin)), by_value.setdefault(value, (name, origin))
            if first[0] != value or other[0] != name:
                raise Error(
                    f"{(first if first[0] != value else other)[1]} and {origin} disagree about the value of `{name}`.\n"
                    "Give each class one value in all the masks."
                )
    names = tuple(dict.fromkeys([*by_name, *(name for legend in legends for name in legend.names)]))
    if of_files and (lacking := names[len(by_name) :]):
        origin = next(legend.origin for legend in legends if lacking[0] in legend.names)
        raise Error(f"{origin} has the class `{lacking[0]}`, which {of_files[0].origin} lacks.\nAdd it there.")
    return Legend(names, tuple(by_value), (of_files or legends)[0].origin)


class StoredLabels(NamedTuple):
    """What a task makes of a table's targets. All but the `labels` are as in the manifest."""

    labels: Labels
    classes: tuple[str, ...]
    units: tuple[tuple[float, float], ...] = ()
    steps: int = 1
    tag_columns: tuple[str, ...] = ()


def alphabet_of(texts: Sequence[str], origin: object) -> tuple[str, ...]:
    alphabet = tuple(sorted(set().union(*texts)))
    if len(alphabet) > MAX_CLASSES:
        raise Error(f"{origin} has {len(alphabet):,} different characters, past the limit of {MAX_CLASSES:,}.")
    return alphabet


def numbered(text: str, alphabet: Sequence[str]) -> Labels:
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return np.searchsorted(np.array(list(map(ord, alphabet)), "<u4"), codes).astype(np.int32)
