"""Where data sets and runs live: a local folder, HDFS or S3."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.storage.hdfs import Hdfs
from cnn_mr.storage.local import Local
from cnn_mr.storage.location import Location, Remote
from cnn_mr.storage.s3 import S3
from cnn_mr.storage.temporary import temporary_folder


@dataclass(frozen=True)
class Access:
    """How to reach remote storage. Each function is called only if an address needs it."""

    hadoop_command: Callable[[], list[str]]
    s3_client: Callable[[], Any]

    def locate(self, address: str | os.PathLike[str]) -> Location:
        text = os.fspath(address)
        match = re.match(r"([a-z][a-z0-9]*)://", text)
        if not match:
            return Local(Path(text))
        if match[1] in ("hdfs", "viewfs"):
            return Hdfs(text.rstrip("/"), tuple(self.hadoop_command()))
        if match[1] in ("s3", "s3a"):
            bucket, _, key = text[match.end() :].partition("/")
            return S3(bucket, key.strip("/"), self.s3_client())
        raise Error(f"{text} is in storage that cnn-mr cannot reach. Use a local path, hdfs:// or s3://.")


@contextmanager
def local_files(folder: Location, names: Iterable[str]) -> Iterator[Path]:
    """A folder on this machine that has these files of `folder`: itself, or a temporary one."""
    if isinstance(folder, Local):
        yield folder.path
        return
    assert isinstance(folder, Remote)
    with temporary_folder() as copy:
        folder.download(names, copy)
        yield copy


__all__ = ["S3", "Access", "Hdfs", "Local", "Location", "Remote", "local_files"]
