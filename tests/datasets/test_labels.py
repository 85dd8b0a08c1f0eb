import pytest

from cnn_mr.datasets.labels import TAGS, VALUES, Numbers, Tags, Targets, sort_key


@pytest.mark.parametrize(
    ("label", "key"),
    [
        (None, ""),
        ("cat", "cat"),
        (Tags([]), "\x1f"),
        (Tags(["b", "a", "b"]), "\x1fa\x1fb"),
        (Tags(["b"], unknown=["c", "a", "b"]), "\x1fb\x1ea\x1ec"),
        (Numbers(("y", "x"), (10.0, -0.0)), "y\x1e10.0\x1fx\x1e-0.0"),
    ],
)
def test_labels_keep_the_keys_that_stored_data_sets_and_plans_were_made_with(label, key):
    assert sort_key(label) == key


def test_joined_columns_share_their_labels_and_a_selection_keeps_only_its_own():
    first, second = (Targets.of(TAGS, map(Tags, labels)) for labels in (["ab", "", "ba"], ["c", "ab"]))
    joined = Targets.joined([first, second])
    assert (joined.distinct, joined.numbers.tolist()) == ([("a", "b"), (), ("c",)], [0, 1, 0, 2, 0])
    assert joined[2:].distinct == [("a", "b"), ("c",)]


def test_zero_keeps_its_sign():
    assert len(Targets.of(VALUES, [Numbers(("x",), (value,)) for value in (0.0, -0.0, 0.0)]).distinct) == 2


def test_an_unknown_tag_is_neither_present_nor_absent():
    labels = [Tags("a"), Tags("ab"), Tags("a", "b"), Tags("", "ab"), Tags("")]
    assert len(set(labels)) == len(Targets.of(TAGS, labels).distinct) == 5
    assert [label != Tags("a", "ba") for label in labels] == [True, True, False, True, True]
