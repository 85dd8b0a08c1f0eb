"""Folders that are nested, or that are no classes."""

import json

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from tests.datasets.readers.test_labels import COUNT, labels_in, laid_out
from tests.samples import table_of

PETS = [("cat", "dog")[n % 2] for n in range(COUNT)]
SHOP = ("Fruit/Apple/Gala", "Fruit/Apple/Fuji", "Fruit/Kiwi", "Dairy/Milk")


def folders(root, *pictures):
    for picture in pictures:
        laid_out(root, picture, "", str, "list").unlink()
    return root


def split(n):
    return "train" if n < 16 else "test"


@pytest.mark.parametrize(
    ("picture", "outer", "inner"),
    [
        (lambda n: f"{('north', 'south')[n // 12]}/{PETS[n]}/{n}.png", "north, south", "cat, dog"),
        (lambda n: f"{split(n)}/site{n // 2 % 2}/{PETS[n]}/{n}.png", "site0, site1", "cat, dog"),
        (lambda n: f"site{n // 2 % 2}/{split(n)}/{PETS[n]}/{n}.png", "site0, site1", "cat, dog"),
        (lambda n: f"owner{n % 4}/{PETS[n]}/{n}.png", "owner0, owner1, owner2, …", "cat, dog"),
    ],
)
def test_classes_on_two_levels_are_both_named_and_either_can_be_chosen(tmp_path, picture, outer, inner):
    with pytest.raises(cnn_mr.Error, match=rf"--class-level 1 for . classes \({outer}\), or --class-level 2 .*{inner}"):
        table_of(folders(tmp_path, picture))
    assert labels_in(tmp_path, class_level=2)[:16] == labels_in(tmp_path, known=["Cat", "dog"])[:16] == PETS[:16]
    assert not set(labels_in(tmp_path, class_level=1)) & set(PETS)


def test_a_picture_that_lies_less_deep_has_its_own_folders_name(tmp_path):
    folders(tmp_path, lambda n: f"train/{SHOP[n % 4]}/{n}.png")
    with pytest.raises(cnn_mr.Error, match=r"1 for 2 classes.*2 for 3 classes.*3 for 4 classes"):
        table_of(tmp_path)
    assert labels_in(tmp_path, class_level=3)[:4] == ["Gala", "Fuji", "Kiwi", "Milk"]
    with pytest.raises(cnn_mr.Error, match="as deep as --class-level 4"):
        table_of(tmp_path, class_level=4)


@pytest.mark.parametrize(
    "pictures",
    [
        [lambda n: f"{PETS[n]}/{split(n)}/{n}.png"],
        [lambda n: f"{PETS[n]}/{split(n)}/{n}.png".replace("train/", "")],
        [lambda n: f"{split(n)}/{PETS[n]}/images/{n}.png"],
        [lambda n: f"{split(n)}/{split(n)}_images/{PETS[n]}/{n}.png"],
        [lambda n: f"{split(n)}/data/{PETS[n]}/{n}.png"],
        [lambda n: f"{split(n)}/{PETS[n]}/images/{n}.png", lambda n: f"{split(n)}/{PETS[n]}/masks/{n}.png"],
        [lambda n: f"{split(n)}/{PETS[n]}/{n}.png", lambda n: f"{split(n)}/{PETS[n]}/{n}_mask.png"],
        [lambda n: f"{split(n)}/{PETS[n]}/{n}.png", lambda n: f"train/Unlabeled/{n}.png"],
    ],
    ids=[
        "splits within classes",
        "only test",
        "images",
        "a folder around",
        "another",
        "masks",
        "masks beside",
        "unlabelled",
    ],
)
def test_folders_with_one_reading_need_no_option(tmp_path, pictures):
    folders(tmp_path, *pictures)
    assert (labels_in(tmp_path), labels_in(tmp_path, "test")) == (PETS[:16], PETS[16:])


def test_a_list_labels_the_split_that_has_no_class_folders(tmp_path, caplog):
    folders(tmp_path, lambda n: f"train/{PETS[n]}/images/{n}.JPEG", "test/images/t{}.JPEG".format)
    laid_out(tmp_path, "val/images/v{}.JPEG".format, "", lambda n: f"v{n}.JPEG\t{PETS[n]}\t0\t{n}\t9\t9", "val/a.txt")
    assert labels_in(tmp_path, "validation") == PETS
    assert table_of(tmp_path).split_names == ["train", "validation"]
    assert "24 pictures with no label: test/images/t0.JPEG" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/train/{}.txt", "0 0.5 0.5 0.25 0.25\n"),
        ("images/train/{}.xml", "<annotation><object><bndbox/></object></annotation>"),
        ("annotations/instances.json", json.dumps({"images": [0] * 40_000, "annotations": [{"bbox": [0, 0, 1, 1]}]})),
    ],
    ids=["YOLO", "VOC", "COCO"],
)
def test_boxes_are_named_as_such(tmp_path, name, content):
    folders(tmp_path, lambda n: f"images/{split(n)}/{n}.jpg")
    for n in range(COUNT):
        (path := tmp_path / name.format(n)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    with pytest.raises(cnn_mr.Error, match="holds pictures with boxes"):
        table_of(tmp_path)


@pytest.mark.parametrize(
    "names", ["thumbs up/fist", "Ford GT/Audi TT", "target/background", "label/barcode", "mask/nomask", "mask/no_mask"]
)
def test_classes_that_only_sound_like_masks_are_read(tmp_path, names):
    assert len(table_of(drawn(tmp_path, {name + "/{}.png": 256 for name in names.split("/")}))) == 12


def drawn(root, values_by_name):
    for name, values in values_by_name.items():
        for n in range(6):
            (path := root / name.format(n)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.default_rng(n).integers(0, values, (16, 16), np.uint8)).save(path)
    return root


def test_masks_may_be_a_class(tmp_path):
    folders(tmp_path / "a", "with_mask/{}.png".format, "without_mask/{}.png".format)
    folders(tmp_path / "b", "masks/{}.png".format, "gloves/g{}.png".format)
    folders(tmp_path / "c", "masks/{}.png".format, "gloves/{}.png".format)
    assert len(table_of(tmp_path / "a")) == len(table_of(tmp_path / "b")) == 2 * COUNT
    assert len(table_of(tmp_path / "c", class_level=1)) == 2 * COUNT


def test_folders_that_are_named_by_fractions_need_a_task(tmp_path):
    with pytest.raises(cnn_mr.Error, match="--task regression, or --task classification"):
        table_of(folders(tmp_path, lambda n: f"{n // 4}.5/{n}.png"))
