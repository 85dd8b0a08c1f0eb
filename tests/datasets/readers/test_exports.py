"""Lists as other programs write them, or as a Python program holds them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cnn_mr
from tests.datasets.readers.test_labels import COUNT, KINDS, TAGS, VALUES, hot, kind, labels_in, laid_out, plain, tags
from tests.samples import fashion, table_of, write_pictures

LABELS = list(map(kind, range(COUNT)))


def records(folder, label=kind):
    laid_out(folder, plain, "", str).unlink()
    return [{"file_name": plain(n), "label": label(n)} for n in range(COUNT)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAVERS = {
    "a.jsonl": lambda path, rows: path.write_text("\r\n".join(map(json.dumps, rows)) + "\n\n", "utf-8-sig"),
    "a.json": lambda path, rows: path.write_text(json.dumps(rows, ensure_ascii=False), "cp1252"),
    "a.parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    ("label", "options", "expected"),
    [
        (kind, {}, kind),
        (tags, TAGS, lambda n: ", ".join(tags(n))),
        (lambda n: [n / 2, -n], VALUES, lambda n: f"label_1 {n / 2}, label_2 {float(-n)}"),
    ],
    ids=["classes", "tags", "numbers"],
)
def test_typed_tables_are_read_as_a_file_or_in_their_folder(tmp_path, name, label, options, expected):
    SAVERS[name](tmp_path / name, records(tmp_path, label))
    found = [
        [text.replace("-0.0", "0.0") for text in labels_in(source, **options)] for source in (tmp_path, tmp_path / name)
    ]
    assert found == [list(map(expected, range(COUNT)))] * 2


@pytest.mark.parametrize("kind_of_bytes", [pa.binary(), pa.null()])
def test_hugging_faces_parquet_may_hold_paths_in_numbered_parts(tmp_path, kind_of_bytes):
    rows, cell = records(tmp_path / "pictures"), pa.struct([("bytes", kind_of_bytes), ("path", pa.string())])
    images = pa.array([{"path": str(tmp_path / "pictures" / row["file_name"])} for row in rows], cell)
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": KINDS}}}})}
    table = pa.table({"image": images, "label": np.arange(COUNT) % 3}).replace_schema_metadata(metadata)
    (tmp_path / "in/data").mkdir(parents=True)
    for name, part in {"train-0-of-2": table[:9], "train-1-of-2": table[9:18], "test-0-of-1": table[18:]}.items():
        pq.write_table(part, tmp_path / f"in/data/{name}.parquet")
    assert (labels_in(tmp_path / "in"), labels_in(tmp_path / "in", "test")) == (LABELS[:18], LABELS[18:])


def test_a_workbook_may_have_a_title_notes_and_a_sheet_for_each_split(tmp_path):
    rows = [["Survey"], [], ["file", "label"], *(list(row.values()) for row in records(tmp_path))]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Ask first"]], Train=rows[:21], Test=rows[2:3] + rows[21:])
    (tmp_path / "~$a.xlsx").write_text("Excel's lock")
    assert (labels_in(path), labels_in(tmp_path, "test")) == (LABELS[:18], LABELS[18:])
    with pytest.raises(cnn_mr.Error, match=r"both a.xlsx \(sheet `Old`\) and a.xlsx \(sheet `New`\)"):
        table_of(workbook(path, Old=rows, New=rows[:9]))
    rows[7][1] = None
    with pytest.raises(cnn_mr.Error, match=r"sheet `Labels`, row 8: `images/p4.jpg` has no label"):
        table_of(workbook(path, Labels=rows))


def test_merged_cells_give_each_row_their_value_and_hidden_sheets_are_left_out(tmp_path):
    rows = [["file", "label"], *(list(row.values()) for row in records(tmp_path, lambda n: kind(n // 8)))]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", Sheet1=rows, Sheet2=rows[:5]))
    book["Sheet2"].sheet_state = "hidden"
    for top in (2, 10, 18):
        book["Sheet1"].merge_cells(f"B{top}:B{top + 7}")
    book.save(path)
    assert labels_in(path) == labels_in(path, **TAGS, known=KINDS) == [kind(n // 8) for n in range(COUNT)]


def test_a_table_in_two_formats_is_one_unless_they_differ(tmp_path):
    rows = [list(row.values()) for row in records(tmp_path)]
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)), "utf-8")
    workbook(tmp_path / "a.xlsx", Labels=rows)
    assert labels_in(tmp_path) == LABELS
    workbook(tmp_path / "a.xlsx", Labels=rows[1:])
    with pytest.raises(cnn_mr.Error, match=r"both a\.csv and a\.xlsx"):
        table_of(tmp_path)


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**25))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.xlsx", lambda path: path.write_text("a,b"), "is damaged, has a password, or is no workbook"),
        ("a.xlsx", bomb, "unpacks to more than its limit"),
        ("a.jsonl", lambda path: path.write_text('{"a": 1}\n{"a": '), "line 2: this is not valid JSON"),
        ("a.jsonl", lambda path: path.write_text("[" * 10**6), "line 1: this is not valid JSON"),
        ("a.jsonl", lambda path: path.write_text('{"a": 1}\n\n[]'), "line 3: this is not an object"),
        (
            "a.jsonl",
            lambda path: path.write_text("\n".join(f'{{"{n}": 1}}' for n in range(5000))),
            "5,000 different keys",
        ),
        ("a.json", lambda path: path.write_text('{"annotations": [{"bbox": []}]}'), "boxes"),
        ("a.jsonl", lambda path: path.write_text('{"file_name": "a.png", "objects": {"bbox": [[0]]}}'), "lists boxes"),
        ("a.csv", lambda path: path.write_text("filename,class,xmin,ymin,xmax,ymax\na.png,cat,0,0,9,9"), "lists boxes"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(cnn_mr.Error, match=f"(?s){name}.*{message}"):
        table_of(tmp_path / name)


def test_roboflows_export_has_three_splits_and_may_have_unlabelled_pictures(tmp_path):
    header = ", ".join(["filename", "Unlabeled", *KINDS])
    for split in ("train", "valid", "test"):
        laid_out(
            tmp_path / split, "{}.jpg".format, header, lambda n: f"{n}.jpg, 0, {hot(n, between=', ')}", "_classes.csv"
        )
    (tmp_path / "README.roboflow.txt").write_text("It has 72 images.")
    assert [labels_in(tmp_path, split) for split in ("train", "validation", "test")] == [LABELS] * 3
    with (tmp_path / "valid/_classes.csv").open("a") as table:
        table.write("\nmore.jpg, 1, 0, 0, 0")
    with pytest.raises(cnn_mr.Error, match=r"valid/_classes.csv, line 26: `more.jpg` has no label"):
        table_of(tmp_path)
    assert labels_in(tmp_path, "validation", skip_bad=True) == LABELS


@pytest.mark.parametrize(
    "address",
    [
        "/data/local-files/?d=my%20images/shot%20({}).png",
        "/data/local-files/?d=home/me/my images/shot ({}).png",
        "http://localhost:8080/data/upload/3/0a1b2c3d-shot_{}.png",
        "s3://bucket/my%20images/shot%20%28{}%29.png",
    ],
)
def test_label_studios_addresses_mean_the_pictures_beside_its_export(tmp_path, address):
    header = "annotation_id,annotator,choice,created_at,id,image,lead_time"
    rows = header, lambda n: f"{n + 7},1,{kind(n)},2024-01-{n},{n + 50},{address.format(n)},{n}.25"
    assert labels_in(laid_out(tmp_path, "my images/shot ({}).png".format, *rows)) == LABELS


def test_label_studios_several_choices_are_tags(tmp_path):
    def choice(n):
        return '"{""choices"": [""sea lion"", ""cat""]}"' if n % 2 else "sea lion"

    table = laid_out(tmp_path, plain, "choice,image", lambda n: f"{choice(n)},{plain(n)}")
    with pytest.raises(cnn_mr.Error, match="--task multi-label"):
        table_of(table)
    assert labels_in(table, **TAGS)[:2] == ["sea lion", "cat, sea lion"]


@pytest.fixture
def held(tmp_path, monkeypatch):
    """Paths, labels, and the data set that their folders give."""
    monkeypatch.chdir(tmp_path)
    images, labels = fashion("train", 30)
    paths = [f"in/train/{name}" for name in write_pictures(Path("in/train"), images[:24], labels[:24] % 2)]
    paths += [f"in/test/{name}" for name in write_pictures(Path("in/test"), images[24:], labels[24:] % 2)]
    return paths, labels % 2, cnn_mr.prepare("in", "expected")["fingerprint"]


def test_python_gives_the_data_set_of_the_folders(held):
    paths, labels, expected = held
    frame = pandas.DataFrame({"path": paths, "label": labels})
    sources = [
        frame,
        frame.set_index("path").astype("category"),
        frame.assign(path=[Path(path).absolute() for path in paths]).sample(frac=1, random_state=0),
        (paths, list(labels)),
        (frame["path"], frame["label"]),
        (list(map(Path, paths)), labels),
        (paths, pandas.get_dummies(labels)[[1, 0]]),
        frame.assign(path=[Path(path).read_bytes() for path in paths], split=["train"] * 24 + ["test"] * 6),
    ]
    found = [cnn_mr.prepare(source, f"out{number}") for number, source in enumerate(sources)]
    assert [result["fingerprint"] for result in found[:-1]] == [expected] * (len(sources) - 1)
    assert found[-1]["splits"] == found[0]["splits"]


def test_what_python_holds_is_checked(held):
    paths, labels, _ = held
    frame = pandas.DataFrame({"path": paths, "label": pandas.array([None, *labels[1:]], "Int64")})
    with pytest.raises(cnn_mr.Error, match=r"the DataFrame, row 1: .* has no label"):
        cnn_mr.prepare(frame, "out")
    with pytest.raises(cnn_mr.Error, match="empty label, number 0"):
        cnn_mr.prepare((paths, frame["label"].astype("string")), "out")
    for source in (frame, (frame["path"].array, frame["label"].array), (paths, pandas.Categorical(frame["label"]))):
        result = cnn_mr.prepare(source, "skipped", skip_bad=True, overwrite=True)
        assert (result["found"]["images"], result["classes"]) == (29, ["0", "1"])
    with pytest.raises(cnn_mr.Error, match="--task multi-label"):
        cnn_mr.prepare((paths, [["a"], ["a", "b"]] * 15), "out")
    with pytest.raises(cnn_mr.Error, match=r"30 paths, but its labels have the shape \(29,\)"):
        cnn_mr.prepare((paths, labels[1:]), "out")
    with pytest.raises(cnn_mr.Error, match=r"gone\.png does not exist"):
        cnn_mr.prepare((["gone.png", *paths[1:]], labels), "out")


def test_one_source_shows_that_anothers_tags_have_spaces(held):
    paths, *_ = held
    sources = [
        pandas.DataFrame({"path": part, "tags": cell})
        for part, cell in ((paths[:9], "big cat,dog"), (paths[9:24], "big cat"))
    ]
    assert cnn_mr.prepare(sources, "out", task="multi-label")["classes"] == ["big cat", "dog"]
