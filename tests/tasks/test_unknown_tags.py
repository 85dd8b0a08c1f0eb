"""A tag that is neither present nor absent."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr import Error
from cnn_mr.datasets.labels import TAGS, Label, Tags, Targets
from cnn_mr.datasets.manifest import Inputs, Manifest, ShardEntry
from cnn_mr.graph.losses import UNKNOWN
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.tasks import task_for
from cnn_mr.tasks.multi_label import MultiLabel
from cnn_mr.tasks.task import UNSCORED, Readout
from tests.tasks.test_figures import task_of

READOUT = Readout(MultiLabel.default_loss)


def inputs_with(tags):
    return Inputs(kind=TAGS, shape=(1, 1, 1), mean=(0,), deviation=(1,), classes=tuple(tags))


def in_columns(columns, labels):
    return replace(Targets.of(TAGS, labels), tag_columns=tuple(columns))


@given(st.lists(st.builds(Tags, st.sets(st.sampled_from("abcd")), st.sets(st.sampled_from("abcd"))), min_size=1))
def test_labels_come_back_from_storage_and_reach_a_network_with_other_tags(labels):
    labels = [*labels, Tags("b")]
    stored = MultiLabel.stored(in_columns("abcd", labels), np.arange(len(labels)))
    assert list(inputs_with(stored.classes).targets_of(stored.labels)) == labels
    manifest = Manifest(
        inputs=inputs_with(stored.classes),
        class_counts={"train": (1,) * len(stored.classes)},
        shards=(ShardEntry(samples={}, sha256=""),),
        tag_columns=stored.tag_columns,
    )
    task = task_for(inputs_with("dzcab"))
    targets = task.targets(task.renumbered(stored.labels, task.numbers_for(manifest, "train", "run", "data")), 1)
    expected = [[UNKNOWN if tag in (*label.unknown, "z") else tag in label for tag in "dzcab"] for label in labels]
    assert targets.tolist() == expected


def test_each_tags_figures_are_those_of_the_pictures_where_it_is_known():
    random = np.random.default_rng(0)
    targets = random.choice(np.array([0, 1, UNKNOWN], np.float32), (300, 3))
    scores = random.normal(targets, 2).astype(np.float32)
    task, one, known = task_of(TAGS, 3), task_of(TAGS, 1), targets != UNKNOWN
    counts = task.count([(targets, scores)], READOUT)
    columns = zip(targets.T, scores.T, known.T, strict=True)
    alone = [one.count([(true[rows, None], logits[rows, None])], READOUT) for true, logits, rows in columns]
    assert list(task.figures([counts])["per_class"].values()) == [one.figures([own])["per_class"]["0"] for own in alone]
    for key in ("bins", "costs"):
        np.testing.assert_allclose(counts[key], sum(own[key] for own in alone))


def test_a_picture_is_judged_by_its_known_tags_and_not_at_all_without_any():
    targets = np.array([[1, UNKNOWN], [0, UNKNOWN], [UNKNOWN, UNKNOWN]], np.float32)
    task, scores = task_of(TAGS, 2), np.array([[2, 9]] * 3, np.float32)
    counts = task.count([(targets, scores)], READOUT)
    assert (counts["correct"], counts["unscored"]) == (1, 1)
    verdicts = [(true, said, severity) for true, said, _, severity in task.verdicts(targets, scores, READOUT)]
    assert verdicts == [("0", "0", -2), ("(no tag)", "0", 2), ("(no tag)", "(no tag)", UNSCORED)]


def test_a_tag_that_no_training_picture_decides_is_left_out(caplog):
    targets = in_columns("abcd", [Tags("a", "bcd"), Tags("", "bc"), Tags("c", "b")])
    stored = MultiLabel.stored(targets, np.arange(2))
    assert stored.classes == stored.tag_columns == ("a", "d")
    assert "`b`, which is unknown for every picture" in caplog.text
    assert "`c`, which is unknown for every training picture" in caplog.text


def test_tags_that_differ_only_in_being_unknown_teach_nothing():
    with pytest.raises(Error, match="same tags for every image where they are known"):
        MultiLabel.strata(Targets.of(TAGS, [Tags("a", "b"), Tags("b", "a")]), "data")


def test_a_tag_is_unknown_where_it_has_no_column_but_absent_where_it_is_not_listed():
    joined = Targets.joined([in_columns("ab", [Tags("a")]), in_columns("bc", [Tags("c")])])
    assert (list(joined), joined.tag_columns) == ([Tags("a", "c"), Tags("c", "a")], ("a", "b", "c"))
    joined = Targets.joined([in_columns("ab", [Tags("a")]), Targets.of(TAGS, [Tags("c")])])
    assert (list(joined), joined.tag_columns) == ([Tags("a", "c"), Tags("c")], ())


def test_they_reach_a_task():
    wire, labels = Wire(None, list[Label]), [Tags("a", "b"), Tags("a"), Tags("")]
    assert wire.read(wire.write("", labels))[1] == labels
