"""The shuffle's binary records, which are laid out as Hadoop streaming's `rawbytes`: a key and a value, after lengths.

A key starts with its partition, and ends with its mapper's number. So sorted records reach a reducer in shard order.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import IO, NamedTuple, Self

from cnn_mr.mapreduce.wire import Buffer

PARTITION_BYTES, _MAPPER_BYTES = 3, 4
# A mapper writes no longer key, so one read gets it with both lengths.
_HEAD_BYTES = 64

Record = tuple[bytes, bytes]


class Key(NamedTuple):
    """A job's model, and a slice of its work. The keys of one `partition` meet at one reducer."""

    model: int = 0
    slice: int = 0
    partition: int = 0

    def __str__(self) -> str:
        """Hadoop hashes a key as a number in base 31. Spelt so, consecutive partitions go to a reducer each."""
        digits = "".join(chr(ord("A") + self.partition // 31**place % 31) for place in (2, 1, 0))
        return f"{digits}{self.model:05d}.{self.slice:08d}.{self.partition}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text[PARTITION_BYTES:].split(".")))


def partition_of(key: bytes) -> int:
    return (key[0] * 31 + key[1]) * 31 + key[2]


def from_mapper(key: str, mapper: int) -> bytes:
    return key.encode() + b"\0" + mapper.to_bytes(_MAPPER_BYTES)


def as_yielded(key: bytes) -> str:
    return key.partition(b"\0")[0].decode()


def write(file: IO[bytes], key: bytes, value: Sequence[Buffer]) -> None:
    file.writelines([len(key).to_bytes(4) + key + sum(map(len, value)).to_bytes(4), *value])


def read(file: IO[bytes]) -> Iterator[Record]:
    while length := file.read(4):
        yield file.read(int.from_bytes(length)), file.read(int.from_bytes(file.read(4)))


def request(paths: Sequence[str], reducer: int, reducers: int) -> bytes:
    """The input of a reducer that reads its records from files: the arguments of `sorted_from`."""
    return json.dumps([paths, reducer, reducers]).encode()


def sorted_from(paths: Iterable[str], reducer: int, reducers: int) -> Iterator[Record]:
    """One reducer's records, read one at a time where the mappers have left them."""
    index = []
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            end = 0
            while head := os.pread(file.fileno(), _HEAD_BYTES, end):
                after_key = 4 + int.from_bytes(head[:4])
                key, start, size = head[4:after_key], end + after_key + 4, int.from_bytes(head[after_key:][:4])
                if partition_of(key) % reducers == reducer:
                    index.append((key, path, start, size))
                end = start + size
    for path, entries in groupby(sorted(index), itemgetter(1)):
        with open(path, "rb", buffering=0) as file:
            yield from ((key, os.pread(file.fileno(), size, start)) for key, _, start, size in entries)
