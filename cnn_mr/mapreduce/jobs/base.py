"""The two kinds of job. A job declares the types of what all its tasks are given, of an input, and of an output."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from mrjob.job import MRJob
from mrjob.options import _add_step_args

from cnn_mr.backends.cuda import device
from cnn_mr.errors import Error
from cnn_mr.mapreduce import access, failure, shuffle
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.storage import Local, Location
from cnn_mr.storage.arrays import AnyArray, stored
from cnn_mr.storage.extents import ExtentWriter, unique
from cnn_mr.training.recipe import TrainingModel

Given = TypeVar("Given")
Input = TypeVar("Input")
Shuffled = TypeVar("Shuffled")
Output = TypeVar("Output")
Pairs = Iterator[tuple[str, Any]]

# In a job's folder.
REPORTS = "reports"
# Between two notes of a task's progress. The first in HDFS starts a JVM, which a short task is spared.
LOCAL_NOTE_SECONDS, REMOTE_NOTE_SECONDS = 0.5, 10


class Context(NamedTuple):
    """What a runner tells any job's tasks, from the `Work`. Without `threads`, they use their container's."""

    models: Sequence[ShippedModel] = ()
    folder: Location | None = None
    progress: Location | None = None
    threads: int | None = None
    useful_threads: int = 1
    stages: int = 1
    gpu_bytes: int = 0


class Job(MRJob, Generic[Given, Input, Output]):
    """An instance is one task. Our runners pass it `--given`, and shuffle bytes instead of mrjob's lines."""

    # Of the mapper, which is that of its input.
    number: int

    def __init__(self, args: list[str] | None = None) -> None:
        self._is_a_task = not {"--mapper", "--reducer"}.isdisjoint(sys.argv if args is None else args)
        super().__init__(args)
        self.wire, self._files, self._held = self.wire_for(self.locate), dict[str, ExtentWriter](), ExitStack()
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
        self.add_file_arg("--given", help="a line on how to reach storage, and one with what all tasks are given")
        self.add_passthru_arg("--shuffle", choices=["lines", "records", "files"], default="lines")
        self.add_passthru_arg("--cores", type=int, default=1, help="of the task's container")

    @classmethod
    def wire_for(cls, locate: Callable[[str], Location]) -> Wire:
        return Wire(locate, Context, *get_args(cls.__orig_bases__[0]))

    def input_protocol(self) -> Wire:
        return self.wire

    internal_protocol = output_protocol = input_protocol

    # What a task gets.

    @cached_property
    def _lines(self) -> list[bytes]:
        return Path(self.options.given).read_bytes().splitlines() if self.options.given else [b"{}"]

    @cached_property
    def _shared(self) -> tuple[Context, Given]:
        shared: tuple[Context, Given] = self.wire.read(self._lines[1])[1]
        return shared

    @cached_property
    def context(self) -> Context:
        return self._shared[0]

    @property
    def given(self) -> Given:
        return self._shared[1]

    def model(self, number: int = 0) -> TrainingModel:
        return replace(self.context.models[number].opened(), threads=self.threads)

    @property
    def threads(self) -> int:
        """For each stage. They meet after every kernel, so one without a core of its own holds all the others up."""
        context = self.context
        threads = context.threads or min(self.options.cores // context.stages, context.useful_threads)
        return int(max(1, min(threads, usable_cores())))

    def locate(self, address: str) -> Location:
        if copy := self.copies.get(address.rpartition("/")[2]):
            return Local(copy)
        return access.locate(access.storage_in_a_task(self._lines[0].decode()), address)

    # What it leaves.

    @property
    def folder(self) -> Location:
        assert self.context.folder
        return self.context.folder

    def kept(self, kind: str, array: AnyArray) -> AnyArray:
        """For the driver, which gets only its address. Arrays of one `kind` share a file."""
        if not self.context.folder:
            return array
        if kind not in self._files:
            self._files[kind] = self._held.enter_context(ExtentWriter(self.folder, kind))
        return stored(array, self._files[kind])

    def report(self, output: Output) -> None:
        """Tell the driver now, once for each mapper. The files that it names must be complete."""
        self.folder.put({f"{REPORTS}/{unique(f'{self.number:06d}')}": self.wire.write("", output)})

    @contextmanager
    def progress(self) -> Iterator[Callable[[int], None]]:
        """A function to tell of samples that are done. Their sum is a file's name, if the driver has asked for that."""
        folder = self.context.progress
        pause = LOCAL_NOTE_SECONDS if isinstance(folder, Local) else REMOTE_NOTE_SECONDS
        done, has_noted, due = 0, isinstance(folder, Local), time.monotonic() + pause

        def advance(samples: int, is_last: bool = False) -> None:
            nonlocal done, has_noted, due
            done += samples
            if folder and (has_noted if is_last else time.monotonic() > due):
                with suppress(Error):
                    folder.put({f"{self.number}-{done}": b""})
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
            self.number = int(key)
            with device.reserved(self.context.gpu_bytes, self.context.stages):
                yield from self.mapper(key, value)


AnyJob = Job[Any, Any, Any]


class MapJob(Job[Given, Input, Output]):
    """Gives one output for each input."""

    def map(self, value: Input, /) -> Output:
        raise NotImplementedError

    def mapper(self, _: str, value: Input) -> Pairs:
        yield str(Key(slice=self.number)), self.map(value)


class MapReduceJob(Job[Given, Input, Output], Generic[Given, Input, Shuffled, Output]):
    """Gives one output for each key that a mapper yields."""

    def map(self, value: Input, /) -> Iterator[tuple[Key, Shuffled]]:
        raise NotImplementedError

    def reduce(self, key: Key, values: Iterator[Shuffled], /) -> Output:
        raise NotImplementedError

    def mapper(self, _: str, value: Input) -> Pairs:
        return ((str(key), shuffled) for key, shuffled in self.map(value))

    def reducer(self, key: str, values: Iterator[Shuffled]) -> Pairs:
        yield key, self.reduce(Key.parse(key), values)

    def run_mapper(self, step_num: int = 0) -> None:
        if self.options.shuffle == "lines":
            super().run_mapper(step_num)
            return
        for key, value in self.map_pairs(map(self.wire.read, self.stdin)):
            shuffle.write(self.stdout, shuffle.from_mapper(key, self.number), self.wire.pack(value))

    def run_reducer(self, step_num: int = 0) -> None:
        if self.options.shuffle == "lines":
            super().run_reducer(step_num)
            return
        in_files = self.options.shuffle == "files"
        records = shuffle.sorted_from(*json.load(self.stdin)) if in_files else shuffle.read(self.stdin)
        for pair in self.reduce_pairs(self._unpacked(records)):
            self.stdout.write(self.wire.write(*pair) + b"\n")

    def _unpacked(self, records: Iterator[shuffle.Record]) -> Pairs:
        for key, value in records:
            if (name := shuffle.as_yielded(key)) == failure.KEY:  # A mapper's, which goes on to the driver.
                self.stdout.write(b"%s\t%s\n" % (key, value))
            else:
                yield name, self.wire.unpack(value)


def task_arguments(kind: str, folder: Path) -> list[str]:
    """For a mapper or a reducer that finds the file `given` in `folder`, and whose records are shuffled in files."""
    return [f"--{kind}", f"--given={folder / 'given'}", "--shuffle=files"]
