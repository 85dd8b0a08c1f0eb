"""What Hadoop and EMR share: staging in the cluster's storage, and the arguments of a streaming job."""

import logging
import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mrjob.conf import combine_jobconfs

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import shard_name
from cnn_mr.datasets.shard import RECORD_BYTES
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.node import bundle
from cnn_mr.mapreduce.node.streaming import CACHED
from cnn_mr.mapreduce.runners import containers
from cnn_mr.mapreduce.runners.runner import Runner, Settings
from cnn_mr.mapreduce.shuffle import PARTITION_BYTES
from cnn_mr.mapreduce.work import AnyWork
from cnn_mr.storage import Location, UserStorage
from cnn_mr.storage.audience import OWNER
from cnn_mr.storage.extents import unique

log = logging.getLogger(__name__)

ARCHIVE = "cnn-mr.tar.gz"
# Files that a node fetches once for all its tasks. An EMR step has room for this many addresses.
MOST_CACHED = 32


class StreamingArguments:
    """Mixed into mrjob's runners, which then only compose a job's command line."""

    def __init__(self, defaults: dict[str, Any], **options: Any) -> None:
        self._defaults = defaults
        super().__init__(**options)

    def get_hadoop_version(self) -> str:
        """mrjob would ask the cluster before every job, only to choose between Hadoop 1's names and today's."""
        return "3"

    def _bootstrap_mrjob(self) -> bool:
        return False

    def _task_python_bin(self) -> list[str]:
        return ["/bin/sh", f"{bundle.BUNDLE}/launch.sh"]

    def _jobconf_for_step(self, step_num: int) -> dict[str, Any]:
        return dict(combine_jobconfs(self._defaults, super()._jobconf_for_step(step_num)))  # type: ignore[misc]


