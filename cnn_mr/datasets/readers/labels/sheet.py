"""What a table, a Parquet file or a pattern in file names says of each picture, as columns of text."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

from cnn_mr.datasets.readers.labels.numbers import readings
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import class_name, is_only_a_split, split_named, words
from cnn_mr.errors import Error

LABEL_NAMES = ("label", "labels", "class", "classname", "labelname", "category", "target", "y", "digit")
TEXT_NAMES = ("text", "transcription")
SPLIT_NAMES = ("split", "set", "subset", "dataset", "partition", "usage")
# As fastai and others mark a split.
SPLIT_MARKS = ("isvalid", "isval", "isvalidation", "istest", "istrain", "istraining", "istrainingimage")
ROW_NUMBER_NAMES = ("", "id", "index", "idx", "unnamed", "row", "no", "imageid", "indexlevel")
# How R, pandas, databases and spreadsheets write that there is no value.
MISSING = {"", "<NA>", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}
# These may also be classes, if the user says so.
MAYBE_MISSING = {"NA", "N/A", "n/a"}
MISSING |= MAYBE_MISSING | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}

# What a column holds is judged by this many of its cells.
SURVEYED = 1000
_MOST_SPELLINGS = 20
_WORDS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)


def is_undecided(cell: str) -> bool:
    return cell in MISSING or cell.lower() in ("?", "u", "unknown", "uncertain")


def tick_in(cell: str) -> float | None:
    point, comma = (_WORDS[cell.lower()], None) if cell.lower() in _WORDS else readings(cell)
    return comma if point is None else point


def is_tick(cell: str) -> bool:
    return is_undecided(cell) or tick_in(cell) in (-1, 0, 1)


@dataclass(eq=False)
class Column:
    """Its cells are read when they are first needed. In a table with no header it has no `title`."""

    title: str | None
    number: int
    read: Callable[[], Sequence[Any]]
    has_lists: bool = False

    @cached_property
    def cells(self) -> Sequence[str]:
        return list(map(str, self.lists)) if self.has_lists else self.read()

    @cached_property
    def lists(self) -> list[list[str]]:
        """If it `has_lists`. A cell that is none is a list of one, unless it is empty."""
        return [cell if isinstance(cell, list) else [cell] if cell else [] for cell in self.read()]

    def parts(self) -> list["Column"]:
        """Itself, or a column for each place in its lists."""
        if not self.has_lists:
            return [self]
        places = enumerate(zip_longest(*self.lists, fillvalue=""), 1)
        return [Column(self.title and f"{self.title}_{n}", self.number, partial(list, cells)) for n, cells in places]

    def __str__(self) -> str:
        return f"`{self.title}`" if self.title else f"column {self.number}"

    @property
    def name(self) -> str:
        return class_name(self.title or "") or f"column {self.number}"

    def is_named(self, names: Collection[str]) -> bool:
        return self.title is not None and bool(columns_named([self.title], names))

    @cached_property
    def ticks(self) -> list[bool] | None:
        """Which cells say yes, if all the others say no or are undecided."""
        if len(distinct := set(self.cells)) > _MOST_SPELLINGS or not all(map(is_tick, distinct)):
            return None
        ticked = {cell for cell in distinct if tick_in(cell) == 1}
        return [cell in ticked for cell in self.cells]

    @property
    def is_mostly_ticks(self) -> bool:
        """So that a slip in it, or one more mark beside yes and no, is reported as one."""
        cells = list(filter(None, self.cells[:SURVEYED]))
        if (
            len(marks := set(cells)) == 3
            and {0, 1} < set(map(tick_in, marks))
            and not any(map(str.isdecimal, marks - {"0", "1"}))
        ):
            return True
        return 10 * sum(map(is_tick, cells)) >= 9 * len(cells)


@dataclass(frozen=True)
class Sheet:
    """`place` names a row in a message, and `files` is the column of pictures.

    With `decimal_commas`, 1,234 is a little over one.
    """

    origin: object
    columns: Sequence[Column]
    place: Callable[[int], object]
    files: Column | None = None
    decimal_commas: bool = False

    def error(self, row: int, problem: str) -> Error:
        return Error(f"{self.place(row)}: {problem}")

    def called(self, given: str, flag: str) -> Column:
        """Columns that could be no label may be missing, but they count."""
        number = number_of(given, self._header, self.origin, flag) + 1
        if column := next((column for column in self.columns if column.number == number), None):
            return column
        raise Error(f"{self.origin} has no labels or groups in column {number}, which {flag} names.")

    @property
    def _header(self) -> list[str]:
        titles = {column.number: column.title or "" for column in self.columns}
        return [titles.get(number + 1, "") for number in range(max(titles, default=0))]

    def split_column(self, reading: Reading) -> Column | None:
        """`dataset` or `usage` may mean something else, so those must name a split somewhere.

        Any other column must mostly name splits, or mark a split, and leave a column for the labels.
        """
        taken = [place_of(given, self._header) for given in (*reading.label_column, reading.group_column) if given]
        free = [column for column in self.columns if column is not self.files and column.number - 1 not in taken]
        for column in (column for column in free if column.is_named(SPLIT_NAMES)):
            if column.is_named(("split", "partition")) or any(map(split_named, set(column.cells))):
                return column
        unnamed = (column for column in free if not column.is_named(LABEL_NAMES))
        return next(
            (column for column in unnamed if _names_splits(column) or (free[1:] and marked_splits(column))), None
        )

    def unassigned(self, reading: Reading) -> list[Column]:
        """The columns that hold neither the pictures, nor their groups, nor their splits."""
        group = place_of(reading.group_column, self._header) if reading.group_column else None
        assigned = self.files, self.split_column(reading)
        return [column for column in self.columns if column not in assigned and column.number - 1 != group]


def _names_splits(column: Column) -> bool:
    """`train` alone may be a vehicle."""
    counts = Counter(column.cells)
    named = list(filter(is_only_a_split, counts)) if len(counts) <= _MOST_SPELLINGS else []
    return len(set(map(split_named, named))) > 1 and 2 * sum(map(counts.__getitem__, named)) > len(column.cells)


def marked_splits(column: Column) -> list[str] | None:
    """By a column such as `is_valid`. If most pictures are valid, that word has its other meaning."""
    if not (column.is_named(SPLIT_MARKS) and (ticks := column.ticks)):
        return None
    marked = split_named(column.name.lower().removeprefix("is")) or "train"
    if marked == "validation" and 2 * sum(ticks) > len(ticks):
        return None
    other = "test" if marked == "train" else "train"
    return [marked if is_ticked else other for is_ticked in ticks]


def place_of(given: str, header: Sequence[str]) -> int | None:
    """That of the column with this name, in any case if none is exact, or with this number from 1."""
    for spelt in (class_name, lambda text: class_name(text).casefold()):
        if spelt(given) in (titles := list(map(spelt, header))):
            return titles.index(spelt(given))
    return int(given) - 1 if given.isdecimal() and len(given) < 10 and 1 <= int(given) <= len(header) else None


def number_of(given: str, header: Sequence[str], origin: object, flag: str) -> int:
    if (number := place_of(given, header)) is not None:
        return number
    titles = listed([f"`{title}`" for title in header if title], 12)
    advice = f"It has {titles}." if titles else f"It has no header, so give a number from 1 to {len(header)}."
    raise Error(f"{origin} has no column `{given}` for {flag}.\n{advice}")


def columns_named(header: Sequence[str], names: Collection[str]) -> list[int]:
    """Case, spaces and punctuation aside."""
    return [number for number, cell in enumerate(header) if "".join(words(cell)) in names and not cell.isdigit()]


def counts_up(cells: Sequence[str]) -> bool:
    return any(list(cells) == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def listed(items: Sequence[object], most: int = 6) -> str:
    return ", ".join(map(str, items if len(items) <= most else [*items[:most], "…"]))


def left_out(items: Sequence[str], noun: str, why: str) -> Iterator[str]:
    """A note, if there are any."""
    if items:
        yield f"Leaving out {len(items):,} {noun if len(items) == 1 else f'{noun}s'} {why}: {listed(items, 3)}"
