"""Side files hold what belongs to one task, and go past the shuffle.

A task may fetch one, and leave one for the driver. The checkpoint that every task gets would otherwise have to
hold every shard's replica and remainder.
"""

from pathlib import Path
from typing import Protocol

# The driver reads these with the reducers' parts.
PREFIX = "part-side-"


class SideFiles(Protocol):
    def fetch(self, name: str) -> bytes: ...

    def leave(self, name: str, content: bytes) -> None: ...


class Folder:
    """Where tasks share the driver's file system."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def fetch(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def leave(self, name: str, content: bytes) -> None:
        (self._path / name).write_bytes(content)


def of_mapper(shard: int) -> str:
    return f"mapper-{shard}"


def of_reducer(key: str) -> str:
    return f"reducer-{key.encode().hex()}"


def key_in(name: str) -> str | None:
    """The inverse of `of_reducer`."""
    kind, _, key = name.partition("-")
    return bytes.fromhex(key).decode() if kind == "reducer" else None
