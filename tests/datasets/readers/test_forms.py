"""Sources that more than one reader could claim."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cnn_mr
from cnn_mr.datasets.listing import RemoteListing
from cnn_mr.datasets.readers import Source, read
from cnn_mr.datasets.readers.options import PLAIN
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.storage import Local
from tests.datasets.readers.test_labels import COUNT, kind, labels_in, laid_out
from tests.samples import fashion, table_of

KINDS = list(map(kind, range(COUNT)))
ANIMALS = [("ant", "bee")[n % 2] for n in range(COUNT)]


def by_animal(n):
    return f"{ANIMALS[n]}/p{n}.png"


def by_part(n):
    return f"part{n % 2}/p{n}.png"


@pytest.mark.parametrize("names", ["cam1 cam2", "siteA siteB", "north south", "2023 2024"])
def test_a_list_of_labels_overrules_folders_whatever_they_are_called(tmp_path, caplog, names):
    laid_out(tmp_path, lambda n: f"{names.split()[n % 2]}/p{n}.png", "id,label", lambda n: f"p{n},{kind(n)}", "a.csv")
    assert (labels_in(tmp_path), caplog.text) == (KINDS, "")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", lambda n: "some,notes"),
        ("", lambda n: "\0"),
        ("file,width,height", lambda n: f"{by_animal(n)},64,48"),
        ("file,label", lambda n: f"{by_animal(n)},{ANIMALS[n]}"),
        ("file,label", lambda n: f"p{n}.png,{n % 2}"),
        ("input,label,probability", lambda n: f"{by_animal(n)},ant,0.6"),
        ("file_name,text", lambda n: f"{by_animal(n)},photo {n}"),
        ("file,class,xmin", lambda n: f"{by_animal(n)},insect,{n}"),
    ],
    ids=["notes", "no text", "sizes", "the same classes", "their numbers", "predictions", "captions", "boxes"],
)
def test_a_table_that_gives_no_other_labels_leaves_the_class_folders(tmp_path, header, row):
    laid_out(tmp_path, by_animal, header, row, "a.csv")
    assert labels_in(tmp_path) == ANIMALS


@pytest.mark.parametrize(
    ("picture", "header", "row"),
    [
        (by_animal, "file,label", lambda n: f"{by_animal(n)},{ANIMALS[n] if n else 'bee'}"),
        (by_animal, "file,label", lambda n: f"p{n},{kind(n)}" if n < 6 else ""),
        (by_animal, "file,label", lambda n: f"p{n},{kind(n)}" if n % 2 else ""),
        (by_part, "id,finding", lambda n: f"p{n},{kind(n)}"),
        (by_part, "id,label", lambda n: f"p{n},{ANIMALS[n]}"),
        (by_animal, "id,label", lambda n: f"p{n},{('cat', 'dog')[n % 2]}"),
        (by_animal, "id,finding", lambda n: f"p{n},{kind(n)}"),
        (by_animal, "id,label", lambda n: f"p{n},{kind(n)}" if n else ""),
        (by_animal, "id,label", lambda n: f"p{n},{ANIMALS[n - 1]}"),
    ],
    ids=[
        "a corrected label",
        "labels of a few",
        "labels of one class",
        "neither names its classes",
        "two names each",
        "two words each",
        "another column",
        "all but one",
        "swapped",
    ],
)
def test_two_readings_are_both_named_with_what_settles_it(tmp_path, picture, header, row):
    table = laid_out(tmp_path, picture, header, row, "a.csv")
    with pytest.raises(cnn_mr.Error, match=r"as class folders .* or as .*a\.csv.*\n.*--class-level 1"):
        labels_in(tmp_path)
    by_folders = labels_in(tmp_path, class_level=1)
    assert by_folders == [picture(n).partition("/")[0] for n in range(COUNT)] != labels_in(table)


@pytest.mark.parametrize("names", ["class_0 class_1", "c0 c1", "n01440764 n01443537", "with_mask without_mask"])
def test_credits_leave_class_folders_whose_names_are_alike(tmp_path, names):
    classes = names.split() * (COUNT // 2)
    laid_out(tmp_path, lambda n: f"{classes[n]}/p{n}.png", "id,author,year", lambda n: f"p{n},{kind(n)},1", "a.csv")
    assert labels_in(tmp_path) == classes


def test_a_list_never_joins_the_folders_test_split_to_the_training_pictures(tmp_path):
    splits = ["train"] * 18 + ["test"] * 6
    laid_out(tmp_path, lambda n: f"{splits[n]}/{by_animal(n)}", "id,label", lambda n: f"p{n},{kind(n)}")
    assert labels_in(tmp_path, "test") == KINDS[18:]


@pytest.mark.parametrize("label", [ANIMALS.__getitem__, lambda n: n % 2])
def test_class_folders_take_their_splits_from_a_list_that_agrees(tmp_path, label):
    table = laid_out(tmp_path, by_animal, "id,label,split", lambda n: f"p{n},{label(n)},{'test' if n < 6 else 'train'}")
    assert (labels_in(tmp_path, "test"), labels_in(tmp_path)) == (ANIMALS[:6], ANIMALS[6:])
    table.unlink()
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/test.txt").write_text("\n".join(map(by_animal, range(6))))
    (tmp_path / "meta/train.txt").write_text("\n".join(map(by_animal, range(6, COUNT))))
    assert labels_in(tmp_path, "test") == ANIMALS[:6]
    (tmp_path / "meta/train.txt").write_text("\n".join(map(by_animal, range(9, COUNT))))
    with pytest.raises(cnn_mr.Error, match="those lack 3 pictures"):
        table_of(tmp_path)


@pytest.mark.parametrize("picture", [by_animal, "images/p{}.png".format])
@pytest.mark.parametrize(
    "lists",
    [
        {"test.txt": range(6)},
        {"split/trainlist.txt": range(6, COUNT), "split/testlist.txt": range(6)},
        {"trainval.txt": range(6, COUNT), "train.txt": range(9, COUNT), "val.txt": range(6, 9), "test.txt": range(6)},
    ],
)
def test_lists_of_names_divide_pictures_whose_labels_are_elsewhere(tmp_path, picture, lists):
    laid_out(tmp_path, picture, "id,label", lambda n: f"p{n},{ANIMALS[n]}")
    (tmp_path / "split").mkdir()
    for name, rows in lists.items():
        (tmp_path / name).write_text("\n".join(map(picture, rows)))
    assert labels_in(tmp_path, "test") == ANIMALS[:6]
    (tmp_path / "val2.txt").write_text("\n".join(map(picture, range(3))))
    with pytest.raises(cnn_mr.Error, match=r"p0\.png in two splits"):
        table_of(tmp_path)


@pytest.mark.parametrize("more", ["x1,y1,x2,y2", "probability,width,height,size"])
def test_labels_beside_boxes_or_probabilities_do_not_yield_to_folders(tmp_path, more):
    laid_out(tmp_path, by_animal, f"id,label,{more}", lambda n: f"p{n},{kind(n)},0,{n},9,9")
    with pytest.raises(cnn_mr.Error, match="lists boxes") if "x1" in more else nullcontext():
        assert labels_in(tmp_path) == KINDS
    assert labels_in(tmp_path, label_column=["label"]) == KINDS


@pytest.mark.parametrize("name", ["annotations/labels.csv", "labels.txt", "paperwork/labels.csv"])
def test_a_list_overrules_folders_wherever_it_lies(tmp_path, name):
    laid_out(tmp_path, lambda n: f"all/{2023 + n % 2}/p{n}.png", "id,label", lambda n: f"p{n},{kind(n)}", name)
    assert labels_in(tmp_path) == KINDS


def test_labels_in_another_format_are_read_or_stop_the_command(tmp_path):
    laid_out(tmp_path, by_animal, "", str, "labels.csv.gz")
    with pytest.raises(cnn_mr.Error, match=r"labels\.csv\.gz is a kind of table"):
        table_of(tmp_path)
    (tmp_path / "labels.csv.gz").rename(tmp_path / "labels.json").write_text(
        json.dumps({by_animal(n): kind(n) for n in range(COUNT)})
    )
    assert labels_in(tmp_path) == KINDS


def test_credits_are_no_labels_for_class_folders_within_another(tmp_path):
    laid_out(tmp_path, lambda n: f"photos/{by_animal(n)}", "file,author", lambda n: f"p{n}.png,{kind(n)}")
    assert labels_in(tmp_path) == ANIMALS


def test_each_folder_may_have_a_list_of_its_own(tmp_path):
    for year in ("2023", "2024"):
        laid_out(tmp_path / year, "{}.png".format, "file,label", lambda n: f"{n}.png,{kind(n)}")
    assert labels_in(tmp_path)[::2] == KINDS


def test_a_list_of_tags_keeps_its_splits_where_the_folders_have_its_labels(tmp_path):
    laid_out(tmp_path, by_animal, "id,tags,split", lambda n: f"p{n},{ANIMALS[n]},{'test' if n < 6 else 'train'}")
    assert labels_in(tmp_path, "test", task="multi-label") == ANIMALS[:6]


@pytest.mark.parametrize("name", ["model.h5", "labels.npy", "predictions.parquet", "scores.csv"])
def test_a_file_of_no_samples_is_left_out_beside_idx_files_or_a_data_set(source, tmp_path, caplog, name):
    folder = shutil.copytree(source, tmp_path / "in")
    cnn_mr.prepare(folder, tmp_path / "dataset")
    for place in (folder, tmp_path / "dataset"):
        expected = list(table_of(place).targets)
        (place / name).write_text("\0")
        assert list(table_of(place).targets) == expected
    assert name in caplog.text


def test_a_list_of_their_rows_leaves_the_parquet_files(tmp_path):
    names = [f"p{n}.png" for n in range(COUNT)]
    pq.write_table(pa.table({"image": [b""] * COUNT, "path": names, "label": KINDS}), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text("\n".join(["input,label,probability", *(f"{name},cat,0.5" for name in names)]))
    assert list(table_of(tmp_path).targets) == KINDS


def test_a_faulty_list_does_not_leave_the_labels_to_the_folders(tmp_path):
    laid_out(tmp_path, by_animal, "id,label", lambda n: f"p{n},{kind(n) if n != 5 else ''}")
    with pytest.raises(cnn_mr.Error, match=r"line 7: `p5` has no label\.\n.*\nTo read the class folders"):
        labels_in(tmp_path)


def test_one_folder_for_each_picture_is_no_quantity(tmp_path):
    laid_out(tmp_path, lambda n: f"{1000 + n}/scan.png", "file,age", lambda n: f"{1000 + n}/scan.png,{n}.5")
    assert labels_in(tmp_path, task="regression") == [f"age {n}.5" for n in range(COUNT)]


def test_variants_in_a_subfolder_never_replace_a_missing_picture(tmp_path):
    laid_out(tmp_path, lambda n: f"images/small/{23 - n}.png", "", str).unlink()
    laid_out(tmp_path, "images/{}.png".format, "id,label", lambda n: f"{n},{kind(n)}")
    assert labels_in(tmp_path) == KINDS
    (tmp_path / "images/5.png").unlink()
    with pytest.raises(cnn_mr.Error, match="/5: No such"):
        labels_in(tmp_path)


def test_arrays_beside_idx_files_must_have_their_labels(source, tmp_path):
    folder, (x, y) = shutil.copytree(source, tmp_path / "in"), fashion("train", 20)
    np.savez(folder / "other.npz", x=x, y=y)
    with pytest.raises(cnn_mr.Error, match=r"as IDX files .* or as .*other\.npz"):
        table_of(folder)


def test_a_folder_of_previews_does_not_replace_the_arrays_beside_it(tmp_path):
    laid_out(tmp_path, lambda n: f"previews/{by_animal(n)}", "", str).unlink()
    x, y = fashion("train", 20)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    assert list(table_of(tmp_path).targets) == list(map(str, y))


def test_a_remote_folder_is_read_from_its_listing_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    files = [(f"all/{by_animal(n)}", 100 + n) for n in range(COUNT)]
    with Workspace() as workspace:
        samples = read(Source(RemoteListing.of(files, "s3://in", Local(tmp_path / "unread")), PLAIN, workspace))
        assert not list(tmp_path.iterdir())
    assert (samples.pictures.shown(0), samples.targets.at(0)) == ("s3://in/all/ant/p0.png", "ant")
    assert samples.pictures.addresses()[1] == (Local(tmp_path / "unread/all/ant/p10.png"), 0, 110)
