"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Collection, Iterable

_GROUPING_SPACE = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))")
_PLAIN = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_SWAPPED = str.maketrans(",.", ".,")
_WITH_UNIT = re.compile(r"([$€£¥]?) ?([-+]?[0-9][0-9.,]*) ?([%°$€£]?[a-zA-Zµ]{0,5})")
LARGEST = 1e30


class Unclear(ValueError):
    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


def _with_point(text: str) -> float | None:
    if not (_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text)):
        return None
    return number if abs(number := float(text.replace(",", ""))) <= LARGEST else None


def readings(cell: str) -> tuple[float | None, float | None]:
    """With a decimal point, and with a decimal comma."""
    text = _GROUPING_SPACE.sub("", cell).replace("\N{MINUS SIGN}", "-")
    return _with_point(text), _with_point(text.translate(_SWAPPED))


def is_number(cell: str) -> bool:
    return readings(cell) != (None, None)


def without_unit(cells: Collection[str]) -> dict[str, str]:
    """For each cell. Only a unit that all have is taken away, as in `$4.50` or `135 g`."""
    matches = {cell: match for cell in cells if (match := _WITH_UNIT.fullmatch(cell))}
    is_shared = len({match.group(1, 3) for match in matches.values()}) == 1
    return {cell: matches[cell][2] if is_shared and cell in matches else cell for cell in cells}


def numbers_of(cells: Iterable[str], decimal_commas: bool = False) -> dict[str, float]:
    """For each different cell. What 1,234 means is decided by the others, or failing that by `decimal_commas`."""
    found = {cell: readings(number) for cell, number in without_unit(dict.fromkeys(cells)).items()}
    if (cell := next((cell for cell, pair in found.items() if pair == (None, None)), None)) is not None:
        raise Unclear(cell, f"`{cell[:40]}` is not a number.")
    proven = {1 - pair.index(None) for pair in found.values() if None in pair}
    doubtful = [cell for cell, pair in found.items() if None not in pair and pair[0] != pair[1]]
    marks, has_whole = {int("," in cell) for cell in doubtful}, any(point == comma for point, comma in found.values())
    # Where commas are the decimal mark, 1.200 beside 850 is as likely to be thousands.
    if not proven and (marks == {1} if decimal_commas and has_whole else marks == {0} or decimal_commas):
        proven = marks
    if doubtful and len(proven) != 1:
        cell = doubtful[0]
        meanings = "{:g} or {:g}".format(*sorted(filter(None, found[cell])))
        raise Unclear(cell, f"`{cell}` could be {meanings}. Write the column with another number of decimals.")
    mark = min(proven, default=0)
    return {cell: next(one for one in (pair[mark], pair[1 - mark]) if one is not None) for cell, pair in found.items()}
