"""Small sources that stand for more than can be read."""

import io

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets import cells, pages
from cnn_mr.datasets.readers.labels import pattern
from cnn_mr.datasets.readers.labels.numbers import is_number

MB = 2**20
X = np.random.default_rng(0).integers(0, 256, (12, 16, 16), np.uint8)
LABELS = ["a", "b"] * 6


def png(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


PICTURES = list(map(png, X))


def repeated(values, rows):
    return pa.DictionaryArray.from_arrays(np.arange(rows, dtype=np.int32) % len(values), values)


def lists(values, rows=12):
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * (len(values) // rows), values)


def prepared(folder, options=None, **columns):
    table = pa.table({"image": PICTURES, "label": LABELS} | columns)
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 2**30} | (options or {})
    pq.write_table(table, folder / "a.parquet", **options)
    return cnn_mr.prepare(folder / "a.parquet", folder / "out")


TOO_MUCH = {
    "label": (lambda: {"label": ["x" * 2000, *LABELS[1:]]}, r"\[0\]: the label has 2,000 characters"),
    "page": (lambda: {"label": ["x" * 33 * MB, *LABELS[1:]]}, "`label` that unpack to 34,603,0.. bytes at once"),
    "name": (lambda: {"path": repeated(["x" * MB], 12)}, "a cell in `path` of 1,048,576 bytes"),
    "text in a list": (lambda: {"label": lists(repeated(["x" * MB], 24))}, "a cell in `label` of 1,048,576 bytes"),
    "list": (lambda: {"label": lists(np.zeros(12 * 20_000, np.int8))}, "past the limit of 10,000 items"),
    "repeated labels": (
        lambda: {"image": repeated(PICTURES, 1000), "label": repeated(["x" * 100_000, "y" * 100_000], 1000)},
        "`label` that unpack past the limit",
    ),
    "repeated pictures": (
        lambda: {"image": repeated([PICTURES[0] + bytes(20 * MB)], 12)},
        "repeats large cells in `image`",
    ),
    "rows": (
        lambda: {"image": repeated([b""], 600_000), "label": repeated(["a"], 600_000)},
        "has 600,000 rows in",
    ),
}


@pytest.mark.parametrize(("columns", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_parquet_that_unpacks_to_too_much_is_refused(tmp_path, columns, message):
    with pytest.raises(cnn_mr.Error, match=rf"a\.parquet.*{message}"):
        prepared(tmp_path, **columns())


def test_labels_that_repeat_their_beginnings_are_measured_too(tmp_path):
    options = {"use_dictionary": False, "column_encoding": {"label": "DELTA_BYTE_ARRAY"}}
    assert prepared(tmp_path, options)["classes"] == ["a", "b"]
    with pytest.raises(cnn_mr.Error, match="a cell in `label` of 1,048,576 bytes"):
        prepared(tmp_path, options, label=["x" * MB] * 12)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_page_of_pictures_may_be_large_only_if_it_is_stored_so(tmp_path, monkeypatch, version):
    monkeypatch.setattr(pages, "FREE_BYTES", MB)
    options, random = {"data_page_version": version, "use_dictionary": False}, np.random.default_rng(0)
    assert prepared(tmp_path, options, image=[file + random.bytes(MB // 4) for file in PICTURES])["classes"]
    with pytest.raises(cnn_mr.Error, match=r"a\.parquet has cells in `image` that unpack to 3,1.* at once"):
        prepared(tmp_path, options, image=[file + bytes(MB // 4) for file in PICTURES])


@pytest.mark.parametrize(
    ("large_cell", "message"), [(MB, r"\[0\] is past the limit"), (1000, " has cells in `image` that unpack to")]
)
def test_a_cell_has_the_limit_of_a_picture_file(tmp_path, monkeypatch, large_cell, message):
    monkeypatch.setattr(cells, "MAX_FILE_BYTES", MB)
    monkeypatch.setattr(cells, "LARGE_CELL", large_cell)
    with pytest.raises(cnn_mr.Error, match=rf"a\.parquet{message}"):
        prepared(tmp_path, image=[PICTURES[0] + bytes(MB), *PICTURES[1:]])


def test_row_groups_that_each_unpack_to_much_are_refused_together(tmp_path):
    with pytest.raises(cnn_mr.Error, match=r"`image` that unpack to 251,66.* bytes, past"):
        prepared(tmp_path, {"row_group_size": 1}, image=repeated([PICTURES[0] + bytes(20 * MB)], 12))


def listed(folder, first):
    for number, content in enumerate(PICTURES):
        (folder / f"{number}.png").write_bytes(content)
    rows = (f"{number}.png,{label}" for number, label in enumerate([first, *LABELS[1:]]))
    (folder / "labels.csv").write_text("\n".join(["file,label", *rows]))
    return folder / "labels.csv"


@pytest.mark.parametrize(
    ("label", "task", "message"),
    [
        ("x" * 1001, None, "line 2: the label has 1,001 characters, past the limit of 1,000"),
        ("a|" + "x" * 1001, "multi-label", "line 2: the label has 1,001 characters"),
        ("x" * 200_000, None, "line 2: a cell is past the limit of 131,072 characters"),
        ("," * 1_200_000 + "x", None, "a line past the limit of 1,100,000 cells"),
    ],
    ids=["class", "tag", "cell", "row"],
)
def test_a_huge_label_in_a_list_is_refused(tmp_path, label, task, message):
    with pytest.raises(cnn_mr.Error, match=rf"labels\.csv.*{message}"):
        cnn_mr.prepare(listed(tmp_path, label), tmp_path / "out", task=task)


def test_a_cell_may_hold_many_tags(tmp_path):
    source = listed(tmp_path, "|".join(f"tag {number}" for number in range(500)))
    assert len(cnn_mr.prepare(source, tmp_path / "out", task="multi-label")["classes"]) == 502


@pytest.mark.timeout(20)
def test_a_long_run_of_digits_is_not_searched_from_each_of_them():
    assert not is_number("1" * 130_000 + "x")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": np.array(["x" * 1001, *LABELS[1:]])}, "the label has 1,001 characters"),
        ({"y": np.array([b"x" * 200_000, *map(str.encode, LABELS[1:])])}, "labels of 200,000 characters"),
        ({"y": np.arange(12) % 2, "classes": np.array(["a", "x" * 200_000])}, "labels of 200,000 characters"),
        ({"y": np.eye(12, 20_000, dtype=bool)}, "20,000 labels for an image"),
    ],
)
def test_huge_labels_in_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", x=X, **arrays)
    with pytest.raises(cnn_mr.Error, match=rf"a\.npz.*{message}"):
        cnn_mr.prepare(tmp_path / "a.npz", tmp_path / "out")


def test_an_npz_of_huge_labels_is_refused_by_that_arrays_header(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=X, y=np.array(["x" * 1_000_000, *LABELS[1:]]))
    with pytest.raises(cnn_mr.Error, match=r"a\.npz:y has labels of 1,000,000 characters"):
        cnn_mr.prepare(tmp_path / "a.npz", tmp_path / "out")


@pytest.fixture
def named(tmp_path):
    (folder := tmp_path / "named").mkdir()
    for number, content in enumerate(PICTURES):
        (folder / f"{'aé'[number % 2] * 50}_{number}.png").write_bytes(content)
    return folder


@pytest.mark.timeout(60, method="thread")
@pytest.mark.parametrize("backtracking", ["^(a+)+$", "(?x) (a|aa) +$", "(.*)" * 9 + "x", "(a?){1000000000}"])
def test_a_pattern_that_backtracks_is_refused(named, tmp_path, monkeypatch, backtracking):
    monkeypatch.setattr(pattern, "SECONDS", 0.2)
    with pytest.raises(cnn_mr.Error, match=r"named: --label-pattern is past the limit .* at `a{50}_0\.png`"):
        cnn_mr.prepare(named, tmp_path / "out", label_pattern=backtracking)


def test_a_pattern_whose_group_repeats_finds_its_labels(named, tmp_path):
    assert cnn_mr.prepare(named, tmp_path / "out", label_pattern=r"^(\w)+_\d")["classes"] == ["a", "é"]


def test_labels_that_an_hdf5_file_only_declares_are_refused_unread(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = X
        file.create_dataset("y", (len(X), 2**33), "i8", chunks=(1, 2**10))
    with pytest.raises(cnn_mr.Error, match=r"a\.h5:x .*past the limit"):
        cnn_mr.prepare(tmp_path / "a.h5", tmp_path / "out")
