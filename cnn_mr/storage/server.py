"""Serves the driver's own folders over TLS, for a cluster that shares no storage with it."""

import json
import os
import secrets
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from cnn_mr.errors import Error, os_errors
from cnn_mr.storage.local import Local
from cnn_mr.storage.served import PATIENCE_SECONDS, Credentials, Served, copy_bytes
from cnn_mr.storage.temporary import temporary_folder


class Server(ThreadingHTTPServer):
    """Nodes know it as `host`. It answers only those who have its `credentials`."""

    request_queue_size = 1024

    def __init__(self, host: str, listen_on: str, port: int) -> None:
        context, certificate = _self_signed()
        with os_errors(f"listen on {listen_on}"):
            self.address_family, *_, address = socket.getaddrinfo(listen_on.strip("[]"), port)[0]
            super().__init__(address, _Request)  # type: ignore[arg-type]
        # Each request's own thread shakes hands, so that a silent node holds up no other.
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.host, self.credentials = f"{host}:{self.server_port}", Credentials(certificate, secrets.token_hex(32))
        self.folders: dict[str, tuple[Path, bool]] = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def offer(self, folder: Path, writable: bool) -> Served:
        self.folders[number := str(len(self.folders))] = folder, writable
        return Served(self.host, number, self.credentials)

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A node has gone, and its task will be run again."""


def _self_signed() -> tuple[ssl.SSLContext, str]:
    """A new key, and its certificate. The key ends with the server, so the dates need not trust the nodes' clocks."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=cnn-mr driver")
    dates = datetime(1970, 1, 1), datetime(9999, 1, 1)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
    certificate = unsigned.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with os_errors("make a certificate"), temporary_folder() as folder:  # `ssl` takes a key only from a file.
        (folder / "pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate)
        context.load_cert_chain(folder / "pem")
    return context, certificate.decode()


class _Request(BaseHTTPRequestHandler):
    server: Server
    timeout = PATIENCE_SECONDS
    # A handshake takes longer than a picture, so one connection serves many, and no answer may wait to be sent.
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        with self._place() as place, os_errors(f"read {place}"), place.path.open("rb") as file:
            rest = max(0, os.fstat(file.fileno()).st_size - file.seek(int(self.headers.get("Start", 0))))
            self._begin(HTTPStatus.OK, size := min(rest, int(self.headers.get("Size", rest))))
            copy_bytes(file, self.wfile, size)

    def do_OPTIONS(self) -> None:
        with self._place() as place:
            kind, names = place.look()
            self._answer(json.dumps([kind, list(names)]))

    def do_PUT(self) -> None:
        def receive(path: Path) -> None:
            with path.open("wb") as file:
                copy_bytes(self.rfile, file, int(self.headers["Content-Length"]))

        with self._place(writing=True) as place:
            place.parent.put({place.name: receive})
            self._answer("")

    def do_DELETE(self) -> None:
        with self._place(writing=True) as place:
            place.parent.remove([place.name])
            self._answer("")

    @contextmanager
    def _place(self, writing: bool = False) -> Iterator[Local]:
        number, *names = unquote(self.path).lstrip("/").split("/")
        folder, writable = self.server.folders.get(number, (None, False))
        given, wanted = self.headers.get("Authorization", ""), self.server.credentials.authorization
        is_known = secrets.compare_digest(given.encode(), wanted.encode())
        if not (is_known and folder) or ".." in names or (writing and not (writable and any(names))):
            self._answer("the driver does not offer that.", HTTPStatus.FORBIDDEN)
            raise PermissionError
        try:
            yield Local(folder.joinpath(*names))
        except Error as error:
            self.close_connection = True  # Part of a body may be unread or unsent.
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
        """The node that asked reports a failure."""
