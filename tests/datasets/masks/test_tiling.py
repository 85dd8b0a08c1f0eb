"""Pictures with masks as data sets of tiles: what they hold, and how they are split."""

import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import KEY
from cnn_mr.datasets.masks.cutting import Pair, cut_pairs
from cnn_mr.datasets.masks.regions import Mask, RunLengths
from cnn_mr.datasets.masks.spool import strata_of
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.splits import hold_out
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.storage import Local
from tests.datasets.masks.stored import noise, save, stripes, tiles_in, write_masks
from tests.masks import TINY, write_scenes
from tests.samples import cli, recipe_with


def landscape(seed, height=40, width=4300):
    """Smooth, so that its thumbnail says something."""
    picture = np.asarray(Image.fromarray(noise(seed, 5, 7)).resize((width, height), Image.Resampling.BICUBIC))
    return picture, (picture[..., 0] > 128).astype(np.uint8)


def write_pair(folder, name, picture, mask):
    save(folder / "images" / name, picture)
    save(folder / "masks" / name, mask)
    return folder


def keys_in(folder):
    dataset = DataSet.open(Local(folder))
    pairs = (zip(names, dataset.identities(split)[:, KEY], strict=True) for split, names in dataset.names().items())
    return {name.rpartition("/")[2]: int(key) for split in pairs for name, key in split}


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_one_large_picture_is_cut_without_loss_and_split_by_tiles(tmp_path, name, caplog, monkeypatch):
    monkeypatch.setattr("cnn_mr.mapreduce.jobs.cutting.TILES_A_TASK", 2)
    caplog.set_level("INFO")
    picture, mask = landscape(0)
    mask[:, 1024:2048], mask[0, 0] = 255, 1
    result = cnn_mr.prepare(write_pair(tmp_path / "in", name, picture, mask), tmp_path / "out")
    tiles = tiles_in(tmp_path / "out")
    assert set(tiles) == {f"{name}@0,{left}" for left in (0, 2048, 3072, 4096)}
    for tile, (_, core, classes, window) in tiles.items():
        left = int(tile.rpartition(",")[2])
        assert np.array_equal(classes, mask[:, left : left + 1024])
        assert np.array_equal(window, picture[:, left - core.left : left + 1216])
    assert result["shape"] == [3, 64, 256]
    assert [split["pictures"] for split in result["splits"].values()] == [1, 1]
    assert sum(split["class_counts"]["foreground"] for split in result["splits"].values()) == (mask == 1).sum()
    assert sum("some of their tiles" in line for line in caplog.messages) == 1
    cnn_mr.prepare(tmp_path / "out", tmp_path / "again", shards=2)
    assert {name: tile[0] for name, tile in tiles_in(tmp_path / "again").items()} == {n: t[0] for n, t in tiles.items()}


def test_all_tiles_of_a_deep_picture_get_one_range(tmp_path):
    values = np.tile(np.linspace(1000, 3000, 2400).astype(np.uint16), (5, 16, 1))
    values[:, :, :100] = 9999
    save(tmp_path / "in/masks/a.png", landscape(0, 16, 2400)[1])
    (tmp_path / "in/images").mkdir()
    options = {"photometric": "minisblack", "planarconfig": "separate", "extratags": [(42113, "s", 0, "9999")]}
    tifffile.imwrite(tmp_path / "in/images/a.tif", values, **options)
    result = cnn_mr.prepare(tmp_path / "in", tmp_path / "out", validation=0)
    cores = [window[core.slices] for _, (_, core, _, window) in sorted(tiles_in(tmp_path / "out").items())]
    [low, high], row = result["range"], np.concatenate(cores, axis=1)[0, :, 4]
    assert (result["shape"][0], row[:100].any(), high < 3100) == (5, False, True)
    assert np.abs(row - np.clip((values[0, 0] - low) * (255.0 / (high - low)), 0, 255))[100:].max() <= 1


