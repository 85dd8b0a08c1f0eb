"""What Hadoop and EMR share: staging in the cluster's storage, and the arguments of a streaming job."""

import hashlib
import logging
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mrjob.conf import combine_jobconfs

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.shard import RECORD_BYTES
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.node import bundle
from cnn_mr.mapreduce.runners import containers
from cnn_mr.mapreduce.runners.runner import Runner, Settings, parse_output
from cnn_mr.mapreduce.work import MB, Output, Work
from cnn_mr.storage import Remote
from cnn_mr.storage.hdfs import SPECIAL
from cnn_mr.storage.temporary import temporary_folder

log = logging.getLogger(__name__)

ARCHIVE = "cnn-mr.tar.gz"
# Removing a job's output costs a JVM on HDFS, so it waits until there is this much.
LITTER_BYTES = 256 * MB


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
        self._litter: dict[str, int] = {}
        self._uploaded: set[str] = set()

    @property
    @abstractmethod
    def _home(self) -> Remote:
        """cnn-mr's folder in the cluster's storage."""

    @abstractmethod
    def _execute(self, options: dict[str, Any], folder: Remote) -> None:
        """Run a job to its end. `options` are for mrjob's runner, and `folder` is the job's own."""

    def run(self, work: Work) -> Output:
        self._jobs += 1
        name, inputs = f"job-{self._jobs}", self._inputs(work)
        folder = self._scratch / name
        if work.side_files:
            _put(self._scratch, f"{name}/side-files", work.side_files)
        with self._prepared(work, inputs, "--output-dir", str(folder / "output")) as options:
            options["defaults"] = self._jobconf(work, "reducer" in options["steps"][0])
            archives = [f"{self._scratch / file}#{link}" for link, file in self._archives.items()]
            options["upload_archives"] = [*options["upload_archives"], *archives]
            if work.dataset:
                (self._folder / MANIFEST).write_bytes(work.dataset.manifest.encode())
                options["upload_files"] = [*options["upload_files"], str(self._folder / MANIFEST)]
                options["hadoop_input_format"] = "org.apache.hadoop.mapred.FixedLengthInputFormat"
            self._execute(options, folder)

        content = (folder / "output").read_all("part-")
        self._litter[name] = 2 * len(content) + sum(map(len, work.side_files.values()))
        if sum(self._litter.values()) > LITTER_BYTES:
            self._scratch.remove(self._litter)
            self._litter.clear()
        output = parse_output([content])
        for key, message in output:
            if key == failure.KEY:
                raise Error(message)
        return output

    def stage(self, dataset: DataSet) -> None:
        self._staged(dataset)

    def forget(self, dataset: DataSet) -> None:
        self._uploaded.discard(str(place := self._place_for(dataset)))
        place.parent.remove([dataset.manifest.fingerprint[:32]])

    def rehearse(self, dataset: DataSet) -> dict[str, Any]:
        upload = {} if self._is_in_place(dataset) else {"data set (kept)": str(self._place_for(dataset))}
        return {**upload, "temporary files": str(self._home / "tmp")}

    @cached_property
    def _archives(self) -> dict[str, str]:
        """Hadoop goes by the suffix to unpack."""
        packed = self.settings.environment
        if packed and not packed.name.endswith((".tar.gz", ".tgz", ".tar", ".zip")):
            raise Error(f"{packed} is not a packed environment: it should be a .tar.gz, .tar or .zip file.")
        suffix = packed and (".tar.gz" if packed.suffix == ".gz" else packed.suffix)
        return {bundle.BUNDLE: ARCHIVE} | ({bundle.ENVIRONMENT: f"environment{suffix}"} if packed else {})

    @cached_property
    def _scratch(self) -> Remote:
        """This driver's temporary folder, with the code in it. What a killed driver of the same run left goes too."""
        owner = hashlib.sha256((self.settings.owner or uuid.uuid4().hex).encode()).hexdigest()[:16]
        name, temporary = f"{owner}-{uuid.uuid4().hex[:8]}", self._home / "tmp"
        # Listed now, while the run is ours: by the end it may have a new driver.
        earlier = [entry for entry in temporary.look().names if entry.startswith(owner)] if self.settings.owner else []
        with os_errors("pack cnn-mr for the nodes"), temporary_folder() as folder:
            files: dict[str, bytes | Path] = {ARCHIVE: folder / ARCHIVE}
            python = self.options.get("task_python_bin") or self.options.get("python_bin")
            bundle.pack(
                folder / ARCHIVE, None if self.settings.environment else python, bool(self.settings.environment)
            )
            if self.settings.environment:
                files[self._archives[bundle.ENVIRONMENT]] = self.settings.environment
            self._resources.callback(self._clear_up, [name, *earlier])
            _put(temporary, name, files)
        return temporary / name

    def _clear_up(self, names: list[str]) -> None:
        try:
            (self._home / "tmp").remove(names)
        except Error as error:
            log.warning("Temporary files may be left: %s", error)

    def _inputs(self, work: Work) -> str:
        if not work.dataset:
            name = f"input-{self._jobs}"
            _put(self._scratch, name, {f"{number:05d}": b"null\n" for number in range(work.mappers)})
            return str(self._scratch / name)
        # A pattern, because an EMR step's arguments are limited to 10,240 characters.
        return f"{self._staged(work.dataset)}/{'shard-00000.h5' if work.mappers == 1 else 'shard-*.h5'}"

    def _is_in_place(self, dataset: DataSet) -> bool:
        path = str(dataset.folder).partition("://")[2].partition("/")[2]
        return type(dataset.folder) is type(self._home) and not SPECIAL.search(path)

    def _place_for(self, dataset: DataSet) -> Remote:
        return (self._scratch if dataset.temporary else self._home / "datasets") / dataset.manifest.fingerprint[:32]

    def _staged(self, dataset: DataSet) -> str:
        if self._is_in_place(dataset):
            return str(dataset.folder)
        place = self._place_for(dataset)
        if str(place) not in self._uploaded and not place.look().names >= {MANIFEST, *dataset.manifest.shard_names}:
            if not dataset.temporary:
                log.info("Uploading the data set to %s, where later runs will find it.", place)
            with dataset.on_this_machine() as local:
                local.verify()  # A damaged copy would be found again by its fingerprint.
                place.put(
                    {**{shard.path.name: shard.path for shard in local.shards}, MANIFEST: dataset.manifest.encode()}
                )
        self._uploaded.add(str(place))
        return str(place)

    def _jobconf(self, work: Work, reduces: bool) -> dict[str, Any]:
        """Defaults, which the user's -D and configuration override."""
        jobconf = {
            "mapreduce.job.name": f"cnn-mr {work.job.__name__} {self._jobs}",
            "mapreduce.job.reduces": work.needs.reducers if reduces else 0,
            "mapreduce.map.cpu.vcores": self._cores_a_task,
            "mapreduce.task.io.sort.mb": 16,
            "mapreduce.client.progressmonitor.pollinterval": 200,
            "mapreduce.input.fileinputformat.split.minsize": 2**60,
            "mapreduce.output.fileoutputformat.compress": "false",
            # Up to 7.9, EMR's own committer writes straight to S3, and so never collects the files that tasks leave.
            "mapred.output.committer.class": "org.apache.hadoop.mapred.FileOutputCommitter",
            **containers.memory_settings(work, self.options.get("jobconf") or ()),
        }
        if work.dataset:
            return jobconf | {"stream.map.input": "rawbytes", "fixedlengthinputformat.record.length": RECORD_BYTES}
        # A probe is there to find the nodes that fail. Hadoop still tries again if it loses the task.
        return jobconf | {"cnn_mr.report.at.once": "true"}


def _put(parent: Remote, new_folder: str, files: Mapping[str, bytes | Path]) -> None:
    """On HDFS this takes one JVM, where writing into a folder that does not exist takes three."""
    parent.put({f"{new_folder}/{name}": content for name, content in files.items()})
