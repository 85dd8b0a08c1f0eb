"""Unlike runs, trained each by itself and then together in the same jobs."""

from contextlib import ExitStack, suppress

import cnn_mr
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.driver import Driver
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.iteration import run_iteration
from cnn_mr.mapreduce.next_model import next_model
from cnn_mr.mapreduce.runners import Settings, make_runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.storage import Local
from cnn_mr.training.recipe_file import model_of
from tests.samples import DEEP, fashion

DENSE = [{"type": "dense", "units": 400}, "relu", {"type": "dense", "units": "classes"}]
# The first has a warm start of one mapper and batch normalisation, the last two slices in each of two replicas.
NORMALISED = DEEP | {"local_sgd": {"warm_start": 20, "epochs": 1}, "stop": {"iterations": 1}}
DIVERGING = {
    "layers": DENSE,
    "local_sgd": {"warm_start": 0, "epochs": 1, "inner": {"type": "sgd", "learning_rate": 1e30}},
}
RING = {
    "layers": DENSE,
    "method": "ring",
    "truncate": 0.5,
    "local_sgd": {"warm_start": 0, "epochs": 1},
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


def assert_the_same_together_as_alone(runner, dataset, folder):
    images, labels = fashion("t10k", 200)
    cnn_mr.prepare((images, labels % 4), other := folder / "other", shards=2, validation=0.2)
    runs = {"normalised": (dataset, NORMALISED), "diverging": (dataset, DIVERGING), "ring": (other, RING)}
    driver, trainings = Driver(runner, FeatureStore(runner)), {}
    with ExitStack() as claims:
        for name, (data, recipe) in runs.items():
            trial, run = untrained(data, folder / name, recipe=recipe), Run(Local(folder / name))
            claims.enter_context(run.claimed())
            trainings[name] = driver.add(run, trial.dataset, trial.model)
        for _ in range(2):
            driver.iterate(trainings.values())
        driver.finish(trainings.values())

    assert trainings.pop("diverging").has_diverged
    for name, training in trainings.items():
        data, recipe = runs[name]
        alone, together = cnn_mr.train(data, folder / f"{name} alone", recipe=recipe), training.run.latest()
        assert together.weights_sha256 == alone["weights_sha256"]
        for key in ("loss", "validation_loss"):
            assert [getattr(row, key) for row in together.metadata.history] == [row[key] for row in alone["history"]]
