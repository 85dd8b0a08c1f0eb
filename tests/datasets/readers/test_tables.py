import csv
import io
import shutil

import numpy as np
import pytest

import cnn_mr
from tests.samples import everything, fashion, pairs, write_pictures

X, Y = fashion("train", 40)
PIXELS = [["label", *(f"pixel{n}" for n in range(196))], *([y, *x.ravel()] for x, y in zip(X, Y, strict=True))]
NAMES = np.array(["T-shirt, plain", "裤子", "a;b", 'say "hi"', *"456789"])[Y]


def text(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | options).writerows(rows)
    return buffer.getvalue()


SAVED_AS = {
    "plain": text,
    "no header": lambda rows: text(rows[1:]),
    "BOM and CRLF": lambda rows: "\ufeff" + text(rows, lineterminator="\r\n"),
    "BOM and no header": lambda rows: "\ufeff" + text(rows[1:]),
    "UTF-16": lambda rows: text(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda rows: text(rows).encode("utf-16-le"),
    "old Mac": lambda rows: text(rows, lineterminator="\r"),
    "semicolons": lambda rows: "sep=;\n" + text(rows, delimiter=";"),
    "tabs": lambda rows: text(rows, delimiter="\t"),
    "all quoted": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "spaces": lambda rows: text([[f" {cell} " for cell in row] for row in rows]),
    "empty rows": lambda rows: text([[], *rows[:5], [""] * len(rows[0]), [], *rows[5:], []]),
    "title": lambda rows: text([["My data"], ["Exported", "2024-01-01"], [], *rows]),
    "title and no header": lambda rows: text([["My data"], *rows[1:]]),
    "empty columns": lambda rows: text([["", *row, "", ""] for row in rows]),
    "index": lambda rows: text([[number - 1 if number else "", *row] for number, row in enumerate(rows)]),
    "columns reversed": lambda rows: text([row[::-1] for row in rows]),
    "upper case": lambda rows: text([[cell.upper() for cell in rows[0]], *rows[1:]]),
    "joined": lambda rows: text([*rows[:9], rows[0], *rows[9:]]),
    "numbered header": lambda rows: text([range(len(rows[0])), *rows[1:]]),
}


@pytest.fixture
def listed(tmp_path):
    names = write_pictures(tmp_path, X, ["my images"] * len(X))
    return [["file", "label"], *map(list, zip(names, NAMES, strict=True))]


def prepared(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    cnn_mr.prepare(tmp_path / name, tmp_path / "out", **options)
    return everything(tmp_path / "out")


@pytest.mark.parametrize("form", SAVED_AS)
def test_pixels_as_people_save_them(tmp_path, form):
    assert prepared(tmp_path, SAVED_AS[form](PIXELS)) == pairs(X, Y)


@pytest.mark.parametrize("form", SAVED_AS)
def test_lists_as_people_save_them(tmp_path, listed, form):
    assert prepared(tmp_path, SAVED_AS[form](listed)) == pairs(X, NAMES)


@pytest.mark.parametrize(("style", "delimiter", "scale"), [(".18e", ",", 1), (".1f", ";", 1), (".4f", ";", 255)])
def test_pixels_as_decimals(tmp_path, style, delimiter, scale):
    rows = [[format(cell, style) for cell in (label, *np.divide(row, scale))] for label, *row in PIXELS[1:]]
    content = text(rows, delimiter=delimiter)
    assert prepared(tmp_path, content.replace(".", ",") if delimiter == ";" else content) == pairs(X, Y)


def test_kaggles_file_is_mnist(real_data, tmp_path):
    from benchmarks.networks import mnist

    cnn_mr.prepare(real_data / "csv/kaggle_header_500.csv", tmp_path)
    assert everything(tmp_path) == pairs(*(array[:500] for array in mnist(real_data)))


def test_names_may_be_bare_or_have_backslashes(tmp_path, listed):
    for change in (lambda name: name.partition("/")[2], lambda name: name.replace("/", "\\")):
        assert prepared(tmp_path, text([[change(name), label] for name, label in listed[1:]])) == pairs(X, NAMES)


def test_a_column_gives_the_splits_and_others_are_ignored(tmp_path, listed):
    rows = [[f"note {n}", *row, "Test" if n < 9 else "train"] for n, row in enumerate(listed[1:])]
    prepared(tmp_path, text([["comment", "path", "Class", "split"], *rows]))
    assert everything(tmp_path / "out", "test") == pairs(X[:9], NAMES[:9])


def test_an_archive_may_hold_a_list(tmp_path, listed, tmp_path_factory):
    (tmp_path / "labels.csv").write_text(text(listed))
    other = tmp_path_factory.mktemp("other")
    cnn_mr.prepare(shutil.make_archive(other / "a", "zip", tmp_path), other / "out")
    assert everything(other / "out") == pairs(X, NAMES)


def with_row(rows, row):
    return text([*rows[:3], row, *rows[3:]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "neither rows of pixels"),
        (bytes(range(256)), "is not text.*\n.*--encoding"),
        (text(PIXELS)[:-20], "line 41: there are 1"),
        (with_row(PIXELS, [*PIXELS[1], 0]), "line 4: there are 198 values"),
        (with_row(PIXELS, ["", *PIXELS[1][1:]]), "line 4: the label is missing"),
        (with_row(PIXELS, ["#N/A", *PIXELS[1][1:]]), "line 4: the label is missing"),
        (with_row(PIXELS, [1, 256, *PIXELS[1][2:]]), "line 4: a pixel should be .* `256`"),
        (with_row(PIXELS, [1, "", *PIXELS[1][2:]]), "line 4: a pixel should be .* empty"),
        (with_row(PIXELS, [1, "NaN", *PIXELS[1][2:]]), "line 4: a pixel should be"),
        (text([PIXELS[0], PIXELS[1][:9], *PIXELS[2:]]), "line 2: there are 9 values"),
        (text([PIXELS[1][:9], *PIXELS[2:]]), "line 1: there are 9 values"),
        (text(row[1:] for row in PIXELS), "no labels"),
        (text(row[:-3] for row in PIXELS), "not a square"),
        (text([*np.roll(row[1:], 91), row[0] % 3] for row in PIXELS[1:]), "does not name its label column"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_bad_table_of_pixels_is_explained(tmp_path, content, message):
    with pytest.raises(cnn_mr.Error, match=f"table.csv.*{message}"):
        prepared(tmp_path, content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: with_row(rows, ["gone.png", "4"]), "gone.png does not exist"),
        (lambda rows: text([rows[0], ["typo.pgn", "4"], *rows[1:]]), "typo.pgn does not exist"),
        (lambda rows: text([rows[0], ["typo.pgn", "rare"], *rows[1:]]), "typo.pgn does not exist"),
        (lambda rows: with_row(rows, [rows[1][0]]), "line 4: .* has no label"),
        (lambda rows: with_row(rows, ["", "4"]), "line 4: the file's name is missing"),
        (lambda rows: with_row(rows, [*rows[1], "more"]), "line 4: there are 3 cells"),
        (lambda rows: text(rows[:1]) + 'a.png,"open\n' + text(rows[1:]), "line 2: .*quote"),
        (lambda rows: text([["file", "colour", "size"], *([*row, "big"] for row in rows[1:])]), "`colour`, `size`"),
        (lambda rows: text([row[:1] for row in rows]), "no labels"),
    ],
)
def test_a_bad_list_is_explained(tmp_path, listed, spoil, message):
    with pytest.raises(cnn_mr.Error, match=message):
        prepared(tmp_path, spoil(listed))
