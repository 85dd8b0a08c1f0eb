import numpy as np
import pytest

import cnn_mr
from cnn_mr.tasks import coverage
from tests.samples import cli


def test_each_point_is_what_its_threshold_gives_on_the_predictions(finished_run, dataset):
    answers, result = cnn_mr.predict(finished_run, dataset), cnn_mr.evaluate(finished_run, dataset)
    points = result["coverage"]
    assert len(points) > 30
    assert (points[0]["coverage"], points[0]["accuracy"]) == (1, pytest.approx(result["accuracy"]))
    for point in points:
        right = [one["label"] == one["true_label"] for one in answers if one["probability"] >= point["threshold"]]
        assert (point["samples"], point["coverage"]) == (len(right), len(right) / len(answers))
        assert point["accuracy"] == pytest.approx(np.mean(right))


def test_answers_that_are_all_certain_make_one_point():
    points = coverage.curve([coverage.counted(np.ones(2), np.array([True, False]))] * 2)
    assert coverage.landmarks(points) == [{"threshold": 0.9999, "samples": 4, "coverage": 1, "accuracy": 0.5}]


@pytest.mark.slow
def test_evaluate_and_the_report_show_it(finished_run, dataset, tmp_path):
    *_, half = coverage.landmarks(cnn_mr.evaluate(finished_run, dataset)["coverage"])
    assert 0.5 <= half["coverage"] < 0.6
    row = f"{half['threshold']:.2%}", f"{half['coverage']:.1%}", f"{half['accuracy']:.2%}"
    assert " ".join(row) in " ".join(cli("evaluate", finished_run, dataset).stdout.split())
    cnn_mr.report(finished_run, tmp_path / "report.html")
    assert "<td>".join(row) in (tmp_path / "report.html").read_text()
