"""How values travel between the driver and tasks: as JSON, followed by the arrays' bytes. Nothing is pickled."""

import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pybase64
from numpy.typing import NDArray

from cnn_mr.storage import Location
from cnn_mr.storage.arrays import StoredArray
from cnn_mr.storage.extents import Extent

# Longer JSON is mostly addresses, which repeat each other.
COMPRESSED_FROM_BYTES = 4096
_ALIGNMENT = 8

Buffer = bytes | memoryview


class Wire:
    """Floats survive exactly, and tuples arrive as lists. A place in storage travels as its address.

    It is an mrjob protocol, whose lines have the arrays in base64. `pack` and `unpack` are for engines that take bytes.
    """

    def __init__(self, locate: Callable[[str], Location]) -> None:
        self._locate = locate

    def write(self, key: str, value: Any) -> bytes:
        header, arrays = _encoded(value)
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
        header, arrays = _encoded(value)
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

    def _decoded(self, header: bytes, arrays: Sequence[Buffer]) -> Any:
        def restore(fields: dict[str, Any]) -> Any:
            match fields:
                case {"$place": address}:
                    return self._locate(address)
                case {"$stored": extents, "dtype": dtype, "shape": shape}:
                    return StoredArray(np.dtype(dtype), tuple(shape), tuple(map(Extent._make, extents)))
                case {"$array": number, "dtype": dtype, "shape": shape}:
                    if 0 in shape:  # Hadoop may drop a line's empty last field.
                        return np.empty(shape, dtype)
                    return np.frombuffer(arrays[number], dtype).reshape(shape)
            return fields

        return json.loads(header, object_hook=restore)


def _encoded(value: Any) -> tuple[bytes, list[NDArray[np.uint8]]]:
    arrays = []

    def refer(item: Any) -> dict[str, Any]:
        if isinstance(item, Location):
            return {"$place": str(item.absolute())}
        if isinstance(item, StoredArray):
            return {"$stored": item.extents, "dtype": item.dtype.str, "shape": item.shape}
        arrays.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
        return {"$array": len(arrays) - 1, "dtype": item.dtype.str, "shape": item.shape}

    return json.dumps(value, default=refer).encode(), arrays
