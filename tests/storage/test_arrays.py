import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cnn_mr
from cnn_mr.storage import Local
from cnn_mr.storage import arrays as storing
from cnn_mr.storage.arrays import blocks_of, concatenated, stacked, stored
from cnn_mr.storage.extents import ExtentWriter


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(storing, "BLOCK_BYTES", 24)


@given(arrays("i4", array_shapes(min_dims=1, max_dims=3, min_side=0)), st.integers(0, 9), st.integers(0, 9))
def test_an_array_in_several_files_reads_as_the_whole_would(tmp_path, array, start, stop):
    with ExtentWriter(Local(tmp_path), "a") as first, ExtentWriter(Local(tmp_path), "b") as second:
        whole = concatenated([stored(array[:2], first), stored(array[2:3], second), stored(array[3:], first)])
    assert np.array_equal(whole, array)
    assert np.array_equal(whole[start:stop], array[start:stop])
    assert np.array_equal(stacked([whole[:0], whole[:0]]), np.stack([array[:0]] * 2))
    assert np.array_equal(stacked([whole, whole])[-1], array)
    copy = np.zeros_like(array)
    for index, block in blocks_of(whole):
        assert block.nbytes <= 24
        copy[index] = block
    assert np.array_equal(copy, array)


def test_a_file_that_was_cut_is_named(tmp_path):
    with ExtentWriter(Local(tmp_path), "weights") as writer:
        array = stored(np.arange(9), writer)
    writer.place.path.write_bytes(b"short")
    with pytest.raises(cnn_mr.Error, match=r"weights-\w+ was cut short"):
        np.asarray(array)
