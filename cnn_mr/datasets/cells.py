"""Pictures that lie in the cells of Parquet files. Only the stretches that hold them are read."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from PIL import Image

from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.storage.extents import Extent

BUFFER_BYTES, BATCH_ROWS = 2**22, 32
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
            import pyarrow.parquet
    except ImportError as error:
        raise Error(
            f"{what} needs pyarrow.\nInstall cnn-mr with its `parquet` extra, or run: pip install pyarrow"
        ) from error
    return pyarrow


class _Stretch(io.RawIOBase):
    def __init__(self, extent: Extent) -> None:
        self._extent, self._at = extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._extent.size)[whence]
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        file, start, whole = self._extent
        left = max(0, whole - self._at)
        content = Extent(file, start + self._at, left if size is None or size < 0 else min(size, left)).read()
        self._at += len(content)
        return content


@contextmanager
def opened_parquet(extent: Extent, shown: object) -> Iterator[Any]:
    pyarrow = pyarrow_for(shown)
    try:
        with pyarrow.parquet.ParquetFile(_Stretch(extent), buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise Error(f"{shown} is damaged, or is not a Parquet file ({cause}).\nCopy or download it again.") from error


def contents_of_cells(cells: Iterable[Cell]) -> Iterator[bytes | str]:
    """Or what is wrong. It is quickest if they come in their files' order."""
    for (*extent, column), in_file in groupby(cells, lambda cell: cell[:4]):
        with opened_parquet(Extent(*extent), extent[0]) as file:
            group, first, batch, batches = None, 0, [], iter(())  # type: ignore[var-annotated]
            for cell in in_file:
                if cell.group != group or cell.row < first:
                    group, first, batch = cell.group, 0, []
                    batches = file.iter_batches(BATCH_ROWS, [group], [column], use_threads=False)
                while cell.row >= first + len(batch):
                    first, batch = first + len(batch), next(batches).column(0)
                yield _content(batch[cell.row - first].as_py())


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
    return content if isinstance(content, bytes) else "has no bytes"
