"""Prints predictions as they come."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from cnn_mr.cli.tables import scores
from cnn_mr.models.predictions import Prediction, Table
from cnn_mr.text import printable


class _Unwritable(Exception):
    """Carries a failure of stdout past those who would take it for one of their own files'."""


@contextmanager
def printed_rows(form: Literal["text", "csv", "json"] | None) -> Iterator[Callable[[Prediction], None]]:
    stdout, count = sys.stdout, 0
    table = Table(stdout.buffer) if form == "csv" else None

    def emit(result: Prediction) -> None:
        nonlocal count
        try:
            if table:
                table.add(result)
            elif form == "json":
                stdout.write((",\n" if count else "[\n") + textwrap.indent(json.dumps(result, indent=2), "  "))
            elif form:
                print(printable(scores.prediction(result)), file=stdout)
            stdout.flush()
        except OSError as error:
            raise _Unwritable(error) from error
        count += 1

    try:
        yield emit
    except _Unwritable as unwritable:
        raise unwritable.args[0] from None
    if form == "json" and count:
        print("\n]")
