"""Runs jobs on a Hadoop cluster, through its own `hadoop` command."""

import logging
import re
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mrjob.hadoop import HadoopJobRunner, fully_qualify_hdfs_path

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.runners.containers import killed_for_memory
from cnn_mr.mapreduce.runners.streaming import StreamingArguments, StreamingRunner
from cnn_mr.storage import Hdfs, Remote
from cnn_mr.storage.hdfs import IMPATIENT

log = logging.getLogger(__name__)

_IMPATIENT = IMPATIENT | {
    "yarn.resourcemanager.connect.max-wait.ms": 30_000,
    "yarn.resourcemanager.connect.retry-interval.ms": 10_000,
}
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
    def _home(self) -> Remote:
        address = fully_qualify_hdfs_path(self.options.get("hadoop_tmp_dir") or "tmp/mrjob")
        return Hdfs(address.rstrip("/"), tuple(self.settings.configuration.hadoop_command())) / "cnn-mr"

    def _execute(self, options: dict[str, Any], folder: Remote) -> None:
        hadoop = self.settings.configuration.hadoop_command()
        command = _Arguments(**options | {"defaults": _IMPATIENT | options["defaults"]}).command()
        job, said = None, []
        with (
            os_errors(f"run {command[0]}"),
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
            ) as client,
        ):
            try:
                for line in client.stdout or ():
                    log.debug("%s", line.rstrip())
                    said.append(line)
                    if submitted := re.search(r"Submitting tokens for job: (\S+)", line):
                        job = submitted[1]
                    if self._jobs == 1 and (page := re.search(r"url to track the job: (\S+)", line)):
                        log.info("The first job is at %s", page[1])
            except BaseException:
                client.kill()
                if job:
                    with suppress(subprocess.TimeoutExpired):
                        subprocess.run([*hadoop, "job", "-kill", job], capture_output=True, timeout=30, check=False)
                raise
        if client.returncode:
            raise Error(_explain("".join(said), job) or f"{command[0]} failed with exit status {client.returncode}.")


def _explain(said: str, job: str | None) -> str | None:
    lines = (found[0] for pattern in _CAUSES if (found := re.search(pattern, said)))
    if not (cause := killed_for_memory(said) or next(lines, "").partition("; For more details")[0].strip()[:400]):
        return None
    logs = f"\nIts logs are at: yarn logs -applicationId {job.replace('job', 'application')}" if job else ""
    return f"the Hadoop job failed: {cause}{logs if 'Running job' in said else ''}"
