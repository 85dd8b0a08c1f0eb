"""The headline accuracies, from the command line, on MNIST."""

import json

import pytest

import cnn_mr
from benchmarks import networks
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


def test_full_batch_reaches_96_percent_from_8000_digits_and_stops_at_its_target(real_data, mnist, tmp_path):
    images, labels = networks.mnist(real_data)
    cnn_mr.prepare((images[:8000], labels[:8000]), tmp_path / "data", shards=2)
    options = "--recipe", "lenet5", "--method", "full-batch", "--target-loss", 0.06, "-r", "local", "--json"
    trained = cli("train", tmp_path / "data", "--out", tmp_path / "run", *options)
    assert json.loads(trained.stdout)["stopped"] == "target_loss"
    assert accuracy(tmp_path / "run", mnist) >= 0.96
