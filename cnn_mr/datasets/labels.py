"""A source gives each sample one string for its label. These spell a set of tags, or named values, as one."""

from collections.abc import Iterable, Mapping

TAGS, VALUES = "multi-label", "regression"

# ASCII's separators of units and of records, which no table's cell has.
BETWEEN, _NAMED = "\x1f", "\x1e"


def as_tags(tags: Iterable[str]) -> str:
    """Even with none it is not empty, which would mean that the label is missing."""
    return BETWEEN + BETWEEN.join(sorted(set(tags)))


def tags_in(label: str) -> list[str]:
    return list(filter(None, label.split(BETWEEN)))


def as_values(values: Mapping[str, float]) -> str:
    return BETWEEN.join(f"{name}{_NAMED}{value!r}" for name, value in values.items())


def values_in(label: str) -> dict[str, float]:
    return {name: float(value) for name, _, value in (own.rpartition(_NAMED) for own in label.split(BETWEEN))}


def readable(label: str) -> str:
    return ", ".join(tags_in(label)).replace(_NAMED, " ")