def test_tiles_share_a_key_with_their_picture_and_its_near_copies_but_not_with_blank_ones(tmp_path):
    for seed in range(4):
        picture, mask = map(np.array, landscape(seed, width=2400))
        picture[:, 1900:] = 0
        write_pair(tmp_path / "in", f"{seed}.png", picture, mask)
    small = (Image.fromarray(array[:, ::-1]).resize((1200, 20), Image.Resampling.NEAREST) for array in (picture, mask))
    found = cnn_mr.prepare(write_pair(tmp_path / "in", "small.png", *small), tmp_path / "out")["found"]
    keys = {(name.partition(".")[0], key) for name, key in keys_in(tmp_path / "out").items()}
    assert (len(keys), len({key for _, key in keys}), dict(keys)["small"]) == (5, 4, dict(keys)["3"])
    assert (found["images"], found["copies"], found["near_copies"]) == (5, 0, 1)


def test_copies_with_other_masks_are_conflicts(tmp_path):
    source = write_masks(tmp_path / "in", [stripes(0, 1, 1), stripes(0, 0, 1), stripes(0, 1, 1)])
    shutil.copy(source / "images/0.png", source / "images/1.png")
    assert cnn_mr.prepare(source, tmp_path / "out")["found"]["conflicts"] == 1


@given(st.lists(st.lists(st.integers(-1, 5), min_size=3, max_size=3), min_size=1, max_size=20))
def test_every_class_stays_in_training(classes):
    classes, rows = np.array(classes), np.arange(len(classes))
    strata = strata_of(classes, rows >= 0)
    kept, _ = hold_out(rows, strata, rows.astype(np.uint64), 0.99, Draws(0, Purpose.TEST_SPLIT))
    assert {-1, *classes[kept].flat} == {-1, *classes.flat}


@pytest.mark.parametrize("is_upright", [False, True])
def test_a_mask_is_turned_with_its_picture_unless_it_is_upright(tmp_path, is_upright):
    mask = stripes(0, 1, 2, 2)
    source = write_masks(tmp_path / "in", [np.rot90(mask, -1) if is_upright else mask])
    (exif := Image.Exif())[274] = 6
    Image.fromarray(100 * mask).save(source / "images/0.png", exif=exif)
    cnn_mr.prepare(source, tmp_path / "out")
    [(_, _, classes, window)] = tiles_in(tmp_path / "out").values()
    assert classes.shape == (16, 12)
    assert np.array_equal(100 * classes, window[..., 0])


