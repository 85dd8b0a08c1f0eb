import csv
from statistics import fmean, stdev

import numpy as np
import pytest

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.folds import folds_of
from cnn_mr.storage import Local
from tests.samples import FOR_BARS, HOSTILE, fashion

BY_HEART = {"layers": [{"type": "dense", "units": 64}, "relu", {"type": "dense", "units": "classes"}]}


def rows_of(result):
    with open(result["out_of_fold"], encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_every_picture_is_answered_by_a_fold_that_saw_neither_it_nor_its_copies(tmp_path):
    images, labels = fashion("train", 60)[0], np.random.default_rng(0).permutation(60) % 2
    source = np.repeat(images, 3, axis=0), np.repeat(labels, 3)
    result = cnn_mr.tune(source, tmp_path, recipe=BY_HEART, iterations=3, folds=3, budget=1, shards=2)
    best, rows = result["best"], rows_of(result)
    rows = sorted(rows, key=lambda row: int(row["input"].partition("[")[2][:-1]))
    assert [int(row["true_label"]) for row in rows] == source[1].tolist()
    assert all(len({row["fold"] for row in rows[start : start + 3]}) == 1 for start in range(0, 180, 3))
    scores = [fmean(row["label"] == row["true_label"] for row in rows if row["fold"] == fold) for fold in "123"]
    assert best["fold_scores"] == pytest.approx(scores)
    assert (best["score"], best["spread"]["accuracy"]) == pytest.approx((fmean(scores), stdev(scores)))
    assert best["score"] < 0.7 < cnn_mr.evaluate(tmp_path, tmp_path / "dataset", split="train")["accuracy"]

    wrong = {row["input"]: row["label"] for row in rows if row["label"] != row["true_label"]}
    suspects = cnn_mr.report(tmp_path, tmp_path / "report.html")["suspects"]
    assert len(suspects) == 18
    assert all(wrong[suspect["input"]] == suspect["label"] for suspect in suspects)


def test_folds_share_out_each_class_evenly(dataset):
    data = DataSet.open(Local(dataset))
    labels = np.concatenate([data.labels("train"), data.labels("validation")])
    counts = np.array([np.bincount(labels[fold.rows("validation")]) for fold in folds_of(data, 5)])
    assert counts.sum() == len(labels)
    assert np.ptp(counts, axis=0).max() <= 2


def test_a_group_stays_in_one_fold_and_a_class_may_be_missing_from_one(pictures, recipe, tmp_path):
    paths = sorted(pictures.rglob("*.png"))[::3]
    labels = ["once", *(HOSTILE[number % 2] for number in range(1, len(paths)))]
    with (table := tmp_path / "list.csv").open("w") as file:
        csv.writer(file).writerows([("path", "label", "patient"), *zip(paths, labels, [*range(4)] * 99, strict=False)])
    options = {"recipe": recipe, "iterations": 1, "group_column": "patient", "budget": 1}
    rows = rows_of(cnn_mr.tune(table, tmp_path / "study", folds=2, **options))
    patients = {path.name: number % 4 for number, path in enumerate(paths)}
    assert len({(patients[row["input"].rpartition("/")[2]], row["fold"]) for row in rows}) == 4
    assert {row["true_label"] for row in rows} == {"once", "<script>", "'=1+1"}
    with pytest.raises(cnn_mr.Error, match="5 folds need as many different pictures or groups, but there are 4"):
        cnn_mr.tune(table, tmp_path / "other", folds=5, **options)


@pytest.mark.parametrize(
    ("task", "columns", "measure"), [("multi-label", None, "mean_average_precision"), ("regression", ["offset"], "r2")]
)
def test_tags_and_quantities_have_their_own_figures(bars, tmp_path, task, columns, measure):
    options = {"task": task, "recipe": FOR_BARS, "iterations": 1} | ({"label_column": columns} if columns else {})
    result = cnn_mr.tune(bars, tmp_path, folds=2, budget=1, **options)
    assert (result["measure"], len(rows_of(result))) == (measure, result["samples"])
    assert result["best"]["score"] == pytest.approx(fmean(result["best"]["fold_scores"]), abs=0.01)
    assert result["best"]["spread"][measure] == pytest.approx(stdev(result["best"]["fold_scores"]))


def test_unequal_groups_make_folds_as_even_as_they_can_be(pictures, tmp_path):
    paths, groups = sorted(pictures.rglob("*.png"))[:150], np.repeat(range(5), [80, 30, 20, 10, 10])
    rows = zip(paths, [0, 1] * 75, groups, strict=True)
    with (table := tmp_path / "list.csv").open("w") as file:
        csv.writer(file).writerows([("path", "label", "patient"), *rows])
    cnn_mr.prepare(table, tmp_path / "data", group_column="patient", validation=0)
    folds = folds_of(DataSet.open(Local(tmp_path / "data")), 3)
    assert max(len(fold.rows("validation")) for fold in folds) == 80


def test_a_model_that_has_seen_the_pictures_is_not_cross_validated_on_them(dataset, finished_run, tmp_path):
    with pytest.raises(cnn_mr.Error, match=r"was trained on \d+ of these pictures, so folds would flatter it"):
        cnn_mr.tune(dataset, tmp_path / "study", init=finished_run, folds=2)


def test_macro_recall_is_that_of_all_out_of_fold_answers(recipe, tmp_path):
    images, labels = fashion("train", 120)
    labels = np.concatenate([[2, 2], labels[2:] % 2])
    result = cnn_mr.tune((images, labels), tmp_path, recipe=recipe, iterations=1, folds=3, budget=1)
    rows = rows_of(result)
    recalls = [fmean(row["label"] == name for row in rows if row["true_label"] == name) for name in "012"]
    assert (result["measure"], result["best"]["score"]) == ("macro_recall", pytest.approx(fmean(recalls)))
    assert not any(cnn_mr.inspect(run)["shifts"] for run in result["best"]["fold_runs"])
