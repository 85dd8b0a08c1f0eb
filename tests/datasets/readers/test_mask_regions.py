"""Masks that are run lengths or polygons."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.masks.drawing import draw
from cnn_mr.datasets.masks.tiles import Box
from tests.datasets.readers.test_mask_files import SEGMENTATION, together
from tests.samples import table_of

SIDES = 20, 30
LARGE, SMALL = (2, 4, 22, 16), (5, 6, 9, 10)


def filled(sides=SIDES, *boxes):
    """Each box, as left, top, right and bottom, has the next value."""
    mask = np.zeros(sides, np.uint8)
    for value, (left, top, right, bottom) in enumerate(boxes, 1):
        mask[top:bottom, left:right] = value
    return mask


BOTH = filled(SIDES, LARGE, SMALL)


def pictures(root, *paths, sides=SIDES):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(200 * filled(sides, LARGE)).save(root / path)
    return root


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def masks_in(samples, sides=SIDES):
    """By name, with the legend's numbers."""
    masks = {name: np.zeros(sides, np.uint8) for name in samples.names}
    for name, mask in zip(samples.names, samples.targets, strict=True):
        for region in mask.regions:
            draw(region, samples.targets.legend.names.index(region.name), masks[name], Box(0, 0, *sides), sides)
    return {name: mask.tolist() for name, mask in masks.items()}


def runs(box, order="F", sides=SIDES):
    edges = np.flatnonzero(np.diff(filled(sides, box).ravel(order), prepend=0, append=0)) + 1
    return " ".join(f"{start} {end - start}" for start, end in edges.reshape(-1, 2))


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.mark.parametrize(
    ("header", "row", "nothing"),
    [
        ("ImageId,ClassId,EncodedPixels", "{0}.png,{1},{2}", ""),
        ("Image_Label,EncodedPixels", "{0}.png_{1},{2}", "-1"),
        ("id,class,segmentation", "{0},{1},{2}", ""),
    ],
)
def test_a_pictures_rows_of_run_lengths_make_one_mask(tmp_path, header, row, nothing):
    rows = [("a", "y", runs(SMALL)), ("b", "x", nothing), ("a", "x", runs(LARGE))]
    written(tmp_path / "train.csv", "\n".join([header, *(row.format(*cells) for cells in rows)]))
    written(tmp_path / "test.csv", "id\nt")
    samples = table_of(pictures(tmp_path, "train/a.png", "train/b.png", "train/unlisted.png", "test/t.png"))
    assert list(masks_in(samples).values()) == [BOTH.tolist(), filled().tolist()]
    assert samples.targets.legend.names == ("background", "x", "y")


@pytest.mark.parametrize("sides", [SIDES, (24, 24)])
@pytest.mark.parametrize("order", ["F", "C"])
def test_the_direction_of_runs_is_measured(tmp_path, order, sides):
    path = written(pictures(tmp_path, "a.png", sides=sides) / "a.csv", f"img,rle_mask\na,{runs(LARGE, order, sides)}")
    assert masks_in(table_of(path), sides) == {"a": filled(sides, LARGE).tolist()}


def test_a_list_of_only_positives_makes_the_rest_background_unless_another_may_have_them(tmp_path):
    path = written(tmp_path / "train.csv", f"ImageId,EncodedPixels\na.png,{runs(LARGE)}")
    samples = table_of(pictures(tmp_path, "train/a.png", "train/b.png", "test/c.png"))
    assert masks_in(samples) == {"a.png": filled(SIDES, LARGE).tolist(), "train/b.png": filled().tolist()}
    written(tmp_path / "val.csv", f"ImageId,EncodedPixels\nb.png,{runs(LARGE)}")
    assert len(table_of(path)) == 1


def test_run_lengths_may_be_longer_than_other_cells(tmp_path):
    limit, cell = csv.field_size_limit(), " ".join(f"{n} 1" for n in range(1, 50_000, 2))
    path = written(pictures(tmp_path, "a.png") / "a.csv", f"id,encoding\na,{cell}")
    assert len(table_of(path).targets.at(0).regions[0].runs) == 25_000
    assert csv.field_size_limit() == limit < len(cell)


@pytest.mark.parametrize("cell", ["1 2 3", "1 2.5", "1 -2"])
def test_bad_run_lengths_name_their_line(tmp_path, cell):
    with pytest.raises(cnn_mr.Error, match=r"a\.csv, line 2: the run lengths should be pairs"):
        table_of(written(pictures(tmp_path, "a.png") / "a.csv", f"id,rle\na,{cell}"))


def coco(small, names=("a.png", "b.png"), **changes):
    regions = {7: small, 3: [np.ravel(corners(LARGE)).tolist()]}
    return {
        "images": [{"id": n, "file_name": name, "height": 20, "width": 30} for n, name in enumerate(names)],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": n, "segmentation": regions[n]} | changes for n in regions
        ],
        "categories": [
            {"id": 0, "name": "things", "supercategory": "none"},
            {"id": 3, "name": "road", "supercategory": "things"},
            {"id": 7, "name": "car", "supercategory": "things"},
        ],
    }


POLYGON = [np.ravel(corners(SMALL)).tolist()]


