"""The sizes of a Parquet column's pages, from their headers. pyarrow unpacks a page whole, and does not tell them."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from cnn_mr.errors import Error

# Pictures hardly shrink, and Snappy shrinks nothing by more than 21 times.
FREE_BYTES, MAX_RATIO = 2**27, 8
SMALLER_PAGES = "If no cell is that large, write the file with smaller row groups."

# Types in Thrift's compact protocol. No page's header has any other.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12
# Fields of a PageHeader. Each kind of page has a struct that begins with its number of values.
_SIZE, _STORED_SIZE, _DATA, _DICTIONARY, _DATA_V2 = 2, 3, 5, 7, 8


class Page(NamedTuple):
    """`size` is its bytes once unpacked."""

    size: int
    stored_size: int
    values: int
    is_dictionary: bool


def checked_pages(file: IO[bytes], chunk: Any, largest: int, usual: int, shown: object) -> list[Page]:
    """Those of a column `chunk`. A page past the `largest` size must have enough values to be of the `usual` size."""
    pages = list(_pages(file, chunk))
    for page in pages:
        limit = min(FREE_BYTES + MAX_RATIO * page.stored_size, max(largest, usual * page.values))
        if page.size > limit:
            raise Error(
                f"{shown} has cells in `{chunk.path_in_schema}` that unpack to {page.size:,} bytes at once, "
                f"past the limit of {limit:,}.\n{SMALLER_PAGES}"
            )
    return pages


def _pages(file: IO[bytes], chunk: Any) -> Iterator[Page]:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    place, values = start, 0
    while values < chunk.num_values and place < start + chunk.total_compressed_size:
        file.seek(place)
        try:
            header = _struct(file)
            kind = next(kind for kind in (_DATA, _DICTIONARY, _DATA_V2, None) if kind is None or kind in header)
            page = Page(header[_SIZE], header[_STORED_SIZE], header[kind][1] if kind else 0, kind == _DICTIONARY)
            if min(page) < 0:
                raise ValueError
        except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise OSError("a page's header cannot be read") from error
        place = file.tell() + page.stored_size
        values += 0 if page.is_dictionary else page.values
        yield page


def _struct(file: IO[bytes]) -> dict[int | None, Any]:
    """Its integers and structs, by their fields' numbers."""
    fields, number = dict[int | None, Any](), 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(file)
        if kind in _INTEGERS:
            fields[number] = _signed(file)
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_unsigned(file), 1)
        elif kind not in _BOOLEANS:
            raise ValueError
    return fields


def _unsigned(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError


def _signed(file: IO[bytes]) -> int:
    value = _unsigned(file)
    return (value >> 1) ^ -(value & 1)
