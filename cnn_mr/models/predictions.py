"""Predictions as users get them: a dict for each, or a CSV table."""

import csv
import io
import re
from typing import IO, Any

from cnn_mr.tasks.task import Answer
from cnn_mr.text import printable

_FORMULA = re.compile(r"(?![-+]?[0-9]+(\.[0-9]+)?\Z)\s*[=+@-]")

Prediction = dict[str, Any]


def prediction(name: str, answer: Answer, ranked: bool) -> Prediction:
    top = [{"label": label, "probability": share} for label, share in zip(*answer, strict=True)]
    return {"input": name, **top[0], **({"top": top} if ranked else {})}


class Table:
    """In UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe before it, as if typed so."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._is_empty = file, True

    def begin(self, answers: int) -> None:
        """The header. The first row writes it if this has not."""
        others = (f"{name}_{rank}" for rank in range(2, answers + 1) for name in ("label", "probability"))
        self._write(["input", "label", "probability", *others])
        self._is_empty = False

    def add(self, result: Prediction) -> None:
        answers = result.get("top", [result])
        if self._is_empty:
            self.begin(len(answers))
        self._write(
            [result["input"], *(cell for own in answers for cell in (own["label"], f"{own['probability']:.6f}"))]
        )

    def _write(self, row: list[str]) -> None:
        cells = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in map(printable, row)]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
        self._file.write(text.getvalue().encode())
