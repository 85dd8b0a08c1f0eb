"""Which of a list's columns could be labels at all, and so rivals to those that folders give."""

from collections.abc import Sequence

from cnn_mr.datasets.readers.labels.choice import numbers_rows
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, TEXT_NAMES, Column
from cnn_mr.datasets.readers.labels.units import is_unit
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.file_list import FileList
from cnn_mr.datasets.source import words

# These say where a picture is from, or what its file is like.
_CREDITS = {"author", "photographer", "creator", "owner", "credit", "credits", "attribution", "copyright", "license"}
_CREDITS |= {"licence", "url", "link", "source", "date", "time", "timestamp", "year", "caption", "description"}
_CREDITS |= {"width", "height", "size", "bytes", "format", "channels", "md", "sha", "hash", "checksum", "notes"}
_CREDITS |= {"comment", "fold", "kfold", "latitude", "longitude"}


def label_candidates(file_list: FileList, reading: Reading) -> list[Column]:
    """Those that are not empty, and do not only number the rows, or name patients and the like."""
    columns = [column for column in file_list.sheet.unassigned(reading) if reading.label_column or not is_unit(column)]
    return [column for column in columns if any(column.cells) and not numbers_rows(column)]


def rivals(file_list: FileList, reading: Reading) -> Sequence[Column]:
    """A column that is named as labels, or else all that are no credits, captions, boxes or predictions."""
    columns = [] if file_list.are_predictions else label_candidates(file_list, reading)
    if file_list.has_boxes:
        return [column for column in columns if column.is_named(LABEL_NAMES) and not column.is_named(["y"])]
    if named := [column for column in columns if column.is_named(LABEL_NAMES)]:
        return named
    return [column for column in columns if _could_be_labels(column)]


def _could_be_labels(column: Column) -> bool:
    distinct = set(column.cells)
    is_free_text = len(distinct) == len(column.cells) and not all(map(is_number, distinct))
    return not (is_free_text or column.is_named(TEXT_NAMES) or is_credit(column))


def is_credit(column: Column) -> bool:
    return not _CREDITS.isdisjoint(words(column.title or ""))
