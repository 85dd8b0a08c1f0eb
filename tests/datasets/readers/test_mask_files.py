"""Masks that are pictures, in folders or in a list, and the files that name their classes."""

import shutil

import pandas
import pytest

import cnn_mr
from cnn_mr.commands import several, sources
from cnn_mr.datasets.masks.regions import COLOUR
from cnn_mr.datasets.readers.in_memory import Frame
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.storage import Local
from tests.datasets.readers.test_nesting import drawn
from tests.samples import table_of

USUAL = {"images/{}.jpg": 256, "masks/{}.png": 2}
SEGMENTATION = {"task": "segmentation"}


def pairs_in(samples, root):
    """Each picture's masks, by their paths within the root."""
    return {
        samples.pictures.shown(row).removeprefix(f"{root}/"): " ".join(
            file.shown.removeprefix(f"{root}/") for file in mask.regions
        )
        for row, mask in enumerate(samples.targets)
    }


def pairs(picture, mask, numbers=range(6)):
    return {picture.format(n): mask.format(n) for n in numbers}


def together(*paths, **options):
    with Workspace() as workspace:
        reading = Reading(**options)
        opened = [Source(workspace.listing(Local(path)), reading, workspace) for path in paths]
        return several.read(list(map(str, paths)), opened, reading)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("Kvasir-SEG/Images/A{}.JPG", "Kvasir-SEG/GT/a{}-Label.tif"),
        ("train/images/{}.jpg", "train/labels/{}.jpg.png"),
        ("scans/{}.jpg", "ground_truth/{}_mask.png"),
        ("train/{}.jpg", "train_masks/{}_mask.gif"),
        ("train/{}.png", "trainannot/{}_L.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("frames/{}.jpg", "masks/mask_{}.png"),
        ("leftImg8bit/a_{}_leftImg8bit.png", "gtFine/a_{}_gtFine_labelIds.png"),
        ("input/{}.png", "target/{}.png"),
        ("images/video{}/0.jpg", "annotations/video{}/0.png"),
        ("p{}/image.png", "p{}/mask.png"),
        ("p{0}/images/p{0}.png", "p{0}/masks/nucleus.png"),
    ],
)
def test_each_picture_finds_its_mask(tmp_path, picture, mask):
    samples = table_of(drawn(tmp_path, {picture: 256, mask: 2}))
    assert (samples.targets.kind, pairs_in(samples, tmp_path)) == ("segmentation", pairs(picture, mask))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [("S/images/{}.jpg", "S/masks/{}.png"), ("img_dir/S/{}.jpg", "ann_dir/S/{}.png"), ("S/{}.jpg", "Sannot/{}.png")],
)
def test_splits_may_repeat_names_and_one_without_masks_is_left_out(tmp_path, picture, mask):
    expected = {}
    for split in ("train", "val"):
        drawn(tmp_path, {picture.replace("S", split): 256, mask.replace("S", split): 2})
        expected[split] = pairs(picture.replace("S", split), mask.replace("S", split))
    samples = table_of(drawn(tmp_path, {picture.replace("S", "test"): 256}))
    assert pairs_in(samples.of_split("validation"), tmp_path) == expected["val"]
    assert pairs_in(samples, tmp_path) == expected["train"] | expected["val"]
    assert samples.notes == ["Leaving out the test split, which has no masks."]
    assert len(table_of(tmp_path, needs_labels=False).of_split("test")) == 6


def test_masks_that_no_name_shows_are_found_by_their_colours_if_asked_for(tmp_path):
    samples = table_of(drawn(tmp_path, {"y/{}.png": 256, "x/{}.png": 2}), **SEGMENTATION)
    assert pairs_in(samples, tmp_path) == pairs("y/{}.png", "x/{}.png")


def test_the_masks_folders_may_give_the_splits(tmp_path):
    drawn(tmp_path, {"images/a{}.jpg": 256, "images/b{}.jpg": 256, "masks/val/a{}.png": 2, "masks/train/b{}.png": 2})
    assert table_of(tmp_path).splits.tolist() == [1] * 6 + [0] * 6


