"""Runs the command line in a process of its own, forked from a server that has imported cnn-mr once.

Starting Python takes several times as long as most commands do. Tests of the start itself use `samples.COMMAND`.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cnn_mr.cli

FORKS = multiprocessing.get_context("forkserver")
COMMANDS = [f"cnn_mr.commands.{name}" for name in cnn_mr.__all__ if name != "Error"]
FORKS.set_forkserver_preload([__name__, "pytest", "cnn_mr.cli.app", "cnn_mr.reports.page", *COMMANDS])


def run(arguments, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        process = FORKS.Process(target=_main, args=(arguments, cwd or os.getcwd(), dict(os.environ), streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams))


def _main(arguments, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["cnn-mr", *arguments]
    cnn_mr.cli.main()
