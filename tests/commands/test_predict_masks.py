"""`predict` and `load` with a model of masks."""

import csv
import gc
import json
import logging
import os
import pickle
import shutil
import stat
import weakref

import numpy as np
import pyarrow.parquet
import pytest
import tifffile
from PIL import Image

import cnn_mr
from cnn_mr.commands import masking
from cnn_mr.datasets import mask_files, windows
from cnn_mr.datasets.masks.tiles import Box
from cnn_mr.mapreduce.jobs import masking as job
from cnn_mr.mapreduce.runners.inline import InlineRunner
from cnn_mr.models.masks import Segmenter
from tests.masks import scene, write_scenes
from tests.samples import cli, contents

GEOREFERENCE = {
    33550: (0.5, 0.5, 0.0),
    33922: (0.0, 0.0, 0.0, 440720.0, 3751320.0, 0.0),
    34735: (1, 1, 0, 1, 1026, 34737, 8, 0),
    34737: "UTM 11N|",
}
TAGS = [(33550, "d", 3), (33922, "d", 6), (34735, "H", 8), (34737, "s", 0)]
GEOTIFF = [(*tag, GEOREFERENCE[tag[0]], True) for tag in TAGS]
# Three rows of tiles, and so three tasks.
TALL, TRUTH = scene(1, 2500, 40)


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(job, "LEAST_PIXELS", 1)


@pytest.fixture(scope="module")
def model(masked_run):
    return cnn_mr.load(masked_run)


@pytest.fixture
def passes(monkeypatch):
    """The height and the width of each window that goes through the network."""
    sides, classes = [], Segmenter.classes
    monkeypatch.setattr(
        Segmenter, "classes", lambda own, planes: sides.append(planes.shape[1:]) or classes(own, planes)
    )
    return sides


@pytest.fixture
def folder(tmp_path):
    """A small picture, a large one, and another small one."""
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(scene(0)[0]).save(folder / "a.png")
    tifffile.imwrite(folder / "b.tif", TALL, rowsperstrip=16, extratags=GEOTIFF)
    Image.fromarray(scene(2, 30, 50)[0]).save(folder / "c.jpg")
    return folder


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def visible(folder):
    return sorted(str(path) for path in contents(folder))


def stop_at(count):
    def progress(done, _):
        if done == count:
            raise KeyboardInterrupt

    return progress


def test_each_picture_gets_its_mask_and_its_areas(masked_run, model, folder, tmp_path):
    summary = cnn_mr.predict(masked_run, folder, out=(out := tmp_path / "out"))
    assert summary == {"out": str(out), "masks": 3, "new_masks": 3, "skipped": 0}
    assert visible(out) == ["_SUCCESS", "_plan.json", "a.png", "areas.csv", "b.tif", "c.png", "classes.txt"]
    assert (out / "classes.txt").read_text().splitlines() == model.classes
    header, *rows = rows_of(out / "areas.csv")
    assert header == ["input", "height", "width", *(f"area_{name}" for name in model.classes)]
    pictures = sorted(folder.iterdir())
    for name, picture, row in zip(["a.png", "b.tif", "c.png"], pictures, rows, strict=True):
        with Image.open(out / name) as image, Image.open(picture) as given:
            assert image.mode == "P"
            np.testing.assert_array_equal(mask := np.asarray(image), model.predict([np.asarray(given)])[0])
        assert row == list(map(str, [picture, *mask.shape, *np.bincount(mask.ravel(), minlength=3)]))
    assert (tifffile.imread(out / "b.tif") == TRUTH).mean() > 0.9


