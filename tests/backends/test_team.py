import itertools
import os
import time
from functools import partial

import numpy as np
import pytest

from cnn_mr.backends import NativeBackend
from cnn_mr.backends.native import team
from cnn_mr.backends.native.team import Crowding, Stretch, Team
from cnn_mr.training.optimizers import Sgd
from tests.backends.test_native import every_kernel


@pytest.fixture(autouse=True)
def crowding(monkeypatch):
    monkeypatch.setattr(team, "_crowding", fresh := Crowding())
    return fresh


def test_a_team_that_changes_its_size_after_every_kernel_gives_the_same_bits(instruction_sets, crowding, monkeypatch):
    expected, sizes, used = every_kernel().trained(NativeBackend, Sgd()), itertools.cycle([3, 1, 2]), []
    monkeypatch.setattr(crowding, "allowed", lambda _: (used.append(1) or next(sizes), 0))
    assert np.array_equal(every_kernel().trained(partial(NativeBackend, 3), Sgd()), expected)
    assert len(used) > 100


@pytest.mark.unsanitized("it measures time")
def test_a_team_goes_on_without_a_thread_that_has_no_core(instruction_sets, monkeypatch):
    replay_of, calls, spent = Team.replay_of, {1: 0, 2: 0}, []

    def with_a_late_thread(self, work, count):
        def late(stretch, thread):
            time.sleep(0.3 * thread)
            before = time.thread_time()
            work(stretch, thread)
            if not thread:
                calls[stretch.threads] += stretch.reached - stretch.first
                spent.append(time.thread_time() - before)

        return replay_of(self, late, count)

    expected = every_kernel().gradient(NativeBackend)
    monkeypatch.setattr(Team, "replay_of", with_a_late_thread)
    assert np.array_equal(every_kernel().gradient(partial(NativeBackend, 2)), expected)
    assert calls[1] > 10 * calls[2] > 0
    assert spent[0] < 0.05  # It has slept meanwhile.


def sizes_over(crowding, seconds, threads, free_cores, own_work=0):
    """The seconds spent at each size, where a team of more threads than cores is crowded out after 4 ms."""
    spent = dict.fromkeys(range(1, threads + 1), 0)
    while sum(spent.values()) < seconds:
        size, allowed = crowding.allowed(threads)
        stretch = Stretch(threads=size, crowded_out=max(0, size - free_cores))
        took = 0.004 if stretch.crowded_out else max(allowed, 1e-4)
        crowding.note(threads, stretch, took, took * (min(size, free_cores) + own_work))
        spent[size] += took
    return spent


@pytest.mark.parametrize(("threads", "free_cores"), [(2, 1), (8, 7), (64, 20)])
def test_a_team_settles_on_the_free_cores_and_takes_the_others_back(crowding, threads, free_cores):
    assert sizes_over(crowding, 10, threads, free_cores)[free_cores] > 9.7
    assert sizes_over(crowding, 10, threads, threads)[threads] > 9


def test_a_team_stays_whole_while_its_own_process_keeps_every_core_busy(crowding):
    assert sizes_over(crowding, 1, threads=2, free_cores=1, own_work=1)[1] == 0


def test_a_team_is_whole_again_as_soon_as_its_own_process_has_decoded_a_block(crowding):
    crowding.note(2, Stretch(threads=2, crowded_out=1), 0.004, computed=0.004)
    assert sizes_over(crowding, 1, threads=2, free_cores=1, own_work=1)[2] == 0
    assert sizes_over(crowding, 1, threads=2, free_cores=2)[1] <= team.SHORTEST_PAUSE


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs affinities and two cores")
def test_the_caller_is_never_pinned_and_the_others_keep_off_only_its_core():
    cores, seen = os.sched_getaffinity(0), {}

    def work(stretch, thread):
        seen[thread], stretch.reached = os.sched_getaffinity(0), stretch.last

    Team(2).replay_of(work, 1)(1)
    assert seen[0] == cores
    assert len(cores - seen[1]) == 1
