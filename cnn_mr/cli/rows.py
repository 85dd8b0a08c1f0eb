"""Prints predictions as they come."""

import json
import os
import sys
import textwrap
from contextlib import AbstractContextManager
from typing import Any

from cnn_mr.cli.tables import scores
from cnn_mr.text import printable


class _Unwritable(Exception):
    """Carries a failure of stdout past those who would take it for one of their own files'."""


class RowPrinter(AbstractContextManager["RowPrinter"]):
    """With `go_on`, the rows are wanted in a file too, so a failure of stdout is raised only at the end."""

    def __init__(self, form: str | None, go_on: bool) -> None:
        self._form, self._go_on, self._stdout = form, go_on, sys.stdout
        self._failure: OSError | None = None
        self.rows, self.has_areas = 0, False

    def add(self, result: dict[str, Any]) -> None:
        if self._form == "json":
            self.write(((",\n" if self.rows else "[\n") + textwrap.indent(json.dumps(result, indent=2), "  ")).encode())
        elif self._form == "text":
            self.write(f"{printable(scores.prediction(result))}\n".encode(self._stdout.encoding, "backslashreplace"))
        self.rows, self.has_areas = self.rows + 1, "areas" in result

    def write(self, content: bytes) -> None:
        try:
            self._stdout.buffer.write(content)
            self._stdout.flush()
        except OSError as error:
            self._failure = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stdout.fileno())  # Others flush it too.
            if not self._go_on:
                raise _Unwritable from error

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._failure and kind in (None, _Unwritable):
            raise self._failure
        if self._form == "json" and self.rows and not kind:
            print("\n]")
