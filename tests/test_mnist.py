"""The headline accuracies, from the command line, on all of MNIST."""

import json

import pytest

from tests.samples import cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def mnist(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("mnist")
    cli("prepare", real_data / "mnist", "--out", out, "--shards", 8).check_returncode()
    return out


def accuracy(run, dataset):
    return json.loads(cli("evaluate", run, dataset, "--json").stdout)["accuracy"]


def test_local_sgd_reaches_99_1_percent_in_10_iterations(mnist, tmp_path):
    cli("train", mnist, "--out", tmp_path, "--recipe", "lenet5", "--iterations", 10).check_returncode()
    assert accuracy(tmp_path, mnist) >= 0.991


def test_full_batch_reaches_98_percent_and_stops_at_its_target(mnist, tmp_path):
    trained = cli(
        "train",
        mnist,
        "--out",
        tmp_path,
        "--recipe",
        "lenet5",
        "--method",
        "full-batch",
        "--target-loss",
        0.06,
        "-r",
        "local",
        "--json",
    )
    assert json.loads(trained.stdout)["stopped"] == "target_loss"
    assert accuracy(tmp_path, mnist) >= 0.98