@pytest.mark.parametrize("segment_bytes", [windows.SEGMENT_BYTES, 1], ids=["by windows", "whole"])
def test_a_geotiffs_mask_keeps_its_place_and_its_lack_of_data(masked_run, tmp_path, monkeypatch, segment_bytes, passes):
    monkeypatch.setattr(windows, "SEGMENT_BYTES", segment_bytes)
    values = scene(3, 40, 2500)[0].clip(1)
    values[:, 1024:2048], values[:5, :7], values[9, 9, 0] = 0, 0, 0
    private = [(42113, "s", 0, "0", True), (42112, "s", 0, "<GDALMetadata>STATISTICS</GDALMetadata>", True)]
    layout = {"tile": (16, 256), "byteorder": ">"}
    tifffile.imwrite(tmp_path / "a.tiff", values, description="a secret", extratags=[*GEOTIFF, *private], **layout)
    cnn_mr.predict(masked_run, tmp_path / "a.tiff", out=tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/a.tif") as tiff:
        page = tiff.pages.first
        assert (page.is_tiled, page.compression, tiff.is_bigtiff, page.nodata) == (True, 8, False, 255)
        assert {code: page.tags[code].value for code in GEOREFERENCE} == GEOREFERENCE
        assert (page.description, page.tags.get(42112)) == ("", None)
        np.testing.assert_array_equal(page.asarray() == 255, ~values.any(axis=2))
    assert sum(map(int, rows_of(tmp_path / "out/areas.csv")[1][3:])) == values.any(axis=2).sum()
    assert len(passes) == 2


def test_a_mask_is_the_same_however_its_tiles_are_shared_out(masked_run, tmp_path, monkeypatch):
    tifffile.imwrite(path := tmp_path / "a.tif", np.tile(scene(4, 130, 130)[0], (11, 11, 1)), tile=(256, 256))
    cnn_mr.predict(masked_run, path, out=tmp_path / "rows", runner="local", workers=2)
    monkeypatch.setattr(job, "RUN_TILES", 1)
    monkeypatch.setattr(InlineRunner, "reaches", lambda *_, **__: False)
    cnn_mr.predict(masked_run, path, out=tmp_path / "tiles")
    monkeypatch.setattr(masking, "SURVEYED_BYTES", 2**40)
    cnn_mr.predict(masked_run, path, out=tmp_path / "whole")
    assert contents(tmp_path / "rows") == contents(tmp_path / "tiles") == contents(tmp_path / "whole")


def test_a_mask_past_four_gigabytes_is_a_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_files, "CLASSIC_BYTES", 100)
    piece = mask_files.as_piece([(Box(0, 0, 2500, 40), TRUTH)])
    mask_files.write_tiff(tmp_path / "a.tif", 2500, 40, [piece], [(0, 0, 0)], [])
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert (tiff.is_bigtiff, tiff.pages.first.tags.get(42113)) == (True, None)
        np.testing.assert_array_equal(tiff.asarray(), TRUTH)


