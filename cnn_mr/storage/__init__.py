"""Where data sets, runs and the files of jobs live: a local folder, HDFS or S3."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.storage.hdfs import Hdfs
from cnn_mr.storage.local import Local
from cnn_mr.storage.location import Location, Remote, UserStorage
from cnn_mr.storage.s3 import S3


class Access:
    """How to reach remote storage. Each function is called once, and only if an address needs it."""

    def __init__(self, hadoop_command: Callable[[], list[str] | None], s3_client: Callable[[], Any]) -> None:
        self._hadoop_command, self._s3_client = hadoop_command, s3_client

    @cached_property
    def hadoop(self) -> tuple[str, ...] | None:
        return tuple(self._hadoop_command() or ()) or None

    @cached_property
    def s3(self) -> Any:
        return self._s3_client()

    def has_used(self, service: str) -> bool:
        """`service` is `hadoop` or `s3`."""
        return service in vars(self)

    def locate(self, address: str | os.PathLike[str]) -> Location:
        text = os.fspath(address)
        match = re.match(r"([a-z][a-z0-9]*)://", text)
        if not match:
            return Local(Path(text))
        if match[1] in ("hdfs", "viewfs"):
            return Hdfs(re.sub(r"(?<=[^:/])/+$", "", text), self.hadoop)
        if match[1] in ("s3", "s3a"):
            bucket, _, key = text[match.end() :].partition("/")
            return S3(bucket, key.strip("/"), self.s3)
        raise Error(f"{text} is in storage that cnn-mr cannot reach. Use a local path, hdfs:// or s3://.")


__all__ = ["S3", "Access", "Hdfs", "Local", "Location", "Remote", "UserStorage"]
