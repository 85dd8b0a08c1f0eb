"""No command loses a file of the user's."""

import os
import shutil

import h5py
import pytest

import cnn_mr
from cnn_mr.datasets.cells import pyarrow_for
from tests.samples import cli, contents, fashion, recipe_with

pytestmark = pytest.mark.usefixtures("blank_plots")


@pytest.fixture
def here(tmp_path, monkeypatch, finished_run, pictures):
    shutil.copytree(finished_run, tmp_path / "run")
    for label in "34":
        shutil.copytree(pictures / label, tmp_path / "photos" / label)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def refused(here, cause, call, *arguments, **options):
    before = contents(here), sorted(here.rglob("*"))
    with pytest.raises(cnn_mr.Error, match=cause):
        call(*arguments, **options)
    assert (contents(here), sorted(here.rglob("*"))) == before


FILES = {
    "labels.csv": lambda out, **options: cnn_mr.predict("run", "photos", out=out, **options),
    "labels.parquet": lambda out, **options: cnn_mr.predict("run", "photos", out=out, **options),
    "model.onnx": lambda out, **options: cnn_mr.export("run", out, **options),
    "report.html": lambda out, **options: cnn_mr.report("run", out, check=0, **options),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_replaced_only_if_it_is_the_commands_own_or_with_overwrite(here, name):
    write, path = FILES[name], here / "run" / name
    path.write_text("file,label\na.jpg,cat\n")
    refused(here, f"{name} exists, and is not .*\n.*--overwrite", write, path)
    write(path, overwrite=True)
    first = path.stat().st_ino
    os.link(path, here / "keeps the inode in use")
    write(path)
    assert path.stat().st_ino != first


def test_predictions_that_were_corrected_by_hand_are_the_users(here):
    cnn_mr.predict("run", "photos", out="labels.csv")
    if not (hasattr(os, "listxattr") and os.listxattr("labels.csv")):
        pytest.skip("this file system has no extended attributes")
    text = (here / "labels.csv").read_text().replace(",3,", ",4,")
    (here / "labels.csv").write_text(text)
    (here / "saved anew.csv").write_text(text)
    for name in "labels.csv", "saved anew.csv":
        refused(here, "has been changed since", cnn_mr.predict, "run", "photos", out=name)


def test_a_file_that_appears_while_the_command_works_stays(here):
    with pytest.raises(cnn_mr.Error, match=r"labels\.csv exists"):
        cnn_mr.predict("run", "photos", out="labels.csv", progress=lambda *_: (here / "labels.csv").write_text("mine"))
    assert (here / "labels.csv").read_text() == "mine"


def test_even_overwrite_replaces_no_input_however_it_is_spelt(here):
    (here / "pq").mkdir()
    arrow, image = pyarrow_for("the test"), next(here.glob("photos/3/*"))
    arrow.parquet.write_table(arrow.table({"image": [image.read_bytes()], "label": ["3"]}), "pq/test.parquet")
    (here / "link").symlink_to("pq")
    (here / "alias.parquet").symlink_to("pq/test.parquet")
    cnn_mr.export("run", "m.onnx")
    for out in "pq/test.parquet", "link/test.parquet", "photos/../pq/test.parquet", "alias.parquet":
        refused(here, "never replaced", cnn_mr.predict, "run", "pq", out=out, overwrite=True)
    refused(here, "is one of the inputs", cnn_mr.export, "m.onnx", "m.onnx", overwrite=True)
    refused(here, "never replaced", cnn_mr.export, "run", "run/checkpoints/iteration-000004.h5", overwrite=True)
    refused(here, "never replaced", cnn_mr.report, "run", "run/history.csv", overwrite=True)
    for command in cnn_mr.prepare, cnn_mr.train:
        refused(here, "is one of the inputs", command, "photos", "photos", overwrite=True)
    refused(here, "never replaced", cnn_mr.train, "photos", "run", init="run", overwrite=True)


def test_a_device_is_never_replaced(here):
    os.mkfifo("pipe.onnx")
    with pytest.raises(cnn_mr.Error, match="is not a file"):
        cnn_mr.export("run", "pipe.onnx", overwrite=True)
    assert (here / "pipe.onnx").is_fifo()


@pytest.mark.parametrize("name", ["shard-0.h5", "shard-00000.h5"])
def test_a_users_own_shards_are_not_taken_for_what_a_killed_prepare_left(here, name):
    (here / "h5").mkdir()
    with h5py.File(here / "h5" / name, "w") as file:
        file["x"], file["y"] = fashion("train", 40)
    (here / "h5/names.json").write_text("[]")
    refused(here, "is not an empty folder", cnn_mr.prepare, f"h5/{name}", "h5")
    refused(here, "is not an empty folder", cnn_mr.prepare, "photos", "h5")
    source = (here / "h5" / name).read_bytes()
    if name == "shard-00000.h5":
        refused(here, "never replaced", cnn_mr.prepare, f"h5/{name}", "h5", overwrite=True)
    else:
        cnn_mr.prepare(f"h5/{name}", "h5", overwrite=True)
    assert (here / "h5" / name).read_bytes() == source


def test_overwrite_replaces_another_data_set_and_nothing_beside_it(here):
    cnn_mr.prepare("photos", "data", shards=3)
    (here / "data/notes.txt").write_text("mine")
    refused(here, "another data set.*\n.*--overwrite", cnn_mr.prepare, "photos", "data", shards=1)
    refused(here, "is one of the inputs", cnn_mr.prepare, "data", "data", shards=1, overwrite=True)
    cnn_mr.prepare("photos", "data", shards=1, overwrite=True)
    cnn_mr.prepare("photos", "fresh", shards=1)
    assert (here / "data/notes.txt").read_text() == "mine"
    (here / "data/notes.txt").unlink()
    assert contents(here / "data") == contents(here / "fresh")


def test_overwrite_replaces_predictions_of_other_inputs(here):
    cnn_mr.predict("run", "photos/3", out="parts")
    (here / "parts/notes.txt").write_text("mine")
    refused(here, "of other inputs", cnn_mr.predict, "run", "photos/4", out="parts")
    cnn_mr.predict("run", "photos/4", out="parts", overwrite=True)
    assert (here / "parts/notes.txt").exists()
    assert "photos/3" not in (here / "parts/part-00000.csv").read_text()


def test_train_starts_over_only_with_overwrite_and_only_once_nothing_can_refuse(here, recipe, monkeypatch):
    first = cnn_mr.train("photos", "old", recipe=recipe, iterations=3)
    (here / "old/notes.txt").write_text("mine")
    refused(here, "already holds a run.*\n.*--overwrite", cnn_mr.train, "photos", "old", recipe=recipe)
    broken = {"layers": [{"type": "dense", "units": 7}]}
    refused(here, "the last layer", cnn_mr.train, "photos", "old", recipe=broken, shards=2, overwrite=True)
    refused(here, "must be a local folder", cnn_mr.train, "photos", "old", tensorboard="s3://a", overwrite=True)
    with monkeypatch.context() as small_machine:
        small_machine.setattr("cnn_mr.mapreduce.runners.single_machine.usable_memory", lambda: 0)
        refused(here, "would need", cnn_mr.train, "photos", "old", recipe=recipe, shards=2, overwrite=True)
    cnn_mr.train("photos", "old", recipe=recipe, shards=2, overwrite=True, dry_run=True)
    assert cnn_mr.train("photos", "old", overwrite=True, resume=True) == first

    options = {"recipe": recipe, "iterations": 1, "shards": 2}
    again, fresh = cnn_mr.train("photos", "old", overwrite=True, **options), cnn_mr.train("photos", "new", **options)
    assert again["weights_sha256"] == fresh["weights_sha256"] == cnn_mr.inspect("old")["weights_sha256"]
    assert set(map(str, contents(here / "old"))) == {*map(str, contents(here / "new")), "notes.txt"}
    assert cnn_mr.report("old", "page.html", check=0)["split"] == "validation"


def test_a_run_may_start_over_from_its_own_data_set_and_recipe(here, recipe):
    cnn_mr.train("photos", "old", recipe=recipe, iterations=2)
    edited = (here / "old/recipe.yaml").read_text().replace("seed: 0", "seed: 5  # mine")
    (here / "old/recipe.yaml").write_text(edited)
    cnn_mr.train("old/dataset", "old", recipe="old/recipe.yaml", overwrite=True)
    assert (cnn_mr.inspect("old")["recipe"]["seed"], (here / "old/recipe.yaml").read_text()) == (5, edited)


def test_a_data_set_in_a_runs_folder_survives_a_refusal_and_one_behind_a_link_even_overwrite(here, recipe):
    cnn_mr.prepare("photos", "proj/dataset", holdout=0.2)
    broken = {"layers": [{"type": "dense", "units": 7}]}
    refused(here, "the last layer", cnn_mr.train, "photos", "proj", recipe=broken, overwrite=True)
    for name in "dataset", "features":
        (here / "run" / name).symlink_to(here / "proj/dataset")
    refused(here, "is a link", cnn_mr.train, "photos", "run", recipe=recipe, overwrite=True)
    (here / "run/dataset").unlink()
    shared = contents(here / "proj")
    cnn_mr.train("photos", "run", recipe=recipe, iterations=1, overwrite=True)
    shutil.copytree("run/checkpoints", "trunk/checkpoints")
    with pytest.raises(cnn_mr.Error, match="holds something other than a run's features"):
        cnn_mr.train("photos", "run", init="trunk", freeze="all", overwrite=True)
    assert contents(here / "proj") == shared


def test_a_projects_own_recipe_is_not_taken_for_a_runs(here, recipe):
    (here / "proj/checkpoints").mkdir(parents=True)
    shutil.copy(recipe, "proj/recipe.yaml")
    refused(here, "is not a run", cnn_mr.train, "photos", "proj", recipe=recipe)


def test_a_failed_train_removes_only_what_it_made(here):
    (here / "proj/dataset/.git").mkdir(parents=True)
    (here / "proj/dataset/.git/HEAD").write_text("mine")
    (here / "proj/dataset/.notes.partial").write_text("mine")
    broken = recipe_with(here, layers=[{"type": "dense", "units": 7}])
    for out in "proj", "new":
        refused(here, "the last layer", cnn_mr.train, "photos", out, recipe=broken)


def test_the_demo_leaves_a_report_that_is_not_its_own(here):
    (here / "demo").mkdir()
    (here / "demo/report.html").write_text("<title>Annual report</title>")
    refused(here, "is not the demo's report", cnn_mr.demo, "demo")
    cnn_mr.report("run", "demo/report.html", check=0, overwrite=True)
    refused(here, "is not the demo's report", cnn_mr.demo, "demo")


def test_heat_maps_among_the_pictures_are_never_read_as_pictures(here):
    before = cnn_mr.prepare("photos", "before")["fingerprint"]
    first, second = (cnn_mr.explain("run", "photos/3", "photos/3/maps") for _ in range(2))
    assert first == second
    assert cnn_mr.prepare("photos", "after")["fingerprint"] == before


def test_explain_leaves_a_picture_that_only_has_a_heat_maps_name(here):
    picture = next(here.glob("photos/3/*"))
    (here / "maps").mkdir()
    shutil.copy(picture, f"maps/{picture.stem}-heat.png")
    refused(here, "is not a heat map", cnn_mr.explain, "run", picture, "maps")


def test_no_link_at_a_hidden_name_is_written_through(here, recipe):
    (precious := here / "precious").write_text("mine")
    for name in ".m.onnx.partial", ".cnn-mr-m.onnx.partial":
        (here / name).symlink_to(precious)
    cnn_mr.export("run", "m.onnx")
    assert precious.read_text() == "mine"
    (here / "out").mkdir()
    (here / "out/.lock").symlink_to(here / "elsewhere")
    refused(here, r"cannot write .*\.lock", cnn_mr.prepare, "photos", "out")


@pytest.mark.parametrize("command", ["demo", "prepare", "train", "predict", "explain", "report", "export", "compress"])
def test_every_command_that_writes_takes_overwrite(command):
    assert "--overwrite" in cli(command, "--help").stdout