def test_a_turned_picture_gets_an_upright_mask(masked_run, tmp_path):
    picture, truth = scene(5)
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(picture), extratags=[(274, "H", 1, 6, True), *GEOTIFF])
    cnn_mr.predict(masked_run, tmp_path / "a.tif", out=tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/a.tif") as tiff:
        assert (tiff.asarray() == truth).mean() > 0.9
        assert 33922 not in tiff.pages.first.tags


def test_a_stopped_command_redoes_no_picture_and_no_run_of_tiles(masked_run, folder, tmp_path, passes):
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.predict(masked_run, folder, out=(out := tmp_path / "out"), progress=stop_at(3))
    assert sorted(path.name for path in out.iterdir()) == [".pieces", "_plan.json", "a.png"]
    seen = []
    for new in (2, 0):
        summary = cnn_mr.predict(masked_run, folder, out=out, progress=lambda *at: seen.append(at))
        assert (summary["new_masks"], len(passes)) == (new, 5)
    assert seen == [(3, 5), (4, 5), (5, 5), (3, 3)]
    cnn_mr.predict(masked_run, folder, out=tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_a_finished_task_keeps_no_buffers(masked_run, folder, monkeypatch):
    alive, classes, most = weakref.WeakSet(), Segmenter.classes, []
    monkeypatch.setattr(Segmenter, "classes", lambda own, planes: alive.add(own) or classes(own, planes))
    gc.disable()
    try:
        cnn_mr.predict(masked_run, folder, progress=lambda *_: most.append(len(alive)))
    finally:
        gc.enable()
    assert most == [0] * 6


def test_a_damaged_piece_is_done_again(masked_run, folder, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.predict(masked_run, folder / "b.tif", out=(out := tmp_path / "out"), progress=stop_at(1))
    [piece] = out.glob(".pieces/*")
    piece.write_bytes(piece.read_bytes()[:-1])
    cnn_mr.predict(masked_run, folder / "b.tif", out=out)
    assert (tifffile.imread(out / "b.tif") == TRUTH).mean() > 0.9


def test_only_new_and_changed_pictures_are_done_and_the_masks_of_removed_ones_go(masked_run, folder, passes):
    cnn_mr.predict(masked_run, folder, out=(out := folder / "predicted"))
    passes.clear()
    Image.fromarray(scene(6, 20, 24)[0]).save(folder / "a.png")
    Image.fromarray(scene(7, 24, 20)[0]).save(folder / "0.png")
    (folder / "c.jpg").unlink()
    assert cnn_mr.predict(masked_run, folder, out=out)["new_masks"] == 2
    assert (passes, (out / "c.png").exists()) == ([(24, 20), (20, 24)], False)
    assert [row[1] for row in rows_of(out / "areas.csv")[1:]] == ["24", "20", "2500"]


def test_another_commands_folder_takes_consent(masked_run, finished_run, folder, tmp_path):
    cnn_mr.predict(masked_run, folder / "a.png", out=(out := tmp_path / "out"))
    before = contents(out)
    with pytest.raises(cnn_mr.Error, match="holds predictions of other inputs"):
        cnn_mr.predict(masked_run, folder / "c.jpg", out=out)
    with pytest.raises(cnn_mr.Error, match="holds predictions of another model"):
        cnn_mr.predict(finished_run, folder / "a.png", out=out)
    assert contents(out) == before
    cnn_mr.predict(masked_run, folder / "c.jpg", out=out, overwrite=True)
    assert [path.name for path in out.glob("*.png")] == ["c.png"]
    cnn_mr.predict(finished_run, folder / "a.png", out=(parts := tmp_path / "parts"))
    with pytest.raises(cnn_mr.Error, match="holds predictions of another model"):
        cnn_mr.predict(masked_run, folder / "a.png", out=parts)
    cnn_mr.predict(masked_run, folder / "a.png", out=parts, overwrite=True)
    assert contents(parts) == before


def test_true_masks_are_neither_predicted_nor_replaced(masked_run, tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        write_scenes((scenes := tmp_path / "scenes") / split, [seed])
    before = contents(scenes)
    with pytest.raises(cnn_mr.Error, match="exists and is not an empty folder"):
        cnn_mr.predict(masked_run, scenes / "test/images", out=scenes / "test/masks")
    with pytest.raises(cnn_mr.Error, match="is never replaced"):
        cnn_mr.predict(masked_run, scenes, out=scenes / "test/masks", overwrite=True)
    with pytest.raises(cnn_mr.Error, match="is never replaced"):
        cnn_mr.predict(masked_run, scenes / "test/images/1.png", out=scenes / "test/images", overwrite=True)
    assert contents(scenes) == before
    for out, options, names in (
        ("all", {}, ["test/1.png", "train/0.png"]),
        ("test", {"split": "test"}, ["test/1.png"]),
    ):
        cnn_mr.predict(masked_run, scenes, out=tmp_path / out, **options)
        assert [name for name in visible(tmp_path / out) if name.endswith("png")] == names


def test_what_a_user_has_edited_or_added_is_theirs(masked_run, folder, tmp_path, caplog):
    (folder / "b.tif").unlink()
    cnn_mr.predict(masked_run, folder, out=(out := tmp_path / "out"))
    before = contents(out)
    (out / "a.png").write_bytes(b"corrected")
    with caplog.at_level(logging.WARNING):
        assert not cnn_mr.predict(masked_run, folder, out=out)["new_masks"]
    assert "a.png has been changed, and is left as it is" in caplog.text
    shutil.copy(folder / "a.png", folder / "d.png")
    (out / "d.png").write_bytes(b"drawn")
    with pytest.raises(cnn_mr.Error, match=r"has d\.png, which cnn-mr did not write"):
        cnn_mr.predict(masked_run, folder, out=out)
    (folder / "d.png").unlink()
    os.utime(folder / "a.png", ns=(0, stamp := (folder / "a.png").stat().st_mtime_ns + 1))
    with pytest.raises(cnn_mr.Error, match=r"has a\.png, which has been changed since it was written"):
        cnn_mr.predict(masked_run, folder, out=out)
    assert (out / "a.png").read_bytes() == b"corrected"
    os.utime(folder / "a.png", ns=(0, stamp - 1))
    assert cnn_mr.predict(masked_run, folder, out=out, overwrite=True)["new_masks"] == 1
    assert (out / "d.png").read_bytes() == b"drawn"
    (out / "d.png").unlink()
    assert contents(out) == before


def test_a_plan_leads_to_no_file_outside_its_folder(masked_run, folder, tmp_path):
    cnn_mr.predict(masked_run, folder / "a.png", out=(out := tmp_path / "out"))
    (tmp_path / "notes.png").write_text("mine")
    plan = json.loads((out / "_plan.json").read_text())
    (out / "_plan.json").write_text(json.dumps(plan | {"masks": {"../notes.png": None}}))
    with pytest.raises(cnn_mr.Error, match="damaged"):
        cnn_mr.predict(masked_run, folder / "a.png", out=out)
    cnn_mr.predict(masked_run, folder / "a.png", out=out, overwrite=True)
    assert (tmp_path / "notes.png").exists()


def test_clashing_stems_are_refused_before_any_work(masked_run, folder, tmp_path):
    shutil.copy(folder / "a.png", folder / "b.png")
    with pytest.raises(cnn_mr.Error, match=r"b\.png and .*b\.tif would both have a mask called b"):
        cnn_mr.predict(masked_run, folder, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_broken_pictures_stop_the_command_unless_they_are_skipped(masked_run, folder, tmp_path, passes):
    tifffile.imwrite(folder / "b.tif", TALL, rowsperstrip=16, compression="zlib", compressionargs={"level": 0})
    (folder / "b.tif").write_bytes((folder / "b.tif").read_bytes()[:-100] + bytes(100))
    (folder / "d.png").write_text("no picture")
    for out in (None, tmp_path / "out"):
        with pytest.raises(cnn_mr.Error, match=r"(?s)b\.tif is damaged.*--skip-bad"):
            cnn_mr.predict(masked_run, folder, out=out)
    assert [result["height"] for result in cnn_mr.predict(masked_run, folder, skip_bad=True)] == [48, 30]
    passes.clear()
    for _ in range(2):
        summary = cnn_mr.predict(masked_run, folder, out=out, skip_bad=True)
        assert (summary["masks"], summary["skipped"], passes) == (2, 2, [(30, 50)])
    assert [entry["input"][-5:] for entry in json.loads((out / "_skipped.json").read_text())] == ["b.tif", "d.png"]
    assert not (out / ".pieces").exists()
    with pytest.raises(cnn_mr.Error, match="every input is broken"):
        cnn_mr.predict(masked_run, folder / "d.png", out=tmp_path / "none", skip_bad=True)


def test_the_masks_of_private_pictures_are_private(masked_run, folder, tmp_path):
    (folder / "b.tif").chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.predict(masked_run, folder, out=(out := tmp_path / "out"), progress=stop_at(2))
    assert {stat.S_IMODE((out / name).stat().st_mode) for name in contents(out)} == {0o600}


def test_without_a_folder_the_results_are_areas(masked_run, model, folder, tmp_path, monkeypatch):
    shutil.move(folder / "a.png", folder / "=a.png")
    results = cnn_mr.predict(masked_run, folder, out=tmp_path / "areas.parquet")
    areas = dict(zip(model.classes, np.bincount(model.predict([TALL])[0].ravel()).tolist(), strict=True))
    assert results[1] == {"input": str(folder / "b.tif"), "height": 2500, "width": 40, "areas": areas}
    assert pyarrow.parquet.read_table(tmp_path / "areas.parquet")["area_red"][1].as_py() == areas["red"]
    monkeypatch.chdir(folder)
    for _ in range(2):
        cnn_mr.predict(masked_run, "=a.png", out=tmp_path / "areas.csv")
    assert rows_of(tmp_path / "areas.csv")[1][:3] == ["'=a.png", "48", "64"]
    printed = cli("predict", masked_run, folder / "b.tif")
    assert f"red {areas['red'] / TRUTH.size:.1%}" in printed.stdout
    assert "pass --out FOLDER" in printed.stderr
    assert "has 1 mask, with" in cli("predict", masked_run, folder / "b.tif", "--out", tmp_path / "out").stdout


@pytest.mark.parametrize("option", [{"top": 2}, {"beam": 2}, {"embeddings": True}])
def test_options_for_whole_pictures_are_refused(masked_run, folder, option):
    with pytest.raises(cnn_mr.Error, match=f"--{next(iter(option))} is for"):
        cnn_mr.predict(masked_run, folder, **option)


def test_arrays_and_data_sets_are_refused(masked_run, dataset, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 8, 8, 3), np.uint8))
    for given, said in ((tmp_path / "a.npz", "holds arrays"), (dataset, "is a data set")):
        with pytest.raises(cnn_mr.Error, match=said):
            cnn_mr.predict(masked_run, given)


def test_a_loaded_model_takes_pictures_of_any_form_and_size(model, folder):
    picture, truth = scene(0)
    forms = [folder / "a.png", (folder / "a.png").read_bytes(), Image.fromarray(picture), picture / 255]
    first, *others, large = pickle.loads(pickle.dumps(model)).predict([*forms, folder / "b.tif"])
    assert (first == truth).mean() > 0.9
    np.testing.assert_array_equal([*others, *model.predict(picture.transpose(2, 0, 1)[None])], [first] * 4)
    np.testing.assert_array_equal(large, model.predict([TALL])[0])
    with pytest.raises(cnn_mr.Error, match="looks like one image"):
        model.predict(picture)
    with pytest.raises(cnn_mr.Error, match=r"lost\.png does not exist"):
        model.predict([folder / "lost.png"])
    for method in (model.probabilities, model.embeddings, model.novelty):
        with pytest.raises(cnn_mr.Error, match="gives masks"):
            method([picture])
