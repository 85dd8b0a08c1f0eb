"""Labels that are tags or quantities, or look like them."""

from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import cnn_mr
from cnn_mr.datasets.readers.labels.numbers import Unclear, numbers_of
from tests.datasets.readers.test_labels import COUNT, KINDS, TAGS, VALUES, hot, kind, labels_in, laid_out, plain, tags


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("tags", lambda n: "|".join(tags(n))),
        ("tags", lambda n: "、".join(tags(n))),
        ("tags", lambda n: " & ".join(tags(n))),
        ("tags", lambda n: "/".join(tags(n))),
        ("tags", lambda n: "+".join(tags(n))),
        ("labels", lambda n: f'"{", ".join(tags(n))}"'),
        ("genre", lambda n: f'"{tags(n)}"'),
        ("a,b c,d", lambda n: ",".join(str(n >> place & 1) for place in range(3))),
        ("a,b c,d", lambda n: ",".join("NY"[n >> place & 1] for place in range(3))),
        ("a,b c,d,note", lambda n: ",".join(("-1", "1")[n >> place & 1] for place in range(3)) + ",hello"),
    ],
)
def test_tags_are_found(tmp_path, header, cell):
    table = laid_out(tmp_path, plain, f"image,{header}", lambda n: f"p{n},{cell(n)}")
    assert labels_in(table, **TAGS) == [", ".join(tags(n)) for n in range(COUNT)]


def test_tags_may_have_a_row_each_or_be_a_row_of_ones_in_one_cell(tmp_path):
    table = laid_out(tmp_path, plain, "image,label", lambda n: f"p{n},a\np{n},{n % 2}")
    assert labels_in(table, **TAGS)[:2] == ["0, a", "1, a"]
    table = laid_out(tmp_path, plain, "image,label", lambda n: f'p{n},"[1, {n % 2}, 1]"')
    assert labels_in(table, **TAGS)[:2] == ["0, 2", "0, 1, 2"]


def test_spaces_separate_tags_only_where_nothing_else_does(tmp_path):
    table = laid_out(tmp_path, plain, "image,tags", lambda n: f"p{n},{kind(n)}")
    assert labels_in(table, **TAGS)[1] == "lion, sea"
    assert labels_in(table, known=KINDS, **TAGS)[1] == "sea lion"


def test_attributes_as_celeba_has_them(tmp_path):
    table = laid_out(
        tmp_path, plain, "24\nBald Young Smiling", lambda n: f"p{n}.jpg {hot(n, ' 1', '-1', ' ')}", "a.txt"
    )
    assert labels_in(table, **TAGS)[:3] == ["Bald", "Young", "Smiling"]


def test_x_and_y_are_two_targets(tmp_path):
    table = laid_out(tmp_path, plain, "file;x;y\n;mm;mm", lambda n: f"p{n}.jpg;{n},25;-{n}e3")
    assert labels_in(table, **VALUES)[2] == "x 2.25, y -2000.0"


@pytest.mark.parametrize(
    ("cells", "semicolons", "expected"),
    [
        (["1,234", "0,5", "1.234,5"], False, [1.234, 0.5, 1234.5]),
        (["1,234", "0.5", "1,234,567"], False, [1234, 0.5, 1234567]),
        (["1.234", "2"], False, [1.234, 2]),
        (["1.234", "2.345"], True, [1.234, 2.345]),
        (["1,234", "2"], True, [1.234, 2]),
        (["1 234,5", "\N{MINUS SIGN}1e-3", "2.5"], False, [1234.5, -0.001, 2.5]),
        (["$4.50", "$1,200.25"], False, [4.5, 1200.25]),
        (["135 g", "2 kg"], False, "not a number"),
        (["1,234", "2"], False, "could be 1.234 or 1234"),
        (["1.200", "850"], True, "could be"),
        (["1", "nan"], False, "not a number"),
        (["1", "1e999"], False, "not a number"),
    ],
)
def test_a_number_is_read_as_its_column_shows_or_not_at_all(cells, semicolons, expected):
    if isinstance(expected, str):
        with pytest.raises(Unclear, match=expected):
            numbers_of(cells, semicolons)
    else:
        assert list(numbers_of(cells, semicolons).values()) == expected


