"""Which class each value of a mask becomes."""

import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.commands.labelling import labelling_of
from cnn_mr.commands.scored import ScoringOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.mask_files import as_png
from cnn_mr.datasets.masks.classes import Told, settled
from cnn_mr.datasets.masks.stored import StoredTile
from cnn_mr.datasets.masks.values import Counted
from cnn_mr.datasets.pixels import Target
from cnn_mr.storage import Local
from tests.datasets.masks.stored import save, stripes, tiles_in, write_masks
from tests.samples import table_of

BLACK, WHITE, RED, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 0, 255)
TWO, X = ["background", "foreground"], 255


def indexed(colours, *indices):
    image = Image.fromarray(stripes(*indices))
    image.putpalette(np.ravel(colours).tolist())
    return image


def predicted(*classes):
    return Image.open(io.BytesIO(as_png(stripes(*classes), [BLACK, RED, BLUE])))


def bits(*values):
    return Image.fromarray(stripes(*values) > 0)


def disc(*values, side=48):
    y, x = np.indices((side, side)) - side / 2
    return np.array(values, np.uint8)[(np.hypot(y, x) < side / 3).astype(int)]


# The masks, their legend and --ignore-label. Then the classes, and what each mask's stripes become.
READINGS = {
    "numbers": ([stripes(0, 1, 2)], None, (), ["0", "1", "2"], [[0, 1, 2]]),
    "16 bits": ([stripes(0, 300, 7).astype(np.uint16)], None, (), ["0", "7", "300"], [[0, 2, 1]]),
    "floats": ([stripes(0, 1, -9999).astype(np.float32)], None, (), TWO, [[0, 1, X]]),
    "grey levels": ([stripes(0, 128, 255)], None, (), ["0", "128", "255"], [[0, 1, 2]]),
    "void": ([stripes(0, 1, 255)], None, (), TWO, [[0, 1, X]]),
    "void on request": ([stripes(0, 128, 255)], None, 255, TWO, [[0, 1, X]]),
    "1 and 255": ([stripes(0, 1), stripes(255, 0)], None, (), TWO, [[0, 1], [1, 0]]),
    "every form of two": (
        [bits(0, 1), stripes(255, 0), stripes(BLACK, WHITE), indexed([WHITE, BLACK], 0, 1)],
        *(None, (), TWO),
        [[0, 1], [1, 0], [0, 1], [1, 0]],
    ),
    "alpha": ([stripes((0, 0, 0, 0), (0, 0, 0, 255)), stripes((255, 255), (255, 0))], None, (), TWO, [[0, 1], [1, 0]]),
    "colours": ([stripes(BLACK, RED, BLUE)], None, (), ["#000000", "#0000ff", "#ff0000"], [[0, 2, 1]]),
    "a colour on request": ([stripes(BLACK, RED, BLUE)], None, "#ff0000", TWO, [[0, X, 1]]),
    "VOC's border": ([stripes(BLACK, (128, 0, 0), (224, 224, 192))], None, (), TWO, [[0, 1, X]]),
    "indices": ([indexed([BLACK, RED, BLUE], 0, 1, 2), stripes(2, 0)], None, (), ["0", "1", "2"], [[0, 1, 2], [2, 0]]),
    "optimised palettes": (
        [indexed([BLACK, RED], 0, 1), indexed([BLUE, BLACK], 0, 1)],
        *(None, (), ["#000000", "#0000ff", "#ff0000"]),
        [[0, 2], [1, 0]],
    ),
    "a palette's colours": (
        [indexed([BLACK, RED, BLUE], 0, 1, 2), stripes(BLUE, RED)],
        *("abc", (), list("abc")),
        [[0, 1, 2], [2, 1]],
    ),
    "a legend of colours": ([indexed([RED, BLACK], 0, 1)], ["a 0 0 0", "b 255 0 0"], (), list("ab"), [[1, 0]]),
    "past the legend": ([stripes(0, 1, 1, 2)], "ab", (), list("ab"), [[0, 1, 1, X]]),
    "a class on request": ([stripes(0, 1, 2)], "abc", "a", list("bc"), [[X, 0, 1]]),
    "a class by its number": ([stripes(0, 1, 2)], "abc", 1, list("ac"), [[0, X, 1]]),
    "two names for 0 and 255": ([stripes(0, 255), stripes(0, 1)], "ab", (), list("ab"), [[0, 1], [0, 1]]),
    "one name": ([stripes(0, 255)], "a", (), ["background", "a"], [[0, 1]]),
    "names for grey levels": ([stripes(255, 0, 100)], "abc", (), list("abc"), [[2, 0, 1]]),
    "names from 1": ([stripes(1, 2, 3)], "abc", (), list("abc"), [[0, 1, 2]]),
    "thin classes": ([stripes(0, 0, 0, 1, 2, 3, 0, 0, 255, 255, each=1).repeat([4] * 3 + [1] * 3 + [4] * 4, axis=1)],
                     None, (), list("0123"), None),
}  # fmt: skip


