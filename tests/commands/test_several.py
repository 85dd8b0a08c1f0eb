"""`train` and `prepare` with several sources."""

import json
import shutil

import numpy as np
import pytest

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local
from tests.samples import cli, everything, fashion, pairs, write_pictures

IMAGES = fashion("train", 60)[0]
RECIPE = {"layers": [{"type": "dense", "units": "classes"}], "stop": {"iterations": 1}}


def site(folder, start, classes=("cat", "dog"), count=12):
    labels = np.resize(classes, count)
    write_pictures(folder, IMAGES[start : start + count], labels)
    return folder


def table(folder, start, header, cells, count=12):
    names = write_pictures(folder, IMAGES[start : start + count], ["images"] * count)
    (folder / "labels.csv").write_text("\n".join([f"file,{header}", *(f"{x},{cells(n)}" for n, x in enumerate(names))]))
    return folder / "labels.csv"


def sizes(result):
    return {name: split["samples"] for name, split in result["splits"].items()}


def test_classes_go_by_name_and_each_source_keeps_its_splits(tmp_path):
    site(tmp_path / "a/train", 0), site(tmp_path / "a/test", 12, count=4), site(tmp_path / "b", 16, ("Dog", "emu"))
    cnn_mr.prepare(site(tmp_path / "c", 28, ("emu", "cat")), tmp_path / "set", validation=0.4)
    given = [tmp_path / "b", tmp_path / "a", tmp_path / "set", (IMAGES[40:44], ["fox", "cat"] * 2)]
    result, out = cnn_mr.prepare(given, tmp_path / "out"), tmp_path / "out"
    labels = ["cat", "dog"] * 8 + ["dog", "emu"] * 6 + ["emu", "cat"] * 6 + ["fox", "cat"] * 2
    assert everything(out) == pairs(IMAGES[:44], labels)
    assert everything(out, "test") == pairs(IMAGES[12:16], labels[12:16])
    assert everything(out, "validation") == everything(tmp_path / "set", "validation")
    names = {name for split in DataSet.open(Local(out)).names().values() for name in split}
    assert len(names) == 44
    assert {"a/train/cat/0000.png", "b/Dog/0000.png", "set/emu/0000.png"} < names
    assert cnn_mr.prepare(given[::-1], tmp_path / "again")["fingerprint"] == result["fingerprint"]


def test_numbered_classes_beside_as_many_named_ones_have_two_readings(tmp_path):
    given = [site(tmp_path / "a", 0), (IMAGES[12:24], [0, 1] * 6)]
    with pytest.raises(cnn_mr.Error, match=r"numbers its 2 classes.*\n.*--task classification"):
        cnn_mr.prepare(given, tmp_path / "out")
    assert cnn_mr.prepare(given, tmp_path / "out", task="classification")["classes"] == ["0", "1", "cat", "dog"]


def test_a_report_never_replaces_a_picture_that_a_list_names(tmp_path):
    cnn_mr.train(labels := table(tmp_path / "a", 0, "label", lambda n: "ab"[n % 2]), tmp_path / "run", recipe=RECIPE)
    before = (picture := tmp_path / "a/images/0000.png").read_bytes()
    with pytest.raises(cnn_mr.Error, match="is never replaced"):
        cnn_mr.report(tmp_path / "run", picture, dataset=labels, overwrite=True)
    assert picture.read_bytes() == before


def test_a_run_resumes_whatever_the_order_and_the_working_folder(tmp_path):
    first, second = site(tmp_path / "in/a", 0), site(tmp_path / "in/b", 12)
    whole = cnn_mr.train([first, second], tmp_path / "run", recipe=RECIPE)
    resumed = cli("train", "b", "../in/a/", "--out", "../run", "--resume", "--json", cwd=tmp_path / "in")
    assert json.loads(resumed.stdout)["weights_sha256"] == whole["weights_sha256"]
    with pytest.raises(cnn_mr.Error, match="trained on other samples"):
        cnn_mr.train(first, tmp_path / "run", resume=True)


@pytest.mark.parametrize("others", [["a"], ["link"], ["a/cat"], ["a/cat", "a/dog"], ["a/cat/0000.png"]], ids=str)
def test_a_source_that_is_given_twice_or_inside_another_counts_once(tmp_path, others):
    (tmp_path / "link").symlink_to(source := site(tmp_path / "a", 0))
    result = cnn_mr.prepare([*(tmp_path / name for name in others), source], tmp_path / "out")
    assert result["fingerprint"] == cnn_mr.prepare(source, tmp_path / "alone")["fingerprint"]


def test_a_source_may_have_only_one_class(tmp_path):
    cnn_mr.prepare([site(tmp_path / "a", 0, ["cat"]), site(tmp_path / "b", 12, ["dog"])], tmp_path / "out")
    assert everything(tmp_path / "out") == pairs(IMAGES[:24], ["cat"] * 12 + ["dog"] * 12)


def test_rows_that_two_lists_share_count_once(tmp_path):
    lines = (whole := table(tmp_path / "in", 0, "label", lambda n: "ab"[n % 2])).read_text().splitlines()
    (tmp_path / "in/some.csv").write_text("\n".join(lines[:5]))
    assert cnn_mr.prepare([whole, tmp_path / "in/some.csv"], tmp_path / "out")["found"]["images"] == 12


