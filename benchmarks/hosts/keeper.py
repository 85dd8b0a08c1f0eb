"""A program that makes one host's namespaces and holds them until a line comes, or its input closes.

    keeper.py NAME DISK SHARED...

It then ends every process in them, so that none is left even if its parent was killed outright.
"""

import ctypes
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

# A host has its own of these. The disks lie in the last, so it is covered last.
PRIVATE = Path("/tmp"), Path("/var/tmp")

_NEW_MOUNTS, _NEW_NAME, _NEW_NETWORK = 0x20000, 0x4000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _UNSHARED = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, action: str) -> None:
    if status:
        sys.exit(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def _mount(source: Path | str, target: Path | str, flags: int, kind: bytes | None = None) -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), f"mount {target}")


def _mount_disk(disk: Path, shared: list[Path]) -> None:
    _mount("none", "/", _RECURSIVE | _UNSHARED)
    _mount(disk / "etc/hosts", "/etc/hosts", _BIND)
    _mount("tmpfs", "/dev/shm", 0, b"tmpfs")
    for folder in shared:
        place = disk / folder.relative_to("/")
        place.mkdir(parents=True, exist_ok=True)
        _mount(folder, place, _BIND)
        _mount("none", place, _BIND | _REMOUNT | _READ_ONLY)
    for folder in PRIVATE:
        _mount(disk / folder.relative_to("/"), folder, _BIND | _RECURSIVE)


def residents(keeper: int) -> list[int]:
    """The other processes in that keeper's network namespace."""
    namespace, found = os.readlink(f"/proc/{keeper}/ns/net"), []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != keeper and os.readlink(f"/proc/{pid}/ns/net") == namespace:
                found.append(pid)
    return found


def main() -> None:
    name, disk, *shared = sys.argv[1:]
    _check(_libc.unshare(_NEW_MOUNTS | _NEW_NAME | _NEW_NETWORK), "make namespaces")
    _mount_disk(Path(disk), list(map(Path, shared)))
    socket.sethostname(name)
    with suppress(FileNotFoundError):  # IPv6 would send on idle links.
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    print("ready", flush=True)
    sys.stdin.readline()
    while pids := residents(os.getpid()):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


if __name__ == "__main__":
    main()
