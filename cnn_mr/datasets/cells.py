"""Pictures that lie in the cells of Parquet files. Only the stretches that hold them are read."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from PIL import Image

from cnn_mr.datasets.pages import FREE_BYTES, Page, checked_pages
from cnn_mr.datasets.pixels import MAX_FILE_BYTES, TOO_LARGE
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.storage.extents import Extent, ExtentFile

BUFFER_BYTES, BATCH_ROWS, BATCH_BYTES = 2**22, 32, 2**24
# The most that a row may unpack to on average, whatever it is stored in, and the most that one of a huge page may.
USUAL_CELL, LARGE_CELL = 2**22, 2**24
# By the number of channels, the modes of the pixels in Spark's `image` columns.
_SPARK_MODES = {1: ("L", "L"), 3: ("RGB", "BGR"), 4: ("RGBA", "BGRA")}


class Cell(NamedTuple):
    """The first three are the Parquet file's extent. `row` counts within its row `group`."""

    file: Any
    start: int
    size: int
    column: str
    group: int
    row: int


def pyarrow_for(what: object) -> Any:
    try:
        with uninterrupted():
            import pyarrow.compute
            import pyarrow.parquet
    except ImportError as error:
        raise Error(
            f"{what} needs pyarrow.\nInstall cnn-mr with its `parquet` extra, or run: pip install pyarrow"
        ) from error
    return pyarrow


@contextmanager
def opened_parquet(extent: Extent, shown: object, dictionaries: Sequence[str] = ()) -> Iterator[Any]:
    """The fields that are named as `dictionaries` are read as such."""
    pyarrow, options = pyarrow_for(shown), {"buffer_size": BUFFER_BYTES, "pre_buffer": False}
    try:
        with pyarrow.parquet.ParquetFile(ExtentFile(extent), read_dictionary=dictionaries or None, **options) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise Error(f"{shown} is damaged, or is not a Parquet file ({cause}).\nCopy or download it again.") from error


def chunks_of(file: Any, group: int, column: str) -> list[Any]:
    """The metadata of each of the column's fields in one row group."""
    chunks = map(file.metadata.row_group(group).column, range(file.metadata.num_columns))
    return [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{column}.")]


def pages_of(extent: Extent, chunk: Any, largest: int, usual: int, shown: object) -> list[Page]:
    return checked_pages(io.BufferedReader(ExtentFile(extent)), chunk, largest, usual, shown)


def contents_of_cells(cells: Iterable[Cell]) -> Iterator[bytes | str]:
    """Or what is wrong. It is quickest if they come in their files' order."""
    for (*fields, column), in_file in groupby(cells, lambda cell: cell[:4]):
        with opened_parquet(extent := Extent(*fields), extent.file) as file:
            group, first, batch, batches = None, 0, [], iter(())  # type: ignore[var-annotated]
            for cell in in_file:
                if cell.group != group or cell.row < first:
                    group, first, batch, batches = cell.group, 0, [], _batches(file, extent, cell.group, column)
                while cell.row >= first + len(batch):
                    first, batch = first + len(batch), next(batches)
                yield _content(batch[cell.row - first].as_py())


def _batches(file: Any, extent: Extent, group: int, column: str) -> Iterator[Any]:
    """No cell is larger than its page, but a page can repeat one for any number of rows."""
    chunks = chunks_of(file, group, column)
    sizes = [page.size for chunk in chunks for page in pages_of(extent, chunk, MAX_FILE_BYTES, LARGE_CELL, extent.file)]
    rows, left = min(BATCH_ROWS, 1 + BATCH_BYTES // max([1, *sizes])), FREE_BYTES + sum(sizes)
    for batch in file.iter_batches(rows, [group], [column], use_threads=False):
        if (left := left + USUAL_CELL * len(batch) - batch.nbytes) < 0:
            raise Error(
                f"{extent.file} repeats large cells in `{column}`, past the limit of {USUAL_CELL:,} bytes a row.\n"
                "Remove the copies."
            )
        yield batch.column(0)
    raise OSError("it has fewer rows than it says")


def _content(value: Any) -> bytes | str:
    if isinstance(value, dict) and value.get("data") and value.get("nChannels") in _SPARK_MODES:
        (mode, stored), encoded = _SPARK_MODES[value["nChannels"]], io.BytesIO()
        try:
            picture = Image.frombytes(mode, (value["width"], value["height"]), value["data"], "raw", stored)
        except (ValueError, TypeError) as error:
            return f"is damaged ({error})"
        picture.save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()
    content = value.get("bytes") if isinstance(value, dict) else value
    if not isinstance(content, bytes):
        return "has no bytes"
    return TOO_LARGE if len(content) > MAX_FILE_BYTES else content
