"""Reads a Parquet column of names or labels, unless a small file would unpack to a great deal of them."""

from typing import Any

import numpy as np

from cnn_mr.datasets.cells import BATCH_BYTES, chunks_of, opened_parquet, pages_of, pyarrow_for
from cnn_mr.datasets.readers.labels.limits import MAX_CELL
from cnn_mr.datasets.source import MAX_CLASSES
from cnn_mr.errors import Error
from cnn_mr.storage.extents import Extent

LARGEST_PAGE, USUAL_CELL = 2**25, 2**10
# Names and labels may repeat, but they are not much larger than the pictures beside them.
FREE_BYTES, BYTES_A_STORED_BYTE = 2**26, 32
_BATCH_ROWS = 2**16


def read_column(extent: Extent, column: str, shown: object) -> list[Any]:
    """Text stays in its dictionaries until it has been measured."""
    pyarrow, limit = pyarrow_for(shown), FREE_BYTES + BYTES_A_STORED_BYTE * extent.size
    too_much = Error(f"{shown} has cells in `{column}` that unpack past the limit of {limit:,} bytes for its size.")
    with opened_parquet(extent, shown) as file:
        chunks = [chunk for group in range(file.num_row_groups) for chunk in chunks_of(file, group, column)]
        pages = [page for chunk in chunks for page in pages_of(extent, chunk, LARGEST_PAGE, USUAL_CELL, shown)]
    if sum(max(page.size, 4 * page.values) for page in pages) > limit:
        raise too_much
    # pyarrow makes no dictionary of these, in which each cell may repeat the whole of the one before.
    has_deltas = any(name.startswith("DELTA") and "BYTE" in name for chunk in chunks for name in chunk.encodings)
    rows = 1 + BATCH_BYTES // max([1, *(page.size for page in pages)]) if has_deltas else _BATCH_ROWS
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and not has_deltas}
    values, size = list[Any](), 0
    with opened_parquet(extent, shown, dictionaries=sorted(texts)) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(rows, [group], [column], use_threads=False):
                [cells] = pyarrow.table(batch).flatten().column(0).chunks
                if (size := size + _text_bytes(pyarrow, cells, f"{shown} has a cell in `{column}`")) > limit:
                    raise too_much
                # As float32 is written: 0.1, and not 0.10000000149.
                values += (cells.cast("string") if str(cells.type) == "float" else cells).to_pylist()
    return values


def _text_bytes(pyarrow: Any, cells: Any, culprit: str) -> int:
    if "list" in str(cells.type).partition("<")[0]:
        if (pyarrow.compute.max(pyarrow.compute.list_value_length(cells)).as_py() or 0) > MAX_CLASSES:
            raise Error(f"{culprit} past the limit of {MAX_CLASSES:,} items.")
        cells = cells.flatten()
    is_dictionary = pyarrow.types.is_dictionary(cells.type)
    distinct = cells.dictionary if is_dictionary else cells
    if not any(kind in str(distinct.type) for kind in ("string", "binary")):
        return 0
    lengths = pyarrow.compute.binary_length(distinct.cast("large_binary"))
    lengths = np.asarray((lengths.take(cells.indices) if is_dictionary else lengths).fill_null(0))
    if lengths.max(initial=0) > MAX_CELL:
        raise Error(f"{culprit} of {lengths.max():,} bytes, past the limit of {MAX_CELL:,}.")
    return int(lengths.sum())
