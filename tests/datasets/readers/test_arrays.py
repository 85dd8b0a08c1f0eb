import h5py
import numpy as np
import pytest

import cnn_mr
from tests.samples import everything, fashion, pairs

X, Y = fashion("train", 60)


def npz(path, **arrays):
    np.savez_compressed(path / "a.npz", **arrays)
    return path / "a.npz"


def hdf5(path, **arrays):
    with h5py.File(path / "a.h5", "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path / "a.h5"


@pytest.mark.parametrize("save", [npz, hdf5])
@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X[..., None] / 255, "Y": np.eye(10)[Y]},
        {"images": X[:, None].astype(np.int64), "labels": Y[:, None].astype(float), "image_ids": Y},
        {"data": X.reshape(60, -1).astype(np.float32), "target": Y.astype("S")},
        {"x": X.astype(">u2") * 257, "y": 9 - Y, "class_names": np.arange(10)[::-1].astype("S")},
        {"x": np.asfortranarray(X), "y": Y},
    ],
    ids=range(6),
)
def test_arrays_as_people_save_them(tmp_path, save, arrays):
    cnn_mr.prepare(save(tmp_path, **arrays), tmp_path / "out")
    assert everything(tmp_path / "out") == pairs(X, Y)


@pytest.mark.parametrize(("save", "key"), [(npz, "{0}_{1}"), (npz, "{1}_set_{0}"), (hdf5, "{1}/{0}")])
def test_keys_name_the_splits(tmp_path, save, key):
    parts = {"train": slice(40), "val": slice(40, 50), "test": slice(50, 60)}
    arrays = {
        key.format(name, split): array[part] for name, array in (("x", X), ("y", Y)) for split, part in parts.items()
    }
    cnn_mr.prepare(save(tmp_path, **arrays), tmp_path / "out")
    for split, part in zip(("train", "validation", "test"), parts.values(), strict=True):
        assert everything(tmp_path / "out", split) == pairs(X[part], Y[part])


def test_channels_may_come_first_or_last(tmp_path):
    colour = X.reshape(20, 3, 14, 14)
    for name, images in {"first": colour, "last": colour.transpose(0, 2, 3, 1)}.items():
        cnn_mr.prepare((images, Y[:20]), tmp_path / name)
        assert everything(tmp_path / name) == pairs(colour, Y[:20])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "it has: arr_0, arr_1"),
        ({"x": X}, "no labels"),
        ({"x": X, "images": X, "y": Y}, "both `images` and `x`"),
        ({"x": X, "y": Y[:-1]}, "60 images, but its labels"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y / 7}, "whole number"),
        ({"x": X, "y": np.ones((60, 3))}, "not one-hot"),
        ({"x": X, "y": Y, "classes": ["a", "b"]}, "2 class names"),
        ({"x": X * np.nan, "y": Y}, "nan"),
        ({"x": X.astype(str), "y": Y}, "not pixels"),
        ({"x": X[:, :, :3].reshape(60, -1), "y": Y}, "Reshape"),
        ({"x": np.zeros((60, 3, 9, 3)), "y": Y}, "Reshape"),
        ({"x": X[:0], "y": Y[:0]}, "is empty"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    with pytest.raises(cnn_mr.Error, match=f"^{tmp_path}/a.npz.*") as caught:
        cnn_mr.prepare(npz(tmp_path, **arrays), tmp_path / "out")
    assert message in str(caught.value)


def test_a_cut_or_boastful_hdf5_file_is_refused(tmp_path):
    path = hdf5(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(cnn_mr.Error, match="truncated"):
        cnn_mr.prepare(path, tmp_path / "out")
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**7, 1000, 1000), "u1", chunks=True)
    with pytest.raises(cnn_mr.Error, match="past the limit"):
        cnn_mr.prepare(path, tmp_path / "out")


def test_cifar_10(real_data, tmp_path):
    made = cnn_mr.prepare(real_data / "cifar10", tmp_path)
    records = np.fromfile(real_data / "cifar10/test_batch.bin", np.uint8).reshape(-1, 3073)
    names = (real_data / "cifar10/batches.meta.txt").read_text().split()
    assert (made["found"]["images"], made["shape"]) == (30_000, [3, 32, 32])
    assert everything(tmp_path, "test") == pairs(records[:, 1:], [names[label] for label in records[:, 0]])


def test_cifar_100_takes_the_fine_labels_and_refuses_a_cut_file(tmp_path):
    records = np.random.default_rng(0).integers(0, 100, (9, 3074), np.uint8)
    (tmp_path / "train.bin").write_bytes(records.tobytes())
    cnn_mr.prepare(tmp_path, tmp_path / "out")
    assert everything(tmp_path / "out") == pairs(records[:, 2:], records[:, 1])
    (tmp_path / "train.bin").write_bytes(records.tobytes()[:-1])
    with pytest.raises(cnn_mr.Error, match=r"train\.bin is cut short"):
        cnn_mr.prepare(tmp_path, tmp_path / "other")
