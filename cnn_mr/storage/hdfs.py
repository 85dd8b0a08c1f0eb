"""HDFS, through the cluster's own `hadoop` command, which knows its Kerberos tickets and its name services."""

import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.location import Listing, Remote
from cnn_mr.storage.temporary import temporary_folder

# Hadoop reads these as patterns or separators, and has no escape that all its commands understand.
SPECIAL = re.compile(r"[*?\[\]{}\\,:]")

# By default a client tries a dead host for a quarter of an hour.
IMPATIENT = {
    "ipc.client.connect.max.retries": 3,
    "ipc.client.connect.max.retries.on.timeouts": 1,
    "ipc.client.rpc-timeout.ms": 120_000,
    "dfs.client.failover.max.attempts": 6,
}


class Refused(Error):
    """`hadoop fs` said no."""


@dataclass(frozen=True)
class Hdfs(Remote):
    address: str
    hadoop: tuple[str, ...]

    def __post_init__(self) -> None:
        if found := SPECIAL.search(self.address.partition("://")[2].partition("/")[2]):
            raise Error(f"{self} has `{found[0]}` in it, which Hadoop does not take as part of a name.")

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Hdfs":
        return replace(self, address=f"{self.address}/{name}")

    @property
    def parent(self) -> "Hdfs":
        return replace(self, address=self.address.rpartition("/")[0])

    def download_all(self, folder: Path) -> None:
        self._run("read", "-get", f"{self.address}/*", ".", folder=folder)

    def look(self) -> Listing:
        try:
            lines = self._run("read", "-ls", self.address).decode().splitlines()
        except Refused as error:
            if "No such file" in str(error):
                return Listing("missing")
            raise
        if lines and not any(line.startswith("Found ") for line in lines):
            return Listing("file")
        return Listing("folder", frozenset(line.rpartition("/")[2] for line in lines if "/" in line))

    def read(self) -> bytes:
        return self._run("read", "-cat", self.address)

    def read_all(self, prefix: str) -> bytes:
        return self._run("read", "-cat", f"{self.address}/{prefix}*")

    def download(self, names: Iterable[str], folder: Path) -> None:
        self._run("read", "-get", *(f"{self.address}/{name}" for name in names), ".", folder=folder)

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        self._put(files, "-f")

    def create(self, name: str, content: bytes) -> bool:
        try:
            self._put({name: content})
        except Refused as error:
            if "File exists" in str(error):
                return False
            raise
        return True

    def _put(self, files: Mapping[str, bytes | Path], *flags: str) -> None:
        # Hadoop parses local paths as URIs, so it is given only our own plain names.
        with os_errors(f"write {self}"), temporary_folder() as folder:
            for name, content in files.items():
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    path.write_bytes(content)
                else:
                    path.symlink_to(content.absolute())
            arguments = ["-put", *flags, *dict.fromkeys(name.partition("/")[0] for name in files), f"{self.address}/."]
            try:
                self._run("write", *arguments, folder=folder)
            except Refused as error:
                if "No such file" not in str(error):
                    raise
                self._run("write", "-mkdir", "-p", self.address)
                self._run("write", *arguments, folder=folder)

    def remove(self, names: Iterable[str]) -> None:
        if addresses := [f"{self.address}/{name}" for name in names]:
            self._run("remove from", "-rm", "-r", "-f", "-skipTrash", *addresses)

    def _run(self, action: str, *arguments: str, folder: Path | None = None) -> bytes:
        settings = [word for key, value in IMPATIENT.items() for word in ("-D", f"{key}={value}")]
        with os_errors(f"run {self.hadoop[0]}"):
            command = [*self.hadoop, "fs", *settings, *arguments]
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
            cause = next((line for line in lines if line.lstrip("-").startswith(f"{arguments[0][1:]}: ")), lines[-1])
            raise Refused(f"cannot {action} {self}: {cause.partition('; For more details')[0]}")
        return done.stdout
