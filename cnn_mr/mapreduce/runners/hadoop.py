"""Runs jobs on a Hadoop cluster, through its own `hadoop` command."""

import logging
import re
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mrjob.hadoop import HadoopJobRunner, fully_qualify_hdfs_path

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.runners.containers import killed_for_memory, memory_settings
from cnn_mr.mapreduce.runners.runner import Capacity
from cnn_mr.mapreduce.runners.streaming import StreamingArguments, StreamingRunner, has_pattern
from cnn_mr.mapreduce.work import Needs
from cnn_mr.storage import Hdfs, Location
from cnn_mr.storage.hadoop_client import IMPATIENT, client_for, java_errors

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
# Most telling first.
_CAUSES = [
    r"Error [Ll]aunching job.*",
    r"failed with state \w+ due to: .+",
    r"(?:Exception|Error|ERROR).*",
]


class _Arguments(StreamingArguments, HadoopJobRunner):
    """mrjob would start a JVM for each file that it uploads. `hadoop jar` uploads them all itself."""

    def _wd_mirror(self) -> None:
        return None

    def _upload_args(self) -> list[str]:
        """As properties: -files and -archives decode an address and then parse it again, which fails on a space."""
        arguments = []
        for kind in ("file", "archive"):
            named = sorted(self._working_dir_mgr.name_to_path(kind).items())
            local = [f"{Path(path).absolute().as_uri()}#{quote(name)}" for name, path in named if "://" not in path]
            remote = [f"{quote(path, safe='/:')}#{quote(name)}" for name, path in named if "://" in path]
            arguments += ["-D", f"tmp{kind}s={','.join(local)}"] if local else []
            arguments += ["-D", f"mapreduce.job.cache.{kind}s={','.join(remote)}"] if remote else []
        return arguments

    def command(self) -> list[str]:
        if not self.get_hadoop_streaming_jar():
            raise Error(
                "Hadoop's streaming jar was not found.\nName it as hadoop_streaming_jar in mrjob's configuration."
            )
        self._create_dir_archives()
        self._create_setup_wrapper_scripts()
        return list(self._args_for_step(0))


class HadoopRunner(StreamingRunner):
    alias = "hadoop"

    @cached_property
    def _home(self) -> Hdfs:
        address = fully_qualify_hdfs_path(self._options.get("hadoop_tmp_dir") or "tmp/mrjob")
        home = Hdfs(address.rstrip("/"), self.settings.configuration.storage.hadoop) / "cnn-mr"
        if has_pattern(home):
            raise Error(f"hadoop_tmp_dir is {address}, but Hadoop cannot take any of * ? [ ] {{ }} \\ , : in it.")
        return home

    def reaches(self, place: Location, is_a_file: bool = False) -> bool:
        return isinstance(place, Hdfs) or super().reaches(place, is_a_file)

    def capacity(self, needs: Needs) -> Capacity:
        given = self._options.get("jobconf") or {}
        try:
            nodes, cores = self._running_nodes(given)
            settings = memory_settings(needs, 1, ())
            container = int(given.get("mapreduce.map.memory.mb") or settings["mapreduce.map.memory.mb"])
        except (Error, ValueError):  # The first job will say what is wrong.
            return Capacity()
        cores = max(cores, self._cores_for(needs.stages))
        slots = sum(min(memory // container, node_cores // cores) for memory, node_cores in nodes)
        if not nodes or "mapreduce.map.memory.mb" in given:
            return Capacity(slots)
        return Capacity(slots, max(memory for memory, _ in nodes) - (container - needs.mapper_mb))

    def _running_nodes(self, given: dict[str, Any]) -> tuple[list[tuple[int, int]], int]:
        """Each one's MB and cores, and the cores of a mapper's container."""
        with java_errors("ask YARN for its nodes"):
            java, state = client_for(self._home.hadoop), "org.apache.hadoop.yarn.api.records.NodeState"
            settings = java["org.apache.hadoop.mapred.JobConf"](java.settings)
            for name, value in given.items():
                settings.set(name, str(value))
            with closing(java["org.apache.hadoop.yarn.client.api.YarnClient.createYarnClient"]()) as yarn:
                yarn.init(settings)
                yarn.start()
                sizes = [
                    node.getCapability() for node in yarn.getNodeReports(java.array_of(state, java[f"{state}.RUNNING"]))
                ]
                nodes = [(size.getMemorySize(), size.getVirtualCores()) for size in sizes]
            return nodes, settings.getInt("mapreduce.map.cpu.vcores", 1)

    def _submit(self, options: dict[str, Any], folder: Location, meanwhile: Callable[[], None]) -> None:
        hadoop = self.settings.configuration.hadoop_command()
        command = _Arguments(**options | {"defaults": IMPATIENT | options["defaults"]}).command()
        said, path = "", self._folder / "hadoop.log"
        with (
            os_errors(f"run {command[0]}"),
            path.open("w") as sink,
            path.open(errors="replace") as output,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink) as client,
        ):
            try:
                while client.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        client.wait(LOOK_SECONDS)
                    if news := output.read():
                        log.debug("%s", news.rstrip())
                        said += news
                    if self._jobs == 1 and (page := re.search(r"url to track the job: (\S+)", news)):
                        log.info("The first job is at %s", page[1])
                    meanwhile()
            except BaseException:
                client.kill()
                if job := _job_in(said + output.read()):
                    with suppress(subprocess.TimeoutExpired):
                        subprocess.run([*hadoop, "job", "-kill", job], capture_output=True, timeout=30, check=False)
                raise
        if client.returncode:
            raise Error(_explain(said) or f"{command[0]} failed with exit status {client.returncode}.")


def _job_in(said: str) -> str | None:
    submitted = re.search(r"Submitting tokens for job: (\S+)", said)
    return submitted[1] if submitted else None


def _explain(said: str) -> str | None:
    lines = (found[0] for pattern in _CAUSES if (found := re.search(pattern, said)))
    if not (cause := killed_for_memory(said) or next(lines, "").partition("; For more details")[0].strip()[:400]):
        return None
    job = _job_in(said)
    logs = f"\nIts logs are at: yarn logs -applicationId {job.replace('job', 'application')}" if job else ""
    return f"the Hadoop job failed: {cause}{logs if 'Running job' in said else ''}"
