"""`prepare` onto a folder that is not empty."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from tests.samples import ROOT, contents

FORMAT_1 = ROOT / "tests/formats/1/dataset"


@pytest.fixture(scope="module")
def made(pictures, tmp_path_factory):
    out = tmp_path_factory.mktemp("made")
    cnn_mr.prepare(pictures, out)
    return out


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made, tmp_path / "out")


def never(*_):
    pytest.fail("a picture was decoded")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def change_the_mean(manifest):
    manifest["inputs"]["mean"][0] += 1


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"shards": 2}, "another number of shards"),
        ({"size": 8}, "images of another size"),
        ({"channels": 3}, "another number of channels"),
        ({"seed": 1}, "another seed"),
        ({"holdout": 0.2}, "other splits"),
        ({"validation": 0.2}, "other splits"),
    ],
)
def test_other_options_are_refused_before_decoding(pictures, made, out, options, difference):
    with pytest.raises(cnn_mr.Error, match=f"already holds another data set, with {difference}"):
        cnn_mr.prepare(pictures, out, progress=never, **options)
    assert contents(out) == contents(made)


@pytest.mark.parametrize(
    "change", [lambda picture: picture.unlink(), lambda picture: picture.rename(picture.parents[1] / "4/a.png")]
)
def test_another_source_is_refused_before_decoding(pictures, out, tmp_path, change):
    change(next(shutil.copytree(pictures, tmp_path / "in").glob("3/*")))
    with pytest.raises(cnn_mr.Error, match="already holds another data set, with other samples"):
        cnn_mr.prepare(tmp_path / "in", out, progress=never)


def test_a_folder_of_other_files_is_refused_before_the_source_is_unpacked(tmp_path):
    (tmp_path / "source.zip").write_text("unpacking this would fail")
    with pytest.raises(cnn_mr.Error, match="exists and is not an empty folder"):
        cnn_mr.prepare(tmp_path / "source.zip", tmp_path)


def test_other_pixels_under_the_same_names_are_refused_too(pictures, made, out, tmp_path):
    shutil.copy(next(pictures.glob("4/*")), next(shutil.copytree(pictures, tmp_path / "in").glob("3/*")))
    with pytest.raises(cnn_mr.Error, match="already holds another data set"):
        cnn_mr.prepare(tmp_path / "in", out)
    assert contents(out) == contents(made)


def left_as_it_is(source, out, **options):
    before = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in out.iterdir()}
    assert cnn_mr.prepare(source, out, **options)["fingerprint"] == cnn_mr.inspect(out)["fingerprint"]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in out.iterdir()} == before


@pytest.mark.parametrize("options", [{}, {"shards": 1, "size": 14, "skip_bad": True}])
def test_the_same_data_set_is_left_as_it_is(pictures, out, options):
    assert left_as_it_is(pictures, out, **options)


def test_one_that_format_1_has_split_in_its_own_way_is_refused_and_left_whole(tmp_path):
    old, images = shutil.copytree(ROOT / "tests/formats/1/pictures", tmp_path / "old"), tmp_path / "in"
    for split, names in (dataset := DataSet.open(Local(old))).names().items():
        for name, image in zip(names, np.concatenate(list(dataset.images(split))), strict=True):
            (images / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0]).save(images / name)
    with pytest.raises(cnn_mr.Error, match="already holds another data set"):
        cnn_mr.prepare(images, old, shards=2, holdout=0.25, validation=0.2)
    assert contents(old) == contents(ROOT / "tests/formats/1/pictures")


def test_skipped_pictures_do_not_make_it_another_data_set(pictures, made, out, tmp_path):
    (shutil.copytree(pictures, tmp_path / "in") / "3/bad.png").write_text("no")
    assert len(cnn_mr.prepare(tmp_path / "in", out, skip_bad=True)["found"]["skipped"]) == 1
    assert contents(out) == contents(made)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda out: edit(out, change_the_mean),
        lambda out: (out / "shard-00000.h5").write_text("gone"),
        lambda out: (out / "names.json").unlink(),
        lambda out: (out / "identities.h5").write_text("gone"),
    ],
)
def test_preparing_again_mends_it(pictures, made, out, finished_run, spoil):
    spoil(out)
    cnn_mr.prepare(pictures, out)
    assert contents(out) == contents(made)
    assert cnn_mr.predict(finished_run, out) == cnn_mr.predict(finished_run, made)


@pytest.mark.parametrize(
    "change",
    [
        change_the_mean,
        lambda manifest: manifest["inputs"].update(deviation=[1]),
        lambda manifest: manifest["class_counts"]["train"].reverse(),
        lambda manifest: manifest["shards"][0]["samples"].update(train=100),
        lambda manifest: manifest.pop("sha256"),
    ],
)
def test_an_edited_manifest_is_refused(out, recipe, tmp_path, change):
    edit(out, change)
    with pytest.raises(cnn_mr.Error, match=r"manifest\.json has been edited"):
        cnn_mr.train(out, tmp_path / "run", recipe=recipe)


@pytest.mark.parametrize("change", [change_the_mean, lambda _: None])
def test_an_edited_manifest_of_format_1_is_warned_of(recipe, tmp_path, caplog, change):
    edit(shutil.copytree(FORMAT_1, tmp_path / "data"), change)
    cnn_mr.train(tmp_path / "data", tmp_path / "run", recipe=recipe, iterations=1)
    assert ["The `mean` in" in note for note in caplog.messages] == [True] * (change is change_the_mean)
