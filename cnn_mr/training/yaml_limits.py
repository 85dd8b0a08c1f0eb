"""Refuses YAML that would take too long to load or to walk through. A few nested aliases can stand for terabytes."""

from contextlib import suppress

import yaml

from cnn_mr.errors import Error

MAX_VALUES, MAX_CHARACTERS, MAX_DEPTH = 200_000, 2**21, 32
# Python cannot print a number that is much longer.
MAX_SCALAR = 2000

# libyaml is ten times as fast, but PyYAML may have been built without it.
SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def check_yaml(content: bytes | str, origin: object, max_scalar: int = MAX_SCALAR) -> None:
    """An alias counts as all that it stands for. Faults of syntax are left for the loader to report."""
    values, characters, deepest = 0, 0, 0
    # For each open collection: its anchor, and the three figures above as it began.
    opened: list[tuple[str | None, int, int, int]] = []
    anchored: dict[str | None, tuple[int, int, int]] = {}

    def refusal(problem: str) -> Error:
        line = f", line {event.start_mark.line + 1}" if event.start_mark else ""
        return Error(f"{origin}{line} {problem}.")

    with suppress(yaml.YAMLError, UnicodeError):
        for event in yaml.parse(content, SafeLoader):
            added = 0, 0, 0
            if isinstance(event, yaml.ScalarEvent):
                if len(event.value) > max_scalar:
                    raise refusal(f"has a value past the limit of {max_scalar:,} characters")
                anchored[event.anchor] = added = 1, len(event.value), 0
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, *_ in opened):
                    raise refusal("has an alias that contains itself")
                added = anchored.get(event.anchor, added)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values, characters, deepest))
                added, deepest = (1, 0, 0), 0
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, values_before, characters_before, deepest_before = opened.pop()
                anchored[anchor] = values - values_before, characters - characters_before, deepest - len(opened)
                deepest = max(deepest, deepest_before)
            values, characters, deepest = values + added[0], characters + added[1], max(deepest, len(opened) + added[2])
            if deepest > MAX_DEPTH:
                raise refusal(f"is not valid YAML: it is nested past the limit of {MAX_DEPTH} levels")
            if values > MAX_VALUES or characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
                raise refusal(f"is past the limit of {limit}, with any aliases spelt out")
