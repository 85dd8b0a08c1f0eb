"""What the jobs share: each input line points at one shard, and a checkpoint travels with the job."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.options import _add_step_args

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.datasets.manifest import ShardEntry
from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.mapreduce.side_files import PREFIX, Folder, SideFiles
from cnn_mr.mapreduce.wire import WireProtocol
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of

Pairs = Iterator[tuple[str, Any]]


class ShardPointers:
    """An mrjob protocol. One single-line file for each shard is what gives one map task each on every runner."""

    def write(self, _: None, shard: Shard | None) -> bytes:
        return json.dumps(shard and [shard.number, str(shard.path), shard.entry.model_dump()]).encode()

    def read(self, line: bytes) -> tuple[None, Shard | None]:
        if not (fields := json.loads(line)):
            return None, None
        number, path, entry = fields
        return None, Shard(number, Path(path), ShardEntry.model_validate(entry))


def job_arguments(options: Mapping[str, str | bytes], folder: Path) -> list[str]:
    """A job's command-line options. Bytes are written to files in `folder`."""
    for name, value in options.items():
        if isinstance(value, bytes):
            (folder / name).write_bytes(value)
    return [f"--{name}={folder / name if isinstance(value, bytes) else value}" for name, value in options.items()]


def files_for(checkpoint: Checkpoint, with_optimizer: bool = False) -> dict[str, bytes]:
    """The options that give a job its `model`."""
    shared = replace(checkpoint, optimizer=checkpoint.optimizer if with_optimizer else {}, carried={})
    files = {"checkpoint": file.encode(checkpoint if with_optimizer and not checkpoint.carried else shared)}
    return files | ({"modules": json.dumps(dict(checkpoint.code)).encode()} if checkpoint.code else {})


@lru_cache(maxsize=1)
def _model(checkpoint: bytes, modules: bytes, threads: int) -> TrainingModel:
    """A job's tasks that follow each other in one process can share it, since none changes it."""
    decoded = replace(file.decode(checkpoint, "the job's checkpoint"), code=json.loads(modules))
    return replace(model_of(decoded), threads=threads)


class ShardJob(MRJob):
    INPUT_PROTOCOL = ShardPointers
    INTERNAL_PROTOCOL = WireProtocol
    OUTPUT_PROTOCOL = WireProtocol

    def __init__(self, args: list[str] | None = None) -> None:
        self._is_a_task = not {"--mapper", "--reducer"}.isdisjoint(sys.argv if args is None else args)
        super().__init__(args)

    def configure_args(self) -> None:
        if self._is_a_task:  # Declaring the runners' hundred options would be most of a task's overhead.
            self.arg_parser.set_defaults(args=[], help=False)
            _add_step_args(self.arg_parser)
        else:
            super().configure_args()
        self.add_file_arg("--checkpoint")
        self.add_file_arg("--modules", help="a JSON file with the text of each of the user's modules")
        self.add_passthru_arg("--threads", type=int, default=1)
        self.add_passthru_arg("--side-files", help="the folder of what single tasks fetch and leave")

    @cached_property
    def side_files(self) -> SideFiles:
        return Folder(self.options.side_files)

    def fetched(self, name: str) -> Any:
        return WireProtocol().read(self.side_files.fetch(name))[1]

    def leave(self, shard: int, pairs: Iterable[tuple[str, Any]]) -> None:
        """These join the job's output as they are."""
        self.side_files.leave(f"{PREFIX}{shard}", b"".join(WireProtocol().write(*pair) + b"\n" for pair in pairs))

    @cached_property
    def model(self) -> TrainingModel:
        modules = Path(self.options.modules).read_bytes() if self.options.modules else b"{}"
        # Threads meet after every kernel, so one without a core of its own holds all the others up.
        return _model(Path(self.options.checkpoint).read_bytes(), modules, min(self.options.threads, usable_cores()))

    def execute(self) -> None:
        self._stdout = self.stdout  # A stage's thread redirects sys.stdout while a user's layer runs.
        try:
            super().execute()
        except Exception as error:
            self.stderr.write(failure.as_line(error))
            self.stderr.flush()
            raise
