"""Where output goes: results to stdout, everything else to stderr."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

from rich.console import Console, RenderableType

from cnn_mr import progress
from cnn_mr.cli.process import INTERRUPTED
from cnn_mr.cli.progress import Bars
from cnn_mr.errors import Error
from cnn_mr.tasks.confusion import Confusion
from cnn_mr.text import printable

PIPE_WIDTH = 1000


def console(stderr: bool) -> Console:
    # Users' text is not markup.
    return Console(file=sys.stderr if stderr else sys.stdout, markup=False, emoji=False, highlight=False)


class _Notes(logging.Handler):
    def __init__(self, bars: Bars, repeats: bool) -> None:
        super().__init__()
        self._bars, self._repeats, self._said = bars, repeats, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        text, fields = printable(record.getMessage()), vars(record)
        if "total" in fields and self._bars.console.is_terminal:
            self._bars.show("pass", text, fields["done"], fields["total"])
        elif record.levelno >= logging.INFO and text not in self._said:
            self._said |= set() if self._repeats else {text}
            self._bars.console.print(text, soft_wrap=True)


@contextmanager
def reporting(interrupted: str = "Interrupted.", repeats: bool = True) -> Iterator[Bars]:
    """Show the library's notes and progress, and turn its errors and Ctrl-C into a message and an exit status."""
    stderr, logger = console(stderr=True), logging.getLogger("cnn_mr")
    logger.addHandler(handler := _Notes(bars := Bars(stderr), repeats))
    logger.setLevel(logging.INFO)
    progress.log.setLevel(logging.DEBUG)
    try:
        with closing(bars), redirect_stdout(sys.stderr):  # What a library or a user's layer writes is no result.
            yield bars
    except (Error, OSError, MemoryError) as error:
        stderr.print(printable(f"error: {str(error) or 'out of memory.'}"), soft_wrap=True)
        sys.exit(1)
    except KeyboardInterrupt:
        stderr.print(printable(interrupted), soft_wrap=True)
        sys.exit(INTERRUPTED)
    finally:
        logger.removeHandler(handler)


def show(result: Any, as_json: bool, render: Callable[[Any], Iterator[RenderableType]]) -> None:
    if as_json:
        _print_json(result)
        return
    stdout = console(stderr=False)
    if not stdout.is_terminal:  # In a pipe or a file, a name that is folded could not be searched for.
        stdout.width = PIPE_WIDTH
    for part in render(result):
        if isinstance(part, str):
            stdout.print(printable(part), soft_wrap=True)
        else:
            stdout.print(part)


def _print_json(result: Any) -> None:
    """A confusion matrix comes last, and is written a row at a time."""
    if not (isinstance(result, dict) and isinstance(confusion := result.get("confusion"), Confusion)):
        print(json.dumps(result, indent=2))
        return
    others = json.dumps({key: value for key, value in result.items() if key != "confusion"}, indent=2)
    print(others.removesuffix("\n}"), '  "confusion": [', sep=",\n", end="")
    for number, row in enumerate(confusion.rows()):
        cells = ["0"] * len(row)  # Ten times as fast as `json.dumps`, where nearly all are zero.
        for column in row.nonzero()[0]:
            cells[column] = str(row[column])
        print(f"{',' if number else ''}\n    [{','.join(cells)}]", end="")
    print("\n  ]\n}")
