import io
import shutil
import tarfile
import zipfile

import pytest

import cnn_mr
from cnn_mr.datasets.readers import archives
from tests.samples import fashion, write_pictures


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    yield
    assert not list((tmp_path / "scratch").iterdir())


def packed(folder, tmp_path, kind):
    return tmp_path / shutil.make_archive(tmp_path / "packed", kind, folder.parent, folder.name)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_its_folders_data_set(pictures, tmp_path, kind):
    assert cnn_mr.prepare(packed(pictures, tmp_path, kind), tmp_path / "a") == cnn_mr.prepare(pictures, tmp_path / "b")


def test_idx_files_may_be_in_an_archive(source, tmp_path):
    assert cnn_mr.prepare(packed(source, tmp_path, "zip"), tmp_path / "a") == cnn_mr.prepare(source, tmp_path / "b")


def test_names_as_macs_and_windows_write_them(tmp_path):
    names = write_pictures(tmp_path / "in", fashion("train", 2)[0], ["XXX", "cat"])
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in names:
            archive.writestr("top\\" + name.replace("/", "\\"), (tmp_path / "in" / name).read_bytes())
    content = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(content.replace(b"XXX", "猫".encode()))
    assert cnn_mr.prepare(tmp_path / "a.zip", tmp_path / "out")["classes"] == ["cat", "猫"]
    (tmp_path / "a.zip").write_bytes(content.replace(b"XXX", "狗a".encode("gbk")))
    assert cnn_mr.prepare(tmp_path / "a.zip", tmp_path / "china", encoding="gbk")["classes"] == ["cat", "狗a"]
    (tmp_path / "a.zip").write_bytes(content.replace(b"XXX", "été".encode("cp437")))
    assert cnn_mr.prepare(tmp_path / "a.zip", tmp_path / "france")["classes"] == ["cat", "été"]


def test_links_within_a_tar_are_copies(tmp_path):
    [first, _] = write_pictures(tmp_path / "in", fashion("train", 2)[0], "ab")
    (tmp_path / "in/a/hard.png").hardlink_to(tmp_path / "in" / first)
    (tmp_path / "in/b/soft.png").symlink_to(f"../{first}")
    assert cnn_mr.prepare(packed(tmp_path / "in", tmp_path, "tar"), tmp_path / "out")["found"]["copies"] == 2


def test_an_error_names_the_member(pictures, tmp_path):
    with zipfile.ZipFile(path := packed(pictures, tmp_path, "zip"), "a") as archive:
        archive.writestr(f"{pictures.name}/3/bad.jpg", "no")
    with pytest.raises(cnn_mr.Error, match=f"^{path}/{pictures.name}/3/bad.jpg is not a picture"):
        cnn_mr.prepare(path, tmp_path / "out")
    [skipped] = cnn_mr.prepare(path, tmp_path / "out", skip_bad=True)["found"]["skipped"]
    assert skipped["input"] == f"{path}/{pictures.name}/3/bad.jpg"


def tar_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for fields in members:
            archive.addfile(member(**fields), io.BytesIO())
    return path


def member(**fields):
    entry = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(entry, name, value)
    return entry


@pytest.mark.parametrize(
    "name", ["../../escaped.png", "a/../../../escaped.png", "..\\..\\escaped.png", "{}/escaped.png"]
)
def test_no_member_lands_outside(tmp_path, name):
    name = name.format(tmp_path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "x")
    for path in (tmp_path / "a.zip", tar_of(tmp_path / "a.tar", {"name": name})):
        with pytest.raises(cnn_mr.Error, match="outside its folder"):
            cnn_mr.prepare(path, tmp_path / "out")
    assert not list(tmp_path.rglob("*escaped*"))


def test_a_link_cannot_lead_outside(tmp_path):
    link = {"name": "a", "type": tarfile.SYMTYPE, "linkname": str(tmp_path)}
    with pytest.raises(cnn_mr.Error, match="has a link"):
        cnn_mr.prepare(tar_of(tmp_path / "a.tar", link, {"name": "a/escaped.png"}), tmp_path / "out")
    assert not (tmp_path / "escaped.png").exists()


def test_limits_hold_before_anything_is_unpacked(pictures, tmp_path, monkeypatch):
    (tmp_path / "bomb.tar").write_bytes(member(name="a.png", size=2**31).tobuf() + bytes(1024))
    with pytest.raises(cnn_mr.Error, match="limit of 1,073,741,824 bytes"):
        cnn_mr.prepare(tmp_path / "bomb.tar", tmp_path / "out")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 50)
    with pytest.raises(cnn_mr.Error, match="limit of 50 files"):
        cnn_mr.prepare(packed(pictures, tmp_path, "zip"), tmp_path / "out")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("kept", [0, 10, 10240, 20480 + 512])
def test_a_cut_archive_is_never_taken_for_a_shorter_one(pictures, tmp_path, kind, kept):
    path = packed(pictures, tmp_path, kind)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(cnn_mr.Error, match=f"{path.name} is damaged or cut short"):
        cnn_mr.prepare(path, tmp_path / "out")