@pytest.mark.parametrize(("masks", "legend", "ignore", "classes", "expected"), READINGS.values(), ids=READINGS)
def test_values_become_classes(tmp_path, masks, legend, ignore, classes, expected):
    result = cnn_mr.prepare(write_masks(tmp_path / "in", masks, legend), tmp_path / "out", ignore_label=ignore)
    assert result["classes"] == classes
    tiles = tiles_in(tmp_path / "out")
    assert expected in (None, [tiles[f"{number}.png"][2][0, ::4].tolist() for number in range(len(masks))])


def test_one_line_says_that_255_is_ignored(tmp_path, caplog):
    caplog.set_level("INFO")
    cnn_mr.prepare(write_masks(tmp_path / "in", [stripes(0, 1, 255)] * 2), tmp_path / "out")
    assert sum("255" in line for line in caplog.messages) == 1


def smoothed(mask):
    return Image.fromarray(mask).resize((36, 36), Image.Resampling.BILINEAR)


REFUSALS = {
    "one class": ([stripes(3, 3)], None, "only one class, `3`"),
    "names for colours": ([stripes(BLACK, RED, BLUE)], "abc", "most of what the masks .* mark has #0000ff"),
    "a name too few": ([stripes(0, 100, 200, 255)], "abc", "most of what the masks"),
    "no name for the background": ([stripes(*[0] * 9, 1, 1, 2)], "ab", "begin the names with `background`"),
    "255 or the last name": ([stripes(0, 1, 255, 255)], "abc", "may be `c`, or no class"),
    "255 apart from the numbers": ([stripes(0, 1, 2), stripes(0, 255)], None, "others only 0 and 255"),
    "specks beside white": ([np.pad(np.uint8([[1]]), (0, 47)) + disc(0, 255)], None, "only specks of 1"),
    "objects": ([stripes(*range(count)) for count in (2, 3, 5, 8, 4)], None, "each object"),
    "too many": ([stripes(*range(start, start + 150)).astype(np.uint16) for start in (0, 300)], None, "limit of 255"),
    "resized greys": ([smoothed(disc(0, 255))], None, r"0\.png has stray values .*\nSave masks as PNG"),
    "resized colours": ([smoothed(disc(BLACK, RED))], "ab", "stray values"),
    "fractions": ([stripes(0, 1) / np.float32(2)], None, r"0\.tif has values such as 0\.5"),
}


