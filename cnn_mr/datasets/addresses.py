"""Where a picture's file lies, and the reading of many from there."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from cnn_mr.datasets.cells import Cell, contents_of_cells
from cnn_mr.datasets.pixels import MAX_FILE_BYTES, MAX_THREADS, TOO_LARGE, in_threads
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent, read_extents

# A local file, a remote one or an archive's member, or a cell of a Parquet file. Or what is wrong with the file.
Address = Local | Extent | Cell | str

RUN_BYTES = 2**22


def contents_at(addresses: Iterable[Address], threads: int = MAX_THREADS) -> Iterator[Path | bytes | str]:
    """Threads read ahead, since remote storage takes long to answer."""
    for are_cells, run in groupby(addresses, lambda address: isinstance(address, Cell)):
        if are_cells:
            yield from contents_of_cells(run)  # type: ignore[arg-type]
        else:
            yield from (content for contents in in_threads(_read, _runs(run), threads) for content in contents)


def _runs(addresses: Iterable[Address]) -> Iterator[list[Address]]:
    """Neighbours that lie in one file, or that need no reading."""
    run: list[Address] = []
    run_file, run_bytes = None, 0
    for address in addresses:
        file, size = (address.file, address.size) if isinstance(address, Extent) else (None, 0)
        if run and (file != run_file or run_bytes >= RUN_BYTES):
            yield run
            run, run_bytes = [], 0
        run.append(TOO_LARGE if size > MAX_FILE_BYTES else address)
        run_file, run_bytes = file, run_bytes + size
    yield run


def _read(run: list[Address]) -> list[Path | bytes | str]:
    contents = iter(read_extents([address for address in run if isinstance(address, Extent)]))
    return [
        place.path if isinstance(place, Local) else place if isinstance(place, str) else next(contents) for place in run
    ]
