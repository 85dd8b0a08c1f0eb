import hashlib
import json
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cnn_mr
from cnn_mr.checkpoints import file
from cnn_mr.storage import Local


@pytest.fixture
def path(finished_run, tmp_path):
    return shutil.copy(finished_run / "checkpoints/iteration-000004.h5", tmp_path / "copy.h5")


def test_plain_h5py_reads_it(path):
    with h5py.File(path) as raw:
        assert json.loads(raw["facts"][()])["inputs"]["classes"] == list("0123456789")
        arrays = [raw[f"weights/{layer}/{name}"][()] for layer in ("conv1", "dense1") for name in ("weight", "bias")]
    assert arrays[0].shape == (4, 1, 3, 3)
    assert hashlib.sha256(b"".join(map(bytes, arrays))).hexdigest() == cnn_mr.inspect(path)["weights_sha256"]


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_is_noticed_or_harmless(path, place, bit):
    content, flipped, again = bytearray(path.read_bytes()), path.with_name("flipped"), path.with_name("again")
    content[int(place * len(content))] ^= 1 << bit
    flipped.write_bytes(content)
    try:
        file.write(file.load(Local(flipped)), again)
    except cnn_mr.Error:
        return
    assert again.read_bytes() == path.read_bytes()


def test_the_optimisers_state_can_be_read_after_its_file_has_gone(path):
    with h5py.File(path) as raw:
        velocity = raw["optimizer/velocity"][()]
    checkpoint = file.load(Local(path))
    path.unlink()
    assert np.array_equal(checkpoint.optimizer["velocity"], velocity)


@pytest.mark.parametrize("length", [0, 5, 100, 9000])
def test_a_cut_file_is_named(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(cnn_mr.Error, match=r"copy\.h5 is damaged"):
        cnn_mr.inspect(path)


def test_a_changed_weight_fails_the_checksum(path):
    with h5py.File(path, "r+") as raw:
        raw["weights/conv1/bias"][0] = 1
    with pytest.raises(cnn_mr.Error, match="checksum does not match"):
        cnn_mr.inspect(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as raw:
        raw.attrs["format_version"] = 99
        del raw["facts"]
    with pytest.raises(cnn_mr.Error, match=r"format 99, newer.*\nUpgrade"):
        cnn_mr.inspect(path)


def test_another_programs_hdf5_is_not_a_checkpoint(tmp_path):
    with h5py.File(tmp_path / "keras.h5", "w") as raw:
        raw["model_weights"] = np.ones(3)
    with pytest.raises(cnn_mr.Error, match="is not a cnn-mr checkpoint"):
        cnn_mr.inspect(tmp_path / "keras.h5")
