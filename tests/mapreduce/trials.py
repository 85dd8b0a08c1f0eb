"""Unlike runs, trained each by itself and then together in the same jobs."""

from contextlib import suppress

import cnn_mr
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.driver import Diverged, iterate
from cnn_mr.mapreduce.jobs.measuring import measured, with_statistics
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.runners import Settings, make_runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import loss_and_accuracy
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


def assert_the_same_together_as_alone(runner, dataset, folder):
    images, labels = fashion("t10k", 200)
    cnn_mr.prepare((images, labels % 4), other := folder / "other", shards=2, validation=0.2)
    runs = {"normalised": (dataset, NORMALISED), "diverging": (dataset, DIVERGING), "ring": (other, RING)}
    trials = {name: untrained(data, folder / name, recipe=recipe) for name, (data, recipe) in runs.items()}

    for _ in range(2):
        results = dict(zip(trials, iterate(runner, list(trials.values())), strict=True))
        trials = {
            name: trials[name]._replace(model=model)
            for name, model in results.items()
            if not isinstance(model, Diverged)
        }
        assert list(trials) == ["normalised", "ring"]
        runner.depot.sweep(trial.model for trial in trials.values())
    finished = [
        trial._replace(model=with_statistics(trial.model, statistics))
        for trial, statistics in zip(trials.values(), measured(runner, list(trials.values()), True), strict=True)
    ]

    for name, trial, scores in zip(trials, finished, score(runner, finished, Scoring("validation")), strict=True):
        data, recipe = runs[name]
        alone = cnn_mr.train(data, folder / f"{name} alone", recipe=recipe)
        assert trial.model.checkpoint.weights_sha256 == alone["weights_sha256"]
        assert [record.loss for record in trial.model.metadata.history] == [row["loss"] for row in alone["history"]]
        assert loss_and_accuracy(scores)[0] == alone["history"][-1]["validation_loss"]
