import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.masks import loader
from cnn_mr.datasets.masks.crops import Crop, Decoded
from cnn_mr.datasets.masks.tiles import IGNORED, Box, tiles_of
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.storage import Local
from tests.masks import scene, write_scenes

EVERYTHING = Augmentation(flip=True, flip_vertical=True, quarter_turns=True, rotate=30, rescale=1.5, by_class=0.5)


def inputs_of(channels=3, side=32):
    return Inputs(shape=(channels, side, side), mean=(250,) * channels, deviation=(1,) * channels, classes=())


def drawn(count):
    return Crop.drawn(Draws(0, Purpose.AUGMENTATION), count)


def painted(mask, core, channels=3):
    """Each pixel's value is 100 times its class."""
    return Decoded(np.repeat(100 * mask[None], channels, axis=0), core, mask[core.slices])


@pytest.mark.parametrize("sides", [(1, 1), (1408, 1409), (1216, 2240), (2241, 3000)])
def test_the_cores_cover_each_pixel_once_and_have_margins(sides):
    covered = np.zeros(sides, int)
    for window, core in tiles_of(*sides):
        covered[core.slices] += 1
        assert max(window[2:]) <= 1408
        assert (window.top, window.left) == (max(0, core.top - 192), max(0, core.left - 192))
    assert (covered == 1).all()


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("core", [Box(0, 0, 90, 120), Box(30, 20, 50, 70), Box(0, 0, 20, 25)])
def test_a_picture_and_its_mask_move_together(channels, core):
    tile = painted(scene(0, 90, 120)[1], core, channels)
    for crop in drawn(30):
        image, mask = crop.of(tile, inputs_of(channels), EVERYTHING)
        is_flat = (image[-1] % 100 == 0) & (mask != IGNORED)
        assert is_flat.mean() > 0.1
        assert (image[-1][is_flat] == 100 * mask[is_flat]).mean() > 0.99


def test_without_augmentation_a_crop_has_the_pictures_own_pixels_and_is_filled_up():
    picture, mask = scene(1, 20, 80)
    image, classes = Crop().of(
        Decoded(picture.transpose(2, 0, 1), Box(0, 0, 20, 80), mask), inputs_of(), Augmentation()
    )
    assert np.array_equal(image[:, 6:26], picture[:, 24:56].transpose(2, 0, 1))
    assert np.array_equal(classes[6:26], mask[:, 24:56])
    assert (classes[:6] == IGNORED).all()
    assert (image[:, 26:] == 250).all()


def test_crops_by_class_find_a_small_object():
    mask = np.zeros((400, 400), np.uint8)
    mask[300:304, 100:104] = 1
    tile = painted(mask, Box(0, 0, 400, 400))
    found = [
        sum(crop.of(tile, inputs_of(), Augmentation(by_class=share))[1].max() for crop in drawn(60)) for share in (0, 1)
    ]
    assert found[0] <= 2
    assert found[1] >= 20


def test_an_epoch_shares_its_crops_by_area_and_its_parts_make_it_up(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "GROUP_VALUES", 40_000)
    write_scenes(tmp_path / "in", range(5), height=32, width=32)
    Image.fromarray(np.full((160, 96, 3), 7, np.uint8)).save(tmp_path / "in/images/large.png")
    Image.fromarray(np.ones((160, 96), np.uint8)).save(tmp_path / "in/masks/large.png")
    cnn_mr.prepare(tmp_path / "in", tmp_path / "data", validation=0)
    data = DataSet.open(Local(tmp_path / "data"))

    def crops(part=None, threads=1):
        draws = Draws(0, Purpose.LOCAL_STEPS), Draws(0, Purpose.AUGMENTATION)
        blocks = loader.TileLoader(data.shards[0], data.manifest.inputs, threads).epoch(
            8, Augmentation(per_tile=10), *draws, part
        )
        return [image.tobytes() for block in blocks for image in block.images()]

    whole = crops()
    assert (len(whole), whole.count(bytes([7]) * 3072)) == (60, 45)
    assert crops(slice(0, 23)) + crops(slice(23, 60), threads=2) == whole