@pytest.mark.parametrize("sideways", ["stored", "upright", None])
def test_the_mask_of_a_picture_that_is_stored_upside_down_lies_as_the_others_do(tmp_path, caplog, sideways):
    mask = (np.indices((12, 16)).sum(axis=0) // 10).astype(np.uint8)
    for orientation, turns in [(3, 2), (6, 1)][: 2 if sideways else 1]:
        save(tmp_path / f"in/masks/{orientation}.png", np.rot90(mask, turns * (sideways == "stored")))
        (exif := Image.Exif())[274] = orientation
        (tmp_path / "in/images").mkdir(exist_ok=True)
        Image.fromarray(np.rot90(100 * mask + turns, turns)).save(tmp_path / f"in/images/{orientation}.png", exif=exif)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out")
    assert all(np.array_equal(classes, mask) for _, _, classes, _ in tiles_in(tmp_path / "out").values())
    assert ("fit either way" in caplog.text) == (not sideways)


def test_a_jpeg_is_kept_as_it_is(tmp_path):
    picture, mask = landscape(0, 600, 700)
    save(tmp_path / "in/images/a.jpg", picture)
    save(tmp_path / "in/masks/a.png", mask)
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out")
    [stored] = DataSet.open(Local(tmp_path / "out")).shards[0].rows("train", [0])
    assert stored.tobytes().endswith((tmp_path / "in/images/a.jpg").read_bytes())


@pytest.mark.parametrize(
    ("size", "message"), [(None, "ends at pixel 97, but a.png has 12×8"), ((8, 8), "is for a picture of 8×8")]
)
def test_runs_must_fit_their_picture(tmp_path, size, message):
    save(tmp_path / "a.png", noise(0, 12, 8))
    pair = Pair(Local(tmp_path / "a.png"), "a.png", Mask("row 1", (RunLengths("cat", np.array([[90, 7]])),), size))
    [cut] = cut_pairs([pair], Target(), False, Local(tmp_path))
    assert cut.fault[0] == "row 1"
    assert message in cut.fault[1]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_pair(write_scenes(tmp_path_factory.mktemp("scenes"), range(12)), "wide.tif", *landscape(0, width=1500))


def test_every_route_gives_one_data_set(scenes, tmp_path):
    listed = shutil.copytree(scenes / "images", tmp_path / "listed/photos").parent
    shutil.copytree(scenes / "masks", listed / "truth")
    rows = (f"photos/{path.name},truth/{path.name}" for path in sorted((scenes / "images").iterdir(), reverse=True))
    (listed / "list.csv").write_text("\n".join(["image,mask", *rows]))
    routes = [(scenes, {}), (shutil.make_archive(tmp_path / "all", "zip", scenes), {"runner": "local"})]
    routes += [(listed / "list.csv", {}), (tmp_path / "0", {})]
    results = [cnn_mr.prepare(given, tmp_path / str(n), **options) for n, (given, options) in enumerate(routes)]
    assert len({result["fingerprint"] for result in results[:3]}) == 1
    before, after = tiles_in(tmp_path / "0"), tiles_in(tmp_path / "3")
    assert all(np.array_equal(a, b) for name in before for a, b in zip(before[name], after[name], strict=True))
    assert keys_in(tmp_path / "0") == keys_in(tmp_path / "3")
    assert cnn_mr.prepare(scenes, tmp_path / "0")["splits"] == results[3]["splits"]


def test_files_that_tasks_cannot_reach_are_brought_to_them(scenes, tmp_path, monkeypatch):
    expected = cnn_mr.prepare(scenes, tmp_path / "near")["fingerprint"]
    monkeypatch.setattr("cnn_mr.mapreduce.jobs.cutting.are_reached", lambda *_: False)
    assert cnn_mr.prepare(scenes, tmp_path / "far")["fingerprint"] == expected


def test_size_is_only_for_training(scenes, tmp_path):
    with pytest.raises(cnn_mr.Error, match="keep their own scale"):
        cnn_mr.prepare(scenes, tmp_path / "data", size=32)
    options = {"recipe": recipe_with(tmp_path, **TINY), "size": 32}
    cnn_mr.train(scenes, tmp_path / "run", iterations=1, ignore_label=2, **options)
    data = cnn_mr.prepare(scenes, tmp_path / "data", ignore_label=2)
    assert cnn_mr.inspect(tmp_path / "run")["fingerprint"] == data["fingerprint"]
    assert cnn_mr.train(scenes, tmp_path / "run", resume=True, iterations=2)["iteration"] == 2


def test_near_copies_of_training_pictures_are_not_scored(tmp_path):
    pairs = [landscape(seed, width=width) for seed, width in enumerate((2400, 64, 64))]
    for number, (picture, mask) in enumerate(pairs):
        write_pair(tmp_path / ("new" if number == 2 else "in"), f"{number}.png", picture, mask * (number < 2))
        write_pair(tmp_path / "new", f"{number}-flipped.png", picture[:, ::-1], mask[:, ::-1] * (number < 2))
    cnn_mr.train(tmp_path / "in", tmp_path / "run", recipe=recipe_with(tmp_path, **TINY), iterations=1, validation=0)
    result = cnn_mr.evaluate(tmp_path / "run", tmp_path / "new")
    assert (result["samples"], result["seen"], result["per_class"]["foreground"]["pixels"]) == (2, 2, 0)


def test_inspect_gives_pictures_tiles_and_shares(tmp_path):
    mask = stripes(0, 1, 1, 1, each=375)
    cnn_mr.prepare(write_masks(tmp_path / "in", [mask]), tmp_path / "out", validation=0)
    words = " ".join(cli("inspect", tmp_path / "out").stdout.split())
    assert "background 25.00% foreground 75.00% (pictures) 1 (tiles) 2" in words
