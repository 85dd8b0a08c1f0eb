"""Refuses to take labels for classes if they look like tags or quantities. Only the user can say which they are."""

from collections.abc import Sequence
from contextlib import suppress

from cnn_mr.datasets.readers.labels import numbers, tags
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, Column
from cnn_mr.datasets.source import words
from cnn_mr.errors import Error

# Fewer different whole numbers than these pass for classes: usually, and where more speaks against it.
MANY_NUMBERS, SOME_NUMBERS = 20, 6
_ID_WORDS = {"id", "idx", "code", "class", "category", "digit"}
_QUANTITY_WORDS = {"age", "count", "price", "weight", "height", "width", "length", "area", "angle", "distance"}
_QUANTITY_WORDS |= {"temperature", "speed", "percent", "amount", "year", "score", "value", "calories", "mass"}


def require_classes(origin: object, column: Column, labels: Sequence[str]) -> None:
    """`labels` are the column's different ones."""
    if _are_quantities(column, _numbers_in(labels)):
        raise _refusal(origin, labels, labels[len(labels) // 2], "quantities", "regression")
    if tags.look_like_tags(labels, column.is_named(["tags"])):
        raise _refusal(origin, labels, max(labels, key=len), "sets of tags", "multi-label")


def require_class_folders(origin: object, names: Sequence[str]) -> None:
    """Folders are often numbered with gaps, or named in words that they share, so only fractions are doubted."""
    if not all(value.is_integer() for value in _numbers_in(names)):
        raise _refusal(origin, names, names[len(names) // 2], "quantities", "regression")


def _refusal(origin: object, labels: Sequence[str], example: str, looks: str, task: str) -> Error:
    return Error(
        f"{origin} has labels that look like {looks}, such as `{example[:60]}`.\n"
        f"Pass --task {task}, or --task classification to learn them as {len(labels):,} classes."
    )


def _numbers_in(labels: Sequence[str]) -> list[float]:
    """None at all, unless nearly all are numbers, which may share a unit."""
    plain = numbers.without_unit(labels).values() if len(labels) >= SOME_NUMBERS else labels
    cells = list(filter(numbers.is_number, plain))
    if 10 * len(cells) < 9 * len(labels):
        return []
    with suppress(numbers.Unclear):
        return list(numbers.numbers_of(cells, decimal_commas=True).values())
    return [number for cell in cells for number in numbers.readings(cell)[:1] if number is not None]


def _are_quantities(column: Column, values: Sequence[float]) -> bool:
    """Classes are numbered from 0 or 1 with few gaps, unless their column says that they are ids."""
    if not all(value.is_integer() for value in values):
        return True
    said, count = set(words(column.title or "")), len(set(values))
    if count < SOME_NUMBERS or said & _ID_WORDS:
        return False
    has_gaps = min(values) < 0 or max(values) > 1.5 * count
    if said & _QUANTITY_WORDS or (has_gaps and len(column.cells) < 3 * count):
        return True
    return count >= MANY_NUMBERS and (has_gaps or min(values) > 2 or bool(said and said.isdisjoint(LABEL_NAMES)))
