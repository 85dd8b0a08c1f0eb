"""Which split each sample goes to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cnn_mr
from cnn_mr.datasets.identities import keys_of
from cnn_mr.datasets.splits import default_validation, hold_out
from cnn_mr.randomness import Draws, Purpose
from tests.samples import everything, fashion, write_pictures

SPLITS = ("train", "validation", "test")


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=1, max_size=80), st.floats(0.01, 0.99))
def test_held_out_copies_stay_together_and_every_class_stays_in_training(samples, fraction):
    keys, labels = np.array(samples).T
    kept, held = hold_out(
        np.arange(len(samples)), labels, keys.astype(np.uint64), fraction, Draws(0, Purpose.TEST_SPLIT)
    )
    assert sorted([*kept, *held]) == list(range(len(samples)))
    assert not set(keys[kept]) & set(keys[held])
    assert set(labels[kept]) == set(labels)


def test_a_chain_of_copies_and_groups_gets_one_key():
    originals, groups = np.array([0, 1, 1, 3, 3, 5, 6]), np.array([90, 90, 40, 40, 0, 0, 70], np.uint64)
    keys = keys_of(np.arange(1, 8, dtype=np.uint64), originals, groups)
    assert (len(set(keys[:5])), len(set(keys))) == (1, 3)


@pytest.mark.parametrize(("added", "may_move"), [(10, set()), (1500, {("validation", "train")})])
def test_a_growing_source_moves_no_image_out_of_training_or_the_test(tmp_path, added, may_move):
    def places(count):
        images, labels = fashion("train", count)
        cnn_mr.prepare((images[::-1], labels[::-1]), tmp_path / str(count), holdout=0.2)
        return {sample: split for split in SPLITS for sample in everything(tmp_path / str(count), split)}

    before, after = places(736), places(736 + added)
    assert {(split, after[sample]) for sample, split in before.items() if split != after[sample]} == may_move
    assert list(before.values()).count("test") == pytest.approx(0.2 * 736, rel=0.2)


def test_names_sizes_and_the_kind_of_source_do_not_change_the_splits(tmp_path):
    images, labels = fashion("train", 100)
    write_pictures(tmp_path / "in", images[::-1], labels[::-1])
    arrays = cnn_mr.prepare((images, labels), tmp_path / "a", holdout=0.3)
    assert cnn_mr.prepare(tmp_path / "in", tmp_path / "b", holdout=0.3, size=8)["splits"] == arrays["splits"]


def test_a_small_source_validates_on_more_and_the_share_falls_slowly():
    assert [default_validation(samples) for samples in (240, 750, 60_000)] == [0.2, 0.2, 0.05]
    assert all(default_validation(n) - default_validation(n + n // 7) < 0.01 for n in range(100, 9000, 50))


def test_a_group_stays_in_one_split_also_when_the_data_set_is_cut_again(tmp_path):
    images, labels = fashion("train", 120)
    names = write_pictures(tmp_path, images, labels)
    rows = (f"{name},{n // 4}{'.0' * (n % 2)},{labels[n]},{n % 7}" for n, name in enumerate(names))
    (tmp_path / "meta.csv").write_text("\n".join(["image,patient,finding,age", *rows]))
    cnn_mr.prepare(tmp_path / "meta.csv", tmp_path / "a", label_column="finding", group_column="patient", validation=0)
    cnn_mr.prepare(tmp_path / "a", tmp_path / "b", holdout=0.3, validation=0.3)
    patient = {image.tobytes(): number // 4 for number, image in enumerate(images)}
    patients = [{patient[image] for image, _ in everything(tmp_path / "b", split)} for split in SPLITS]
    assert all(patients)
    assert sum(map(len, patients)) == 30


def test_groups_that_the_sources_own_scored_splits_share_are_counted(tmp_path):
    names = write_pictures(tmp_path, *fashion("train", 12))
    rows = (
        f"{name},{n // 4},{n % 2},{'test' if n < 5 else 'val' if n < 8 else 'train'}" for n, name in enumerate(names)
    )
    (tmp_path / "meta.csv").write_text("\n".join(["image,site,label,split", *rows]))
    assert cnn_mr.prepare(tmp_path / "meta.csv", tmp_path / "a", group_column="site")["found"]["shared_groups"] == 1