@pytest.mark.parametrize(
    "small",
    [POLYGON, {"size": SIDES, "counts": [106, 4, 16, 4, 16, 4, 16, 4, 430]}, {"size": SIDES, "counts": "Z34`000000n<"}],
    ids=["polygon", "counts", "compressed"],
)
def test_coco_draws_small_objects_over_large_ones(tmp_path, small):
    samples = table_of(written(pictures(tmp_path, "images/a.png", "images/b.png") / "a.json", coco(small)))
    assert masks_in(samples) == {"images/a.png": BOTH.tolist(), "images/b.png": filled().tolist()}
    assert samples.targets.legend.names == ("background", "road", "car")


@pytest.mark.parametrize(
    ("document", "folder"), [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}")]
)
def test_coco_may_have_a_file_for_each_split(tmp_path, document, folder):
    for split in ("train", "val"):
        written(tmp_path / document.format(split), coco(POLYGON))
        pictures(tmp_path / folder.format(split), "a.png", "b.png")
    samples = table_of(tmp_path)
    assert samples.of_split("validation").pictures.shown(0) == f"{tmp_path}/{folder.format('val')}/a.png"
    assert (samples.splits.tolist(), len(samples.targets.distinct)) == ([0, 0, 1, 1], 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(POLYGON, category_id=9), r"annotation 7\) has the category_id 9"),
        (coco([[1, 2, 3]]), "corners are not pairs"),
        (coco({"size": SIDES, "counts": [5, 5]}), "do not add up"),
        (coco({"counts": [5, 5]}), "not as COCO writes it: 'size' is missing"),
        (coco(POLYGON, ["x.png"]), "lists pictures that are not there"),
        (coco(POLYGON, segmentation=[], bbox=[0, 0, 5, 5]), "but not boxes"),
        (json.dumps(coco(POLYGON))[:-9], "not valid JSON"),
    ],
)
def test_bad_coco_is_explained(tmp_path, content, message):
    written(pictures(tmp_path, "a.png", "b.png") / "a.json", content)
    with pytest.raises(cnn_mr.Error, match=message):
        table_of(tmp_path)


def yolo(root, text=None, names="[road, no]"):
    lines = (
        f"{n} " + " ".join(map(str, (np.array(corners(box)) / SIDES[::-1]).ravel()))
        for n, box in enumerate([LARGE, SMALL])
    )
    written(root / "labels/train/a.txt", "\n".join(reversed(list(lines))) + (text or ""))
    written(root / "labels/val/a.txt", "")
    written(root / "data.yaml", f"names: {names}")
    return pictures(root / "images", "train/a.png", "train/b.png", "val/a.png", "test/a.png").parent


@pytest.mark.parametrize(("source", "names"), [("", "[road, no]"), ("data.yaml", "{1: no, 0: road}")])
def test_yolo_takes_a_picture_with_no_labels_as_background(tmp_path, source, names):
    samples = table_of(yolo(tmp_path, names=names) / source)
    empty = dict.fromkeys(["images/train/b.png", "images/val/a.png"], filled().tolist())
    assert masks_in(samples) == {"images/train/a.png": BOTH.tolist()} | empty
    assert (samples.targets.legend.names, samples.splits.tolist()) == (("background", "road", "no"), [0, 0, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 0 0 1 1 0 1", "has the class 2"), ("0 0 0 20 20 0 20", "has corners outside"), ("0 0 1", "is not a class")],
)
def test_bad_yolo_names_its_line(tmp_path, line, message):
    with pytest.raises(cnn_mr.Error, match=f"a.txt, line 3 {message}"):
        table_of(yolo(tmp_path, f"\n{line}"))


def labelme(root, *shapes, folder=""):
    content = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    written(root / folder / "a.json", {"shapes": content, "imageHeight": 20, "imageWidth": 30})
    return pictures(root, "images/a.png" if folder else "a.png")


@pytest.mark.parametrize("folder", ["", "annotations"])
def test_labelme_has_polygons_and_rectangles_and_lines_are_left_out(tmp_path, folder):
    shapes = ("a", "polygon", corners(LARGE)), ("b", "rectangle", corners(SMALL)[::-2]), ("c", "line", corners(SMALL))
    samples = table_of(labelme(tmp_path, *shapes, folder=folder))
    assert list(masks_in(samples).values()) == [BOTH.tolist()]
    assert "1 shape with no area" in samples.notes[0]


def test_a_circle_has_its_area_and_rectangles_alone_are_boxes(tmp_path):
    circle = masks_in(table_of(labelme(tmp_path, ("a", "circle", [[10, 10], [10, 18]]))))["a.png"]
    assert np.sum(circle) == pytest.approx(np.pi * 64, rel=0.05)
    with pytest.raises(cnn_mr.Error, match="but not boxes"):
        table_of(labelme(tmp_path, ("a", "rectangle", corners(LARGE)[::2])))
    assert masks_in(table_of(tmp_path, **SEGMENTATION)) == {"a.png": filled(SIDES, LARGE).tolist()}
    with pytest.raises(cnn_mr.Error, match="the type `mask`"):
        table_of(labelme(tmp_path, ("a", "mask", corners(LARGE)[::2])))


def test_sources_of_regions_join_by_their_classes_names(tmp_path):
    first = written(pictures(tmp_path / "a", "a.png", "b.png") / "a.json", coco(POLYGON))
    samples = together(first, labelme(tmp_path / "b", ("Car", "polygon", corners(LARGE))))
    assert samples.targets.legend.names == ("background", "road", "car")
    assert masks_in(samples)["b/a.png"] == (2 * filled(SIDES, LARGE)).tolist()
