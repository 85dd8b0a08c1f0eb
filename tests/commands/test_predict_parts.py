"""`predict` a part at a time: into a folder, or streamed."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import cnn_mr
from cnn_mr.mapreduce import pictures as cutting
from cnn_mr.mapreduce.jobs.prediction import PredictionJob
from tests.samples import COMMAND, cli, contents, fashion


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(cutting, "LEAST_FILES", 60)


@pytest.fixture
def begun(monkeypatch):
    """The numbers of the tasks that have started."""
    numbers, mapper = [], PredictionJob.map
    monkeypatch.setattr(PredictionJob, "map", lambda job, part: numbers.append(job.number) or mapper(job, part))
    return numbers


def joined(folder):
    header, *_ = (parts := [path.read_text().splitlines() for path in sorted(folder.glob("part-*"))])[0]
    assert {part[0] for part in parts} == {header}
    return [header, *(row for part in parts for row in part[1:])]


def test_the_parts_are_the_table(finished_run, pictures, dataset, tmp_path):
    np.savez(tmp_path / "a.npz", x=fashion("t10k", 5)[0])
    inputs = [pictures, tmp_path / "a.npz", dataset]
    cnn_mr.predict(finished_run, inputs, out=tmp_path / "all.csv", top=2)
    summary = cnn_mr.predict(finished_run, inputs, out=tmp_path / "parts", top=2)
    assert summary == {"out": str(tmp_path / "parts"), "predictions": 405, "skipped": 0, "parts": 8, "new_parts": 8}
    assert joined(tmp_path / "parts") == (tmp_path / "all.csv").read_text().splitlines()
    assert sorted(path.name for path in tmp_path.glob("parts/[!p]*")) == ["_SUCCESS", "_plan.json"]


def test_a_stopped_command_goes_on_with_the_missing_parts(finished_run, pictures, tmp_path, begun):
    def stop(done, total):
        if done == 120:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cnn_mr.predict(finished_run, pictures, out=tmp_path / "parts", progress=stop)
    assert sorted(path.name for path in tmp_path.glob("parts/*")) == ["_plan.json", "part-00000.csv", "part-00001.csv"]
    seen = []
    for new in (2, 0):
        summary = cnn_mr.predict(finished_run, pictures, out=tmp_path / "parts", progress=lambda *at: seen.append(at))
        assert (summary["new_parts"], len(begun), seen[-1]) == (new, 4, (200, 200))
    cnn_mr.predict(finished_run, pictures, out=tmp_path / "whole")
    assert joined(tmp_path / "parts") == joined(tmp_path / "whole")
    assert (tmp_path / "parts/_SUCCESS").exists()


@pytest.mark.parametrize("remedy", ["mend", "remove", "skip"])
def test_a_broken_picture_costs_only_its_own_part(finished_run, pictures, tmp_path, remedy):
    folder = shutil.copytree(pictures, tmp_path / "in")
    content = (last := max(folder.glob("9/*"))).read_bytes()
    last.write_text("no")
    with pytest.raises(cnn_mr.Error, match=f"{last} is not a picture"):
        cnn_mr.predict(finished_run, folder, out=tmp_path / "parts")
    assert not (tmp_path / "parts/_SUCCESS").exists()
    if remedy == "mend":
        last.write_bytes(content)
    elif remedy == "remove":
        last.unlink()
    assert cnn_mr.predict(finished_run, folder, out=tmp_path / "parts", skip_bad=remedy == "skip")["new_parts"] == 1
    assert len(joined(tmp_path / "parts")) == 1 + 200 - (remedy != "mend")


@pytest.mark.parametrize("other", ["model", "inputs", "top", "folder"])
def test_a_folder_of_anything_else_is_left_alone(finished_run, pictures, tmp_path, other):
    cnn_mr.predict(finished_run, pictures / "1", out=tmp_path)
    if other == "folder":
        (tmp_path / "_plan.json").unlink()
    before = contents(tmp_path)
    model = finished_run / "checkpoints/iteration-000003.h5" if other == "model" else finished_run
    with pytest.raises(cnn_mr.Error, match=rf"{other}.*\nChoose another --out"):
        cnn_mr.predict(model, pictures / ("2" if other == "inputs" else "1"), out=tmp_path, top=1 + (other == "top"))
    assert contents(tmp_path) == before


def test_rows_come_before_later_parts_begin(finished_run, pictures, begun):
    seen = []
    cnn_mr.predict(finished_run, pictures, progress=lambda done, total: seen.append((done, len(begun))))
    assert seen == [(60, 1), (120, 2), (180, 3), (200, 4)]


def test_the_command_prints_a_summary_of_a_folder(finished_run, pictures, tmp_path):
    done = cli("predict", finished_run, pictures, "--out", "parts", cwd=tmp_path)
    assert done.stdout == "parts has 200 predictions, in 1 part.\n", done.stderr
    again = cli("predict", finished_run, pictures, "--out", "parts", "--json", cwd=tmp_path)
    assert (json.loads(again.stdout)["new_parts"], again.stderr) == (0, "parts is up to date.\n")


@pytest.mark.slow
def test_a_reader_that_has_had_enough_ends_the_job_quietly(finished_run, pictures):
    command = [*COMMAND, "predict", finished_run, *[pictures] * 30, "-r", "local"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(bytes(pictures))
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_skipped_inputs_are_counted_and_never_pass_for_done(finished_run, pictures, tmp_path):
    folder, out = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "parts"
    content = (first := min(folder.glob("0/*"))).read_bytes()
    first.write_text("no")
    for new in (4, 0):
        summary = cnn_mr.predict(finished_run, folder, out=out, skip_bad=True)
        assert (summary["predictions"], summary["skipped"], summary["new_parts"]) == (199, 1, new)
    assert [entry["input"] for entry in json.loads((out / "_skipped-00000.json").read_text())] == [str(first)]
    before = contents(out)
    with pytest.raises(cnn_mr.Error, match="is not a picture"):
        cnn_mr.predict(finished_run, folder, out=out)
    assert contents(out) == before
    with pytest.raises(cnn_mr.Error, match="every input is broken"):
        cnn_mr.predict(finished_run, first, out=tmp_path / "none", skip_bad=True)
    assert not (tmp_path / "none/_SUCCESS").exists()
    first.write_bytes(content)
    summary = cnn_mr.predict(finished_run, folder, out=out, skip_bad=True)
    assert (summary["predictions"], summary["new_parts"], list(out.glob("_skipped*"))) == (200, 1, [])


def test_a_part_whose_input_has_changed_is_done_again(finished_run, pictures, tmp_path):
    inputs, images = [shutil.copytree(pictures, tmp_path / "in"), tmp_path / "a.npz"], fashion("t10k", 10)[0]
    np.savez(tmp_path / "a.npz", x=images[:5])
    cnn_mr.predict(finished_run, inputs, out=tmp_path / "parts")
    np.savez(tmp_path / "a.npz", x=images[5:])
    shutil.copy(min(pictures.glob("1/*")), min(tmp_path.glob("in/0/*")))
    assert cnn_mr.predict(finished_run, inputs, out=tmp_path / "parts")["new_parts"] == 2
    cnn_mr.predict(finished_run, inputs, out=tmp_path / "all.csv")
    assert joined(tmp_path / "parts") == (tmp_path / "all.csv").read_text().splitlines()


def test_the_parts_follow_a_folder_that_shrinks_and_grows(finished_run, pictures, tmp_path):
    folder, out = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "parts"

    def counts():
        summary = cnn_mr.predict(finished_run, folder, out=out)
        cnn_mr.predict(finished_run, folder, out=tmp_path / "all.csv")
        assert (joined(out), (out / "_SUCCESS").exists()) == ((tmp_path / "all.csv").read_text().splitlines(), True)
        return summary["parts"], summary["new_parts"]

    assert counts() == (4, 4)
    for path in sorted(folder.glob("*/*"))[150:]:
        path.unlink()
    assert counts() == (3, 1)
    shutil.copytree(pictures, folder, dirs_exist_ok=True)
    assert counts() == (4, 2)


def test_a_picture_that_is_mended_unnoticed_leaves_the_skipped(finished_run, pictures, tmp_path):
    """In HDFS and S3, only a change of size shows."""
    folder, out = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "parts"
    content = (first := min(folder.glob("0/*"))).read_bytes()
    for own, skip_bad in ((bytes(len(content)), True), (content, False)):
        first.write_bytes(own)
        os.utime(first, (0, 0))
        summary = cnn_mr.predict(finished_run, folder, out=out, skip_bad=skip_bad)
    assert (summary["predictions"], summary["new_parts"], list(out.glob("_skipped*"))) == (200, 1, [])


@pytest.mark.parametrize("out", ["-", "a.json", "a.h5", "a.7z", "new/a.csv"])
def test_a_mistake_makes_no_folder(finished_run, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cnn_mr.Error, match="does not exist" if "/" in out else "must be a folder, or"):
        cnn_mr.predict(finished_run, "nothing", out=out)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_table_is_finished_when_the_reader_of_the_rows_has_gone(finished_run, pictures, tmp_path):
    command = [*COMMAND, "predict", finished_run, *[pictures] * 30, "--csv", "--out", tmp_path / "a.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 6001