@pytest.mark.parametrize(
    ("header", "cell", "option"),
    [
        ("label", lambda n: " ".join(("red", "green", "blue")[: n % 3 + 1] + ("wet",) * (n % 2)), "multi-label"),
        ("label", lambda n: ("a|b", "b|c", "a|c")[n % 3], "multi-label"),
        ("label", lambda n: f"{n % 4 * 0.37:.2f}", "regression"),
        ("age", lambda n: str(20 + n), "regression"),
        ("label", lambda n: f"{n * 3 + 40} kg", "regression"),
        ("label", lambda n: str(18 + n // 2 * 5), "regression"),
        ("count", lambda n: str(n % 8), "regression"),
        ("label", lambda n: f"['{kind(n)}']", "multi-label"),
        ("landmark_id", lambda n: str(n // 2 * 37), None),
        ("label", lambda n: ("golden retriever", "labrador retriever", "retriever", "pug")[n % 4], None),
        ("label", lambda n: ('"tench, Tinca tinca"', '"goldfish, Carassius"', "hen")[n % 3], None),
        ("label", lambda n: f"{n % 10}.0", None),
    ],
)
def test_labels_that_look_like_another_task_are_classes_only_if_the_user_says_so(tmp_path, header, cell, option):
    table = laid_out(tmp_path, plain, f"image,{header}", lambda n: f"p{n},{cell(n)}")
    with pytest.raises(cnn_mr.Error, match=f"--task {option}, or") if option else nullcontext():
        labels_in(table)
    assert labels_in(table, task="classification") == [cell(n).strip('"') for n in range(COUNT)]


def test_targets_are_not_taken_for_row_numbers_and_unused_columns_are_named(tmp_path, caplog):
    caplog.set_level("INFO")
    table = laid_out(tmp_path, plain, "No.,file,NO,NO2,index", lambda n: f"{n},p{n},{n * 7 % 50},{n}.5,{n % 3}")
    assert labels_in(table, **VALUES)[8] == "NO 6.0, NO2 8.5, index 2.0"
    assert "Not used: `No.`" in caplog.text


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("a,b", ["1,-1", "0,1", "-1.0,0"], ["a, b?", "b", "a?"]),
        ("a,b", ["1,-1", "0,1", "-1,1"], ["a, b?", "b", "b, a?"]),
        ("a,b", ["1,", "0,1", ",1"], ["a", "b", "b, a?"]),
        ("a,b", ["yes,?", "no,yes", "NaN,no"], ["a, b?", "b", "a?"]),
        ("labels", ['"[1, -1]"', '"[0, 1]"', '"[0, 0]"'], ["0, 1?", "1", ""]),
    ],
)
def test_a_tag_may_be_unknown(tmp_path, header, cells, expected):
    assert (
        labels_in(laid_out(tmp_path, plain, f"image,{header}", lambda n: f"p{n},{cells[n % 3]}"), **TAGS)[:3]
        == expected
    )


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (np.eye(3)[np.arange(COUNT) % 3] + np.eye(3)[0] > 0, "multi-label", ["0", "1", "2"]),
        ([tags(n) for n in range(COUNT)], "multi-label", ["a", "b c", "d"]),
        (np.arange(COUNT) / 7, "regression", ["value"]),
        (np.arange(2 * COUNT).reshape(-1, 2), "regression", ["0", "1"]),
    ],
)
def test_arrays_have_tags_and_quantities_too(tmp_path, labels, task, classes):
    images = [Image.new("L", (6, 6), n) for n in range(COUNT)]
    assert cnn_mr.prepare((images, labels), tmp_path, task=task)["classes"] == classes
