"""Columns that say yes or no: one for each class, or for each tag."""

import logging
from collections.abc import Iterator, Sequence

from cnn_mr.datasets.labels import Tags
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet, is_tick, listed, tick_in
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# Roboflow's column for pictures that nobody has labelled.
_UNLABELLED = "Unlabeled"


def one_hot(sheet: Sheet, columns: Sequence[Column], names: Sequence[str]) -> Iterator[str | None]:
    if not all(column.is_mostly_ticks for column in columns):
        raise Error(
            f"{sheet.origin} has several labels for an image ({listed(columns)}), and they are not one-hot.\n"
            "Pass --task regression for numbers, or --task multi-label for tags."
        )
    advice = "If they are tags, pass --task multi-label."
    rows = _ticked(sheet, columns, names)
    for row, ticked in enumerate(rows):
        if len(ticked) > 1:
            raise sheet.error(row, f"{len(ticked)} columns are set, so they are not one-hot.\n{advice}")
    # Tags that happen never to meet would otherwise lose these rows to --skip-bad.
    if 10 * rows.count([]) > len(rows) and any(tick_in(column.cells[rows.index([])]) == 0 for column in columns):
        raise sheet.error(rows.index([]), f"0 columns are set, so they are not one-hot.\n{advice}")
    return (None if ticked in ([], [_UNLABELLED]) else ticked[0] for ticked in rows)


def tags(sheet: Sheet, columns: Sequence[Column], names: Sequence[str]) -> Iterator[Tags | None]:
    """−1 means no unless the table has 0 for that, and an empty cell unless its column has another way to say it."""
    present, spellings = _ticked(sheet, columns, names), [set(column.cells) for column in columns]
    no = 0 if any(tick_in(cell) == 0 for cells in spellings for cell in cells) else -1
    unknown, marks = [list[str]() for _ in present], set[str]()
    for name, column, cells in zip(names, columns, spellings, strict=True):
        undecided = {cell for cell in cells if tick_in(cell) not in (1, no)}
        if not any(tick_in(cell) == no for cell in cells):
            undecided.discard("")
        marks |= undecided
        for row in (row for row, cell in enumerate(column.cells) if cell in undecided):
            unknown[row].append(name)
    if marks:
        shown = " or ".join(f"`{mark}`" if mark else "empty" for mark in sorted(marks, reverse=True))
        count = f"{sum(map(len, unknown)):,}"
        log.info("In %s cells that are %s, the tag is unknown. Those are neither learnt nor scored.", count, shown)
    return (None if pair[0] == [_UNLABELLED] else Tags(*pair) for pair in zip(present, unknown, strict=True))


def _ticked(sheet: Sheet, columns: Sequence[Column], names: Sequence[str]) -> list[list[str]]:
    for column in columns:
        if not column.ticks:
            row = next((row for row, cell in enumerate(column.cells) if not is_tick(cell)), 0)
            raise sheet.error(row, f"{column} should be 0 or 1, not `{column.cells[row][:40]}`.")
    rows = zip(*(column.ticks or () for column in columns), strict=True)
    return [[name for name, is_set in zip(names, row, strict=True) if is_set] for row in rows]
