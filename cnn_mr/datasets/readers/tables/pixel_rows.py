"""A table with a square grey image in each row, as in Kaggle's MNIST: label,pixel0,pixel1,…"""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.arrays import OnDisk, as_samples
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, ROW_NUMBER_NAMES, SPLIT_NAMES, columns_named, number_of
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.table import Row, Table
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error, os_errors

log = logging.getLogger(__name__)

LEAST_PIXELS = 16
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_NO_VALUE = re.compile(r"nan|n/?a|null|-?inf(inity)?|#[a-z0-9/]+[!?]?", re.IGNORECASE)


def applies(table: Table) -> bool:
    return any(map(_is_numeric, table.head))


def may_name_pictures(table: Table) -> bool:
    """Whether it is worth a search for them."""
    if any("pixel" in cell.lower() for row in table.head[:5] for cell in row.cells):
        return False
    has_ids = len({row.at(0) for row in table.head}) == len(table.head)
    return has_ids or any(is_picture(cell) for row in table.head for cell in row.cells)


def _is_numeric(row: Row) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells) >= max(LEAST_PIXELS, len(row.cells) // 2)


def read(table: Table, origin: str, source: Source) -> Samples:
    reading = source.reading
    header, sample = _header(table)
    if reading.flags("group_column", "label_pattern") or len(reading.label_column) > 1:
        raise Error(f"{table.path} is a table of pixels, which has one column of labels, and no groups or names.")
    if reading.needs_labels and (splits := columns_named(header, SPLIT_NAMES)):
        raise Error(
            f"{table.path} has a column `{header[splits[0]]}`, but a table of pixels is one split.\n"
            "Remove the column, and give the test rows in a second file with --test."
        )
    width = len(header) or Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    label, pixels = _columns(table, header, [row for row in sample if len(row.cells) == width], width, reading)
    # The values wait in a file, since only the whole table tells whether they run to 1 or to 255.
    path, labels, pick = source.workspace.folder(origin) / "pixels", [], itemgetter(*pixels)
    with os_errors(f"write to {path.parent.parent}"), path.open("wb") as file:
        for row in table.body(header, sample[0].line):
            if len(row.cells) != width:
                raise table.error(
                    row.line, f"there are {len(row.cells):,} values, but the table has {width:,} columns."
                )
            file.write(_values(table, row, pick(row.cells)).data)
            labels.append("" if label is None else _label(table, row, label, reading))
    words = {cell for cell in set(labels) if not _NUMBER.fullmatch(cell)}
    if not reading.needs_labels and words and all(not word or _NO_VALUE.fullmatch(word) for word in words):
        label = None
    if label is not None and words and all(map(_NO_VALUE.fullmatch, words)):
        row = next(row for row in table.body(header, sample[0].line) if row.cells[label] in words)
        raise table.error(row.line, f"the label is missing: `{row.cells[label]}` stands among numbers.")
    given = None if label is None else np.array(labels, object)
    images = OnDisk(partial(np.memmap, path, np.float32, "r", shape=(len(labels), len(pixels))))
    return as_samples(images, given, origin, reading=reading)


def _header(table: Table) -> tuple[list[str], list[Row]]:
    """The header if there is one, and the first samples. Above them is a title."""
    first = next(number for number, row in enumerate(table.head) if _is_numeric(row))
    rows = table.head[first:]
    if _counts_up(rows[0].cells):  # pandas names its columns 0, 1, 2, …
        if len(rows) == 1:
            raise Error(f"{table.path} has a header, but no images.")
        return rows[0].cells, rows[1:]
    for number in reversed(range(first)):
        if sum(map(bool, table.head[number].cells)) >= LEAST_PIXELS:
            return table.head[number].cells, table.head[number + 1 :]
    # A few numbers and nothing else are a sample that was cut short.
    while first and len(above := table.head[first - 1].cells) > 2 and all(map(_NUMBER.fullmatch, above)):
        first -= 1
    return [], table.head[first:]


def _counts_up(cells: list[str]) -> bool:
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    return len(numbers) >= LEAST_PIXELS and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _columns(
    table: Table, header: list[str], sample: list[Row], width: int, reading: Reading
) -> tuple[int | None, list[int]]:
    """The label's column, if there is one, and the pixels' in reading order."""
    named = columns_named(header, ["label"]) or columns_named(header, LABEL_NAMES)
    if reading.label_column:
        named = [number_of(reading.label_column[0], header or [""] * width, table.path, "--label-column")]
    pixels = pixel_columns(header, named) if header else [column for column in range(width) if column not in named]
    others = named or sorted(set(range(width)) - {*pixels, *columns_named(header, ROW_NUMBER_NAMES)})
    if not others and _is_square(len(pixels) - 1):
        others = [pixels.pop(_unnamed_label(table, sample, pixels))]
    if len(others) > 1:
        raise Error(
            f"{table.path} has several columns that could be the label.\nName the right one with --label-column."
        )
    if not _is_square(len(pixels)):
        raise Error(
            f"{table.path} has {len(pixels):,} columns of numbers, which is not a square grey image and its label.\n"
            "Remove other columns, or save other shapes as .npz."
        )
    return (others[0] if others else None), pixels


def pixel_columns(header: list[str], labels: Collection[int]) -> list[int]:
    """In reading order. Pixels' names differ only in their numbers."""
    patterns = [re.sub(r"[0-9]+", "#", cell.lower()) for cell in header]
    usual = Counter(patterns).most_common(1)[0][0]
    pixels = [column for column, pattern in enumerate(patterns) if pattern == usual and column not in labels]
    return sorted(pixels, key=lambda column: [int(digits) for digits in re.findall(r"[0-9]{1,9}", header[column])])


def _is_square(count: int) -> bool:
    return count >= LEAST_PIXELS and math.isqrt(count) ** 2 == count


def _unnamed_label(table: Table, sample: list[Row], columns: list[int]) -> int:
    """It comes first, unless the last column holds words. If the last looks more like labels, we ask."""
    first, last = (Counter(row.cells[column] for row in sample) for column in (columns[0], columns[-1]))
    if not any(map(_NUMBER.fullmatch, last)):
        return -1
    first_fits = all(_whole(cell) or not _NUMBER.fullmatch(cell) for cell in first)
    last_fits = all(map(_whole, last)) and len(last) > 1 and max(last.values()) < 0.7 * len(sample)
    if not first_fits or (last_fits and len(first) > 3 * len(last) and len(first) > len(sample) / 3):
        raise Error(
            f"{table.path} does not name its label column, and the first does not look like it.\n"
            "Add a header with `label` above that column."
        )
    log.info("%s does not name its label column, so the first is taken.", table.path.name)
    return 0


def _whole(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")).is_integer()


def _label(table: Table, row: Row, column: int, reading: Reading) -> str:
    cell = row.cells[column]
    if not cell and reading.needs_labels:
        raise table.error(row.line, "the label is missing.")
    if cell.isdecimal() or not _NUMBER.fullmatch(cell):
        return cell
    return str(int(float(cell.replace(",", ".")))) if _whole(cell) else cell  # np.savetxt writes 5 as 5.000e+00.


def _values(table: Table, row: Row, cells: tuple[str, ...]) -> NDArray[Any]:
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else np.nan for cell in cells])
    if not (fine := (values >= 0) & (values <= 255)).all():
        cell = cells[int(fine.argmin())]
        raise table.error(
            row.line, f"a pixel should be a number from 0 to 255, not {f'`{cell[:40]}`' if cell else 'empty'}."
        )
    return values.astype(np.float32)
