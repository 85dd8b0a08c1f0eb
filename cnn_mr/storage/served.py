"""A folder that the driver serves, as its tasks reach it. Nodes need only the standard library for that."""

import json
import ssl
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.location import Listing, Remote, Span

SCHEME = "driver://"
PIECE_BYTES = 2**20
PATIENCE_SECONDS = 120


@dataclass(frozen=True, repr=False)
class Credentials:
    """A task knows the server by its `certificate`, and only then sends it the `secret`. No address holds either."""

    certificate: str
    secret: str

    @property
    def authorization(self) -> str:
        return f"Bearer {self.secret}"

    @cached_property
    def context(self) -> ssl.SSLContext:
        """It trusts that one certificate and no authority, so the host's name would prove nothing more."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.minimum_version = False, ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self.certificate)
        return context


@dataclass(frozen=True)
class Served(Remote):
    """`path` starts with the number of one of the server's folders."""

    host: str
    path: str
    credentials: Credentials

    def __str__(self) -> str:
        return f"{SCHEME}{self.host}/{self.path}"

    def __truediv__(self, name: str) -> "Served":
        return replace(self, path=f"{self.path}/{name}")

    @property
    def parent(self) -> "Served":
        return replace(self, path=self.path.rpartition("/")[0])

    def look(self) -> Listing:
        with self._connected() as connection:
            kind, names = json.load(self._ask(connection, "OPTIONS"))
        return Listing(kind, frozenset(names))

    def read(self) -> bytes:
        with self._connected() as connection:
            return self._ask(connection, "GET").read()

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        with self._connected() as connection:
            for start, size in spans:
                yield self._ask(connection, "GET", Start=start, Size=size).read()

    def save_as(self, path: Path) -> None:
        with self._connected() as connection:
            answer = self._ask(connection, "GET")
            with path.open("wb") as file:
                copy_bytes(answer, file, answer.length or 0)

    def upload(self, path: Path) -> None:
        with os_errors(f"read {path}"), path.open("rb") as file, self._connected() as connection:
            self._ask(connection, "PUT", file, **{"Content-Length": path.stat().st_size}).read()

    def remove(self, names: Iterable[str]) -> None:
        with self._connected() as connection:
            for name in names:
                (self / name)._ask(connection, "DELETE").read()

    @contextmanager
    def _connected(self) -> Iterator[HTTPSConnection]:
        action, context = f"reach {self.name} on the driver at {self.host}", self.credentials.context
        connection = HTTPSConnection(self.host, timeout=PATIENCE_SECONDS, blocksize=PIECE_BYTES, context=context)
        with os_errors(action), closing(connection):
            try:
                yield connection
            except ssl.SSLCertVerificationError as error:
                raise Error(f"cannot {action}: what answers there does not have this run's certificate.") from error
            except (ssl.SSLError, HTTPException) as error:  # TLS's error numbers are not the system's.
                raise Error(f"cannot {action}: {error!r}.") from error

    def _ask(self, connection: HTTPSConnection, method: str, body: Any = None, **numbers: int) -> HTTPResponse:
        headers = {name: str(number) for name, number in numbers.items()}
        headers["Authorization"] = self.credentials.authorization
        connection.request(method, quote(f"/{self.path}"), body, headers)
        if (answer := connection.getresponse()).status != HTTPStatus.OK:
            raise Error(answer.read().decode())
        return answer


def copy_bytes(source: Any, target: Any, size: int) -> None:
    while size:
        if not (piece := source.read(min(size, PIECE_BYTES))):
            raise ConnectionError("the transfer was cut short")
        size -= target.write(piece)