@pytest.mark.parametrize("layout", ["classes", "wrapped classes", "splits", "list"])
def test_what_a_shell_makes_of_a_star_is_read_as_the_folder(tmp_path, layout):
    folder = tmp_path / "in"
    if layout == "classes":
        site(folder, 0, ("bus", "train", "car"))
    elif layout == "wrapped classes":
        site(folder, 0, ("cat/images", "dog/images"))
        (folder / "cat/images/0000.txt").write_text("a caption")
    elif layout == "splits":
        site(folder / "train", 0), site(folder / "val", 12, count=4)
    else:
        table(folder, 0, "label", lambda n: "ab"[n % 2])
    (folder / "README.txt").write_text("Pictures of things.")
    assert cnn_mr.prepare(list(folder.iterdir()), tmp_path / "a") == cnn_mr.prepare(folder, tmp_path / "b")


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "a2/cat"], "no labels"), (["a", "cat"], "as a class does"), (["a", "a_test"], "--test")],
)
def test_sources_with_two_readings_are_refused(tmp_path, names, message):
    site(tmp_path / "a", 0), site(tmp_path / "a2", 12), site(tmp_path / "a_test", 24), site(tmp_path, 36, ["cat"])
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.prepare([tmp_path / name for name in names], tmp_path / "out")


def test_a_group_is_one_in_all_sources(tmp_path):
    split = table(tmp_path / "a", 0, "label,who,split", lambda n: f"{n % 2},p{n // 4},{'test' if n < 4 else 'train'}")
    whole, folders = (
        table(tmp_path / "b", 12, "label,who", lambda n: f"{n % 2},p{n // 2}"),
        site(tmp_path / "c", 24, ("0", "1")),
    )
    result = cnn_mr.prepare([split, whole, folders], tmp_path / "out", group_column="who", validation=0.4)
    assert (sizes(result)["test"], result["found"]["shared_groups"]) == (6, 0)
    with pytest.raises(cnn_mr.Error, match="no table for --group-column"):
        cnn_mr.prepare([folders, site(tmp_path / "d", 36)], tmp_path / "other", group_column="who")


def test_targets_are_matched_by_name_and_other_kinds_are_refused(tmp_path):
    first = table(tmp_path / "a", 0, "u,v", lambda n: f"{n % 2},{100 + n % 2}")
    second = table(tmp_path / "b", 12, "v,u", lambda n: f"{100 + n % 2},{n % 2}")
    targets = cnn_mr.prepare([first, second], tmp_path / "set", task="regression", validation=0)["targets"]
    assert [target["mean"] for target in targets.values()] == [0.5, 100.5]
    with pytest.raises(cnn_mr.Error, match=r"has the targets u, v, but .* has u, w"):
        cnn_mr.prepare(
            [first, table(tmp_path / "c", 24, "u,w", lambda n: f"{n},{n}")], tmp_path / "o", task="regression"
        )
    with pytest.raises(cnn_mr.Error, match=r"d holds classes of images, but .*set holds"):
        cnn_mr.prepare([tmp_path / "set", site(tmp_path / "d", 36)], tmp_path / "o")


def test_a_tag_is_unknown_in_a_source_that_has_no_column_for_it(tmp_path):
    first = table(tmp_path / "a", 0, "red,wet", lambda n: f"{n % 2},{n // 6}")
    second = table(tmp_path / "b", 12, "Wet,big", lambda n: f"{n % 2},{-1 if n == 0 else n // 6}")
    cnn_mr.prepare(first, tmp_path / "set", task="multi-label", validation=0)
    cnn_mr.train([tmp_path / "set", second], run := tmp_path / "run", task="multi-label", recipe=RECIPE)
    results = {result["input"]: result for result in cnn_mr.predict(run, run / "dataset", split="train")}
    unknown = {name[0]: result["unknown_labels"] for name, result in sorted(results.items())}
    assert unknown == {"s": ["big"], "b": ["red"]}
    for source in (first, tmp_path / "set"):
        scores, answers = cnn_mr.evaluate(run, source, split="train"), cnn_mr.predict(run, source)
        right = [set(answer["labels"]) - {"big"} == set(answer["true_labels"]) for answer in answers]
        assert (scores["accuracy"], scores["per_class"]["big"]["precision"]) == (sum(right) / 12, None)
    cut = cnn_mr.prepare(run / "dataset", tmp_path / "cut", shards=2)
    assert cut["splits"] == cnn_mr.inspect(run / "dataset")["splits"]
    assert cnn_mr.evaluate(run, tmp_path / "cut", split="train")["loss"] == pytest.approx(
        cnn_mr.evaluate(run, run / "dataset", split="train")["loss"]
    )


def test_every_source_is_protected_and_keeps_its_privacy(tmp_path):
    first, second = site(tmp_path / "a", 0), site(tmp_path / "b", 12)
    second.chmod(0o700)
    cnn_mr.train([first, second], run := tmp_path / "run", recipe=RECIPE)
    assert (run / "dataset/shard-00000.h5").stat().st_mode & 0o077 == 0
    kept = shutil.copytree(run / "dataset", tmp_path / "kept")
    with pytest.raises(cnn_mr.Error, match="input"):
        cnn_mr.train([first, run / "dataset"], run, recipe=RECIPE, overwrite=True)
    assert everything(run / "dataset") == everything(kept)


def test_pictures_whose_tags_are_all_unknown_change_no_figure(tmp_path):
    def cells(n):
        return ("1,0", "0,1", "0,-1")[n % 3] if n < 12 else "-1,-1"

    known, more = table(tmp_path / "a", 0, "red,wet", cells), table(tmp_path / "b", 0, "red,wet", cells, count=30)
    cnn_mr.train(more, run := tmp_path / "run", task="multi-label", recipe=RECIPE)
    ours, theirs = (cnn_mr.evaluate(run, source) for source in (known, more))
    for key in ("samples", "accuracy", "loss", "macro_f1", "expected_calibration_error", "accuracy_interval"):
        assert theirs[key] == pytest.approx(ours[key])
