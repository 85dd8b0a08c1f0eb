from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cnn_mr
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets import stream
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.mapreduce.jobs.iteration import IterationJob, NewSlice
from cnn_mr.mapreduce.shards import shards_of
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.runtime.executor import Executor
from cnn_mr.storage import Local
from cnn_mr.training import iteration
from cnn_mr.training.codecs.codec import Float32
from cnn_mr.training.contribution import Contribution, mean_in_shard_order
from tests.backends.problem import assert_close, reference
from tests.samples import recipe_with

WIRE = Wire(lambda address: Local(Path(address)))


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_the_reduced_gradient_is_the_whole_sets(dataset, tmp_path, monkeypatch, shards):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 64 * 14 * 14)  # So that every shard is streamed.
    cnn_mr.prepare(dataset, tmp_path / "cut", shards=shards)
    recipe = recipe_with(tmp_path, method="full-batch", full_batch={"optimizer": "momentum"})
    status = cnn_mr.train(tmp_path / "cut", tmp_path / "run", recipe=recipe, iterations=1)
    with h5py.File(status["checkpoint"]) as checkpoint:
        reduced = checkpoint["optimizer/velocity"][()]

    start = open_model(Local(tmp_path / "run/checkpoints/iteration-000000.h5"))
    parts = [next(stream.in_order(shard, "train", 1000)) for shard in DataSet.open(Local(dataset)).shards]
    images, labels, augmentations = map(
        np.concatenate, zip(*((block.images(), block.labels, block.augmentations) for block in parts), strict=True)
    )
    whole = stream.Block(None, lambda: images, np.arange(len(labels)), labels, augmentations)
    executor = Executor(reference(), start.graph, start.recipe.loss, start.metadata.inputs, len(whole.labels), 1)
    gradient, tally = executor.differentiate(start.values, [whole])
    assert_close(reduced, gradient, 1e-6)
    assert status["loss"] == pytest.approx(tally.loss / tally.samples, rel=1e-6)


@pytest.mark.parametrize("optimizer", ["gradient_descent", "momentum", "adam", "rprop", "lbfgs"])
def test_each_optimiser_learns_and_slicing_changes_nothing(dataset, tmp_path, monkeypatch, optimizer):
    recipe = recipe_with(tmp_path, method="full-batch", full_batch={"optimizer": optimizer})
    whole = cnn_mr.train(dataset, tmp_path / "whole", recipe=recipe)
    monkeypatch.setattr(iteration, "SLICE_WEIGHTS", 101)
    assert cnn_mr.train(dataset, tmp_path / "sliced", recipe=recipe)["weights_sha256"] == whole["weights_sha256"]
    assert whole["history"][-1]["loss"] < whole["history"][0]["loss"] - 0.05


def contribution(shard, value):
    return Contribution(shard, 1, value, [np.array([value], np.float32)])


@given(st.permutations([contribution(0, 1e30), contribution(1, -1e30), contribution(2, 3.0)]))
def test_the_order_of_arrival_does_not_matter(parts):
    gradient, loss = mean_in_shard_order(parts, range(3), Float32(), 1)
    assert (gradient.tolist(), loss) == ([1], 1)


@pytest.mark.parametrize(("shards", "message"), [([0, 2], "nothing from shard 1"), ([0, 1, 1, 2], "a shard twice")])
def test_the_reducer_refuses_a_missing_or_repeated_shard(shards, message):
    with pytest.raises(cnn_mr.Error, match=message):
        mean_in_shard_order([contribution(shard, 1.0) for shard in shards], range(3), Float32(), 1)


@given(arrays(st.sampled_from(["<f4", "<f8", "<i8"]), array_shapes(min_dims=0, min_side=0)), st.floats())
@pytest.mark.parametrize("repeats", [1, 1000])
def test_values_cross_the_wire_exactly(repeats, array, number):
    sent = {"b": np.arange(3, dtype="u1"), "a": array, "n": [number], "place": Local(Path("/a\tb\n\udcff" * repeats))}
    key, from_a_line = WIRE.read((line := WIRE.write("7", sent)).rstrip())
    assert (b"\n" in line, key) == (False, "7")
    for value in (from_a_line, WIRE.unpack(b"".join(WIRE.pack(sent)))):
        assert (repr(value["n"]), value["place"]) == (repr([number]), sent["place"])
        assert (value["a"].dtype, value["a"].shape, value["a"].tobytes()) == (array.dtype, array.shape, array.tobytes())


class Nested(NamedTuple):
    targets: dict[str, list[Target | None]]
    anything: object


def test_the_wire_restores_the_declared_types():
    wire = Wire(None, Nested)
    sent = Nested({"a": [None, Target((3, 4), resizing=Resizing(crop=0.9))]}, contribution(0, 1)._replace(payload=[]))
    for value in (wire.read(wire.write("", sent))[1], wire.unpack(b"".join(wire.pack(sent)))):
        assert (value, type(value), type(value.targets["a"][1]), type(value.anything)) == (sent, Nested, Target, tuple)


@pytest.mark.parametrize("fields", ['"$tuple": ["id"]', '"$description": {}'])
@pytest.mark.parametrize("name", ["os.system", "Contribution", "Metadata"])
def test_the_wire_makes_no_other_type(fields, name):
    with pytest.raises(KeyError, match=name):
        Wire(None, Nested).read(f'\t{{{fields}, "type": "{name}"}}'.encode())


@pytest.mark.parametrize("runner", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_mrjobs_own_runners_run_the_job(dataset, finished_run, tmp_path, runner):
    before, after = (finished_run / f"checkpoints/iteration-00000{number}.h5" for number in (3, 4))
    job = IterationJob(["-r", runner, "--checkpoint", str(before), str(tmp_path)]).sandbox()
    for shard in shards_of(DataSet.open(Local(dataset))):
        (tmp_path / str(shard.number)).write_bytes(job.wire.write(str(shard.number), shard) + b"\n")
    with job.make_runner() as stock:
        stock.run()
        [new] = [output for _, output in job.parse_output(stock.cat_output()) if isinstance(output, NewSlice)]
    assert np.array_equal(new.arrays.weights, open_model(Local(after)).values.weights)
