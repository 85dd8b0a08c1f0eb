import gzip
import shutil
import struct

import numpy as np
import pytest

import cnn_mr
from tests.samples import fashion, idx, table_of, write_idx_folder

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def gzipped(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


def renamed(change):
    return lambda path: path.rename(path.with_name(change(path.name)))


SAVED_AS = {
    "gzipped": lambda path: (gzipped(path), path.unlink()),
    "unpacked beside the archive": gzipped,
    "unpacked but still named gz": renamed(lambda name: f"{name}.gz"),
    "with a dot": renamed(lambda name: name.replace("-idx", ".idx")),
    "upper case": renamed(str.upper),
    "emnist names": renamed(lambda name: "emnist-digits-" + name.replace("t10k", "test")),
    "second download": lambda path: shutil.copy(path, f"{path} (1)"),
    "with Finder's files": lambda path: path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_give_the_same_data_set(source, dataset, tmp_path, form):
    folder = shutil.copytree(source, tmp_path / "source")
    for path in list(folder.iterdir()):
        SAVED_AS[form](path)
    cnn_mr.prepare(folder, tmp_path / "out", shards=3, validation=0.1)
    assert cnn_mr.inspect(tmp_path / "out") == cnn_mr.inspect(dataset)


def test_colour_images_and_wide_labels_keep_their_values(tmp_path):
    images = np.arange(4 * 2 * 5 * 3, dtype=np.uint8).reshape(4, 2, 5, 3)
    samples = table_of(write_idx_folder(tmp_path, train=(images, np.array([300, 7, 300, 12], ">i4"))))
    assert list(samples.targets) == ["300", "7", "300", "12"]
    [(array, _)] = samples.pictures.arrays()
    assert np.array_equal(next(array.blocks()), images.transpose(0, 3, 1, 2))


def flip_a_late_byte(content):
    packed = bytearray(gzip.compress(content))
    packed[-6] ^= 1
    return packed


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (IMAGES, lambda content: content[:5000], r"cut short \(it holds 25 of 610 samples"),
        (IMAGES, lambda content: content[:9], "cut short"),
        (IMAGES, lambda content: gzip.compress(content)[:5000], "cut short"),
        (IMAGES, flip_a_late_byte, "damaged"),
        (IMAGES, lambda content: content + b"x", "goes on after"),
        (IMAGES, lambda _: b"", "it is empty"),
        (IMAGES, lambda _: b"<html>403</html>", "not an IDX file"),
        (IMAGES, lambda _: idx(np.zeros(610, np.uint8)), "holds no images"),
        (IMAGES, lambda _: idx(np.zeros((610, 2, 2), ">f4")), "float32 pixels"),
        (IMAGES, lambda _: struct.pack(">4I", 0x803, 610, 2**16, 2**16), "past the limit"),
        (IMAGES, lambda _: struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "past the limit"),
        (LABELS, lambda content: content[:-1], "cut short"),
        (LABELS, lambda _: idx(np.zeros(609, np.uint8)), "609 labels, but"),
        (LABELS, lambda _: idx(fashion("train", 610)[0]), "holds no labels"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_left(source, tmp_path, name, spoil, message):
    path = shutil.copytree(source, tmp_path / "source") / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(cnn_mr.Error, match=f"{name} .*{message}"):
        cnn_mr.prepare(path.parent, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_two_different_candidates_are_ambiguous(source, tmp_path):
    folder = write_idx_folder(shutil.copytree(source, tmp_path / "source"), other=fashion("train", 20))
    with pytest.raises(cnn_mr.Error, match="both look like the train images"):
        cnn_mr.prepare(folder, tmp_path / "out")


def test_images_without_labels_are_named(source, tmp_path):
    shutil.copy(source / IMAGES, tmp_path)
    with pytest.raises(cnn_mr.Error, match=f"{IMAGES} has no matching file of labels"):
        cnn_mr.prepare(tmp_path, tmp_path / "out")
