import json
import os
import platform
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cnn_mr
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import inline
from cnn_mr.mapreduce.runners.inline import InlineRunner
from cnn_mr.storage import S3, hdfs_listing, locks
from cnn_mr.storage.audience import OWNER
from tests.clusters.conftest import HADOOP
from tests.clusters.large_picture import assert_masks_are_as_inline, write_large_and_small
from tests.datasets.readers.test_webdataset import png, shard, usual
from tests.samples import cli


@pytest.mark.parametrize("kind", ["hdfs", "s3"])
def test_awkward_names_stay_names(request, kind):
    folder = request.getfixturevalue(kind) / 'it\'s a "run" #1 50% $HOME 京'
    assert folder.look().kind == "missing"
    folder.put({"a": b"1", "sub/[b], {c}; isDirectory=true": b"234"})
    assert not folder.create("a", b"4")
    assert (folder / "a").look().kind == "file"
    assert sorted(folder.files()) == [("a", 1), ("sub/[b], {c}; isDirectory=true", 3)]
    assert [(folder / name).kind() for name in ("a", "sub", "su", "a/b")] == ["file", "folder", "missing", "missing"]
    folder.put({"a": folder / "sub/[b], {c}; isDirectory=true"})
    assert ((folder / "a").read(), list((folder / "a").read_spans([(1, 2), (0, 1)]))) == (b"234", [b"34", b"2"])
    assert not (folder / "sub").look().names
    folder.remove(["sub", "never there"])
    assert folder.look() == ("folder", {"a"})


@pytest.mark.parametrize("page", [1, 4, 1000])
def test_hdfs_lists_every_name_as_it_is_across_pages(hdfs, monkeypatch, page):
    monkeypatch.setattr(hdfs_listing, "PAGE", page)
    names = ["line\nbreak\r", "back\\n", '"], ["', "null", "😀 <&>", "%2F ", "a; group=b; permission=rwxrwxrwx", "\t"]
    (folder := hdfs / f"pages of {page}").put({name: bytes(size) for size, name in enumerate(names)})
    assert dict(folder.files()) == {name: size for size, name in enumerate(names)}
    assert folder.look() == ("folder", set(names))


def test_a_folder_that_goes_while_it_is_listed_is_named(hdfs):
    folder = hdfs / "going"
    # The name node gives 1,000 names at a time, so a longer folder takes a second request.
    for number in range(1001):
        (folder / str(number)).make_folder()
    next(entries := folder._entries())
    hdfs.remove([folder.name])
    with pytest.raises(cnn_mr.Error, match=r"cannot read .*going: File .* does not exist"):
        list(entries)


def test_a_node_reads_more_than_its_clients_heap_holds(hdfs):
    hdfs.put({"large": bytes(2**25)})
    program = (
        "import gc, sys; from cnn_mr.storage import Hdfs; gc.disable(); "
        "print(sum(map(len, Hdfs(sys.argv[1], None).read_spans([(0, 2**25)] * 6))))"
    )
    environment = os.environ | {"CLASSPATH": f"{HADOOP}/conf:{HADOOP}/lib/*"}
    assert int(subprocess.check_output([sys.executable, "-c", program, f"{hdfs}/large"], env=environment)) == 6 * 2**25


def test_a_name_is_not_taken_for_a_pattern(hdfs, finished_run):
    (hdfs / "run1").put({"checkpoints/iteration-000004.h5": finished_run / "checkpoints/iteration-000004.h5"})
    with pytest.raises(cnn_mr.Error, match=r"run\* does not exist"):
        cnn_mr.inspect(f"{hdfs}/run*", conf_path=HADOOP / "mrjob.conf")


def hdfs_modes(folder):
    return {oct((folder / name)._permissions()[0]) for name, _ in folder.files()}