def test_pascal_voc_takes_the_classes_masks_and_the_listed_pictures(tmp_path):
    drawn(tmp_path, {"JPEGImages/{}.jpg": 256, "SegmentationClass/{}.png": 2, "SegmentationObject/{}.png": 3})
    (tmp_path / "SegmentationClass/5.png").unlink()
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for name, stems in {"train": "012", "val": "34", "trainval": "01234"}.items():
        (lists / f"{name}.txt").write_text("\r\n".join(stems))
    samples = table_of(tmp_path)
    assert pairs_in(samples, tmp_path) == pairs("JPEGImages/{}.jpg", "SegmentationClass/{}.png", range(5))
    assert samples.splits.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(("lost", "left"), [("masks/3.png", "images/3.jpg"), ("images/3.jpg", "masks/3.png")])
def test_a_file_without_its_other_half_is_named(tmp_path, lost, left):
    (drawn(tmp_path, USUAL) / lost).unlink()
    with pytest.raises(cnn_mr.Error, match=f"{left} has no (mask|picture)"):
        table_of(tmp_path)
    samples = table_of(tmp_path, skip_bad=True)
    assert len(samples) == 5
    assert left in samples.notes[0]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (USUAL | {"masks/{}.bmp": 2}, {}, "images/0.jpg has two masks, masks/0.bmp and masks/0.png"),
        (USUAL | {"images/{}.png": 256}, {}, "masks/0.png has two pictures"),
        ({"images/{}.jpg": 256, "masks/{0}{0}7.png": 2}, {}, "whose names match none of them"),
        ({"cat/{}.jpg": 256, "dog/{}.jpg": 256}, SEGMENTATION, "has no masks"),
        (USUAL, {"known": ["cat", "dog"]}, "Masks are for --task segmentation"),
    ],
)
def test_what_cannot_be_paired_is_explained(tmp_path, files, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        table_of(drawn(tmp_path, files), **options)


def test_class_folders_come_before_the_masks_in_them(tmp_path, caplog):
    for name in ("benign", "malignant"):
        drawn(tmp_path, {f"{name}/a ({{}}).png": 256, f"{name}/a ({{}})_mask.png": 2})
    shutil.copy(tmp_path / "benign/a (1)_mask.png", tmp_path / "benign/a (1)_mask_1.png")
    assert table_of(tmp_path).targets.distinct == ["benign", "malignant"]
    assert "pass --task segmentation" in caplog.text
    samples = table_of(tmp_path, **SEGMENTATION)
    assert pairs_in(samples, tmp_path)["benign/a (1).png"] == "benign/a (1)_mask.png benign/a (1)_mask_1.png"
    assert {file.name for mask in samples.targets for file in mask.regions} == {"foreground"}
    assert samples.targets.legend.names == ("background", "foreground")


def test_patients_folders_are_groups_and_no_classes(tmp_path):
    for patient in range(10):
        drawn(tmp_path / f"TCGA_494{patient}_1996", {"s_{}.bmp": 256, "s_{}_mask.bmp": 2})
    samples = table_of(tmp_path)
    assert samples.targets.kind == "segmentation"
    assert [len(set(groups)) for groups in (samples.groups, samples.groups[:6])] == [10, 1]


def test_a_list_beside_the_folders_gives_splits_and_groups_or_other_labels(tmp_path):
    rows = "".join(f"{n}.jpg,{'test' if n > 3 else 'train'},P{n // 2}\n" for n in range(6))
    (drawn(tmp_path, USUAL) / "meta.csv").write_text("file,split,patient_id\n" + rows)
    samples = table_of(tmp_path)
    assert (samples.splits.tolist(), len(set(samples.groups))) == ([0, 0, 0, 0, 2, 2], 3)
    (tmp_path / "meta.csv").write_text("file,split,label\n" + rows)
    assert table_of(tmp_path).targets.distinct == ["P0", "P1", "P2"]
    assert table_of(tmp_path, **SEGMENTATION).targets.kind == "segmentation"


RED = COLOUR + 0xFF0000


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("classes.txt", "\ufeffsky\r\nroad 2\r\n\r\n", (0, 1)),
        ("classes.txt", "0 sky\n5: road 2", (0, 5)),
        ("masks/classes.txt", "sky 0\nroad 2 255", (0, 255)),
        ("class_names.txt", "__ignore__\nsky\nroad 2", (0, 1)),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, road 2", (0, 1)),
        ("class_dict.csv", 'name,r,g,b\nsky,0, 0, 0\n"road 2",255,0,0', (COLOUR, RED)),
        ("classes.csv", "Classes\nb;g;r;name;note\n0;0;0;sky;x\n0.0;0.0;255.0;road 2;y", (COLOUR, RED)),
        ("classes.csv", "name,note\nsky,x\nroad 2,y", (0, 1)),
        ("label_colors.txt", "0 0 0\tsky\n255 0 0\t\troad 2", (COLOUR, RED)),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,0::\nroad 2:255,0,0::", (COLOUR, RED)),
    ],
)
def test_a_legend_names_values_or_colours(tmp_path, name, text, values):
    (drawn(tmp_path, USUAL) / name).write_text(text)
    assert table_of(tmp_path).targets.legend[:2] == (("sky", "road 2"), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [("0 a\n0 b", "value or colour of `a` to two"), ("a,0,0,0\nb,1,1,1\nc,2,2", "unlike the others: `c,2,2`")],
)
def test_a_bad_legend_is_explained(tmp_path, text, message):
    (drawn(tmp_path, USUAL) / "classes.txt").write_text(text)
    with pytest.raises(cnn_mr.Error, match=message):
        table_of(tmp_path)


