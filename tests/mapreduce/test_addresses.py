"""The driver holds addresses: what is large lies in the depot, and a task that runs twice does no harm."""

import io
import os
import shutil
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cnn_mr
from cnn_mr.mapreduce import footprint, shuffle
from cnn_mr.mapreduce import pictures as cutting
from cnn_mr.mapreduce.jobs.base import Job
from cnn_mr.mapreduce.runners import inline, single_machine
from cnn_mr.mapreduce.runners.runner import Capacity
from cnn_mr.storage import arrays
from cnn_mr.training.contribution import Contribution, in_shard_order
from tests.samples import cli, contents

WIDE = {
    "layers": [{"type": "dense", "units": 1500}, "relu", {"type": "dense", "units": "classes"}],
    "local_sgd": {"warm_start": 0, "epochs": 1},
    "stop": {"iterations": 3},
}
WEIGHT_BYTES = 4 * (197 * 1500 + 1501 * 10)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 300), st.binary(max_size=80)), unique_by=lambda r: r[:2]))
def test_each_record_reaches_one_reducer_in_shard_order(tmp_path, sent):
    records = [(shuffle.from_mapper(str(shuffle.Key(partition=part)), mapper), value) for part, mapper, value in sent]
    paths = [str(tmp_path / name) for name in "ab"]
    for path, written in zip(paths, (records[::2], records[1::2]), strict=True):
        with open(path, "wb") as file:
            for key, value in written:
                shuffle.write(file, key, [value[:1], value[1:]])
    heard = [list(shuffle.sorted_from(paths, reducer, 3)) for reducer in range(3)]
    by_record = dict(zip(records, sent, strict=True))
    assert sorted(record for got in heard for record in got) == sorted(records)
    for keys in ([by_record[record][:2] for record in got] for got in heard):
        assert (keys, len({part % 3 for part, _ in keys}) <= 1) == (sorted(keys), True)


def test_a_reducer_holds_one_contribution_at_a_time():
    arrived = []
    parts = (arrived.append(shard) or Contribution(shard, 1, 0, []) for shard in range(5))
    assert [(part.shard, len(arrived)) for part in in_shard_order(parts, range(5))] == [(n, n + 1) for n in range(5)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"method": "ring", "truncate": 0.5}], ids=["local-sgd", "ring"])