@pytest.mark.parametrize("closed", ["", "home", "home/in", "home/in/2", "home/in/2/last.png"])
def test_what_is_made_of_private_pictures_in_hdfs_is_private(hdfs, pictures, finished_run, tmp_path, closed):
    hdfs = hdfs / f"private-{len(closed)}"
    files = {f"{path.parent.name}/{path.name}": path for path in sorted(pictures.glob("[12]/*"))[::5]}
    (hdfs / "home/in").put(files | {"2/last.png": max(files.values())})
    if closed:
        (hdfs / closed).for_audience(OWNER).restrict()
    conf = {"conf_path": HADOOP / "mrjob.conf"}
    cnn_mr.prepare(f"{hdfs}/home/in", f"{hdfs}/out/data", **conf)
    cnn_mr.predict(finished_run, f"{hdfs}/home/in", out=f"{hdfs}/out/a.csv", **conf)
    cnn_mr.predict(finished_run, f"{hdfs}/home/in", out=tmp_path / "a.csv", **conf)
    assert hdfs_modes(hdfs / "out") == {"0o600" if closed else "0o644"}
    assert bool((tmp_path / "a.csv").stat().st_mode & 0o044) == (not closed)


@pytest.mark.parametrize("kind", ["hdfs", "s3"])
def test_remote_files_are_guarded_as_local_ones_are(request, kind, finished_run, dataset):
    folder, conf = request.getfixturevalue(kind), {"conf_path": HADOOP / "mrjob.conf"} if kind == "hdfs" else {}
    (folder := folder / "guarded").put({"labels.csv": b"file,label"})
    with pytest.raises(cnn_mr.Error, match="--overwrite"):
        cnn_mr.predict(finished_run, dataset, out=f"{folder}/labels.csv", **conf)
    for options in {"overwrite": True}, {}:
        cnn_mr.predict(finished_run, dataset, out=f"{folder}/labels.csv", **options, **conf)
    cnn_mr.export(finished_run, f"{folder}/m.onnx", **conf)
    with pytest.raises(cnn_mr.Error, match="is one of the inputs"):
        cnn_mr.export((folder / "m.onnx").resolved(), f"{folder}/m.onnx", overwrite=True, **conf)
    for shards in 2, 1:
        cnn_mr.train(dataset, f"{folder}/run", init=finished_run, shards=shards, iterations=1, overwrite=True, **conf)
    assert (folder / "run").look().names == {"checkpoints", "dataset", "history.csv", "recipe.yaml", "seen.h5"}
    assert (folder / "run/dataset").look().names == {"manifest.json", "identities.h5", "shard-00000.h5"}


def test_the_root_of_hdfs_is_a_folder_like_any_other(hdfs):
    root = Configuration(HADOOP / "mrjob.conf").storage.locate("hdfs:///")
    name = min(root.look().names)
    assert (str(root / name), (root / name).parent) == (f"hdfs:///{name}", root)


