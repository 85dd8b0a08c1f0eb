"""The ring and truncation: what tasks send each other, and what the checkpoint carries."""

import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cnn_mr
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce import shuffle
from cnn_mr.mapreduce.jobs.iteration import SUMMARY
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.storage import Local
from cnn_mr.training import iteration
from cnn_mr.training.codecs.truncation import Truncation
from tests.samples import DEEP, recipe_with


def updates_after(run, number, dataset):
    """The model, and what each shard's mapper makes of it before any truncation."""
    model = open_model(Local(run / f"checkpoints/iteration-{number:06d}.h5"))
    rows = {name: rows for name, rows in model.checkpoint.carried.items() if name != iteration.REMAINDER}
    whole = model.with_settings(truncate=None).with_values(model.values, carried=rows)
    mapped = (iteration.Iteration.after(whole).map(whole, shard) for shard in DataSet.open(Local(dataset)).shards)
    return model, np.array([next(result.contributions).payload[0] for result in mapped])


def sizes_of(dataset):
    return np.array([[shard.samples("train")] for shard in DataSet.open(Local(dataset)).shards])


def test_a_replica_hears_its_neighbour_alone_and_the_weights_are_the_mean(dataset, tmp_path):
    recipe = recipe_with(tmp_path, local_sgd={"warm_start": 20, "epochs": 1, "outer": {"momentum": 0}})
    status = cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, method="ring")
    before, updates = updates_after(tmp_path / "run", 3, dataset)
    with h5py.File(status["checkpoint"]) as file:
        replicas = file["carried/replica"][()]
    each = np.asarray(before.checkpoint.carried["replica"]), updates * sizes_of(dataset), sizes_of(dataset)
    starts, sums, sizes = (rows + np.roll(rows, 1, axis=0) for rows in each)
    np.testing.assert_allclose(replicas, starts / 2 - sums / sizes, atol=1e-6)
    assert np.ptp(replicas, axis=0).max() > 1e-4
    np.testing.assert_allclose(open_model(Local(tmp_path / "run")).values.weights, replicas.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("truncate", [None, 0.1])
def test_a_ring_of_two_is_local_sgd(dataset, recipe, tmp_path, truncate):
    cnn_mr.prepare(dataset, tmp_path / "data", shards=2)
    ring, star = (
        cnn_mr.train(tmp_path / "data", tmp_path / method, recipe=recipe, method=method, truncate=truncate)
        for method in ("ring", "local-sgd")
    )
    assert (ring["weights_sha256"], ring["loss"]) == (star["weights_sha256"], star["loss"])


def test_what_is_not_sent_is_carried_on(dataset, tmp_path):
    recipe = recipe_with(
        tmp_path, method="full-batch", full_batch={"optimizer": {"type": "gradient_descent", "learning_rate": 1}}
    )
    status = cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, truncate=0.05)
    (before, gradients), after = updates_after(tmp_path / "run", 3, dataset), open_model(Local(tmp_path / "run"))
    sent = np.asarray(before.checkpoint.carried["remainder"]) + gradients - after.checkpoint.carried["remainder"]
    np.testing.assert_allclose(
        before.values.weights - after.values.weights, np.average(sent, 0, sizes_of(dataset)[:, 0]), atol=1e-6
    )
    assert np.count_nonzero(sent, axis=1).tolist() == [75] * 3
    assert status["history"][-1]["shuffle_bytes"] == pytest.approx(3 * 75 * 3, abs=10)


@given(arrays("f4", st.integers(1, 2000), elements=st.floats(-9, 9, width=32)), st.sampled_from([0.002, 0.3, 1]))
def test_truncation_sends_the_largest_and_loses_nothing(gradient, share):
    slices, chosen = (
        [slice(start, start + 900) for start in range(0, len(gradient), 900)],
        np.zeros(len(gradient), bool),
    )
    parts, rest = Truncation(share).encode(gradient, slices)
    for part, (values, places) in zip(slices, map(Truncation(share).decode, parts), strict=True):
        assert np.all(np.abs(rest[part][places]) <= np.abs(values) / 128 + 1e-38)
        rest[part][places] += values
        chosen[part][places] = True
    assert np.array_equal(rest, gradient)
    assert chosen.sum() == np.ceil(share * len(gradient))
    assert np.abs(gradient[chosen]).min() >= np.abs(gradient[~chosen]).max(initial=0)


@pytest.mark.parametrize("method", ["ring", "local-sgd", "full-batch"])
@pytest.mark.slow
def test_runner_slices_and_resuming_do_not_change_the_weights(dataset, tmp_path, monkeypatch, method):
    options = {"recipe": recipe_with(tmp_path, **DEEP), "method": method, "truncate": 0.2, "iterations": 3, "keep": 3}
    whole = cnn_mr.train(dataset, tmp_path / "whole", **options)
    for name, way in (("local", {"runner": "local", "workers": 2}), ("sliced", {})):
        run = shutil.copytree(tmp_path / "whole", tmp_path / name)
        for number in (2, 3):
            (run / f"checkpoints/iteration-00000{number}.h5").unlink()
        if name == "sliced":
            monkeypatch.setattr(iteration, "SLICE_WEIGHTS", 301)
        assert cnn_mr.train(dataset, run, resume=True, **options, **way)["weights_sha256"] == whole["weights_sha256"]


def test_a_reducers_traffic_grows_with_the_shards_only_under_a_central_sum(dataset, tmp_path, monkeypatch):
    heard, read = [], shuffle.sorted_from

    def counted(*arguments):
        records = list(read(*arguments))
        heard.append(sum(len(value) for key, value in records if Key.parse(shuffle.as_yielded(key)).slice != SUMMARY))
        return records

    monkeypatch.setattr(shuffle, "sorted_from", counted)
    busiest, recipe = (
        {},
        {"layers": [{"type": "dense", "units": "classes"}], "local_sgd": {"warm_start": 0, "epochs": 1}},
    )
    for shards in (3, 12):
        cnn_mr.prepare(dataset, data := tmp_path / str(shards), shards=shards)
        for method in ("ring", "local-sgd"):
            heard.clear()
            cnn_mr.train(data, tmp_path / f"{method}{shards}", recipe=recipe, method=method, iterations=1)
            busiest[method, shards] = max(heard)
    assert busiest["ring", 12] < 1.01 * busiest["ring", 3]
    assert busiest["local-sgd", 12] > 3.9 * busiest["local-sgd", 3]


def test_hadoop_gives_each_replica_a_reducer_of_its_own():
    hashes = [
        ((31 + a) * 31 + b) * 31 + c
        for a, b, c in (str(Key(partition=number))[:3].encode() for number in range(10_000))
    ]
    assert np.all(np.diff(hashes) == 1)


def test_lbfgs_refuses_truncated_gradients(dataset, tmp_path):
    recipe = recipe_with(tmp_path, method="full-batch", full_batch={"optimizer": "lbfgs"})
    with pytest.raises(cnn_mr.Error, match="lbfgs needs exact gradients"):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, truncate=0.1)
