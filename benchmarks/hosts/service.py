"""Daemons on a network's hosts, and what a command on the driver needs in order to use them."""

import shutil
import subprocess
import sys
import time
import venv
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.hosts.network import Command, Host, Network

PATIENCE_SECONDS = 240


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for(self, words: str) -> None:
        """Until its log has them."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            stopped, said = self.process.poll() is not None, self.log.read_text(errors="replace")
            if words in said:
                return
            if stopped or time.monotonic() > deadline:
                raise RuntimeError(f'{self.log.name} does not say "{words}". It ends:\n{said[-4000:]}')
            time.sleep(0.1)

    def kill(self) -> None:
        """With all that it has started."""
        if self.process.poll() is None:
            daemon = psutil.Process(self.process.pid)
            daemon.suspend()  # Or it would replace its children.
            for process in [*daemon.children(recursive=True), daemon]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


class Service:
    """A context in which the daemons run. Both they and the driver get the environment of the services `beside`."""

    name: str

    def __init__(self, network: Network, *beside: "Service") -> None:
        self.network, self._beside = network, beside
        # Its folder on each host. It is emptied when the service starts.
        self.home = Host.inside / self.name
        self.environment: dict[str, str] = {}
        self.flags: list[str] = []
        self.daemons: dict[str, Daemon] = {}

    def __enter__(self) -> Self:
        for service in self._beside:
            self.environment |= service.environment
        for host in self.network.hosts:
            shutil.rmtree(host.outside(self.home), ignore_errors=True)
            host.outside(self.home).mkdir()
        try:
            self._bring_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self.daemons:
            self.daemons.popitem()[1].kill()

    def start(self, *arguments: object, **popen: Any) -> subprocess.Popen[Any]:
        """Starts cnn-mr on the driver, with `flags` and `environment`."""
        return self.network.driver.start(self._command(arguments), self.environment, **popen)

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs cnn-mr on the driver, with `flags` and `environment`."""
        return self.network.driver.run(self._command(arguments), self.environment, **options)

    def _command(self, arguments: Command) -> Command:
        # Ours come before the caller's options, so that those win.
        return [sys.executable, "-m", "cnn_mr", *arguments[:1], *self.flags, *arguments[1:]]

    def _bring_up(self) -> None:
        raise NotImplementedError

    def _launch(self, name: str, host: Host, command: Command, env: Mapping[str, str] | None = None) -> Daemon:
        log = host.outside(self.home) / f"{name}.log"
        with log.open("ab") as file:
            process = host.start(
                command,
                self.environment | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.daemons[name] = Daemon(process, log)
        return self.daemons[name]

    def _bare_python(self) -> str:
        """Gives each worker an interpreter without packages, so that a task has only what the driver sent."""
        for worker in self.network.workers:
            venv.create(worker.outside(self.home / "python"), symlinks=True)
        return str(self.home / "python/bin/python")
