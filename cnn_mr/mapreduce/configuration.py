"""mrjob's options and configuration files, which also say how to reach HDFS and AWS."""

import json
import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import yaml
from mrjob.conf import combine_opts, find_mrjob_conf, load_opts_from_mrjob_confs
from mrjob.fs.hadoop import HadoopFilesystem
from mrjob.job import MRJob
from mrjob.options import _RUNNER_OPTS, _STEP_OPTS, _combiners

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.access import JobAccess
from cnn_mr.storage.s3 import aws_client
from cnn_mr.training.yaml_limits import MAX_CHARACTERS, check_yaml

log = logging.getLogger(__name__)

# Without a handler Python would print mrjob's warnings, such as the lack of a configuration, once for each job.
logging.getLogger("mrjob").addHandler(logging.NullHandler())


class _Options(MRJob):
    """Parses what follows our own options."""

    def __init__(self, args: list[str]) -> None:
        super().__init__(args)
        if self.options.output_dir:
            raise ValueError("--output-dir cannot be used, since cnn-mr reads each job's output itself")
        for name, (flags, _) in _STEP_OPTS.items():
            if getattr(self.options, name, None):
                raise ValueError(f"{flags[0]} cannot be used, since it is for a single task")


@lru_cache(maxsize=16)
def _parsed(arguments: tuple[str, ...]) -> Any:
    """mrjob takes milliseconds to build its parser, and a command needs several configurations."""
    return _Options(list(arguments)).options


class Configuration:
    def __init__(self, conf_path: str | os.PathLike[str] | None = None, mrjob_args: Sequence[str] = ()) -> None:
        self.arguments = (*(["--conf-path", os.fspath(conf_path)] if conf_path else []), *mrjob_args)
        try:
            self._given = _parsed(self.arguments)
        except ValueError as error:
            raise Error(f"{error}.\nThe options are those in --help, and mrjob's own.") from error
        if self._given.args:
            raise Error(f"unexpected argument: {self._given.args[0]}.")
        paths = self._given.conf_paths
        self._paths = [path for path in ([find_mrjob_conf()] if paths is None else paths) if path]
        for path in self._paths:
            with os_errors(f"read {path}"), Path(path).expanduser().open("rb") as file:
                if file.seekable():  # A pipe can be read only once, and that is for mrjob to do.
                    check_yaml(file.read(MAX_CHARACTERS + 1), path, max_scalar=MAX_CHARACTERS)
        self._options: dict[str, dict[str, Any]] = {}

    def options(self, runner: str) -> dict[str, Any]:
        """One runner's options, from the files and then the command line."""
        if runner not in self._options:
            given = {name: value for name in _RUNNER_OPTS if (value := getattr(self._given, name, None)) is not None}
            try:
                with os_errors("read mrjob's configuration"):
                    files = [options for _, options in load_opts_from_mrjob_confs(runner, self._paths)]
                self._options[runner] = combine_opts(_combiners(_RUNNER_OPTS), *files, given)
            except (yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
                cause = " ".join(str(error).split())
                raise Error(f"{', '.join(self._paths)} is not an mrjob configuration: {cause}.") from error
            for name in self._options[runner].keys() - _RUNNER_OPTS.keys():
                log.warning("%s: mrjob has no option called %s.", ", ".join(self._paths), name)
        return self._options[runner]

    @cached_property
    def storage(self) -> JobAccess:
        return JobAccess(self.hadoop_command, lambda: self.aws_client("s3"))

    def hadoop_command(self) -> list[str]:
        program, *arguments = HadoopFilesystem(self.options("hadoop").get("hadoop_bin") or None).get_hadoop_bin()
        if not (found := shutil.which(program)):
            raise Error(
                f"the `{program}` command was not found.\n"
                "Put it on the PATH, set HADOOP_HOME, or name it as hadoop_bin in an mrjob configuration given with -c."
            )
        return [os.path.abspath(found), *arguments]

    def aws_client(self, service: str, attempts: int = 6) -> Any:
        options = self.options("emr")
        return aws_client(service, options.get("region"), options.get(f"{service}_endpoint"), self._aws_keys, attempts)

    def for_tasks(self, on_this_machine: bool) -> str:
        """How they reach the storage that has been used so far. Nodes have their own Hadoop and their own keys."""
        storage, settings = self.storage, dict[str, Any]()
        if storage.has_used("hadoop") and on_this_machine:
            settings["hadoop"] = storage.hadoop
        if storage.has_used("s3"):
            endpoint = storage.s3.meta.endpoint_url
            settings["s3"] = {
                "region": storage.s3.meta.region_name,
                "endpoint": None if endpoint.endswith(".amazonaws.com") else endpoint,
                "keys": self._aws_keys if on_this_machine else {},
            }
        if storage.servers:
            settings["servers"] = {host: asdict(credentials) for host, credentials in storage.servers.items()}
        return json.dumps(settings)

    @property
    def _aws_keys(self) -> dict[str, str | None]:
        names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
        return {name: self.options("emr").get(name) for name in names}
