"""Predictions as a CSV table."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cnn_mr.reports.text import printable

_FORMULA = re.compile(r"(?![-+]?[0-9]+(\.[0-9]+)?\Z)\s*[=+@-]")


def as_csv(results: Sequence[dict[str, Any]]) -> bytes:
    """In UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe before it, as if typed so."""
    text = io.StringIO()
    rows = ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in map(printable, row)] for row in _rows(results))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _rows(results: Sequence[dict[str, Any]]) -> Iterator[list[str]]:
    ranks = range(2, 1 + len(results[0].get("top", ()))) if results else ()
    yield ["input", "label", "probability", *(f"{name}_{rank}" for rank in ranks for name in ("label", "probability"))]
    for result in results:
        cells = ((answer["label"], f"{answer['probability']:.6f}") for answer in result.get("top", [result]))
        yield [result["input"], *(cell for pair in cells for cell in pair)]
