import pytest

import cnn_mr
from cnn_mr.backends import BACKENDS, NativeBackend
from cnn_mr.mapreduce.jobs import base
from cnn_mr.mapreduce.jobs.iteration import IterationJob
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.runners import local, runner
from cnn_mr.mapreduce.work import Needs, Work
from tests.mapreduce.trials import runner_called
from tests.samples import fashion


@pytest.mark.parametrize(
    ("name", "options", "mappers", "useful", "expected"),
    [
        ("inline", {}, 8, 99, (1, 12)),
        ("inline", {}, 8, 5, (1, 5)),
        ("local", {}, 32, 99, (12, 1)),
        ("local", {}, 4, 99, (4, 3)),
        ("local", {}, 1, 99, (1, 12)),
        ("local", {"workers": 2}, 8, 99, (2, 6)),
        ("local", {"threads": 4}, 8, 99, (3, 4)),
        ("hadoop", {}, 8, 99, (1, None)),
    ],
)
def test_tasks_on_one_host_divide_its_twelve_cores(monkeypatch, name, options, mappers, useful, expected):
    for module in (runner, local):
        monkeypatch.setattr(module, "usable_cores", lambda: 12)
    work = Work(IterationJob, None, [], mappers, Needs(useful_threads=useful))
    with runner_called(name, **options) as tasks:
        assert (tasks._tasks_at_once(work), tasks._threads(work)) == expected


def test_a_task_starts_no_more_threads_than_it_has_cores(finished_run, dataset, monkeypatch, instruction_sets):
    asked = []
    monkeypatch.setitem(BACKENDS, "native", lambda threads=1: asked.append(threads) or NativeBackend(threads))
    cnn_mr.evaluate(finished_run, dataset, backend="native", threads=1000)
    cnn_mr.load(finished_run, backend="native", threads=1000).predict(fashion("t10k", 2)[0])
    assert max(asked) == usable_cores()


@pytest.mark.parametrize(
    ("given", "cores", "expected"),
    [({}, 8, 8), ({"stages": 2}, 8, 4), ({"useful_threads": 3}, 8, 3), ({"stages": 2}, 1, 1), ({"threads": 5}, 1, 5)],
)
def test_a_clusters_task_uses_its_containers_cores(monkeypatch, given, cores, expected):
    monkeypatch.setattr(base, "usable_cores", lambda: 64)
    task = IterationJob(["--mapper", f"--cores={cores}"])
    task.context = base.Context(**{"useful_threads": 99} | given)
    assert task.threads == expected
