"""Runs every task in the driver's own process.

mrjob's inline runner is not used: it changes the working folder and the standard streams, which are the caller's.
"""

import io
from collections.abc import Iterable
from pathlib import Path

from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.jobs.base import task_arguments
from cnn_mr.mapreduce.runners.single_machine import SingleMachineRunner
from cnn_mr.mapreduce.work import AnyWork


class InlineRunner(SingleMachineRunner):
    alias = "inline"

    def _run_tasks(self, work: AnyWork, kind: str, folder: Path, inputs: Iterable[bytes]) -> list[Path]:
        outputs = []
        for number, line in enumerate(inputs):
            outputs.append(folder / f"{kind}-{number}")
            task = work.job(task_arguments(kind, folder))
            task.meanwhile = work.meanwhile
            try:
                with outputs[-1].open("wb") as output:
                    task.sandbox(io.BytesIO(line), output).execute()
            except MemoryError as error:
                raise Error(failure.describe(error)) from error
            if work.meanwhile:
                work.meanwhile()
        return outputs
