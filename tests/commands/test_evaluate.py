import json
import re
import subprocess
import sys

import numpy as np
import pytest

import cnn_mr
from cnn_mr.tasks.confusion import Confusion
from tests.samples import COMMAND, cli, fashion, recipe_with, write_idx_folder


def test_the_figures_agree_with_each_other_and_with_the_data(dataset, finished_run):
    result = cnn_mr.evaluate(finished_run, dataset)
    confusion = np.array(result["confusion"])
    assert confusion.sum(axis=1).tolist() == np.bincount(fashion("t10k", 200)[1]).tolist()
    assert result["accuracy"] == confusion.trace() / 200
    assert result["per_class"]["1"]["precision"] == confusion[1, 1] / confusion[:, 1].sum()


def test_classes_are_matched_by_name_in_another_data_set(dataset, finished_run, tmp_path):
    images, labels = fashion("t10k", 200)
    cnn_mr.prepare(
        write_idx_folder(tmp_path, train=(images[labels > 6], labels[labels > 6])), tmp_path / "d", validation=0
    )
    part = cnn_mr.evaluate(finished_run, tmp_path / "d", split="train")
    assert part["confusion"][7:] == cnn_mr.evaluate(finished_run, dataset)["confusion"][7:]


@pytest.mark.parametrize(
    ("change", "split", "message"),
    [
        (lambda images, labels: (images[:, :9], labels), "train", "has images of 1×9×14"),
        (lambda images, labels: (images, labels + 1), "train", "the class `10`"),
        (lambda images, labels: (images, labels), "test", "has no test split"),
    ],
)
def test_unsuitable_data_is_refused(finished_run, tmp_path, change, split, message):
    cnn_mr.prepare(write_idx_folder(tmp_path, train=change(*fashion("train", 50))), tmp_path / "d")
    with pytest.raises(cnn_mr.Error, match=message):
        cnn_mr.evaluate(finished_run, tmp_path / "d", split=split)


def test_the_macro_average_counts_each_class_that_has_samples_once():
    confusion = Confusion(3, *np.array([(0, 0, 50), (0, 2, 10), (1, 0, 1), (0, 0, 40)]).T)
    assert [row.tolist() for row in confusion.rows()] == [[90, 0, 10], [1, 0, 0], [0, 0, 0]]
    assert confusion.macro() == pytest.approx({"precision": 45 / 91, "recall": 0.45, "f1": 90 / 191})


def test_the_streamed_json_is_what_python_gets(dataset, finished_run):
    printed, returned = cli("evaluate", finished_run, dataset, "--json").stdout, cnn_mr.evaluate(finished_run, dataset)
    assert json.dumps(json.loads(printed)) == json.dumps(returned)


def peak_megabytes(out, *arguments):
    """A child's figure starts from its parent's size, so a small process comes between."""
    program = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    program += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    with out.open("w") as stdout:
        command = [sys.executable, "-c", program, *COMMAND, *arguments]
        said = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=True).stderr
    return int(said.split()[-1]) / 1000


@pytest.mark.slow
def test_ten_thousand_classes_are_scored_in_400_mb(tmp_path):
    images, labels = np.random.default_rng(0).integers(0, 256, (20_000, 8, 8), np.uint8), np.arange(20_000) // 2
    data, run, out = tmp_path / "data", tmp_path / "run", tmp_path / "out"
    cnn_mr.prepare((images, labels), data, test=(255 - images, labels), validation=0, shards=1)
    cnn_mr.train(data, run, recipe=recipe_with(tmp_path, batch=500, local_sgd={"epochs": 1}), iterations=1)
    for command in (
        ["report", run, "--out", f"{out}.html"],
        ["evaluate", run, data],
        ["evaluate", run, data, "--json"],
    ):
        assert peak_megabytes(out, *command) < 400
    with out.open() as lines:
        rows = (line.strip(" [],\n") for line in lines if re.match(r" +\[[0-9]", line))
        assert [(row.count(",") + 1, row.count("1") + 2 * row.count("2")) for row in rows] == [(10_000, 2)] * 10_000
