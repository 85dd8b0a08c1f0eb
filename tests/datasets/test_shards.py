import json
import shutil
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cnn_mr
from cnn_mr.datasets import stream
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.graph.tensors import Shape
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.storage import Local
from tests.samples import contents, everything, fashion, members, write_idx_folder


def numbered(labels):
    """Each image holds its own number."""
    return np.arange(len(labels), dtype="<u2").view(np.uint8).reshape(-1, 1, 2), np.array(labels, np.uint8)


@given(count=st.integers(40, 90), shards=st.integers(1, 9), validation=st.sampled_from([0, 0.03, 0.5]))
def test_uneven_shards_neither_drop_nor_repeat_a_sample(tmp_path_factory, count, shards, validation):
    folder = tmp_path_factory.mktemp("uneven")
    images, labels = numbered(np.arange(count) % 3)
    cnn_mr.prepare(
        write_idx_folder(folder, train=(images, labels)), folder / "out", shards=shards, validation=validation
    )
    expected = sorted((image.tobytes(), str(label)) for image, label in zip(images, labels, strict=True))
    assert everything(folder / "out", "train", "validation") == expected
    sizes = list(map(len, members(folder / "out", "train")))
    assert len(sizes) == shards
    assert max(sizes) - min(sizes) <= 1


def test_sorted_input_is_mixed_and_each_class_validates_its_share(tmp_path):
    source = write_idx_folder(tmp_path, train=numbered([0] * 600 + [1] * 200 + [2]))
    made = cnn_mr.prepare(source, tmp_path / "out", shards=4, validation=0.1)
    assert made["splits"]["validation"]["class_counts"] == pytest.approx({"0": 60, "1": 20, "2": 0}, rel=0.25)
    for shard in members(tmp_path / "out", "train"):
        assert {name for _, name in shard[:40]} >= {"0", "1"}


def test_the_seed_decides_the_shuffle(source, tmp_path):
    prints = [cnn_mr.prepare(source, tmp_path / str(i), seed=seed)["fingerprint"] for i, seed in enumerate([1, 1, 2])]
    assert prints[0] == prints[1] != prints[2]


def test_cutting_again_keeps_every_split(dataset, tmp_path):
    assert cnn_mr.prepare(dataset, tmp_path, shards=7)["shards"] == 7
    for split in ("train", "validation", "test"):
        assert everything(tmp_path, split) == everything(dataset, split)


def test_cutting_again_can_give_validation_samples_back(dataset, tmp_path):
    cnn_mr.prepare(dataset, tmp_path, validation=0)
    assert everything(tmp_path, "train") == everything(dataset, "train", "validation")


def test_a_second_source_is_matched_by_class_name(tmp_path):
    first = write_idx_folder(tmp_path / "first", train=numbered([2, 10, 5] * 5))
    second = write_idx_folder(tmp_path / "second", train=numbered([10, 10, 5]))
    made = cnn_mr.prepare(first, tmp_path / "out", test=second)
    assert list(made["splits"]["test"]["class_counts"].items()) == [("2", 0), ("5", 1), ("10", 2)]


def test_normalisation_comes_from_the_training_split(source, tmp_path):
    cnn_mr.prepare(source, tmp_path, validation=0)
    inputs, images = DataSet.open(Local(tmp_path)).manifest.inputs, fashion("train", 610)[0]
    assert (*inputs.mean, *inputs.deviation) == pytest.approx((images.mean(), images.std()))


def test_another_data_set_is_never_overwritten(source, dataset):
    before = contents(dataset)
    with pytest.raises(cnn_mr.Error, match="already holds another data set"):
        cnn_mr.prepare(source, dataset, shards=2)
    assert contents(dataset) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 600}, "cannot fill 600 shards"),
        ({"shards": 0}, "--shards must"),
        ({"validation": 10}, "--validation must be less than 1"),
    ],
)
def test_impossible_options_are_refused(source, tmp_path, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare(source, tmp_path, **options)


def test_a_streamed_pass_sees_each_sample_once_in_bounded_blocks(dataset):
    shard = DataSet.open(Local(dataset)).shards[0]
    draws = Draws(0, Purpose.LOCAL_STEPS)
    vary = partial(Augmentation(shift=2).draw, shape=Shape(1, 14, 14), shifts=draws, others=draws)
    blocks = list(stream.shuffled(shard, 50, draws, vary))
    seen = [
        (image.tobytes(), str(label))
        for block in blocks
        for image, label in zip(block.images()[block.order], block.labels, strict=True)
    ]
    assert max(len(block.labels) for block in blocks) == 50
    assert seen != members(dataset, "train")[0]
    assert sorted(seen) == sorted(members(dataset, "train")[0])
    assert set(np.concatenate([block.augmentations[:, :2] for block in blocks]).ravel()) == {-2, -1, 0, 1, 2}


def test_flips_crops_and_holes_take_all_their_values():
    draws = Draws(0, Purpose.AUGMENTATION)
    drawn = Augmentation(crop=1, flip=True, cutout=2).draw(200, Shape(1, 3, 4), draws, draws)
    moves = {-1, 0, 1}
    assert [set(column) for column in drawn.T[:8]] == [moves, moves, {0, 1}, moves, moves, moves, {*moves, 2}, {2}]
    assert (drawn[:, :2] == drawn[:, 3:5]).all()


def flip_a_pixel(path):
    content = bytearray(path.read_bytes())
    content[content.index(members(path.parent, "train")[1][5][0]) + 100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (flip_a_pixel, " is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), " is damaged"),
        (lambda path: path.unlink(), " is missing"),
        (lambda path: shutil.copy(path.with_name("shard-00000.h5"), path), " is not the shard"),
    ],
)
def test_a_bad_shard_is_named(dataset, recipe, tmp_path, spoil, message):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    spoil(copy / "shard-00001.h5")
    with pytest.raises(cnn_mr.Error, match=f"shard-00001.h5{message}"):
        cnn_mr.train(copy, tmp_path / "run", recipe=recipe)


def test_a_newer_data_set_asks_for_an_upgrade(dataset, tmp_path):
    manifest = json.loads((dataset / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99, "new": 1}))
    with pytest.raises(cnn_mr.Error, match="format 99, newer"):
        cnn_mr.inspect(tmp_path)


def test_what_a_killed_prepare_left_is_cleared_away(source, dataset, tmp_path):
    (tmp_path / ".cnn-mr-x.partial").mkdir()
    shutil.copy(dataset / "shard-00002.h5", tmp_path)
    cnn_mr.prepare(source, tmp_path, shards=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identities.h5", "manifest.json", "shard-00000.h5"]
