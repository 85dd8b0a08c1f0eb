"""`compare`, against what `evaluate` and `predict` say of each run alone."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnn_mr
from cnn_mr.cli.tables.comparison import comparison
from cnn_mr.datasets.shard import Shard
from tests.samples import FOR_BARS, cli, fashion, write_pictures, write_strips
from tests.studies import write_study

FORMATS = Path(__file__).parents[1] / "formats"
LINEAR = {"layers": [{"type": "dense", "units": "classes"}], "local_sgd": {"warm_start": 0}, "stop": {"iterations": 1}}


@pytest.fixture(scope="module")
def weak_run(dataset, recipe, tmp_path_factory):
    cnn_mr.train(dataset, out := tmp_path_factory.mktemp("weak"), recipe=recipe, lr=1e-4, iterations=1)
    return out


def mcnemar(first, second):
    won, lost = int(np.sum(first & ~second)), int(np.sum(second & ~first))
    return min(1, 2 * sum(math.comb(won + lost, count) for count in range(min(won, lost) + 1)) / 2 ** (won + lost))


def right_on(run, images, labels):
    return np.array(cnn_mr.load(run).predict(images)).astype(str) == labels.astype(str)


def trained(source, out, **options):
    cnn_mr.train(source, out, **{"recipe": LINEAR, "lr": 0.003} | options)
    return out


def names_in(run, *splits):
    names = json.loads((run / "dataset/names.json").read_text())
    return {name for split in splits for name in names.get(split, ())}


def right_among(run, folder, names):
    answers = cnn_mr.load(run).predict([folder / name for name in sorted(names)])
    return np.array(
        [str(answer) == Path(name).parent.name for answer, name in zip(answers, sorted(names), strict=True)]
    )


def test_runs_get_their_own_figures_and_a_paired_test_in_one_job(finished_run, weak_run, dataset, jobs):
    result = cnn_mr.compare([weak_run, finished_run])
    assert jobs == ["ProbeJob", "ComparingJob"]
    assert (result["split"], result["samples"], result["best"]) == ("test", 200, str(finished_run))
    for run in result["runs"]:
        alone = cnn_mr.evaluate(run["run"], dataset)
        assert (run["accuracy"], run["accuracy_interval"]) == (alone["accuracy"], alone["accuracy_interval"])
        assert run["macro_recall"] == alone["macro"]["recall"]
        assert run["multiplications"] == 4 * 9 * 12 * 12 + 4 * 6 * 6 * 10
        assert 0 < run["microseconds"] < 1e4
    assert result["runs"][0]["settings"] == {"lr": 1e-4, "iterations": 1}
    [pair] = result["pairs"]
    expected = mcnemar(*(right_on(run, *fashion("t10k", 200)) for run in (weak_run, finished_run)))
    assert (pair["p_value"], pair["beyond_chance"]) == (pytest.approx(expected, rel=1e-9, abs=0), True)


@pytest.mark.slow
def test_the_table_says_which_pictures_and_what_differs(finished_run, weak_run):
    printed = cli("compare", finished_run, weak_run, "--split", "val", "--threads", 1).stdout
    lines = {line.split()[0]: line.split()[1:] for line in printed.splitlines() if line.strip()}
    assert (lines["On"][1:3], lines["lr"][1], lines["iterations"]) == (["validation", "pictures"], "0.0001", ["4", "1"])
    assert not {"network", "data", "layers"} & lines.keys()
    assert f"{finished_run} is ahead beyond chance (McNemar's exact test)." in printed


@pytest.mark.parametrize("other", [pytest.param({"holdout": 0.3}, marks=pytest.mark.slow), {}], ids=["test", "none"])
def test_runs_that_were_prepared_apart_meet_on_the_pictures_that_both_held_out(pictures, tmp_path, other):
    first = trained(pictures, tmp_path / "first", holdout=0.3, size=8)
    second = trained(pictures, tmp_path / "second", size=12, shards=3, validation=0.1, **other)
    result = cnn_mr.compare([first, second])
    names = names_in(first, "test") if other else names_in(second, "validation") - names_in(first, "train")
    assert (result["split"], result["samples"]) == ("test" if other else "validation", len(names))
    right = [right_among(run, pictures, names) for run in (first, second)]
    assert [run["accuracy"] for run in result["runs"]] == [own.mean() for own in right]
    assert result["pairs"][0]["p_value"] == pytest.approx(mcnemar(*right))
    assert [run["settings"]["size"] for run in result["runs"]] == ["8×8", "12×12"]


@pytest.mark.slow
def test_a_test_split_that_no_run_has_validated_on_comes_first(pictures, tmp_path):
    runs = [trained(pictures, tmp_path / str(share), holdout=share, validation=0.4) for share in (0.3, 0.2)]
    result = cnn_mr.compare(runs)
    assert (result["dataset"], result["samples"]) == (str(runs[1] / "dataset"), len(names_in(runs[1], "test")))


def test_a_source_is_scored_without_what_any_run_has_seen(pictures, tmp_path):
    images, labels = fashion("t10k", 200)
    first = trained((images[:60], labels[:60]), tmp_path / "first", validation=0, size=8)
    second = trained((images[40:120], labels[40:120]), tmp_path / "second", validation=0)
    with pytest.raises(cnn_mr.Error, match=r"no labelled test or validation samples are held out by all of"):
        cnn_mr.compare([first, second])
    result = cnn_mr.compare([first, second], dataset=pictures)
    assert (result["split"], result["samples"], result["seen"]) == ("all", 80, 120)
    right = [right_on(run, images[120:], labels[120:]) for run in (first, second)]
    assert [run["accuracy"] for run in result["runs"]] == [own.mean() for own in right]
    assert result["pairs"][0]["p_value"] == pytest.approx(mcnemar(*right))
    with pytest.raises(cnn_mr.Error, match="that none was trained on"):
        cnn_mr.compare([first, second], dataset=(images[:100], labels[:100]))


@pytest.mark.slow
def test_corrected_labels_and_another_order_of_classes_leave_one_truth(tmp_path):
    images, labels = fashion("t10k", 200)
    noisy = np.where(np.arange(200) % 4, labels, -1)
    write_pictures(tmp_path / "clean", images, labels)
    write_pictures(tmp_path / "noisy", images, noisy)
    runs = [trained(tmp_path / name, tmp_path / f"{name}-run", holdout=0.4) for name in ("clean", "noisy")]
    result = cnn_mr.compare(runs)
    assert result["dataset"] == str(runs[0] / "dataset")
    names = names_in(runs[0], "test")
    expected = [right_among(run, tmp_path / "clean", names).mean() for run in runs]
    assert ([run["accuracy"] for run in result["runs"]], result["samples"]) == (expected, len(names))
    assert len({run["settings"]["data"] for run in result["runs"]}) == 2


def test_copies_count_as_one_piece_of_evidence(finished_run, weak_run):
    images, labels = (array[:40] for array in fashion("t10k", 200))
    once = cnn_mr.compare([finished_run, weak_run], dataset=(images, labels))
    thrice = cnn_mr.compare([finished_run, weak_run], dataset=(np.tile(images, (3, 1, 1)), np.tile(labels, 3)))
    assert (thrice["samples"], thrice["groups"]) == (120, 40)
    assert thrice["pairs"][0]["p_value"] == pytest.approx(once["pairs"][0]["p_value"])


@pytest.mark.slow
def test_a_run_whose_data_set_is_gone_borrows_a_fair_one(pictures, tmp_path):
    whole = trained(pictures, tmp_path / "whole", holdout=0.3)
    gone, shrunk = (trained(pictures, tmp_path / str(size), holdout=0.3, shards=2, size=size) for size in (14, 8))
    before = cnn_mr.compare([gone, whole])
    shutil.rmtree(gone / "dataset")
    after = cnn_mr.compare([gone, whole])
    assert (after["pairs"], after["runs"][0]["settings"]["data"]) == (before["pairs"], "gone")
    for runs in [gone], [gone, shrunk]:
        with pytest.raises(cnn_mr.Error, match=r"is gone.*\nName labelled samples with --dataset"):
            cnn_mr.compare(runs)


@pytest.mark.slow
def test_runs_of_other_tasks_or_other_pictures_are_refused(finished_run, measured_run, tmp_path):
    with pytest.raises(cnn_mr.Error, match=r"is for classes of images, but .* for quantities of images"):
        cnn_mr.compare([finished_run, measured_run])
    images, labels = fashion("t10k", 100)
    unrelated = trained((255 - images.mT, labels), tmp_path / "run")
    with pytest.raises(cnn_mr.Error, match="are held out by all of"):
        cnn_mr.compare([finished_run, unrelated])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"task": "multi-label"}, "mean_average_precision"),
        ({"task": "regression", "label_column": "offset"}, "mae"),
        ({"task": "regression", "label_column": ["<b>", "offset"]}, "r2"),
    ],
)
def test_tags_and_quantities_are_tested_by_their_own_figure(bars, tmp_path, options, key):
    good = trained(bars, tmp_path / "good", recipe=FOR_BARS, shards=2, **options)
    poor = trained(bars, tmp_path / "poor", lr=1e-6, size=6, **options)
    twin = shutil.copytree(good, tmp_path / "twin")
    result = cnn_mr.compare([poor, good, twin])
    assert (result["compared_by"], result["best"]) == (key, str(good))
    for run in result["runs"][:2]:
        assert run[key] == pytest.approx(cnn_mr.evaluate(run["run"], Path(run["run"], "dataset"))[key])
    low, high = result["runs"][0][f"{key}_interval"]
    assert low < result["runs"][0][key] < high
    assert [pair["beyond_chance"] for pair in result["pairs"]] == [True, True, False]
    assert result["pairs"][0]["adjusted_p_value"] == pytest.approx(3 * result["pairs"][0]["p_value"], rel=1e-9, abs=0)
    assert "1 of the 2 others beyond chance (a paired jackknife" in list(comparison(result))[-1]


@pytest.mark.slow
def test_quantities_with_other_targets_are_refused(bars, measured_run, tmp_path):
    single = trained(bars, tmp_path, task="regression", label_column="offset")
    with pytest.raises(cnn_mr.Error, match="has the target `<b>`"):
        cnn_mr.compare([single, measured_run])


@pytest.mark.slow
def test_texts_are_compared_by_their_characters(tmp_path):
    table, _ = write_strips(tmp_path / "strips")
    layers = [{"type": "conv", "channels": 8, "size": [8, 2], "stride": 2}, {"type": "step_dense", "units": "classes"}]
    runs = [trained(table, tmp_path / str(lr), recipe={"layers": layers}, lr=lr, holdout=0.4) for lr in (1e-6, 0.03)]
    result = cnn_mr.compare(runs)
    rates = [cnn_mr.evaluate(run, run / "dataset")["character_error_rate"] for run in runs]
    assert [run["character_error_rate"] for run in result["runs"]] == rates
    assert (result["best"], result["pairs"][0]["beyond_chance"]) == (str(runs[1]), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "dataset", "key"),
    [(["1/local-sgd", "1/full-batch"], "1/dataset", "accuracy"), (["1/language"], "1/windows", "bits_per_character")],
)
def test_runs_of_an_earlier_format_are_compared(runs, dataset, key):
    result = cnn_mr.compare([FORMATS / run for run in runs], dataset=FORMATS / dataset)
    expected = [cnn_mr.evaluate(FORMATS / run, FORMATS / dataset)[key] for run in runs]
    assert [run[key] for run in result["runs"]] == pytest.approx(expected)


@pytest.mark.slow
def test_stored_features_spare_the_trunk(photographs, pretrained, tmp_path, monkeypatch):
    run = trained(photographs, tmp_path, recipe=None, init=pretrained, freeze="all")
    expected, read, labels = cnn_mr.evaluate(run, run / "dataset", split="val"), set(), Shard.labels
    monkeypatch.setattr(Shard, "labels", lambda shard, split: read.add(shard.entry.holds) or labels(shard, split))
    [own] = cnn_mr.compare(run)["runs"]
    assert (own["accuracy"], own["from_features"], read) == (expected["accuracy"], True, {"features"})


def test_a_study_means_its_winner_which_is_marked_on_validation_data(finished_run, weak_run, tmp_path):
    study = write_study(tmp_path / "study", finished_run, weak_run)
    for split, is_chosen in (None, False), ("validation", True):
        winner, other = cnn_mr.compare([study, finished_run], split=split)["runs"]
        assert (winner["accuracy"], winner["chosen_on_these"]) == (other["accuracy"], is_chosen)
        assert not other["chosen_on_these"]
    alone = cnn_mr.compare(study)
    assert (alone["split"], len(alone["study"]["trials"])) == ("validation", 4)
    marked = {run["run"]: run["chosen_on_these"] for run in alone["runs"]}
    assert marked == {f"{study}/trials/01": True, f"{study}/trials/02": False}
    printed = cli("compare", study).stdout
    assert all(words in printed for words in ("diverged", "stopped early", "01 was chosen on validation data"))
