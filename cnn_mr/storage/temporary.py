"""Temporary folders that do not outlast a killed command for long: the next command removes them."""

import fcntl
import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cnn_mr.errors import os_errors

PREFIX = "cnn-mr-"


def _lock_name() -> str:
    """Hosts can share a TMPDIR without sharing its locks, so each judges only its own folders."""
    return f".in-use-{hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]}"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder. Beside it lies a file that this process keeps locked."""
    with ExitStack() as held:
        with os_errors("make a temporary folder"):
            outer = Path(tempfile.mkdtemp(prefix=PREFIX))
            held.callback(shutil.rmtree, outer, ignore_errors=True)
            lock = held.enter_context((outer / "lock").open("w"))
            with suppress(OSError):  # Where there are no locks, nobody can tell that the folder is abandoned.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (outer / "lock").rename(outer / _lock_name())
            folder = held.enter_context(tempfile.TemporaryDirectory(prefix="", dir=outer))
        yield Path(folder)


def remove_abandoned_folders() -> None:
    """Those of this user whose process has ended."""
    with suppress(OSError):
        for outer in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
            with suppress(OSError):
                if outer.lstat().st_uid == os.getuid() and not outer.is_symlink():
                    _remove_unless_locked(outer)


def _remove_unless_locked(outer: Path) -> None:
    with (outer / _lock_name()).open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The lock goes last, so that what an interruption leaves here is found again.
        for folder in filter(Path.is_dir, outer.iterdir()):
            shutil.rmtree(folder)
    shutil.rmtree(outer)
