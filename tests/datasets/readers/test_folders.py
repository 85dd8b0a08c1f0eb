import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from tests.samples import cli, everything, fashion, pairs, write_pictures

IMAGES, LABELS = fashion("t10k", 200)


@pytest.fixture
def folder(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "in" / "photos")


def test_litter_odd_names_and_wrappers_change_nothing(folder, tmp_path, caplog):
    for name in ("3/.DS_Store", "3/._0001.png", "3/Thumbs.db", "__MACOSX/3/x.png", "3/notes.txt", "../README"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("litter")
    (folder / "unused").mkdir()
    (folder / "3/more").mkdir()
    (folder / "3/more/loop").symlink_to(folder / "3")
    first, second, *_ = sorted(folder.glob("3/0*.png"))
    first.rename(folder / "3/more/京 A (1).PNG")
    shutil.copy(second, folder / "stray.png")
    cnn_mr.prepare(folder.parent, tmp_path / "out")
    assert everything(tmp_path / "out") == pairs(IMAGES, LABELS)
    for note in ("with no pictures: unused", "in no class folder: stray.png", "as a picture: 3/notes.txt"):
        assert note in caplog.text
    assert "Thumbs" not in caplog.text


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training Set", "valid", "seg_test/seg_test")])
def test_labels_go_by_name_in_every_split(tmp_path, names):
    decomposed = unicodedata.normalize("NFD", "é")
    labels = [["ant", "bee", "é", "train"] * 2, ["bee", decomposed], [decomposed, "zebra"]]
    for number, name in enumerate(names):
        write_pictures(tmp_path / "in" / name, IMAGES[10 * number :][: len(labels[number])], labels[number])
    assert cnn_mr.prepare(tmp_path / "in", tmp_path / "out")["classes"] == ["ant", "bee", "train", "zebra", "é"]
    assert everything(tmp_path / "out", "validation") == pairs(IMAGES[10:12], ["bee", "é"])
    assert everything(tmp_path / "out", "test") == pairs(IMAGES[20:22], ["é", "zebra"])


def test_train_can_be_a_class(tmp_path):
    write_pictures(tmp_path / "in", IMAGES[:4], ["bus", "train"] * 2)
    assert cnn_mr.prepare(tmp_path / "in", tmp_path / "out")["classes"] == ["bus", "train"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["train", "test"], "no labels"),
        (["cats"], "no labels"),
        (["."], "no labels"),
        (["train/a", "train/b", "extra/a"], "extra is not named as a split"),
        (["test/a", "test/b"], "no training samples"),
    ],
)
def test_folders_that_are_not_classes_are_refused(tmp_path, labels, message):
    write_pictures(tmp_path / "in", IMAGES[: len(labels)], labels)
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(tmp_path / "in", tmp_path / "out")


def test_one_picture_in_colour_makes_three_channels(folder, tmp_path):
    Image.new("RGB", (14, 14), "red").save(folder / "5/red.png")
    assert cnn_mr.prepare(folder, tmp_path / "out")["shape"] == [3, 14, 14]
    red = np.zeros((1, 3, 14, 14), np.uint8) + np.uint8([255, 0, 0]).reshape(3, 1, 1)
    assert everything(tmp_path / "out") == pairs(np.concatenate([np.stack([IMAGES] * 3, 1), red]), [*LABELS, 5])
    assert cnn_mr.prepare(folder, tmp_path / "grey", channels=1)["shape"] == [1, 14, 14]


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_mixed_sizes_are_photographs_unless_a_size_is_given(folder, tmp_path, runner):
    Image.new("L", (30, 20)).save(folder / "5/wide.png")
    assert cnn_mr.prepare(folder, tmp_path / "mixed", runner=runner)["photographs"]
    assert cnn_mr.prepare(folder, tmp_path / "out", size="8x12", runner=runner)["shape"] == [1, 8, 12]


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_broken_picture_is_named_or_skipped_and_listed(folder, tmp_path, runner):
    (folder / "0/00.png").write_bytes(b"")
    (folder / "7/cut.png").write_bytes(next(folder.glob("7/*")).read_bytes()[:60])
    refused = cli("prepare", folder, "--out", tmp_path / "out", "-r", runner)
    assert refused.returncode == 1
    assert refused.stderr.startswith(f"error: {folder}/0/00.png is empty.")
    assert not (tmp_path / "out").exists()
    skipped = cli("prepare", folder, "--out", tmp_path / "out", "--skip-bad", "-r", runner)
    assert "0/00.png is empty" in skipped.stdout
    assert "7/cut.png is cut short" in skipped.stdout
    assert everything(tmp_path / "out") == pairs(IMAGES, LABELS)


def test_arrays_are_converted_as_their_pictures_are(pictures, tmp_path):
    for name, source in {"files": pictures, "arrays": (IMAGES, LABELS)}.items():
        cnn_mr.prepare(source, tmp_path / name, size=(9, 20), channels=3)
    assert everything(tmp_path / "files") == everything(tmp_path / "arrays")


def test_cutting_again_keeps_the_files_names(pictures, finished_run, tmp_path):
    cnn_mr.prepare(pictures, tmp_path / "first", holdout=0.5)
    cnn_mr.prepare(tmp_path / "first", tmp_path / "second", shards=3, seed=5)
    first, second = (
        {result["input"]: result for result in cnn_mr.predict(finished_run, tmp_path / name)}
        for name in ("first", "second")
    )
    assert 85 < len(first) < 115
    assert first == second


@pytest.mark.parametrize(
    ("present", "link"),
    [
        (["cat", "dog"], "felis.cat"),
        (["cat"], "001.ak47"),
        (["train/cat", "train/dog"], "test"),
        (["train/cat", "train/dog"], "train/St. Bernard"),
        (["all/cat", "all/dog"], "all/fox"),
    ],
)
def test_a_link_to_a_folder_that_is_gone_is_an_error(tmp_path, present, link):
    write_pictures(tmp_path / "in", IMAGES[:4], present * (4 // len(present)))
    (tmp_path / "in" / link).symlink_to("/unmounted/disk")
    with pytest.raises(cnn_mr.Error, match=f"{link} is a link to /unmounted/disk, which cannot be found"):
        cnn_mr.prepare(tmp_path / "in", tmp_path / "out")


def test_such_a_link_can_be_skipped_and_any_other_gets_a_true_note(finished_run, tmp_path, caplog):
    write_pictures(tmp_path / "in", IMAGES[:4], ["cat", "dog"] * 2)
    for name in ("notes.txt", "cat/LICENSE"):
        (tmp_path / "in" / name).symlink_to("gone")
    assert cnn_mr.prepare(tmp_path / "in", tmp_path / "out")["classes"] == ["cat", "dog"]
    (tmp_path / "in/fox").symlink_to("gone")
    [skipped] = cnn_mr.prepare(tmp_path / "in", tmp_path / "out", skip_bad=True)["found"]["skipped"]
    assert skipped == {"input": str(tmp_path / "in/fox"), "cause": "is a link to gone, which cannot be found"}
    assert len(cnn_mr.predict(finished_run, tmp_path / "in")) == 4
    assert caplog.messages[-1] == "Leaving out 3 links to something that cannot be found: fox, notes.txt, cat/LICENSE"
