"""Keeps two writers out of one folder, without a dead one keeping out the next."""

import fcntl
import json
import os
import platform
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.local import HIDDEN, PARTIAL, Local, partial_folder, write_to_disk
from cnn_mr.storage.location import Content, Location, UserStorage

LOCK = ".lock"
RENEW_SECONDS = 60
LEASE_SECONDS = 3 * RENEW_SECONDS


class Claim(ABC):
    """The right to change a folder. Once it is lost, `put` and `remove` raise `Error` and change nothing."""

    def __init__(self, folder: Location, writer: str) -> None:
        self._writer = writer
        self._lost = f"{folder} was removed, or taken over by another {writer}, so this one stopped."

    @abstractmethod
    def check(self) -> None:
        """Raise `Error` if it is lost."""

    @abstractmethod
    def put(self, files: Mapping[str, Content]) -> None: ...

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None: ...


def exclusive(folder: Location, writer: str) -> AbstractContextManager[Claim]:
    """Makes the folder if need be. `writer` is what to call a rival, such as "trainer"."""
    if isinstance(folder, Local):
        return _Lock(folder, writer).held()
    assert isinstance(folder, UserStorage)
    return _Lease(folder, writer).held()


class _Lock(Claim):
    """A lock on a local file, which ends with its process."""

    def __init__(self, folder: Local, writer: str) -> None:
        super().__init__(folder, writer)
        self._folder = folder

    @contextmanager
    def held(self) -> Iterator[Claim]:
        folder, writer = self._folder, self._writer
        folder.make_folder()
        with os_errors(f"write {folder / LOCK}"):
            self._file = os.fdopen(os.open(folder.path / LOCK, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "a")
        with self._file:
            with os_errors(f"lock {folder}"):
                try:
                    fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Error(f"another {writer} is using {folder}.\nWait for it, or choose another --out.") from None
                left = (path for depth in ("", "*/") for path in folder.path.glob(f"{depth}{HIDDEN}*{PARTIAL}"))
                folder.remove([str(path.relative_to(folder.path)) for path in left])
            yield self

    def put(self, files: Mapping[str, Content]) -> None:
        for name, content in files.items():
            path = self._folder.path / name
            with os_errors(f"write {path}"), self._way_to(path) as partial:
                write_to_disk(partial, content, self._folder.audience)
                partial.replace(path)

    def remove(self, names: Iterable[str]) -> None:
        for path in filter(os.path.lexists, (self._folder.path / name for name in names)):
            with os_errors(f"remove {path}"), self._way_to(path) as partial:
                path.replace(partial)

    @contextmanager
    def _way_to(self, path: Path) -> Iterator[Path]:
        """A place in a partial folder beside `path`, to rename it from or to.

        A process can be suspended just after it has checked its lock. The partial folder is made before the check, and
        whoever removes the folder or takes the lock afterwards removes it too, so that the renaming fails.
        """
        self.check()
        try:
            for folder in reversed(path.relative_to(self._folder.path).parents):
                (self._folder.path / folder).mkdir(exist_ok=True)
            with partial_folder(path.parent) as partial:
                self.check()
                yield Path(partial, path.name)
        except OSError:
            self.check()
            raise

    def check(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._folder.path / LOCK)):
                return
        raise Error(self._lost)


class _Lease(Claim):
    """Neither HDFS nor S3 has a lock that ends with its process, so the holder keeps renewing a file."""

    def __init__(self, folder: UserStorage, writer: str) -> None:
        super().__init__(folder, writer)
        self._folder, self._token = folder, uuid.uuid4().hex
        self._renewal = threading.Lock()  # In HDFS, a file that is replaced cannot be read to its end.
        self._until = 0.0

    @contextmanager
    def held(self) -> Iterator[Claim]:
        folder, writer = self._folder, self._writer
        folder.make_folder()
        if not folder.create(LOCK, self._lease()):
            holder = self._holder()
            with suppress(KeyError, TypeError):
                left = holder["until"] - time.time()
                is_ours = holder["token"] == self._token  # The request was sent again after its answer got lost.
                if left > 0 and not is_ours and (holder["host"] != platform.node() or _is_running(holder["process"])):
                    raise Error(
                        f"another {writer} is using {folder} (process {holder['process']} on {holder['host']}).\n"
                        f"If it has died, its claim ends in {left:.0f} seconds."
                    )
            folder.put({LOCK: self._lease()})
        done = threading.Event()
        renewing = threading.Thread(target=self._renew_until, args=[done], daemon=True)
        renewing.start()
        try:
            yield self
        finally:
            done.set()
            renewing.join()
            with suppress(Error):
                self.remove([LOCK])

    def put(self, files: Mapping[str, Content]) -> None:
        self.check(renew=self._until - time.time() < RENEW_SECONDS)  # Perhaps the machine has been asleep.
        self._folder.put(files)

    def remove(self, names: Iterable[str]) -> None:
        if names := list(names):
            self.check()
            self._folder.remove(names)

    def _lease(self) -> bytes:
        self._until = time.time() + LEASE_SECONDS
        lease = {"host": platform.node(), "process": os.getpid(), "token": self._token, "until": self._until}
        return json.dumps(lease).encode()

    def _holder(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / LOCK).read()))
        except (ValueError, TypeError):
            return {}
        except Error:
            if LOCK in self._folder.look().names:
                raise
            return {}

    def check(self, renew: bool = False) -> None:
        """Time alone cannot tell: anyone may remove the folder, and the lease with it."""
        with self._renewal:
            if self._holder().get("token") != self._token:
                raise Error(self._lost)
            if renew:
                self._folder.put({LOCK: self._lease()})

    def _renew_until(self, done: threading.Event) -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(Error):  # If storage is down or the claim is lost, the writer will find out by itself.
                self.check(renew=True)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
