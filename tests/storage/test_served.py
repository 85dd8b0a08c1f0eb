import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection, HTTPException

import pytest

import cnn_mr
from cnn_mr.mapreduce import access
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.storage.server import Server


@pytest.fixture
def server():
    with Server("127.0.0.1", "127.0.0.1", 0) as server:
        yield server


def test_a_served_folder_is_storage_like_any_other(server, tmp_path):
    (tmp_path / "folder").mkdir()
    folder, name, content = (
        server.offer(tmp_path / "folder", writable=True),
        "it's #1 50%? 京",
        bytes(range(256)) * 9000,
    )
    folder.put({f"sub/{name}": content, "empty": b""})
    assert (folder.look(), (folder / "nothing").look().kind) == (("folder", {"sub", "empty"}), "missing")
    assert list((folder / "sub" / name).read_spans([(257, 2), (0, len(content))])) == [b"\1\2", content]
    with (folder / "sub" / name).on_this_machine() as path:
        assert path.read_bytes() == content
    folder.remove(["sub"])
    with pytest.raises(cnn_mr.Error, match="No such file"):
        (folder / "sub" / name).read()


def test_nothing_but_the_offer_is_served(server, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("private", "folder/shard"):
        (tmp_path / name).write_text("mine")
    folder = server.offer(tmp_path / "folder", writable=False)
    assert (folder / "shard").read() == b"mine"
    for refused in (
        (folder / "../private").read,
        replace(folder, path="guess/shard").read,
        replace(folder / "shard", credentials=replace(folder.credentials, secret="guess")).read,
        lambda: folder.remove(["shard"]),
        lambda: folder.put({"shard": b""}),
    ):
        with pytest.raises(cnn_mr.Error, match="does not offer"):
            refused()
    with pytest.raises(cnn_mr.Error, match="No such file"):
        (folder / str(tmp_path / "private")).read()
    assert (tmp_path / "folder/shard").read_text() == "mine"


def test_nothing_crosses_the_link_in_the_clear(server, tmp_path):
    seen, folder = [], server.offer(tmp_path, writable=True)

    def pass_on(source, target):
        with suppress(OSError):
            while piece := source.recv(2**16):
                seen.append(piece)
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    def relay(connections):
        for _ in range(connections):
            with link.accept()[0] as node, socket.create_connection(server.server_address) as driver:
                (answers := threading.Thread(target=pass_on, args=[driver, node], daemon=True)).start()
                pass_on(node, driver)
                answers.join()

    with socket.create_server(("127.0.0.1", 0)) as link:
        threading.Thread(target=relay, args=[2], daemon=True).start()
        folder = replace(folder, host=f"127.0.0.1:{link.getsockname()[1]}")
        folder.put({"private name": b"private pixels"})
        # One connection takes all the spans.
        assert list((folder / "private name").read_spans([(0, 7), (8, 6)])) == [b"private", b"pixels"]
    assert len(traffic := b"".join(seen)) > 100
    assert not [word for word in (b"private", b"pixels", server.credentials.secret.encode()) if word in traffic]


def test_plain_http_gets_no_answer(server, tmp_path):
    (tmp_path / "shard").write_text("mine")
    connection, shard = HTTPConnection(server.host), server.offer(tmp_path, writable=False) / "shard"
    connection.request("GET", f"/{shard.path}", headers={"Authorization": server.credentials.authorization})
    with pytest.raises((ConnectionError, HTTPException)):
        connection.getresponse()


def test_a_server_with_another_certificate_is_sent_nothing(server, tmp_path):
    with Server("127.0.0.1", "127.0.0.1", 0) as other:
        other.credentials = server.credentials  # It would accept the request.
        with pytest.raises(cnn_mr.Error, match="does not have this run's certificate"):
            other.offer(tmp_path, writable=True).put({"weights": b"mine"})
    assert not list(tmp_path.iterdir())


@pytest.mark.timeout(30)
def test_a_silent_node_holds_up_no_other(server, tmp_path):
    with socket.create_connection(server.server_address):
        assert server.offer(tmp_path, writable=False).look().kind == "folder"


def test_tasks_get_the_secret_though_no_address_or_error_has_it(server, tmp_path):
    (tmp_path / "shard").write_text("mine")
    configuration, shard = Configuration(), server.offer(tmp_path, writable=False) / "shard"
    configuration.storage.servers[server.host] = server.credentials
    wire = Wire(partial(access.locate, access.storage_in_a_task(configuration.for_tasks(on_this_machine=False))))
    assert wire.read(line := wire.write("", shard))[1].read() == b"mine"
    with pytest.raises(cnn_mr.Error) as raised:
        shard.parent.put({"new": b""})
    assert server.credentials.secret not in f"{shard} {shard!r} {line} {traceback.format_exception(raised.value)}"


def test_tasks_need_no_library_for_tls():
    program = "import sys; sys.modules['cryptography'] = None; import cnn_mr.mapreduce.node.spark_task"
    subprocess.run([sys.executable, "-c", program], check=True)
