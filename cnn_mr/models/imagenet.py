"""The names of ImageNet's 1,000 classes."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

COUNT = 1000


@cache
def names() -> tuple[str, ...]:
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


def as_called_by(labels: Iterable[str], classes: tuple[str, ...]) -> tuple[str, ...]:
    """A model's `classes`. ImageNet's are as well known by their numbers, so `labels` may all be those."""
    is_numbered = len(classes) == COUNT and classes == names() and all(map(str.isdecimal, labels))
    return tuple(map(str, range(COUNT))) if is_numbered else classes
