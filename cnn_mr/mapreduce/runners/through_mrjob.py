"""The runners that have mrjob lay out their jobs."""

import os
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.runners.runner import Runner
from cnn_mr.mapreduce.work import Work


class ThroughMrjob(Runner):
    # How its reducers get their records.
    shuffle: str

    @contextmanager
    def _prepared(self, work: Work, inputs: str, *more: str) -> Iterator[dict[str, Any]]:
        """The keywords for mrjob's runner."""
        if "#" in str(self._folder) or os.path.expandvars(self._folder) != str(self._folder):
            raise Error(f"mrjob cannot use {tempfile.gettempdir()}, for its `#` or `$`.\nSet TMPDIR to another folder.")
        with os_errors(f"run a job in {self._folder}"):
            (given := self._folder / "given").write_bytes(self._given(work))
            arguments = ["-r", self.alias, "--local-tmp-dir", str(self._folder), *self.settings.configuration.arguments]
            arguments += [*more, f"--given={given}", *[f"--shuffle={self.shuffle}"] * work.reduces, inputs]
            yield dict(_keywords(cast(Hashable, work.job), tuple(arguments)))


@lru_cache(maxsize=4)  # Every iteration's jobs have the same arguments, which mrjob takes 20 ms to parse.
def _keywords(job: Any, arguments: tuple[str, ...]) -> dict[str, Any]:
    # Without a sandbox mrjob asks for sys.stdin's buffer, which a notebook's does not have.
    return dict(job(list(arguments)).sandbox()._runner_kwargs())
