"""The memory and the work that importing a file may take, which follow from its size."""

from cnn_mr.models.importing.onnx.nodes import too_large

# Weights may be stored in one byte, and go through several nodes before a layer takes them.
FREE_BYTES, BYTES_A_STORED_BYTE = 2**26, 8


class Budget:
    """Making arrays takes memory. Reading them takes time, and a layer copies what it reads."""

    def __init__(self, stored_bytes: int, shown: object) -> None:
        self._limit, self._shown = FREE_BYTES + BYTES_A_STORED_BYTE * stored_bytes, shown
        self._made = self._read = 0

    def make(self, size: int, part: object) -> None:
        self._made += size
        self._check(self._made, "makes", part)

    def read(self, size: int, part: object) -> None:
        self._read += size
        self._check(self._read, "reads", part)

    def _check(self, spent: int, verb: str, part: object) -> None:
        if spent > self._limit:
            limit = f"{self._limit:,} bytes for a file of its size"
            raise too_large(self._shown, f"{verb} constants past the limit of {limit}, at its {part}")