def test_every_command_works_in_s3(s3, source, dataset, recipe, finished_run):
    (s3 / "idx").put({path.name: path.read_bytes() for path in source.iterdir()})
    data, run = f"{s3}/my data", f"{s3}/my run/"
    cnn_mr.prepare(f"{s3}/idx", data, shards=3, validation=0.1)
    assert cnn_mr.inspect(data) == cnn_mr.inspect(dataset)

    def interrupt(status):
        if status["iteration"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cnn_mr.train(data, run, recipe=recipe, progress=interrupt)
    resumed = json.loads(cli("train", data, "--out", run, "--resume", "-r", "local", "--json").stdout)
    assert resumed["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]
    assert cnn_mr.evaluate(resumed["checkpoint"], data) == cnn_mr.evaluate(finished_run, dataset)
    assert (s3 / "my run").look().names == {"checkpoints", "history.csv", "recipe.yaml", "seen.h5"}
    assert cnn_mr.predict(run, data) == cnn_mr.predict(finished_run, dataset)
    assert cnn_mr.diff(run, finished_run)["identical"]
    assert cnn_mr.report(run, f"{s3}/a.html")["split"] == "test"
    cnn_mr.export(run, f"{s3}/a.onnx")
    assert {"a.html", "a.onnx"} <= s3.look().names


def test_pictures_in_s3_as_a_folder_a_list_and_an_archive(s3, pictures, finished_run, tmp_path):
    files = {str(path.relative_to(pictures)): path.read_bytes() for path in pictures.glob("[12]/*")}
    listing = "".join(f"{name},{name[0]}\n" for name in files).encode()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    s3.put(
        {"a.zip": tmp_path / "a.zip"} | {f"in/{name}": path for name, path in (files | {"list.csv": listing}).items()}
    )
    expected = cnn_mr.prepare(tmp_path / "a.zip", tmp_path / "local")
    for number, source in enumerate(["a.zip", "in", "in/list.csv"]):
        assert cnn_mr.prepare(f"{s3}/{source}", tmp_path / str(number)) == expected
    assert {result["input"] for result in cnn_mr.predict(finished_run, f"{s3}/in")} == {
        f"{s3}/in/{name}" for name in files
    }


class OnNodes(InlineRunner):
    """Takes its tasks for a cluster's. They may list S3, and may be unable to read it."""

    is_on_this_machine, may_read = False, True

    def _execute(self, work):
        with pytest.MonkeyPatch.context() as patch:
            if work.job.__name__ == "ReachJob" and not self.may_read:
                patch.setattr(S3, "read_spans", Mock(side_effect=cnn_mr.Error("AccessDenied")))
            return super()._execute(work)


@pytest.mark.parametrize("may_read", [True, False])
def test_nodes_read_a_source_where_it_lies_if_they_can(
    s3, pictures, finished_run, tmp_path, monkeypatch, jobs, caplog, may_read
):
    files = {str(path.relative_to(pictures)): path for path in sorted(pictures.glob("[12]/*"))}
    s3.put({"a.zip": Path(shutil.make_archive(tmp_path / "a", "zip", pictures))})
    (s3 / "in").put(files)
    expected = cnn_mr.prepare(tmp_path / "a.zip", tmp_path / "local"), cnn_mr.predict(finished_run, files.values())
    monkeypatch.setattr(inline, "InlineRunner", OnNodes)
    monkeypatch.setattr(OnNodes, "may_read", may_read)
    jobs.clear()
    assert cnn_mr.prepare(f"{s3}/a.zip", tmp_path / "remote") == expected[0]
    assert jobs == ["ReachJob", *["ListingJob", "SurveyJob"] * may_read, "DecodingJob", "WritingJob"]
    jobs.clear()
    found = cnn_mr.predict(finished_run, [f"{s3}/in/{name}" for name in files])
    assert [row["probability"] for row in found] == [row["probability"] for row in expected[1]]
    assert (jobs.count("ReachJob"), "sent through this machine: AccessDenied" in caplog.text) == (
        1 + may_read,
        not may_read,
    )


@pytest.mark.parametrize("may_read", [True, False])
def test_a_large_pictures_mask_goes_on_in_s3(s3, masked_run, tmp_path, monkeypatch, may_read):
    def stop(done, _):
        if done:
            raise KeyboardInterrupt

    folder, out = write_large_and_small(tmp_path / "in"), s3 / "masks"
    (s3 / "in").put({path.name: path for path in folder.iterdir()})
    monkeypatch.setattr(inline, "InlineRunner", OnNodes)
    monkeypatch.setattr(OnNodes, "may_read", may_read)
    with pytest.raises(KeyboardInterrupt):
        cnn_mr.predict(masked_run, f"{s3}/in", out=str(out), progress=stop)
    seen = []
    cnn_mr.predict(masked_run, f"{s3}/in", out=str(out), progress=lambda *at: seen.append(at))
    assert seen == [(4, 6), (6, 6)]
    assert_masks_are_as_inline(out, masked_run, folder)


def test_the_driver_reads_only_the_labels_of_parquet_files(s3, pictures, tmp_path, monkeypatch):
    paths, read, run = sorted(pictures.glob("*/*")), [], OnNodes.run
    table = {"image": [path.read_bytes() for path in paths], "label": [path.parent.name for path in paths]}
    table["image"] = [content + np.random.default_rng(n).bytes(20_000) for n, content in enumerate(table["image"])]
    pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=50)
    s3.put({"in/a.parquet": tmp_path / "a.parquet"})
    read_spans, libraries = S3.read_spans, {}

    def on_a_node(runner, work):
        libraries[work.job.__name__], before = work.libraries, len(read)
        output = run(runner, work)
        del read[before:]
        return output

    monkeypatch.setattr(inline, "InlineRunner", OnNodes)
    monkeypatch.setattr(OnNodes, "run", on_a_node)
    monkeypatch.setattr(
        S3, "read_spans", lambda *given: (read.append(len(span)) or span for span in read_spans(*given))
    )
    assert cnn_mr.prepare(f"{s3}/in", tmp_path / "out")["splits"]["train"]["samples"] > 140
    assert 0 < sum(read) < (tmp_path / "a.parquet").stat().st_size / 10
    assert (libraries["DecodingJob"], libraries["WritingJob"]) == (("pyarrow",), ())


def test_no_key_lands_outside_the_download(s3, tmp_path):
    s3.client.put_object(Bucket=s3.bucket, Key=f"{s3.key}/in//tmp/escaped.png", Body=b"")
    with pytest.raises(cnn_mr.Error, match="outside its folder"):
        cnn_mr.prepare(f"{s3}/in", tmp_path)


def test_a_missing_bucket_is_named(aws):
    with pytest.raises(cnn_mr.Error, match=r"cannot read s3://absent/run: .*NoSuchBucket"):
        cnn_mr.inspect("s3://absent/run")


def ended_process():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


@pytest.mark.parametrize(
    ("host", "process", "seconds", "free"),
    [
        ("elsewhere", os.getpid, 100, False),
        ("elsewhere", os.getpid, -1, True),
        (platform.node(), os.getpid, 100, False),
        (platform.node(), ended_process, 100, True),
    ],
    ids=["elsewhere", "expired", "here", "dead"],
)
def test_a_claim_holds_until_its_owner_is_dead_or_silent(s3, dataset, recipe, host, process, seconds, free):
    claim = {"host": host, "process": process(), "token": "theirs", "until": time.time() + seconds}
    s3.put({locks.LOCK: json.dumps(claim).encode()})
    if free:
        assert cnn_mr.train(dataset, str(s3), recipe=recipe, iterations=1)["stopped"]
    else:
        with pytest.raises(cnn_mr.Error, match="another trainer is using"):
            cnn_mr.train(dataset, str(s3), recipe=recipe)
        assert json.loads((s3 / locks.LOCK).read()) == claim


@pytest.mark.parametrize("successor", ["at work", "finished"])
def test_a_trainer_that_has_lost_its_claim_stops_writing(s3, dataset, recipe, successor):
    def sleep_and_lose_the_run(status):
        if status["iteration"] == 1:
            s3.put({locks.LOCK: b'{"token": "theirs"}'}) if successor == "at work" else s3.remove([locks.LOCK])

    with pytest.raises(cnn_mr.Error, match="taken over"):
        cnn_mr.train(dataset, str(s3), recipe=recipe, progress=sleep_and_lose_the_run)
    assert cnn_mr.inspect(str(s3))["iteration"] == 1
    assert (locks.LOCK in s3.look().names) == (successor == "at work")


def test_a_claim_is_renewed(s3, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    with locks.exclusive(s3, "trainer"):
        first, deadline = (s3 / locks.LOCK).read(), time.monotonic() + 30
        while (s3 / locks.LOCK).read() == first:
            assert time.monotonic() < deadline


def test_a_prepare_that_has_lost_its_claim_writes_nothing(s3, pictures):
    with pytest.raises(cnn_mr.Error, match="taken over"):
        cnn_mr.prepare(pictures, str(s3), progress=lambda done, total: done == total and s3.remove([locks.LOCK]))
    assert s3.look().kind == "missing"


@pytest.mark.parametrize("on_nodes", [True, False])
def test_shards_are_indexed_without_their_pictures_passing_through_the_driver(
    s3, tmp_path, monkeypatch, jobs, on_nodes
):
    def members(n):
        return usual(n) | {f"{n:03d}.png": png(n) + bytes(200_000)}

    paths = [shard(tmp_path / f"in/train-{n:04d}.tar", members, range(n, 24, 2)) for n in range(2)]
    (s3 / "in").put({path.name: path for path in paths})
    expected, read, read_spans, run = (
        cnn_mr.prepare(tmp_path / "in", tmp_path / "local"),
        [],
        S3.read_spans,
        InlineRunner.run,
    )

    def in_a_task(runner, work):
        before, output = len(read), run(runner, work)
        del read[before:]
        return output

    monkeypatch.setattr(InlineRunner, "run", in_a_task)
    monkeypatch.setattr(inline, "InlineRunner", OnNodes if on_nodes else InlineRunner)
    monkeypatch.setattr("cnn_mr.commands.prepare.surveyed_sides", lambda *_: [(14, 14)])
    monkeypatch.setattr(
        S3, "read_spans", lambda *given: (read.append(len(span)) or span for span in read_spans(*given))
    )
    assert cnn_mr.prepare(f"{s3}/in", tmp_path / "out") == expected
    assert ("IndexingJob" in jobs) == on_nodes
    assert 0 < sum(read) < sum(path.stat().st_size for path in paths) / (50 if on_nodes else 20)
