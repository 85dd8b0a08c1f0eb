"""Where a picture's file lies, and the reading of many from there."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from cnn_mr.datasets.cells import Cell, contents_of_cells
from cnn_mr.datasets.pixels import MAX_FILE_BYTES, MAX_THREADS, TOO_LARGE, in_threads
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent, read_extents

# Or what is wrong with the file.
Whereabouts = Local | Extent | Cell | str

RUN_BYTES = 2**22


def contents_at(pictures: Iterable[Any]) -> Iterator[Path | bytes | str]:
    """They may have come over the wire. Threads read ahead, since remote storage takes long to answer."""
    for are_cells, run in groupby(
        pictures, lambda own: isinstance(own, list | tuple) and len(own) == len(Cell._fields)
    ):
        if are_cells:
            yield from contents_of_cells(map(Cell._make, run))
        else:
            yield from (own for contents in in_threads(_read, _runs(run), MAX_THREADS) for own in contents)


def _runs(pictures: Iterable[Any]) -> Iterator[list[Local | Extent | str]]:
    """Neighbours that lie in one file, or that need no reading."""
    run, size, file = list[Local | Extent | str](), 0, None
    for given in pictures:
        own: Local | Extent | str = given if isinstance(given, Local | str) else Extent(*given)
        own = TOO_LARGE if isinstance(own, Extent) and own.size > MAX_FILE_BYTES else own
        its_file, its_size = (own.file, own.size) if isinstance(own, Extent) else (None, 0)
        if run and (its_file != file or size >= RUN_BYTES):
            yield run
            run, size = [], 0
        run.append(own)
        size, file = size + its_size, its_file
    yield run


def _read(run: list[Local | Extent | str]) -> list[Path | bytes | str]:
    contents = iter(read_extents([own for own in run if isinstance(own, Extent)]))
    return [own.path if isinstance(own, Local) else own if isinstance(own, str) else next(contents) for own in run]
