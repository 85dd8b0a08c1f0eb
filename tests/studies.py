"""A study with a trial in each state, made of two finished runs."""

import shutil

from cnn_mr.checkpoints.study import STUDY, Point, Study, TrialRecord
from tests.samples import HOSTILE


def write_study(folder, winner, other):
    rows = [("finished", 0.003, 0.8), ("finished", 1e-4, 0.4), ("stopped early", 1e-5, 0.2), ("diverged", 10.0, None)]
    trials = [
        TrialRecord(
            number=number,
            name=f"lr={lr} {HOSTILE[number]}",
            settings={"lr": lr, "init": HOSTILE[-number], "seed": 0},
            state=state,
            score=score,
            curve=[Point(epochs, 2 - score * epochs / 2, score * epochs / 2) for epochs in (1, 2) if score],
        )
        for number, (state, lr, score) in enumerate(rows, 1)
    ]
    for trial, run in zip(trials, (winner, other), strict=False):
        shutil.copytree(run, folder / trial.run())
    (folder / STUDY).write_bytes(Study(request={}, trials=trials, best=1).encode())
    return folder