def test_the_drivers_memory_does_not_grow_with_the_shards(dataset, tmp_path, monkeypatch, options):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 2**16)
    peaks = []
    for shards in (2, 12):
        cnn_mr.prepare(dataset, data := tmp_path / str(shards), shards=shards)
        tracemalloc.start()
        cnn_mr.train(data, tmp_path / f"run{shards}", recipe=WIDE, runner="local", **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + WEIGHT_BYTES


def test_only_two_iterations_arrays_stay_and_frozen_weights_are_written_once(dataset, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    seen = []

    def note(_):
        seen.append({path.name: path.stat().st_size for path in temporary.glob("*/*/depot/*/*")})

    cnn_mr.train(dataset, tmp_path / "run", recipe=WIDE, freeze="dense1", set="augmentation.shift=1", progress=note)
    frozen = [{name for name, size in files.items() if size == 4 * 197 * 1500} for files in seen[1:]]
    assert (len(frozen), len(frozen[0]), frozen[0]) == (3, 1, frozen[-1])
    # A checkpoint is stored while the arrays that its job started from are still there.
    frozen_bytes, iteration_bytes = 4 * 197 * 1500, 3 * 4 * 1501 * 10
    assert [sum(files.values()) for files in seen[2:]] == [frozen_bytes + 2 * iteration_bytes] * 2


@pytest.mark.slow
def test_tasks_that_run_twice_change_nothing(photographs, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_FILES", 9)

    def results(folder):
        options = {"init": pretrained, "shards": 2, "iterations": 2, "method": "ring", "truncate": 0.5}
        status = cnn_mr.train(photographs, folder / "run", **options)
        cnn_mr.predict(folder / "run", photographs, out=folder / "parts")
        parts = sorted(contents(folder / "parts").values())
        return status["weights_sha256"], cnn_mr.inspect(folder / "run/dataset")["fingerprint"], parts

    expected = results(tmp_path / "once")
    execute = Job.execute

    def twice(task):
        lines = task.stdin.read()
        execute(type(task)(task._cl_args).sandbox(io.BytesIO(lines)))
        execute(task.sandbox(io.BytesIO(lines), task.stdout, task.stderr))

    monkeypatch.setattr(Job, "execute", twice)
    assert results(tmp_path / "twice") == expected


def test_prepare_is_two_jobs_that_find_copies_across_tasks(pictures_with_copies, tmp_path, monkeypatch, jobs):
    expected = cnn_mr.prepare(pictures_with_copies, tmp_path / "whole")
    monkeypatch.setattr(cutting, "LEAST_FILES", 7)
    monkeypatch.setattr("cnn_mr.mapreduce.jobs.decoding.HASHES_A_REDUCER", 50)
    assert cnn_mr.prepare(pictures_with_copies, tmp_path / "cut") == expected
    assert (expected["found"]["copies"], expected["found"]["conflicts"]) == (3, 1)
    assert jobs == ["DecodingJob", "WritingJob"] * 2


@pytest.fixture
def pictures_with_copies(pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "in")
    first, second, *_ = sorted(folder.glob("0/*"))
    for source, name in ((first, "0/z1.png"), (first, "0/z2.png"), (second, "9/z.png")):
        shutil.copy(source, folder / name)
    return folder


@pytest.mark.parametrize("options", [{}, {"codec": "int8"}, {"method": "ring", "truncate": 0.1}])
def test_a_dry_run_predicts_the_updates_and_the_checkpoint(dataset, tmp_path, options):
    sizes = cnn_mr.train(dataset, tmp_path / "run", recipe=WIDE, dry_run=True, **options)["iteration_bytes"]
    status = cnn_mr.train(dataset, tmp_path / "run", recipe=WIDE, iterations=1, **options)
    assert sizes["updates"] == pytest.approx(status["history"][-1]["shuffle_bytes"], rel=0.02)
    assert sizes["checkpoint"] == pytest.approx((tmp_path / status["checkpoint"]).stat().st_size, rel=0.02)


def test_a_dry_run_prints_memory_disk_and_network(dataset, tmp_path):
    lines = cli("train", dataset, "--out", tmp_path / "run", "--dry-run", "--recipe", "mlp").stdout.splitlines()
    assert [line.split()[0] for line in lines[-3:]] == ["memory:", "disk:", "network,"]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("short_of", ["memory", "disk"])
def test_a_run_that_cannot_fit_is_refused_before_it_starts(dataset, tmp_path, monkeypatch, jobs, short_of, dry_run):
    if short_of == "memory":
        monkeypatch.setattr(single_machine, "usable_memory", lambda: 2**20)
    else:
        monkeypatch.setattr(footprint.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(cnn_mr.Error, match=rf"would need [\d.]+ MB (of|on the) {short_of}.* 1.0 MB"):
        cnn_mr.train(dataset, tmp_path / "run", recipe=WIDE, dry_run=dry_run)
    assert ("IterationJob" in jobs, list(tmp_path.rglob("*.h5"))) == (False, [])


@pytest.mark.parametrize(
    ("options", "advised"),
    [
        ({"shards": 1}, []),
        ({"shards": 12}, ["--shards", "--codec"]),
        ({"shards": 40, "codec": "int8"}, ["--shards"]),
        ({"shards": 12, "truncate": 0.1}, ["--shards"]),
    ],
)
def test_a_full_disk_brings_only_advice_that_would_help(dataset, tmp_path, monkeypatch, options, advised):
    monkeypatch.setattr(footprint.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(cnn_mr.Error, match="for temporary files in TMPDIR and") as refusal:
        cnn_mr.train(dataset, tmp_path / "run", recipe=WIDE, dry_run=True, **options)
    assert [flag for flag in ("--shards", "--codec") if flag in str(refusal.value)] == advised


@pytest.mark.parametrize("slots", [3, 4])
def test_idle_slots_are_pointed_out(dataset, recipe, tmp_path, monkeypatch, caplog, slots):
    caplog.set_level("INFO", "cnn_mr")
    monkeypatch.setattr(inline.InlineRunner, "capacity", lambda *_: Capacity(slots))
    cnn_mr.train(dataset, tmp_path, recipe=recipe, iterations=1)
    assert ("has 4 slots for tasks, but the data has only 3 shards" in caplog.text) == (slots == 4)


def test_several_threads_may_prepare_at_once(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda name: cnn_mr.prepare(pictures, name), "abc"))
    assert (results[1:], sorted(os.listdir())) == (results[:2], list("abc"))
