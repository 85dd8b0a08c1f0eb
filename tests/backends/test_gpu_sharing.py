"""No more tasks are on a GPU than fit there, however many a scheduler starts."""

import json
import os
import subprocess
import sys
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest

import cnn_mr
from cnn_mr.backends.cuda import device, sharing
from cnn_mr.mapreduce.runners.workers import Task, Workers
from tests.backends.cuda_shim.crowding import environment_with_a_small_gpu
from tests.samples import COMMAND, ROOT, recipe_with

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shares are Linux's abstract sockets")

GB = 2**30


def pass_through(size, stages=1):
    with device.reserved(size, stages):
        pass


@pytest.mark.parametrize(
    ("gpus", "size", "stages", "fitting"),
    [("0", 3 * GB, 1, 4), ("0", 8 * GB, 1, 1), ("0", 99 * GB, 1, 1), ("0", 3 * GB, 2, 2), ("01", 3 * GB, 2, 4)],
)
def test_a_task_waits_until_its_gpus_have_room(shim, gpus, size, stages, fitting):
    cupy = shim(gpus=gpus, total=16 * GB)
    with ThreadPoolExecutor() as threads, ExitStack() as tasks:
        for _ in range(fitting):
            tasks.enter_context(device.reserved(size, stages))
        waiting = threads.submit(pass_through, size, stages)
        assert not wait([waiting], 0.3).done
        assert not cupy.counts  # Opening the GPU would have compiled a module.
        tasks.close()
        waiting.result(30)


@pytest.mark.timeout(60)
def test_tasks_of_all_sizes_on_several_gpus_never_wait_for_each_other():
    (a, b), used, most, lock = (uuid.uuid4().hex for _ in "ab"), Counter(), [], threading.Lock()

    def task(shares):
        with sharing.holding(shares):
            with lock:
                used.update(shares)
                most.append(max(used.values()))
            threading.Event().wait(0.01)
            with lock:
                used.subtract(shares)

    kinds = [{a: 40, b: 40}, {b: 40, a: 40}, {a: 20}, {b: 60}, {a: 35}]
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(task, map(Counter, kinds * 8)))
    assert max(most) == sharing.SHARES


@pytest.mark.timeout(60)
def test_a_killed_task_leaves_its_room():
    shares = Counter({uuid.uuid4().hex: sharing.SHARES})
    program = f"from {sharing.__name__} import *\nwith holding({shares}): print(flush=True); time.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as task, ExitStack() as held:
        task.stdout.readline()
        threading.Timer(0.3, task.kill).start()
        held.enter_context(sharing.holding(shares))
        assert task.wait(5) == -9


@pytest.mark.parametrize("stages", [1, 2])
def test_a_task_gives_all_its_buffers_back(shim, few, recipe, tmp_path, stages):
    cupy = shim(free=0)
    cnn_mr.train(few, tmp_path, recipe=recipe, iterations=1, stages=stages)
    assert len(cupy.kept) > 6
    assert max(cupy.kept) <= device.current()._landing.nbytes


class Process:
    """A job that says which worker has run it."""

    def __init__(self, arguments):
        pass

    def sandbox(self, stdin, stdout, stderr):
        stdout.write(b"%d" % os.getpid())
        return self

    def execute(self):
        threading.Event().wait(0.1)


def test_tasks_that_run_one_at_a_time_keep_to_one_of_the_idle_workers(tmp_path):
    def worker_of(number):
        task = Task(f"{__name__}:Process", [], os.devnull, str(tmp_path / str(number)), os.devnull, os.getcwd(), {})
        assert not workers.run([sys.executable], task._replace(environment={"PYTHONPATH": str(ROOT)}))
        return (tmp_path / str(number)).read_text()

    with closing(Workers()) as workers, ThreadPoolExecutor(2) as threads:
        assert len(set(threads.map(worker_of, range(2)))) == 2
        assert len(set(map(worker_of, range(2)))) == 1


def test_three_workers_take_turns_on_a_small_gpu_for_the_same_bits(shim, few, tmp_path):
    shim(free=0, total=GB)
    recipe = recipe_with(tmp_path, local_sgd={"warm_start": 2, "epochs": 1, "inner": "sgd"}, stop={"iterations": 1})
    expected = cnn_mr.train(few, tmp_path / "inline", recipe=recipe)
    options = ["-r", "local", "--workers", "3"]
    done = subprocess.run(
        [*COMMAND, "train", few, "--out", tmp_path / "run", "--recipe", recipe, "--json", *options],
        env=os.environ | environment_with_a_small_gpu(gpu := tmp_path / "gpu"),
        capture_output=True,
        text=True,
    )
    assert not (gpu / "overflowed").exists()
    assert json.loads(done.stdout or "{}").get("weights_sha256") == expected["weights_sha256"], done.stderr
    assert len(list(gpu.glob("process-*"))) >= 3
