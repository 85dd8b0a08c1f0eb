"""Unlike runs, trained each by itself and then together in the same jobs."""

from contextlib import suppress
from pathlib import Path

import cnn_mr
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.jobs.iteration import run_iteration
from cnn_mr.mapreduce.next_model import next_model
from cnn_mr.mapreduce.runners import Settings, make_runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.storage import Local
from cnn_mr.training.recipe_file import model_of
from tests.samples import DEEP

DENSE = [{"type": "dense", "units": 400}, "relu", {"type": "dense", "units": "classes"}]
# The first has a warm start of one mapper and batch normalisation, the last two slices in each of two replicas.
NORMALISED = DEEP | {"local_sgd": {"warm_start": 20, "epochs": 1, "carry_squares": True}, "stop": {"iterations": 1}}
DIVERGING = {
    "layers": DENSE,
    "local_sgd": {"warm_start": 0, "epochs": 1, "inner": {"type": "sgd", "learning_rate": 1e30}},
}
RING = {
    "layers": DENSE,
    "method": "ring",
    "truncate": 0.5,
    "local_sgd": {"warm_start": 0, "epochs": 0.6, "carry_squares": True},
    "stop": {"iterations": 2},
}


def runner_called(name, conf_path=None, mrjob_args=(), **settings):
    return make_runner(name, Settings(Configuration(conf_path, mrjob_args), **settings))


def untrained(dataset, out, **options):
    """As `train` stores it before the first job."""

    def stop(_):
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        cnn_mr.train(dataset, out, progress=stop, **options)
    return Trial(model_of(open_checkpoint(Local(out), Local(out).look(), Run.latest)), DataSet.open(Local(dataset)))


def iterated(runner, trials):
    """The model that follows each, from one job."""
    outcomes = zip(trials, run_iteration(runner, trials), strict=True)
    return [next_model(runner.depot, trial, outcome, 0, lambda *_: None) for trial, outcome in outcomes]


def assert_trials_get_the_bits_of_their_own_runs(dataset, folder, **options):
    recipes = [NORMALISED, DIVERGING, RING]
    normalised, diverging, ring = cnn_mr.tune(dataset, folder / "study", try_={"recipe": recipes}, **options)["trials"]
    assert (diverging["state"], diverging["finished"]) == ("diverged", False)
    for name, trial in {"normalised": normalised, "ring": ring}.items():
        alone = cnn_mr.train(dataset, folder / name, **trial["settings"])
        together = Run(Local(Path(trial["run"]))).latest()
        assert together.weights_sha256 == trial["weights_sha256"] == alone["weights_sha256"]
        for key in ("loss", "validation_loss"):
            assert [getattr(row, key) for row in together.metadata.history] == [row[key] for row in alone["history"]]
