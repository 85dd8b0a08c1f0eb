import pytest

import cnn_mr
from cnn_mr.storage.served import Served, Server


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
        Served(folder.host, "guess/shard").read,
        lambda: folder.remove(["shard"]),
        lambda: folder.put({"shard": b""}),
    ):
        with pytest.raises(cnn_mr.Error, match="does not offer"):
            refused()
    with pytest.raises(cnn_mr.Error, match="No such file"):
        (folder / str(tmp_path / "private")).read()
    assert (tmp_path / "folder/shard").read_text() == "mine"
