"""Predictions as users get them: a dict for each, or a table in CSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cnn_mr.datasets.cells import pyarrow_for
from cnn_mr.datasets.source import Images
from cnn_mr.models import embeddings, inference
from cnn_mr.models.model import AnyModel
from cnn_mr.models.novelty import Novelty
from cnn_mr.storage.outputs import Kind, head_of
from cnn_mr.tasks.task import Answer
from cnn_mr.text import printable

_FORMULA = re.compile(r"(?![-+]?[0-9]+(\.[0-9]+)?\Z)\s*[=+@-]")
# How the header of every task's table begins.
_HEADER = re.compile(rb'input,(label,probability\b|labels,"?probability_|"?value_|height,width,"?area_)')
# A Parquet file's row group has about this many cells.
GROUP_CELLS = 2**20

# An answer, with its `input`.
Prediction = dict[str, Any]


class Wanted(NamedTuple):
    """How many answers to give for an image, the beam's width if they are texts, and what else to add."""

    top: int = 1
    beam: int = 1
    embeddings: bool = False
    labelled: bool = False

    def answers(self, model: AnyModel, images: Iterable[Images], samples: int) -> Iterator[Answer]:
        """A model that has a reference adds each one's `novelty`."""
        readout, reference = model.readout(self.top, self.beam), model.checkpoint.reference
        if not (self.embeddings or reference):
            for scores in inference.outputs(model, images, model.scorer(samples)):
                yield from model.task.answers(inference.finite(scores), readout)
            return
        novelty = Novelty(reference) if reference else None
        for scores, vectors in embeddings.with_embeddings(model, images, samples):
            answers = model.task.answers(inference.finite(scores), readout)
            added = {"novelty": novelty.of(vectors)} if novelty else {}
            for key, values in (added | ({"embedding": vectors} if self.embeddings else {})).items():
                for answer, value in zip(answers, values.tolist(), strict=True):
                    answer[key] = value
            yield from answers


def with_truth(answer: Answer, label: object, model: AnyModel) -> Answer:
    return answer if label is None else answer | model.task.truth(label)


class Columns:
    """A table's. Those of the embedding come last."""

    def __init__(self, model: AnyModel, wanted: Wanted) -> None:
        self.kinds = {"input": str, **model.task.columns(wanted.top, wanted.labelled)}
        self.kinds |= {"novelty": float} if model.checkpoint.reference else {}
        self.embedding = embeddings.embedding_size(model.graph) if wanted.embeddings else 0
        self._task = model.task

    def row(self, result: Prediction) -> list[Any]:
        return list(map(self._task.cells(result).get, self.kinds))


class AreaColumns:
    """Those of a table of masks, which has the pixels of each class."""

    embedding = 0

    def __init__(self, classes: Sequence[str]) -> None:
        self.kinds = {"input": str, "height": int, "width": int} | {f"area_{name}": int for name in classes}

    def row(self, result: Prediction) -> list[Any]:
        return [result["input"], result["height"], result["width"], *result["areas"].values()]


def _has_our_columns(path: Path) -> bool:
    arrow = pyarrow_for(path)
    with suppress(arrow.ArrowException, OSError):
        return bool(_HEADER.match(",".join(arrow.parquet.read_schema(path).names).encode()))
    return False


class Table(AbstractContextManager["Table"]):
    """In UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe before it, as if typed so."""

    kind = Kind("a table of predictions", lambda path: bool(_HEADER.match(head_of(path))), sealed=True)

    def __init__(self, file: IO[bytes], columns: Columns | AreaColumns) -> None:
        self._file, self._columns = file, columns
        self._write([*map(as_cell, columns.kinds), *(f"embedding_{number}" for number in range(columns.embedding))])

    def add(self, result: Prediction) -> None:
        cells = map(_spelt, self._columns.row(result), self._columns.kinds.values())
        self._write([*cells, *(f"{value:.9g}" for value in result.get("embedding", ()))])

    def __exit__(self, *_: object) -> None:
        self._file.flush()

    def _write(self, row: list[str]) -> None:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerow(row)
        self._file.write(text.getvalue().encode())


def _spelt(value: Any, kind: type) -> str:
    """A `float` is a probability or a novelty, and a `np.float64` a quantity of any size."""
    if value is None:
        return ""
    if kind is int:
        return str(value)
    if kind in (float, np.float64):
        return format(value, ".6f" if kind is float else ".10g")
    return as_cell(value if kind is str else "|".join(value))


def as_cell(text: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell := printable(text)) else cell


class ParquetTable(AbstractContextManager["ParquetTable"]):
    """Tags and embeddings are lists in one column."""

    kind = Table.kind._replace(recognises=_has_our_columns)

    def __init__(self, file: IO[bytes], columns: Columns | AreaColumns) -> None:
        self._arrow = arrow = pyarrow_for("writing Parquet")
        types = {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), np.float64: arrow.float64()}
        fields = [
            (_encodable(name), types.get(kind, arrow.list_(arrow.string()))) for name, kind in columns.kinds.items()
        ]
        if columns.embedding:
            fields.append(("embedding", arrow.list_(arrow.float32())))
        self._schema = arrow.schema(fields)
        self._writer, self._columns = arrow.parquet.ParquetWriter(file, self._schema), columns
        self._rows: list[list[Any]] = []

    def add(self, result: Prediction) -> None:
        cells = [_encodable(cell) if isinstance(cell, str) else cell for cell in self._columns.row(result)]
        self._rows.append([*cells, result["embedding"]] if self._columns.embedding else cells)
        if len(self._rows) * (len(cells) + self._columns.embedding) >= GROUP_CELLS:
            self._flush()

    def __exit__(self, failure: object, *_: object) -> None:
        with self._writer:
            if not failure:
                self._flush()

    def _flush(self) -> None:
        if rows := self._rows:
            self._writer.write_table(self._arrow.table(list(map(list, zip(*rows, strict=True))), schema=self._schema))
            self._rows = []


def _encodable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
