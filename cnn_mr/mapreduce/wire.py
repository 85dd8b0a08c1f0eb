"""How values travel between the driver and tasks: as JSON, followed by the arrays' bytes. Nothing is pickled."""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, get_args, get_type_hints

import numpy as np
import pybase64
from numpy.typing import NDArray

from cnn_mr.descriptions import Description
from cnn_mr.storage import Location
from cnn_mr.storage.arrays import StoredArray
from cnn_mr.storage.extents import Extent

# Longer JSON is mostly addresses, which repeat each other.
COMPRESSED_FROM_BYTES = 4096
_ALIGNMENT = 8

Buffer = bytes | memoryview


class Wire:
    """Floats survive exactly, and a place in storage travels as its address.

    A class of tuples or a `Description` arrives as itself if it is among the `declared` types, or their fields' types.
    No other class can be made from what is read. Any other tuple arrives as a plain one.

    It is an mrjob protocol, whose lines have the arrays in base64. `pack` and `unpack` are for engines that take bytes.
    """

    def __init__(self, locate: Callable[[str], Location], *declared: Any) -> None:
        self._locate, self._records = locate, _records_in(declared)

    def write(self, key: str, value: Any) -> bytes:
        header, arrays = self._encoded(value)
        if len(header) >= COMPRESSED_FROM_BYTES:
            header = b"z" + pybase64.b64encode(zlib.compress(header))
        return b"\t".join([key.encode(), header, *(pybase64.b64encode(array.data) for array in arrays)])

    def read(self, line: bytes) -> tuple[str, Any]:
        key, header, *arrays = line.rstrip(b"\r\n").split(b"\t")
        if header.startswith(b"z"):
            header = zlib.decompress(pybase64.b64decode(header[1:]))
        # Only with `validate` does it take its SIMD path.
        return key.decode(), self._decoded(header, [pybase64.b64decode(array, validate=True) for array in arrays])

    def pack(self, value: Any) -> list[Buffer]:
        """In pieces, which spares copying them."""
        header, arrays = self._encoded(value)
        parts: list[Buffer] = [header, *(array.data for array in arrays)]
        pieces: list[Buffer] = [np.array([len(parts), *map(len, parts)], "<i8").tobytes()]
        for part in parts:
            pieces += [part, bytes(-len(part) % _ALIGNMENT)]
        return pieces

    def unpack(self, content: bytes) -> Any:
        count, parts = int.from_bytes(content[:8], "little"), []
        start = 8 + 8 * count
        for size in np.frombuffer(content, "<i8", count, 8).tolist():
            parts.append(memoryview(content)[start : start + size])
            start += size + -size % _ALIGNMENT
        return self._decoded(bytes(parts[0]), parts[1:])

    def _encoded(self, value: Any) -> tuple[bytes, list[NDArray[np.uint8]]]:
        arrays = list[NDArray[np.uint8]]()
        return json.dumps(self._as_json(value, arrays)).encode(), arrays

    def _as_json(self, item: Any, arrays: list[NDArray[np.uint8]]) -> Any:
        match item:
            case None | str() | int() | float():
                return item
            case list():
                return [self._as_json(member, arrays) for member in item]
            case dict():
                return {key: self._as_json(member, arrays) for key, member in item.items()}
            case tuple():
                name = type(item).__name__ if self._records.get(type(item).__name__) is type(item) else None
                members = item.__getnewargs__() if name else item  # type: ignore[attr-defined]
                return {"$tuple": self._as_json(list(members), arrays), "type": name}
            case Description():
                return {"$description": item.fields(), "type": type(item).__name__}
            case Location():
                return {"$place": str(item.absolute())}
            case StoredArray():
                extents = [[self._as_json(file, arrays), start, size] for file, start, size in item.extents]
                return {"$stored": extents, "dtype": item.dtype.str, "shape": item.shape}
        arrays.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
        return {"$array": len(arrays) - 1, "dtype": item.dtype.str, "shape": item.shape}

    def _decoded(self, header: bytes, arrays: Sequence[Buffer]) -> Any:
        def restore(fields: dict[str, Any]) -> Any:
            match fields:
                case {"$place": address}:
                    return self._locate(address)
                case {"$array": number, "dtype": dtype, "shape": shape}:
                    if 0 in shape:  # Hadoop may drop a line's empty last field.
                        return np.empty(shape, dtype)
                    return np.frombuffer(arrays[number], dtype).reshape(shape)
                case {"$tuple": members, "type": name}:
                    return self._records[name](*members) if name else tuple(members)
                case {"$stored": extents, "dtype": dtype, "shape": shape}:
                    return StoredArray(np.dtype(dtype), tuple(shape), tuple(map(Extent._make, extents)))
                case {"$description": values, "type": name}:
                    return self._records[name].model_validate(values)
            return fields

        return json.loads(header, object_hook=restore)


@cache
def _records_in(declared: tuple[Any, ...]) -> dict[str, Any]:
    records, waiting = dict[str, Any](), list(declared)
    while waiting:
        kind = waiting.pop()
        if not (isinstance(kind, type) and issubclass(kind, tuple | Description)):
            waiting += get_args(kind)
        elif kind.__name__ not in records:
            records[kind.__name__] = kind
            waiting += get_type_hints(kind).values() if issubclass(kind, tuple) else ()
        elif records[kind.__name__] is not kind:
            raise TypeError(f"a job declares two records called {kind.__name__}")
    return records