@pytest.mark.parametrize(("masks", "legend", "message"), REFUSALS.values(), ids=REFUSALS)
def test_values_with_no_plain_meaning_are_refused(tmp_path, masks, legend, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(write_masks(tmp_path / "in", masks, legend), tmp_path / "out")


def patches():
    return Image.fromarray(np.random.default_rng(0).integers(0, 6, (9, 9), np.uint8).repeat(15, 0).repeat(15, 1))


@pytest.mark.parametrize("side", [100, 300])
@pytest.mark.parametrize("smoothly", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_class_numbers_that_were_resized_smoothly_are_refused(tmp_path, smoothly, side):
    mask = patches().rotate(20).resize((side, side), Image.Resampling[smoothly])
    with pytest.raises(cnn_mr.Error, match=r"0\.png has stray values .* \d between \d and \d.*\n.*nearest neighbour"):
        cnn_mr.prepare(write_masks(tmp_path / "in", [mask], "abcdef"), tmp_path / "out")


def with_palette(mask):
    mask.putpalette(list(range(24)))
    return mask


SHARP = {
    "resized by the nearest": np.asarray(patches().rotate(20).resize((100, 100), Image.Resampling.NEAREST)),
    "a thin class at every border": np.tile(np.uint8([0, 0, 0, 2, 5, 5, 5, 2]), (99, 12)),
    "noise": np.random.default_rng(0).integers(0, 6, (99, 99), np.uint8),
    "blends with a palette": with_palette(patches().rotate(20).resize((100, 100), Image.Resampling.BILINEAR)),
}


@pytest.mark.parametrize("mask", SHARP.values(), ids=SHARP)
def test_true_edges_are_not_taken_for_blends(tmp_path, mask):
    cnn_mr.prepare(write_masks(tmp_path / "in", [mask], "abcdef"), tmp_path / "out")
    assert np.array_equal(tiles_in(tmp_path / "out")["0.png"][2], mask)


def test_an_unknown_class_cannot_be_ignored(tmp_path):
    with pytest.raises(cnn_mr.Error, match="`c` is no class"):
        cnn_mr.prepare(write_masks(tmp_path / "in", [stripes(0, 1)], "ab"), tmp_path / "out", ignore_label="c")


def test_bad_pairs_are_named_or_skipped(tmp_path):
    source = write_masks(tmp_path / "in", [disc(0, 255)] * 6)
    clean = cnn_mr.prepare(write_masks(tmp_path / "clean", [disc(0, 255)] * 2), tmp_path / "two")
    faults = {
        "masks/5.jpg has stray values": lambda: save(
            (source / "masks/5.png").rename(source / "masks/5.jpg"), disc(0, 255)
        ),
        "masks/4.png is 12×8, but .*images/4.png is 48×48": lambda: save(source / "masks/4.png", stripes(0, 255)),
        "masks/3.png is empty": lambda: (source / "masks/3.png").write_bytes(b""),
        "images/2.png is not a picture": lambda: (source / "images/2.png").write_bytes(b"no"),
    }
    for message, spoil in faults.items():
        spoil()
        with pytest.raises(cnn_mr.Error, match=f"{message}.*\n.*--skip-bad"):
            cnn_mr.prepare(source, tmp_path / "out")
    result = cnn_mr.prepare(source, tmp_path / "out", skip_bad=True)
    assert (len(result["found"]["skipped"]), result["fingerprint"]) == (4, clean["fingerprint"])


# The masks and the legend that a model learnt, then those that it is scored on, and what the stripes become.
OTHERS = {
    "lacks a value": ([stripes(0, 100, 200)], None, stripes(200, 0), None, [2, 0]),
    "lacks a colour": ([stripes(BLACK, RED, BLUE)], None, indexed([RED, BLACK], 0, 1), None, [2, 0]),
    "lacks the legend": ([stripes(0, 1, 1, 2)], "ab", stripes(2, 2, 1), None, [X, X, 1]),
    "has void": ([stripes(0, 1, 255)], None, stripes(1, 255), None, [1, X]),
    "has white for 1": ([stripes(0, 1)], None, stripes(255, 0), None, [1, 0]),
    "has the same legend": ([stripes(0, 100, 200)], "abc", stripes(200, 100), "abc", [2, 1]),
    "has another order": ([stripes(0, 1, 2)], "abc", stripes(0, 1, 2), "cab", [2, 0, 1]),
    "was predicted": ([stripes(1, 2, 3)], None, predicted(2, 1), None, [2, 1]),
    "has class numbers": ([stripes(0, 100, 200)], None, stripes(2, 1), None, [2, 1]),
}


@pytest.mark.parametrize(("masks", "legend", "other", "its_legend", "expected"), OTHERS.values(), ids=OTHERS)
def test_another_source_is_read_as_the_model_s_was(tmp_path, masks, legend, other, its_legend, expected):
    cnn_mr.prepare(write_masks(tmp_path / "in", masks, legend), tmp_path / "data")
    inputs, options = DataSet.open(Local(tmp_path / "data")).manifest.inputs, ScoringOptions()
    samples = table_of(write_masks(tmp_path / "other", [other], its_legend))
    with options.open_runner() as runner:
        tiling = labelling_of(samples, "other", runner, Target(), options, inputs).tiling
        _, classes = StoredTile.unpacked(tiling.masks[0].read()).classes(tiling.labels[0])
    assert (tiling.classes.names, classes[0, ::4].tolist()) == (inputs.classes, expected)


def test_a_model_that_ignored_255_does_not_drop_the_foreground_of_binary_masks(tmp_path):
    cnn_mr.prepare(write_masks(tmp_path / "in", [stripes(0, 1, 255)]), tmp_path / "data")
    told = Told("other", model=DataSet.open(Local(tmp_path / "data")).manifest.inputs)
    masks = [Counted(pixels := Counter({0: 90, 255: 10}), pixels)]
    with pytest.raises(cnn_mr.Error, match=r"mark only 255.*\n.*--ignore-label 255"):
        settled(masks, (), told)
    assert 255 not in settled(masks, (), told._replace(ignore=[255])).meanings
