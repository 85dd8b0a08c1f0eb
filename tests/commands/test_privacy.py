"""What is made of private pictures stays private."""

import io
import os
import shutil
import stat

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.metadata import without_metadata
from cnn_mr.datasets.pixels import Target, decode
from cnn_mr.storage import Local
from tests.masks import write_scenes
from tests.samples import write_photographs

pytestmark = pytest.mark.usefixtures("blank_plots")

SECRET = "51 Private Lane"


@pytest.fixture
def here(tmp_path, monkeypatch, pictures):
    before = os.umask(0o022)
    for label in "34":
        shutil.copytree(pictures / label, tmp_path / "home/photos" / label)
    for path in (tmp_path / "home", *(tmp_path / "home").rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    os.umask(before)


def modes(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file() and file.name != ".lock"]
    return {oct(stat.S_IMODE(file.stat().st_mode)) for file in files}


def make_everything(source, recipe, here):
    cnn_mr.prepare(source, "data")
    cnn_mr.train(source, "run", recipe=recipe, iterations=1)
    cnn_mr.train("data", "tuned", init="run", freeze="all", iterations=1)
    cnn_mr.predict("run", source, out="labels.csv")
    cnn_mr.predict("run", "data", out="parts")
    cnn_mr.explain("run", source, "maps")
    cnn_mr.report("run", "report.html", check=0)
    return modes(*(here / name for name in ("data", "run", "tuned", "labels.csv", "parts", "maps", "report.html")))


@pytest.mark.parametrize(("mode", "expected"), [(0o700, "0o600"), (0o755, "0o644")])
def test_whatever_holds_pictures_or_their_names_is_as_readable_as_the_source(here, recipe, mode, expected):
    (here / "home/photos").chmod(mode)
    assert make_everything("home/photos", recipe, here) == {expected}
    assert stat.S_IMODE((here / "maps").stat().st_mode) == mode


@pytest.mark.parametrize("source", ["home/photos", "list.csv", "links"])
@pytest.mark.parametrize(
    ("closed", "mode", "expected"),
    [
        ("home", 0o700, "0o600"),
        ("home", 0o750, "0o640"),
        ("home/photos/4", 0o700, "0o600"),
        ("home/*/4/*", 0o600, "0o600"),
    ],
)
def test_it_goes_by_the_least_readable_picture_and_the_folders_above_it(here, source, closed, mode, expected):
    files = sorted(here.glob("home/photos/*/*"))
    (here / "list.csv").write_text("\n".join(["file,label", *(f"{file},{file.parent.name}" for file in files)]))
    for file in files:
        (here / "links" / file.parent.name).mkdir(parents=True, exist_ok=True)
        (here / "links" / file.parent.name / file.name).symlink_to(file)
    max(here.glob(closed)).chmod(mode)
    cnn_mr.prepare(source, "data")
    assert modes(here / "data") == {expected}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a folder to any group")
def test_another_groups_pictures_are_not_opened_to_the_users_own_group(here):
    os.chown("home/photos", -1, os.getegid() + 1)
    os.chmod("home/photos", 0o750)
    cnn_mr.prepare("home/photos", "data")
    assert modes(here / "data") == {"0o600"}


def test_a_list_may_name_pictures_in_a_hidden_folder(here):
    (here / "home/photos").rename(hidden := here / "home/.photos")
    rows = (f".photos/{file.parent.name}/{file.name},{file.parent.name}" for file in hidden.glob("*/*"))
    (here / "home/labels.csv").write_text("\n".join(["file,label", *rows]))
    hidden.chmod(0o700)
    cnn_mr.prepare("home", "data")
    assert modes(here / "data") == {"0o600"}


def test_a_list_may_name_private_masks_of_public_pictures(here):
    write_scenes(here / "home", range(6))
    (here / "home/masks").rename(hidden := here / "home/.masks")
    rows = (f"images/{number}.png,.masks/{number}.png" for number in range(6))
    (here / "home/list.csv").write_text("\n".join(["image,mask", *rows]))
    for name, mode, expected in ("open", 0o755, "0o644"), ("closed", 0o700, "0o600"):
        hidden.chmod(mode)
        cnn_mr.prepare("home/list.csv", name)
        assert modes(here / name) == {expected}


def test_repeating_a_command_closes_what_it_finds_open(here, finished_run):
    for mode in 0o755, 0o700:
        (here / "home/photos").chmod(mode)
        cnn_mr.prepare("home/photos", "data")
        cnn_mr.predict(finished_run, "home/photos", out="parts")
    assert modes(here / "data", here / "parts/part-00000.csv") == {"0o600"}


def test_a_private_run_does_not_close_a_shared_data_set_that_it_links_to(here, recipe):
    cnn_mr.prepare("home/photos", "shared")
    (here / "home/photos").chmod(0o700)
    cnn_mr.train("home/photos", "run", recipe=recipe, iterations=1)
    (here / "run/features").symlink_to(here / "shared")
    cnn_mr.train("home/photos", "run", resume=True)
    assert modes(here / "shared") == {"0o644"}


def test_a_file_that_was_made_private_stays_so_when_it_is_replaced(here, finished_run):
    cnn_mr.export(finished_run, "model.onnx")
    os.chmod("model.onnx", 0o600)
    cnn_mr.export(finished_run, "model.onnx")
    assert modes(here / "model.onnx") == {"0o600"}


def tagged(picture, form, orientation=1, **options):
    (exif := Image.Exif()).update({0x010E: SECRET, 0x0112: orientation})
    exif.get_ifd(0x8825)[0x001C] = SECRET
    (text := PngImagePlugin.PngInfo()).add_text("Comment", SECRET)
    extras = {"comment": SECRET, "xmp": SECRET.encode()} if form != "PNG" else {"pnginfo": text}
    picture.save(content := io.BytesIO(), form, exif=exif, icc_profile=SECRET.encode(), **extras, **options)
    return content.getvalue() + SECRET.encode()


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 120, 3), np.uint8))


