"""Worker processes that stay up for a whole run and execute one task after another."""

import gc
import json
import os
import pkgutil
import queue
import selectors
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from typing import NamedTuple

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.runners.stalls import wait_unless_stopped


class Task(NamedTuple):
    """`job` is `module:Class`. The streams are files. `environment` is added to the driver's, as a worker starts."""

    job: str
    arguments: list[str]
    stdin: str
    stdout: str
    stderr: str
    folder: str
    environment: dict[str, str]


class Workers:
    """Starts a worker whenever a task finds none idle. Safe to use from several threads."""

    def __init__(self) -> None:
        # The last to work is the next, or each in turn would open the GPU and keep a context there.
        self._idle: queue.LifoQueue[subprocess.Popen[bytes]] = queue.LifoQueue()
        self._all: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.closed = False

    def run(self, python: list[str], task: Task, reuse: bool = True) -> int:
        """The task's exit status, which is negative if a signal killed the worker. Raises `Stalled`."""
        try:
            while (worker := self._idle.get_nowait()).poll() is not None:
                pass  # It died while idle, which is no fault of this task.
        except queue.Empty:
            worker = self._start(python, task)
        assert worker.stdin
        assert worker.stdout
        with suppress(BrokenPipeError, ValueError):
            worker.stdin.write(json.dumps(task).encode() + b"\n")
            worker.stdin.flush()
            with selectors.PollSelector() as answers:
                answers.register(worker.stdout, selectors.EVENT_READ)
                wait_unless_stopped(worker.pid, lambda seconds: self.closed or bool(answers.select(seconds)))
            if answer := worker.stdout.readline():
                if reuse:
                    self._idle.put(worker)
                else:
                    worker.communicate()
                return int(answer)
        return worker.wait() or 1

    def _start(self, python: list[str], task: Task) -> subprocess.Popen[bytes]:
        # A fresh interpreter inherits no CUDA context and no lock. In its own session, Ctrl-C reaches only the driver.
        with self._lock, os_errors(f"start {python[0]}"), open(task.stderr, "ab") as stderr:
            if self.closed:
                raise Error("the run has ended.")
            command = [*python, "-P", "-c", f"import gc; gc.disable(); from {__name__} import serve; serve()"]
            pipe = subprocess.PIPE
            self._all.append(
                subprocess.Popen(
                    command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=stderr,
                    env=os.environ | task.environment,
                    start_new_session=True,
                )
            )
            return self._all[-1]

    def close(self) -> None:
        with self._lock:
            self.closed = True
            while self._all:
                with suppress(BrokenPipeError), self._all.pop() as worker:
                    worker.kill()


def serve() -> None:
    """A worker's main loop: a task for each line of stdin, its status on stdout."""
    gc.freeze()  # What the imports made lives to the end, so it was not searched for garbage, and never need be.
    gc.enable()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            tasks.put(Task(*json.loads(line)))
        os._exit(0)  # The driver is gone, perhaps killed, so nobody wants the task at hand.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        print(_execute(tasks.get()), file=answers)


def _execute(task: Task) -> int:
    os.chdir(task.folder)
    with open(task.stderr, "ab") as stderr:
        try:
            with open(task.stdin, "rb") as stdin, open(task.stdout, "wb") as stdout:
                pkgutil.resolve_name(task.job)(task.arguments).sandbox(stdin, stdout, stderr).execute()
        except Exception:
            stderr.write(traceback.format_exc().encode())
            return 1
    return 0
