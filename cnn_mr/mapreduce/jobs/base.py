"""What the jobs share: a line of input for each mapper, values that all tasks are given, and a folder to write in."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.options import _add_step_args

from cnn_mr.backends.cuda import device
from cnn_mr.checkpoints import file
from cnn_mr.datasets.manifest import ShardEntry
from cnn_mr.datasets.shard import Shard
from cnn_mr.errors import Error
from cnn_mr.mapreduce import access, failure, shuffle
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.models.resources import gpu_bytes
from cnn_mr.storage import Local, Location
from cnn_mr.storage.arrays import AnyArray, stored
from cnn_mr.storage.extents import Pile, unique
from cnn_mr.storage.served import Served
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of

Pairs = Iterator[tuple[str, Any]]

# In a job's folder.
REPORTS = "reports"
# Between two notes of a task's progress. The first in HDFS starts a JVM, which a short task is spared.
LOCAL_NOTE_SECONDS, REMOTE_NOTE_SECONDS = 0.5, 10


class Job(MRJob):
    """mrjob's own runners can run it, with `--checkpoint`. Ours pass `--given`, and shuffle bytes instead of lines."""

    def __init__(self, args: list[str] | None = None) -> None:
        self._is_a_task = not {"--mapper", "--reducer"}.isdisjoint(sys.argv if args is None else args)
        super().__init__(args)
        self.wire, self._piles, self._held = Wire(self.locate), dict[str, Pile](), ExitStack()
        # Files in storage that the engine has brought to this node, by their names.
        self.copies: dict[str, Path] = {}
        # Lets a driver in the same thread look at what the task has noted.
        self.meanwhile: Callable[[], None] | None = None

    def configure_args(self) -> None:
        if self._is_a_task:  # Declaring the runners' hundred options would be most of a task's overhead.
            self.arg_parser.set_defaults(args=[], help=False)
            _add_step_args(self.arg_parser)
        else:
            super().configure_args()
        self.add_file_arg("--checkpoint")
        self.add_file_arg("--given", help="a line on how to reach storage, and one with what all tasks are given")
        self.add_passthru_arg("--shuffle", choices=["lines", "records", "files"], default="lines")
        self.add_passthru_arg("--cores", type=int, default=1, help="of the task's container")

    def input_protocol(self) -> Wire:
        return self.wire

    internal_protocol = output_protocol = input_protocol

    # What a task gets.

    @cached_property
    def _lines(self) -> list[bytes]:
        return Path(self.options.given).read_bytes().splitlines() if self.options.given else [b"{}", b"\t{}"]

    @cached_property
    def given(self) -> dict[str, Any]:
        return dict(self.wire.read(self._lines[1])[1])

    @cached_property
    def parcel(self) -> Parcel:
        if self.options.checkpoint:
            return Parcel.of(model_of(file.load(Local(Path(self.options.checkpoint)))), None, with_state=True)
        return Parcel(*self.given["model"])

    @cached_property
    def model(self) -> TrainingModel:
        return replace(self.parcel.opened(), threads=self.threads)

    @property
    def threads(self) -> int:
        """For each stage. They meet after every kernel, so one without a core of its own holds all the others up."""
        if not (threads := self.given.get("threads")):
            threads = min(self.options.cores // self.given.get("stages", 1), self.given.get("useful_threads", 1))
        return int(max(1, min(threads, usable_cores())))

    def locate(self, address: str) -> Location:
        if copy := self.copies.get(address.rpartition("/")[2]):
            return Local(copy)
        return access.locate(access.storage_in_a_task(self._lines[0].decode()), address)

    # What it leaves.

    @property
    def folder(self) -> Location:
        place: Location = self.given["folder"]
        return place

    def kept(self, kind: str, array: AnyArray) -> AnyArray:
        """For the driver, which gets only its address. Arrays of one `kind` share a file."""
        if not self.given.get("folder"):
            return array
        if kind not in self._piles:
            self._piles[kind] = self._held.enter_context(Pile(self.folder, kind))
        return stored(array, self._piles[kind])

    def report(self, number: int, value: Any) -> None:
        """Tell the driver now. The files that it names must be complete."""
        self.folder.put({f"{REPORTS}/{unique(f'{number:06d}')}": self.wire.write("", value)})

    @contextmanager
    def progress(self) -> Iterator[Callable[[int], None]]:
        """A function to tell of samples that are done. Their sum is a file's name, if the driver has asked for that."""
        folder = self.given.get("progress")
        pause = LOCAL_NOTE_SECONDS if isinstance(folder, Local) else REMOTE_NOTE_SECONDS
        done, has_noted, due = 0, isinstance(folder, Local), time.monotonic() + pause

        def advance(samples: int, is_last: bool = False) -> None:
            nonlocal done, has_noted, due
            done += samples
            if folder and (has_noted if is_last else time.monotonic() > due):
                with suppress(Error):
                    folder.put({f"{self._mapper}-{done}": b""})
                has_noted, due = True, time.monotonic() + pause
                if self.meanwhile:
                    self.meanwhile()

        yield advance
        advance(0, is_last=True)

    # How it is run.

    def execute(self) -> None:
        self._stdout = self.stdout
        if self.stdout is getattr(sys.stdout, "buffer", None):  # What a user's layer writes must not pass for results.
            self._held.enter_context(redirect_stdout(sys.stderr))
        try:
            with self._held:
                super().execute()
        except Exception as error:
            self.stderr.write(failure.as_line(error))
            self.stderr.flush()
            raise

    def map_pairs(self, pairs: Pairs, step_num: int = 0) -> Pairs:
        for key, value in pairs:
            self._mapper = int(key)
            with self.opened(self._mapper, value) as own, device.reserved(*self._gpu_needs()):
                yield from self.mapper(self._mapper, own) or ()

    def _gpu_needs(self) -> tuple[int, int]:
        """The bytes for each stage, and the stages."""
        if self.options.checkpoint:
            return gpu_bytes(self.model), self.model.stages
        return self.given.get("gpu_bytes", 0), self.given.get("stages", 1)

    @contextmanager
    def opened(self, number: int, value: Any) -> Iterator[Any]:
        """What the mapper gets for a line of input."""
        yield value

    def run_mapper(self, step_num: int = 0) -> None:
        if self.options.shuffle == "lines":
            super().run_mapper(step_num)
            return
        for key, value in self.map_pairs(map(self.wire.read, self.stdin)):
            shuffle.write(self.stdout, shuffle.from_mapper(key, self._mapper), self.wire.pack(value))

    def run_reducer(self, step_num: int = 0) -> None:
        if self.options.shuffle == "lines":
            super().run_reducer(step_num)
            return
        in_files = self.options.shuffle == "files"
        records = shuffle.sorted_from(*json.load(self.stdin)) if in_files else shuffle.read(self.stdin)
        self.reduce_records(records)

    def reduce_records(self, records: Iterator[shuffle.Record]) -> None:
        def pairs() -> Pairs:
            for key, value in records:
                if (name := shuffle.as_yielded(key)) == failure.KEY:  # A mapper's, which goes on to the driver.
                    self.stdout.write(b"%s\t%s\n" % (key, value))
                else:
                    yield name, self.wire.unpack(value)

        for pair in self.reduce_pairs(pairs()):
            self.stdout.write(self.wire.write(*pair) + b"\n")


class ShardJob(Job):
    """Each line of input points at a shard."""

    @contextmanager
    def opened(self, number: int, value: Any) -> Iterator[Shard]:
        with shard_at(number, *value) as shard:
            yield shard


def pointer(place: Location, entry: ShardEntry) -> tuple[Location, dict[str, Any]]:
    return place, entry.model_dump()


@contextmanager
def shard_at(number: int, place: Location, entry: dict[str, Any]) -> Iterator[Shard]:
    """What a `pointer` points at, on this machine."""
    with place.on_this_machine() as path:
        try:
            yield Shard(number, path, ShardEntry.model_validate(entry))
        except Error as error:
            error.args = (str(error).replace(str(path), place.name if isinstance(place, Served) else str(place)),)
            raise