def test_legends_join_by_name_unless_they_disagree(tmp_path):
    for name, text in {"a": "sky\nroad", "b": "0 Sky\n2 car", "c": "road\nsky"}.items():
        (drawn(tmp_path / name, USUAL) / "classes.txt").write_text(text)
    samples = together(tmp_path / "a", tmp_path / "b", drawn(tmp_path / "d", USUAL))
    assert (len(samples.targets.distinct), samples.targets.legend[:2]) == (18, (("sky", "road", "car"), (0, 1, 2)))
    with pytest.raises(cnn_mr.Error, match=r"a/classes.txt and .*c/classes.txt disagree"):
        together(tmp_path / "a", tmp_path / "c")


def test_a_split_and_a_shells_star_keep_the_legend(tmp_path):
    for split in ("train", "test"):
        drawn(tmp_path / split, USUAL)
    (tmp_path / "classes.txt").write_text("sky\nroad")
    for samples in (table_of(tmp_path / "test"), together(*tmp_path.iterdir())):
        assert samples.targets.legend.names == ("sky", "road")


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("image,mask", "images/{0}.png,masks/{0}.png", {}),
        ("mask_path;image_path", "{0}.png;{0}.png", {}),
        ("image_id,mask", "{0},masks/{0}.png", {}),
        ("", "images/{0}.png masks/{0}.png", {}),
        ("a,b,label", "images/{0}.png,masks/{0}.png,cat", {"label_column": "b"}),
        ("a,b,c", "masks/{0}.png,images/{0}.png,masks/0.png", {"file_column": "b", "label_column": "a"}),
    ],
)
def test_a_list_pairs_pictures_with_masks(tmp_path, header, row, options):
    (drawn(tmp_path, {"images/{}.png": 256, "masks/{}.png": 2}) / "classes.txt").write_text("sky\nroad")
    (tmp_path / "a.csv").write_text("\n".join([header, *map(row.format, range(5))]))
    for source in (tmp_path, tmp_path / "a.csv"):
        samples = table_of(source, **options)
        assert pairs_in(samples, tmp_path) == pairs("images/{}.png", "masks/{}.png", range(5))
        assert samples.targets.legend.names == ("sky", "road")


def test_a_dataframe_of_masks_has_splits_and_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(drawn(tmp_path, USUAL))
    rows = [(f"images/{n}.jpg", f"masks/{n}.png", "val" if n > 3 else "train", f"P{n // 2}") for n in range(6)]
    with Workspace() as workspace:
        frame = Frame(pandas.DataFrame(rows, columns=["image", "mask", "split", "patient"]), workspace)
        samples = sources.read(frame, "source", Reading())
    assert pairs_in(samples, tmp_path) == pairs("images/{}.jpg", "masks/{}.png")
    assert (samples.splits.tolist(), len(set(samples.groups))) == ([0, 0, 0, 0, 1, 1], 3)


def test_a_list_with_masks_and_classes_needs_to_be_told(tmp_path):
    rows = "images/0.jpg,masks/0.png,car\nimages/0.jpg,masks/1.png,bus\nimages/2.jpg,masks/2.png,car"
    (path := drawn(tmp_path, USUAL) / "a.csv").write_text("image,mask,label\n" + rows)
    with pytest.raises(cnn_mr.Error, match="--task segmentation for the masks, or --label-column label"):
        table_of(path)
    assert table_of(path, label_column="label", task="classification").targets.distinct == ["car", "bus"]
    masks = table_of(path, **SEGMENTATION).targets
    assert [[file.name for file in mask.regions] for mask in masks] == [["car", "bus"], ["car"]]