@pytest.mark.parametrize(
    "content",
    [
        tagged(NOISE, "JPEG"),
        tagged(NOISE, "JPEG", progressive=True, restart_marker_rows=1),
        tagged(NOISE, "JPEG", keep_rgb=True),
        tagged(NOISE.convert("CMYK"), "JPEG"),
        tagged(NOISE, "MPO", save_all=True, append_images=[NOISE.rotate(90)]),
        tagged(NOISE.quantize(16), "PNG"),
    ],
    ids=["jpeg", "progressive", "rgb", "cmyk", "mpo", "png"],
)
def test_a_file_without_its_metadata_has_the_same_pixels(content):
    bare = without_metadata(content)
    assert SECRET.encode() not in bare
    assert np.array_equal(decode(bare, Target()), decode(content, Target()))
    assert without_metadata(bare) == bare


def test_stored_photographs_keep_no_metadata_and_stay_upright(tmp_path):
    source = write_photographs(tmp_path / "in", 6)
    files = {
        "a.jpg": tagged(NOISE, "JPEG"),
        "turned.jpg": tagged(NOISE, "JPEG", 6),
        "turned.png": tagged(NOISE, "PNG", 3),
    }
    files |= {"a.webp": tagged(NOISE, "WEBP"), "large.jpg": tagged(NOISE.resize((700, 600)), "JPEG")}
    for name, content in files.items():
        (source / "red" / name).write_bytes(content)
    cnn_mr.prepare(source, tmp_path / "data", validation=0)
    [shard] = (dataset := DataSet.open(Local(tmp_path / "data"))).shards
    assert SECRET.encode() not in shard.path.read_bytes()
    for name, stored in zip(dataset.names()["train"], shard.rows("train", range(11)), strict=True):
        assert not Image.open(io.BytesIO(stored.tobytes())).getexif()
        assert name == "red/large.jpg" or np.array_equal(
            decode(stored.tobytes(), Target()), decode(source / name, Target())
        )