class StreamingRunner(Runner):
    is_cluster = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._jobs = 0

    @property
    @abstractmethod
    def _home(self) -> UserStorage:
        """cnn-mr's folder in the cluster's storage."""

    @abstractmethod
    def _submit(self, options: dict[str, Any], folder: Location, meanwhile: Callable[[], None]) -> None:
        """Run a job to its end. `options` are for mrjob's runner, and `folder` is the job's own."""

    def _execute(self, work: AnyWork) -> list[bytes]:
        # A mapper that got a shard as its input could not tell which of several models it is for.
        shards = work.datasets[0] if len(work.datasets) == 1 and self._is_readable_as_input(work.datasets[0]) else None
        # Making the lines may take other jobs.
        inputs = self._pattern(shards) if shards else self._uploaded(self._task_inputs(work))
        self._jobs += 1
        folder = self._scratch / f"job-{self._jobs}"
        with os_errors(f"run a job in {self._folder}"):
            options = self._mrjob_options(work, inputs, folder / "output")
            options["defaults"] = self._jobconf(work, bool(shards))
            if shards:
                (self._folder / MANIFEST).write_bytes(shards.manifest.encode())
                options["upload_files"].append(str(self._folder / MANIFEST))
                options["hadoop_input_format"] = "org.apache.hadoop.mapred.FixedLengthInputFormat"
            self._submit(options, folder, work.meanwhile or (lambda: None))

        names = (name for name in (folder / "output").look().names if name.startswith("part-"))
        parts = [(folder / "output" / name).read() for name in names]
        self._scratch.remove([folder.name] if shards else [folder.name, inputs.name])
        return parts

    def _mrjob_options(self, work: AnyWork, inputs: Location, output: Location) -> dict[str, Any]:
        """The keywords for mrjob's runner."""
        if "#" in str(self._folder) or os.path.expandvars(self._folder) != str(self._folder):
            raise Error(f"mrjob cannot use {tempfile.gettempdir()}, for its `#` or `$`.\nSet TMPDIR to another folder.")
        (given := self._folder / "given").write_bytes(self._given(work))
        arguments = ["-r", self.alias, "--local-tmp-dir", str(self._folder), *self.settings.configuration.arguments]
        arguments += ["--output-dir", str(output), f"--given={given}", "--shuffle=records", str(inputs)]
        # Without a sandbox mrjob asks for sys.stdin's buffer, which a notebook's does not have.
        options: dict[str, Any] = work.job(arguments).sandbox()._runner_kwargs()
        options["upload_archives"] += [
            f"{self._scratch / file}#{link}" for link, file in self._archives_for(work).items()
        ]
        options["upload_files"] += [f"{file}#{CACHED}{file.name}" for file in work.cached_files[:MOST_CACHED]]
        return options

    def rehearse(self, dataset: DataSet, stages: int) -> dict[str, Any]:
        is_ours = type(dataset.folder) is type(self._home)
        upload = {} if is_ours else {"data set (kept)": str(self._place_for(dataset))}
        return {**upload, "temporary files": str(self._home / "tmp")}

    @cached_property
    def _archives(self) -> dict[str, str]:
        """Hadoop goes by the suffix to unpack."""
        packed = self.settings.environment
        if packed and not packed.name.endswith((".tar.gz", ".tgz", ".tar", ".zip")):
            raise Error(f"{packed} is not a packed environment: it should be a .tar.gz, .tar or .zip file.")
        suffix = packed and (".tar.gz" if packed.suffix == ".gz" else packed.suffix)
        return {bundle.BUNDLE: ARCHIVE} | ({bundle.ENVIRONMENT: f"environment{suffix}"} if packed else {})

    def _archives_for(self, work: AnyWork) -> dict[str, str]:
        """A job that needs more libraries gets a bundle of its own."""
        if not work.libraries or self.settings.environment:
            return self._archives
        if (self._scratch / (name := "-".join([*work.libraries, ARCHIVE]))).kind() == "missing":
            self._scratch.put({name: partial(self._pack, extras=work.libraries)})
        return self._archives | {bundle.BUNDLE: name}

    def _pack(self, path: Path, extras: Sequence[str] = ()) -> None:
        packed = self.settings.environment
        python = None if packed else self._options.get("task_python_bin") or self._options.get("python_bin")
        bundle.pack(path, python, bool(packed), self._uses_s3, extras)

    @cached_property
    def _scratch(self) -> Location:
        """This driver's temporary folder, with the code in it."""
        scratch, packed = self._own_folder(self._home / "tmp"), self.settings.environment
        scratch.put({ARCHIVE: self._pack})
        scratch.put({self._archives[bundle.ENVIRONMENT]: packed} if packed else {})
        return scratch

    def _depot_folder(self) -> Location:
        return self._scratch / "depot"

    def _task_inputs(self, work: AnyWork) -> Iterable[bytes]:
        """A task takes seconds to start. So where many models share a job, each slot gets several of their shards."""
        if len(work.models) < 2 or not (slots := self.capacity(work.needs).slots):
            return self._input_lines(work)
        lines = list(self._input_lines(work))
        return [b"\n".join(lines[first::slots]) for first in range(min(slots, len(lines)))]

    def _uploaded(self, lines: Iterable[bytes]) -> Location:
        """Each file gets a map task."""
        folder = self._scratch / unique("input")
        for number, line in enumerate(lines):
            folder.put({f"{number:06d}": line + b"\n"})
        return folder

    def _pattern(self, dataset: DataSet) -> Location:
        """Not a list, because an EMR step's arguments are limited to 10,240 characters."""
        return dataset.folder / (shard_name(0) if len(dataset.manifest.shards) == 1 else "shard-?????.h5")

    def _is_readable_as_input(self, dataset: DataSet) -> bool:
        return type(dataset.folder) is type(self._home) and not has_pattern(dataset.folder)

    def _place_for(self, dataset: DataSet) -> Location:
        return (self._scratch if dataset.temporary else self._home / "datasets") / dataset.manifest.fingerprint[:32]

    def _brought(self, dataset: DataSet) -> DataSet:
        if self._is_readable_as_input(dataset) or self.reaches(dataset.folder):
            return dataset
        place = self._place_for(dataset)
        if place.look().names >= {MANIFEST, *dataset.manifest.shard_names}:
            return replace(dataset, folder=place)
        if not dataset.temporary:
            log.info("Uploading the data set to %s, where later runs will find it.", place)
        return dataset.copied_to(place.for_audience(OWNER))

    def _jobconf(self, work: AnyWork, reads_shards: bool) -> dict[str, Any]:
        """Defaults, which the user's -D and configuration override."""
        has_to_fetch = (bool(work.datasets) and not reads_shards) or len(work.cached_files) > MOST_CACHED
        needs = work.needs._replace(mapper_uses_storage=work.needs.mapper_uses_storage or has_to_fetch)
        jobconf = {
            "mapreduce.job.name": f"cnn-mr {work.job.__name__} {self._jobs}",
            "mapreduce.job.reduces": needs.reducers if work.reduces else 0,
            "mapreduce.task.io.sort.mb": 16,
            "mapreduce.client.progressmonitor.pollinterval": 200,
            "mapreduce.input.fileinputformat.split.minsize": 2**60,
            "mapreduce.output.fileoutputformat.compress": "false",
            **containers.memory_settings(needs, work.mappers, self._options.get("jobconf") or ()),
        }
        if self.settings.threads or needs.stages > 1:
            jobconf["mapreduce.map.cpu.vcores"] = self._cores_for(needs.stages)
        if reads_shards:
            jobconf |= {"stream.map.input": "rawbytes", "fixedlengthinputformat.record.length": RECORD_BYTES}
        if work.reduces:
            jobconf |= {
                "stream.map.output": "rawbytes",
                "stream.reduce.input": "rawbytes",
                "mapred.partitioner.class": "org.apache.hadoop.mapred.lib.BinaryPartitioner",
                "mapreduce.partition.binarypartitioner.right.offset": PARTITION_BYTES - 1,
            }
        # Hadoop still tries again if it loses the task.
        return jobconf | ({"cnn_mr.report.at.once": "true"} if work.probes else {})


def has_pattern(place: Location) -> bool:
    """Hadoop's command line reads these as patterns or separators, and has no escape that all of it understands."""
    return bool(re.search(r"[*?\[\]{}\\,:]", str(place).partition("://")[2].partition("/")[2]))
