"""Parquet files, as Hugging Face and Spark write them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cnn_mr
from tests.samples import cli, everything, fashion, pairs, write_pictures

X, Y = fashion("train", 60)
NAMES = [f"kind {number}" for number in range(10)]
EXPECTED = pairs(X, [NAMES[label] for label in Y])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return [(name, (folder / name).read_bytes()) for name in write_pictures(folder, X, [NAMES[label] for label in Y])]


def write(path, columns, features=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path, row_group_size=7)
    return path


def from_the_hub(path, files, labels, feature=None):
    images = [{"bytes": content, "path": name.rpartition("/")[2]} for name, content in files]
    features = {"image": {"_type": "Image"}, "label": feature or {"names": NAMES, "_type": "ClassLabel"}}
    return write(path, {"image": images, "label": labels}, features)


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_folder_from_the_hub_has_its_splits_and_the_names_of_its_classes(files, tmp_path, runner):
    for name, rows in {
        "train-00000-of-00002": slice(25),
        "train-00001-of-00002": slice(25, 50),
        "test": slice(50, 60),
    }.items():
        from_the_hub(tmp_path / f"in/data/{name}.parquet", files[rows], Y[rows])
    (tmp_path / "in/README.md").write_text("A card")
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out", runner=runner)
    assert everything(tmp_path / "out") == EXPECTED
    assert everything(tmp_path / "out", "test") == pairs(X[50:], [NAMES[label] for label in Y[50:]])


def test_a_test_split_whose_labels_are_withheld_is_left_out(files, tmp_path):
    from_the_hub(tmp_path / "in/train.parquet", files, Y)
    from_the_hub(tmp_path / "in/test.parquet", files[:5], [-1] * 5)
    assert "test" not in cnn_mr.prepare(tmp_path / "in", tmp_path / "out")["splits"]


@pytest.mark.parametrize("is_partitioned", [True, False])
def test_sparks_binary_files_have_their_classes_in_partitions_or_paths(files, tmp_path, is_partitioned):
    for label in NAMES:
        rows = [(f"file:/photos/{name}", len(content), content) for name, content in files if name.startswith(label)]
        folder = f"label={label.replace(' ', '%20')}/" if is_partitioned else label
        write(
            tmp_path / f"in/{folder}part-0.snappy.parquet",
            dict(zip(("path", "length", "content"), zip(*rows, strict=True), strict=True)),
        )
    (tmp_path / "in/_SUCCESS").touch()
    cnn_mr.prepare(tmp_path / "in", tmp_path / "out")
    assert everything(tmp_path / "out") == EXPECTED


def test_sparks_paths_may_name_the_splits(files, tmp_path):
    paths = [f"file:/test-rig/{'test' if row < 9 else 'train'}/{name}" for row, (name, _) in enumerate(files)]
    path = write(tmp_path / "a.parquet", {"path": paths, "content": [content for _, content in files]})
    cnn_mr.prepare(path, tmp_path / "out")
    assert everything(tmp_path / "out", "test") == pairs(X[:9], [NAMES[label] for label in Y[:9]])


def test_a_file_of_no_split_does_not_join_the_training_split(files, tmp_path):
    for name in ("train", "more"):
        from_the_hub(tmp_path / f"in/{name}.parquet", files, Y)
    with pytest.raises(cnn_mr.Error, match=r"more\.parquet is not named as a split"):
        cnn_mr.prepare(tmp_path / "in", tmp_path / "out")


def test_columns_count_from_the_first_of_the_file(files, tmp_path):
    path = write(tmp_path / "a.parquet", {"png": [content for _, content in files], "a": [NAMES[y] for y in Y], "b": Y})
    assert cnn_mr.prepare(path, tmp_path / "out", label_column=2)["classes"] == NAMES


def test_sparks_decoded_images_are_blue_first(tmp_path):
    images = [{"origin": "", "height": 1, "width": 2, "nChannels": 3, "data": bytes([n, 2, 3] * 2)} for n in (0, 1)]
    cnn_mr.prepare(write(tmp_path / "a.parquet", {"image": images, "label": ["a", "b"]}), tmp_path / "out")
    assert everything(tmp_path / "out")[1] == (bytes([3, 3, 2, 2, 1, 1]), "b")


def test_lists_are_tags_or_targets(files, tmp_path):
    path = from_the_hub(tmp_path / "a.parquet", files[:4], [[1, 2], [], [2], [9]], {"feature": {"names": NAMES}})
    assert cnn_mr.prepare(path, tmp_path / "tags", task="multi-label")["classes"] == ["kind 1", "kind 2", "kind 9"]
    with pytest.raises(cnn_mr.Error, match="--task multi-label"):
        cnn_mr.prepare(path, tmp_path / "classes")
    path = write(
        tmp_path / "b.parquet", {"png": [content for _, content in files[:2]], "at": [[1.0, 10.0], [3.0, 30.0]]}
    )
    targets = cnn_mr.prepare(path, tmp_path / "values", task="regression", label_column="at", validation=0)["targets"]
    assert targets == {"at_1": {"mean": 2, "deviation": 1}, "at_2": {"mean": 20, "deviation": 10}}


def test_predict_reads_it_with_its_labels(files, finished_run, pictures, tmp_path):
    path = write(tmp_path / "a.parquet", {"image": [content for _, content in files], "label": Y})
    results = cnn_mr.predict(finished_run, path)
    assert [(result["input"], result["true_label"]) for result in results] == [
        (f"a.parquet[{n}]", str(y)) for n, y in enumerate(Y)
    ]
    assert [result["label"] for result in results] == cnn_mr.load(finished_run).predict(X)


def test_a_broken_cell_is_named_or_skipped(files, tmp_path):
    path = write(tmp_path / "a.parquet", {"image": [None, b"no", *(content for _, content in files[2:])], "label": Y})
    with pytest.raises(cnn_mr.Error, match=r"a\.parquet\[0\] has no bytes"):
        cnn_mr.prepare(path, tmp_path / "out")
    assert len(cnn_mr.prepare(path, tmp_path / "out", skip_bad=True)["found"]["skipped"]) == 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(b"PAR1" + bytes(300) + path.read_bytes()[304:]), "is damaged"),
        (lambda path: write(path, {"name": ["a"], "label": [1]}), "has neither rows of pixels nor a column of picture"),
        (lambda path: write(path, {"a": [b""], "b": [b""]}), "has pictures in several columns"),
    ],
)
def test_a_bad_file_is_explained(files, tmp_path, spoil, message):
    spoil(path := from_the_hub(tmp_path / "a.parquet", files, Y))
    done = cli("prepare", path, "--out", tmp_path / "out")
    assert (done.returncode, f"a.parquet {message}" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
