"""Amazon S3, through boto3."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.location import Kind, Listing, Location, Span, UserStorage

DOWNLOADS = 8
ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.25

Result = TypeVar("Result")


@contextmanager
def aws_errors(action: str) -> Iterator[None]:
    # boto3 is imported only where AWS is used.
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import SSLError

    with os_errors(action):
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, SSLError) as error:
            raise Error(f"cannot {action}: {error}") from error


def aws_client(
    service: str,
    region: str | None = None,
    endpoint: str | None = None,
    keys: Mapping[str, str | None] | None = None,
    attempts: int = ATTEMPTS,
) -> Any:
    with aws_errors(f"connect to {service.upper()}"):
        import boto3
        from botocore.config import Config

        return boto3.Session(region_name=region, **keys or {}).client(
            service,
            endpoint_url=endpoint and (endpoint if "://" in endpoint else f"https://{endpoint}"),
            config=Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": attempts}),
        )


@dataclass(frozen=True)
class S3(UserStorage):
    bucket: str
    key: str
    client: Any

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3":
        return replace(self, key=self._inside(name))

    @property
    def parent(self) -> "S3":
        return replace(self, key=self.key.rpartition("/")[0])

    def _inside(self, name: str) -> str:
        return f"{self.key}/{name}".lstrip("/")

    def _pages(self, prefix: str, **more: str) -> Iterator[Any]:
        yield from self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix, **more)

    def _keys(self, prefix: str, **more: str) -> Iterator[str]:
        for page in self._pages(prefix, **more):
            yield from (item["Key"] for item in page.get("Contents", ()))
            yield from (item["Prefix"] for item in page.get("CommonPrefixes", ()))

    def look(self) -> Listing:
        with aws_errors(f"read {self}"):
            prefix = self._inside("")
            if names := {key[len(prefix) :].rstrip("/") for key in self._keys(prefix, Delimiter="/")}:
                return Listing("folder", frozenset(names - {""}))
            return Listing("file" if self.key in self._keys(self.key, Delimiter="/") else "missing")

    def kind(self) -> Kind:
        with aws_errors(f"read {self}"):
            if self.client.list_objects_v2(Bucket=self.bucket, Prefix=self._inside(""), MaxKeys=1).get("Contents"):
                return "folder"
            first = self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.key, MaxKeys=1).get("Contents", ())
            return "file" if self.key in (item["Key"] for item in first) else "missing"

    def read(self) -> bytes:
        return self._get()

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        with ThreadPoolExecutor(DOWNLOADS) as threads:
            yield from threads.map(lambda span: self._get(Range=f"bytes={span[0]}-{sum(span) - 1}"), spans)

    def _get(self, **more: str) -> bytes:
        with aws_errors(f"read {self}"):
            get = partial(self.client.get_object, Bucket=self.bucket, Key=self.key, **more)
            return bytes(_retried(lambda: get()["Body"].read))

    def save_as(self, path: Path) -> None:
        with aws_errors(f"read {self}"):
            # It asks for a part again by itself, unless TLS has failed.
            download = partial(self.client.download_file, self.bucket, self.key, str(path), Config=_in_little_memory())
            _retried(lambda: download)

    def files(self) -> Iterator[tuple[str, int]]:
        with aws_errors(f"read {self}"):
            prefix = self._inside("")
            for item in (item for page in self._pages(prefix) for item in page.get("Contents", ())):
                if not item["Key"].endswith("/"):
                    yield item["Key"][len(prefix) :], item["Size"]

    def size(self) -> int:
        with aws_errors(f"read {self}"):
            return int(self.client.head_object(Bucket=self.bucket, Key=self.key)["ContentLength"])

    def upload(self, path: Path) -> None:
        with aws_errors(f"write {self}"):
            self.client.upload_file(str(path), self.bucket, self.key, Config=_in_little_memory())

    def take_over(self, other: Location) -> bool:
        if isinstance(other, S3):
            with aws_errors(f"copy {other} to {self}"):
                self.client.copy({"Bucket": other.bucket, "Key": other.key}, self.bucket, self.key)
        return isinstance(other, S3)

    def create(self, name: str, content: bytes) -> bool:
        with aws_errors(f"write {self / name}"):
            try:
                self.client.put_object(Bucket=self.bucket, Key=self._inside(name), Body=content, IfNoneMatch="*")
            except self.client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] in ("PreconditionFailed", "ConditionalRequestConflict"):
                    return False
                raise
        return True

    def remove(self, names: Iterable[str]) -> None:
        with aws_errors(f"remove from {self}"):
            for target in map(self._inside, names):
                for key in [key for key in self._keys(target) if key == target or key.startswith(f"{target}/")]:
                    self.client.delete_object(Bucket=self.bucket, Key=key)


def _retried(request: Callable[[], Callable[[], Result]]) -> Result:
    """`request` gives the function that reads an object's body. botocore retries only the request, and listings."""
    from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError
    from urllib3.exceptions import SSLError

    for attempt in range(ATTEMPTS - 1):
        read = request()
        try:
            return read()
        except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError, SSLError):
            time.sleep(FIRST_PAUSE_SECONDS * 2**attempt)
    return request()()


def _in_little_memory() -> Any:
    from boto3.s3.transfer import TransferConfig

    return TransferConfig(max_concurrency=DOWNLOADS, max_io_queue=16, num_download_attempts=ATTEMPTS)
