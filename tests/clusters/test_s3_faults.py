"""Answers from S3 that break off after their headers, where botocore's own retries end."""

import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import cnn_mr
from cnn_mr.storage import S3
from cnn_mr.storage.s3 import aws_client

CONTENT = bytes(range(256)) * 400


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to moto. It spoils as many answers as the server has `faults` left."""

    def do_GET(self):
        connection = http.client.HTTPConnection(self.server.moto)
        connection.request(self.command, self.path, headers=self.headers)
        answer = connection.getresponse()
        content = answer.read()
        fault = self.server.faults.pop() if self.server.faults and content else None
        self.send_response_only(answer.status)
        self.send_header("Via", "relay")
        for name, value in answer.getheaders():
            # Without a length, only a listing's parser can tell that it is cut.
            if (fault, name) != ("cut, with no length", "Content-Length"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault else content)

    do_HEAD = do_GET


@pytest.fixture
def faults():
    return []


@pytest.fixture
def folder(s3, moto_server, faults, monkeypatch):
    s3.put({"file": CONTENT})
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.moto, server.faults = moto_server.removeprefix("http://"), faults
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield S3(s3.bucket, s3.key, aws_client("s3", endpoint=f"http://127.0.0.1:{server.server_port}"))
        server.shutdown()


def downloaded(place):
    with place.on_this_machine() as path:
        return path.read_bytes()


READS = {
    "whole": (lambda folder: (folder / "file").read(), CONTENT),
    "ranged": (lambda folder: list((folder / "file").read_spans([(3, 5000)])), [CONTENT[3:5003]]),
    "download": (lambda folder: downloaded(folder / "file"), CONTENT),
}
LISTINGS = {
    "look": (S3.look, ("folder", {"file"})),
    "kind": (S3.kind, "folder"),
    "files": (lambda folder: list(folder.files()), [("file", len(CONTENT))]),
}


@pytest.mark.parametrize(
    ("name", "fault"),
    [*((name, "cut") for name in READS | LISTINGS), *((name, "cut, with no length") for name in LISTINGS)],
)
def test_an_answer_that_is_cut_off_is_asked_for_again(folder, faults, name, fault):
    read, expected = (READS | LISTINGS)[name]
    faults += [fault] * 5
    assert (read(folder), faults) == (expected, [])


@pytest.mark.parametrize("name", READS)
def test_a_body_is_asked_for_again_if_tls_fails_within_it(folder, monkeypatch, name):
    read, errors = http.client.HTTPResponse.read, [ssl.SSLError("bad record mac")]

    def failing_once(answer, *size):
        if errors and answer.length and answer.getheader("Via"):
            raise errors.pop()
        return read(answer, *size)

    monkeypatch.setattr(http.client.HTTPResponse, "read", failing_once)
    assert (READS[name][0](folder), errors) == (READS[name][1], [])


@pytest.mark.parametrize("name", READS | LISTINGS)
def test_answers_that_are_always_cut_end_in_an_error_that_names_the_place(folder, faults, name):
    faults += ["cut" if name in READS else "cut, with no length"] * 100
    with pytest.raises(cnn_mr.Error, match="cannot read s3://mine/work"):
        (READS | LISTINGS)[name][0](folder)


def test_a_refusal_is_not_asked_for_again(folder, faults):
    faults += [None] * 2
    with pytest.raises(cnn_mr.Error, match="NoSuchKey"):
        (folder / "missing").read()
    assert faults == [None]
