"""Cells that hold several tags."""

import re
from collections import Counter
from collections.abc import Collection

from cnn_mr.datasets.labels import Tags
from cnn_mr.datasets.readers.labels.sheet import MISSING
from cnn_mr.datasets.source import class_name

_COMMAS = "[,|\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]"
_JOINERS = r"(?<=\w) ?[+/&] ?(?=\w)"
_ONES, _ZEROS, _MINUS_ONES = {"1", "1.0", "true"}, {"0", "0.0", "false"}, {"-1", "-1.0"}
# As pandas writes a list or a tuple, and Label Studio several choices.
_BRACKETED = re.compile(r"""(?:\{"choices": ?)?(?:\[|\((?=['")]))(.*)[\])]\}?""")
_QUOTED_LIST = re.compile(r"""(\{"choices": ?)?[\[(]['"]""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)["]""")


def separated(cells: Collection[str], known: Collection[str] = (), have_spaces: bool = False) -> dict[str, list[str]]:
    """Each different cell's tags. Spaces separate them only if nothing else does, and none of the `known` has one."""
    separator, marks = _separator(cells), set(known)
    if separator == r"\s+" and (have_spaces or any(" " in tag for tag in known) or any(map(_QUOTED_LIST.match, cells))):
        separator = _COMMAS
    return {cell: [cell] if cell in marks else _tags(cell, separator) for cell in set(cells)}


def meanings(cells: dict[str, list[str]]) -> dict[str, Tags | None]:
    """If every cell is as long a row of 0 and 1, its tags are the places of the ones. −1 beside 0 is unknown."""
    lengths, marks = set(map(len, cells.values())), {mark.lower() for row in cells.values() for mark in row}
    if len(lengths) > 1 or lengths <= {0, 1} or not marks <= _ONES | _ZEROS | _MINUS_ONES:
        return {cell: None if cell and (cell in MISSING or cell == "?") else Tags(row) for cell, row in cells.items()}

    def places(row: list[str], wanted: set[str]) -> list[str]:
        return [str(place) for place, mark in enumerate(row) if mark.lower() in wanted]

    unknown = _MINUS_ONES if marks & _ZEROS else set()
    return {cell: Tags(places(row, _ONES), places(row, unknown)) for cell, row in cells.items()}


def _separator(cells: Collection[str]) -> str:
    """`T-shirt/top` and `A+` are one tag, so such marks count only if most of the parts recur."""
    for marks in (_COMMAS, ";"):
        if any(re.search(marks, cell) for cell in cells):
            return marks
    parts = Counter(part for cell in cells for part in set(re.split(_JOINERS, cell)))
    joined = {part for cell in cells if re.search(_JOINERS, cell) for part in re.split(_JOINERS, cell)}
    return _JOINERS if 2 * sum(parts[part] > 1 for part in joined) > len(joined) else r"\s+"


def _tags(cell: str, separator: str) -> list[str]:
    if inner := _BRACKETED.fullmatch(cell):
        tags = list(map("".join, _QUOTED.findall(inner[1]))) or re.split(separator, inner[1])
    else:
        tags = re.split(separator, cell)
    return list(filter(None, map(class_name, tags)))


def look_like_tags(labels: Collection[str], are_called_so: bool) -> bool:
    """Of different labels. Names of several words share few of them, and tags come in many combinations.

    Names such as `fresh apple` and `rotten pear` do too, but they all have as many words.
    """
    if any(map(_QUOTED_LIST.match, labels)):
        return True
    sets = [set(tags) for tags in separated(labels).values()]
    counts, several = Counter(tag for tags in sets for tag in tags), [tags for tags in sets if len(tags) > 1]
    alone = {tag for tags in sets if len(tags) == 1 for tag in tags}
    if _separator(labels) != r"\s+" and several and 2 * sum(count > 1 for count in counts.values()) >= len(counts):
        return True
    if several and (are_called_so or any("|" in label for label in labels) or all(map(str.isdecimal, counts))):
        return True
    are_combined = len(sets) > len(counts) or 2 * sum(tags <= alone for tags in several) >= len(several)
    return bool(several) and len(set(map(len, sets))) > 1 and are_combined
