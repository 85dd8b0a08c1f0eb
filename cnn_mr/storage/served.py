"""The driver's own folders over HTTP, for a cluster that shares no storage with it."""

import json
import os
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.local import Local
from cnn_mr.storage.location import Listing, Remote, Span

SCHEME = "driver://"
PIECE_BYTES = 2**20
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Served(Remote):
    """`path` starts with the secret of one of the server's folders."""

    host: str
    path: str

    def __str__(self) -> str:
        return f"{SCHEME}{self.host}/{self.path}"

    def __truediv__(self, name: str) -> "Served":
        return replace(self, path=f"{self.path}/{name}")

    @property
    def parent(self) -> "Served":
        return replace(self, path=self.path.rpartition("/")[0])

    def look(self) -> Listing:
        with self._asked("OPTIONS") as answer:
            kind, names = json.load(answer)
        return Listing(kind, frozenset(names))

    def read(self) -> bytes:
        with self._asked("GET") as answer:
            return answer.read()

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        for start, size in spans:
            with self._asked("GET", Start=start, Size=size) as answer:
                yield answer.read()

    def save_as(self, path: Path) -> None:
        with self._asked("GET") as answer, path.open("wb") as file:
            _copy(answer, file, answer.length or 0)

    def upload(self, path: Path) -> None:
        with os_errors(f"read {path}"), path.open("rb") as file:
            self._ask("PUT", file, **{"Content-Length": path.stat().st_size})

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self / name)._ask("DELETE")

    def _ask(self, method: str, body: Any = None, **headers: int) -> None:
        with self._asked(method, body, **headers) as answer:
            answer.read()

    @contextmanager
    def _asked(self, method: str, body: Any = None, **headers: int) -> Iterator[HTTPResponse]:
        connection = HTTPConnection(self.host, timeout=PATIENCE_SECONDS, blocksize=PIECE_BYTES)
        action = f"reach {self.name} on the driver at {self.host}"
        try:
            with os_errors(action):
                connection.request(method, quote(f"/{self.path}"), body, {name: str(n) for name, n in headers.items()})
                if (answer := connection.getresponse()).status != HTTPStatus.OK:
                    raise Error(answer.read().decode())
                yield answer
        except HTTPException as error:
            raise Error(f"cannot {action}: {error!r}.") from error
        finally:
            connection.close()


class Server(ThreadingHTTPServer):
    """Nodes know it as `host`. It answers only those who know a folder's secret."""

    request_queue_size = 1024

    def __init__(self, host: str, listen_on: str, port: int) -> None:
        with os_errors(f"listen on {listen_on}"):
            self.address_family, *_, address = socket.getaddrinfo(listen_on.strip("[]"), port)[0]
            super().__init__(address, _Request)  # type: ignore[arg-type]
        self._host, self.folders = f"{host}:{self.server_port}", dict[str, tuple[Path, bool]]()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def offer(self, folder: Path, writable: bool) -> Served:
        self.folders[secret := secrets.token_hex(16)] = folder, writable
        return Served(self._host, secret)

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A node has gone, and its task will be run again."""


class _Request(BaseHTTPRequestHandler):
    server: Server
    timeout = PATIENCE_SECONDS

    def do_GET(self) -> None:
        with self._place() as place, os_errors(f"read {place}"), place.path.open("rb") as file:
            rest = max(0, os.fstat(file.fileno()).st_size - file.seek(int(self.headers.get("Start", 0))))
            self._begin(HTTPStatus.OK, size := min(rest, int(self.headers.get("Size", rest))))
            _copy(file, self.wfile, size)

    def do_OPTIONS(self) -> None:
        with self._place() as place:
            kind, names = place.look()
            self._answer(json.dumps([kind, list(names)]))

    def do_PUT(self) -> None:
        def receive(path: Path) -> None:
            with path.open("wb") as file:
                _copy(self.rfile, file, int(self.headers["Content-Length"]))

        with self._place(writing=True) as place:
            place.parent.put({place.name: receive})
            self._answer("")

    def do_DELETE(self) -> None:
        with self._place(writing=True) as place:
            place.parent.remove([place.name])
            self._answer("")

    @contextmanager
    def _place(self, writing: bool = False) -> Iterator[Local]:
        secret, *names = unquote(self.path).lstrip("/").split("/")
        folder, writable = self.server.folders.get(secret, (None, False))
        if not folder or ".." in names or (writing and not (writable and any(names))):
            self._answer("the driver does not offer that.", HTTPStatus.FORBIDDEN)
            raise PermissionError
        try:
            yield Local(folder.joinpath(*names))
        except Error as error:
            with suppress(OSError):
                self._answer(str(error), HTTPStatus.CONFLICT)

    def _answer(self, text: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._begin(status, len(content := text.encode(errors="replace")))
        self.wfile.write(content)

    def _begin(self, status: HTTPStatus, size: int) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        """It would print the secrets."""


def _copy(source: Any, target: Any, size: int) -> None:
    while size:
        if not (piece := source.read(min(size, PIECE_BYTES))):
            raise ConnectionError("the transfer was cut short")
        size -= target.write(piece)
