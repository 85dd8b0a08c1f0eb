"""Writes HDF5 files so that a full disk is an error like any other."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from cnn_mr.interrupts import uninterrupted


class _Sheltered(io.FileIO):
    """HDF5 crashes the process after a write has failed, so it is not told. `check` raises the failure instead."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return memoryview(content).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def new_file(path: Path, padded_to: int = 1) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a function that raises if a write has failed. Only there does Ctrl-C take effect."""
    with uninterrupted() as let_through, _Sheltered(path, "w+") as raw:

        def check() -> None:
            raw.check()
            let_through()

        # HDF5 1.10's format has checksums on its own structure.
        with h5py.File(raw, "w", libver=("v110", "v110")) as file:
            yield file, check
        raw.write(bytes(-raw.seek(0, io.SEEK_END) % padded_to))
        raw.check()
