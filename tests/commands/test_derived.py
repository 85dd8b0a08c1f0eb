"""What was computed earlier is used again only if it is whole, and was made from the same things."""

import json
import shutil

import h5py
import pytest

import cnn_mr
from tests.samples import ROOT, contents, fashion

pytestmark = pytest.mark.usefixtures("blank_plots")


def cut(part):
    part.write_text("".join(part.read_text().splitlines(keepends=True)[:-3]))


def relabel(part):
    part.write_text(part.read_text().replace(",3,", ",4,"))


@pytest.mark.parametrize("spoil", [cut, relabel, lambda part: shutil.copy(part.with_name("part-00000.csv"), part)])
def test_a_part_that_is_not_as_it_was_written_is_done_again(finished_run, dataset, tmp_path, spoil):
    cnn_mr.predict(finished_run, dataset, out=tmp_path)
    whole = contents(tmp_path)
    spoil(tmp_path / "part-00001.csv")
    assert cnn_mr.predict(finished_run, dataset, out=tmp_path)["new_parts"] == 1
    assert contents(tmp_path) == whole


def test_a_cut_part_of_format_2_is_found_by_its_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/formats")
    cut((folder := shutil.copytree("2/predictions", tmp_path / "parts")) / "part-00000.csv")
    assert cnn_mr.predict("2/branching", "1/dataset", out=folder)["new_parts"] == 2


@pytest.fixture(scope="module")
def heads(recipe, tmp_path_factory):
    """Two runs on one data set, whose frozen trunks differ."""
    folder, (x, y) = tmp_path_factory.mktemp("heads"), fashion("train", 200)
    cnn_mr.prepare((x, y % 3), folder / "data")
    for seed in 1, 2:
        cnn_mr.train((x, y), folder / f"trunk{seed}", recipe=recipe, iterations=1, seed=seed)
        options = {"init": folder / f"trunk{seed}", "freeze": "all", "drop_classes": True, "iterations": 1}
        cnn_mr.train(folder / "data", folder / f"head{seed}", **options)
    return folder


def another_runs(features, heads):
    shutil.rmtree(features)
    shutil.copytree(heads / "head2/features", features)


def edited(features, _):
    with h5py.File(features / "shard-00000.h5", "r+") as file:
        file["train/images"][0] = 0


@pytest.mark.parametrize("spoil", [another_runs, edited])
def test_features_of_another_trunk_or_edited_ones_are_not_used(heads, tmp_path, jobs, spoil):
    sound, spoilt = (shutil.copytree(heads / "head1", tmp_path / name) for name in ("sound", "spoilt"))
    spoil(spoilt / "features", heads)
    results = []
    for run in sound, spoilt:
        jobs.clear()
        results.append(cnn_mr.train(heads / "data", run, resume=True, iterations=2)["weights_sha256"])
        assert ("FeaturesJob" in jobs) == (run == spoilt)
    assert results[0] == results[1]


def test_a_report_does_not_judge_labels_by_another_runs_features(heads, tmp_path):
    runs = [shutil.copytree(heads / "head1", tmp_path / name) for name in "ab"]
    another_runs(runs[0] / "features", heads)
    shutil.rmtree(runs[1] / "features")
    first, second = (cnn_mr.report(run, run / "page.html")["suspects"] for run in runs)
    assert first == second != []


def test_names_in_another_order_are_refused(pictures, finished_run, tmp_path):
    cnn_mr.prepare(pictures, tmp_path)
    names = json.loads((tmp_path / "names.json").read_text())
    (tmp_path / "names.json").write_text(json.dumps({split: files[::-1] for split, files in names.items()}))
    with pytest.raises(cnn_mr.Error, match=r"names\.json is damaged"):
        cnn_mr.predict(finished_run, tmp_path)
