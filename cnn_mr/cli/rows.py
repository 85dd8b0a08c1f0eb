"""Prints predictions as they come."""

import json
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from cnn_mr.cli.tables import scores
from cnn_mr.commands.predict import Sink
from cnn_mr.models.predictions import Columns, Prediction, Table
from cnn_mr.text import printable

Form = Literal["text", "csv", "json"] | None


class _Unwritable(Exception):
    """Carries a failure of stdout past those who would take it for one of their own files'."""


@contextmanager
def printed_rows(form: Form, go_on: bool) -> Iterator[Sink]:
    """With `go_on`, the rows are wanted in a file too, so a failure of stdout is raised only at the end."""
    stdout, count, failures = sys.stdout, 0, list[OSError]()
    table: Table | None = None

    def emit(columns: Columns, result: Prediction) -> None:
        nonlocal count, table
        if failures or not form:
            return
        try:
            if form == "csv":
                table = table or Table(stdout.buffer, columns)
                table.add(result)
            elif form == "json":
                stdout.write((",\n" if count else "[\n") + textwrap.indent(json.dumps(result, indent=2), "  "))
            else:
                print(printable(scores.prediction(result)), file=stdout)
            stdout.flush()
        except OSError as error:
            failures.append(error)
            os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())  # Others flush it too.
            if not go_on:
                raise _Unwritable from error
        count += 1

    with suppress(_Unwritable):
        yield lambda columns: partial(emit, columns)
    if failures:
        raise failures[0]
    if form == "json" and count:
        print("\n]")
