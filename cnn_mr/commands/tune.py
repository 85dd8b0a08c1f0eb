"""`tune`: many runs in shared jobs, and the best of them."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from cnn_mr.checkpoints.study import OUT_OF_FOLD, Study, TrialRecord
from cnn_mr.commands import command
from cnn_mr.commands.prepare import Preparation
from cnn_mr.commands.train_options import as_json
from cnn_mr.commands.tuning import ranking
from cnn_mr.commands.tuning.data import datasets_for
from cnn_mr.commands.tuning.folder import StudyFolder
from cnn_mr.commands.tuning.options import USUAL_BUDGET, Settings, TuneOptions, in_words
from cnn_mr.commands.tuning.search import searched
from cnn_mr.commands.tuning.starts import Starts, provisional, require_unseen
from cnn_mr.commands.tuning.trials import Trials
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.folds import folds_of
from cnn_mr.errors import Error
from cnn_mr.mapreduce.driver import Driver
from cnn_mr.mapreduce.folds import FoldStore
from cnn_mr.mapreduce.footprint import DiskUse, require_disk
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.progress import Meter
from cnn_mr.storage import Local, Location
from cnn_mr.storage.outputs import Output
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.tasks import task_for
from cnn_mr.training.cost import Bill, cost_of
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


@command
def tune(options: TuneOptions) -> dict[str, Any]:
    """Train many runs in shared jobs, and keep the one that does best on validation data.

    Without `try_`, it searches around the default run. In Python, `try_` may be a dict of lists. The result's `best`
    is one of its `trials`, or the `mean` of their weights. A study can be given wherever a model is wanted.
    """
    grid = options.grid()
    each = list(map(options.for_trial, grid))
    preparation = Preparation(
        options.dataset, options, Meter("Read"), keeps_photographs=True, names_rows=bool(options.folds)
    )
    inputs = [*preparation.inputs, *(place for trial in each for place in trial.files_read)]
    output = Output(options.locate(options.out).absolute(), inputs, options.overwrite)
    folder, runner = StudyFolder(output, _request(options, grid), options.resume), options.open_runner(output.place)
    if options.dry_run:
        return _result(folder.earlier or _rehearsed(options, grid, preparation, runner), folder.place)

    with folder.in_use():
        datasets = datasets_for(each, preparation, folder.for_dataset)
        study = folder.earlier or _planned(options, grid, datasets, runner)
        folder.take(datasets[0].folder.readers(folder.place))
        if not folder.earlier:
            datasets = folder.begin(study, datasets)
        if study.best:
            log.info("Nothing to do: %s has ended.", options.out)
        else:
            study = _carried_out(study, options, datasets, folder, runner)
    return _result(study, folder.place)


def _carried_out(
    study: Study, options: TuneOptions, datasets: Sequence[DataSet], folder: StudyFolder, runner: Runner
) -> Study:
    def changed(study: Study) -> None:
        if options.progress:
            options.progress(_result(study, folder.place))

    with runner, ExitStack() as held:
        driver = Driver(runner, store := FoldStore(runner, folder.place, folder.claim.put))
        held.enter_context(driver.dropping_all())
        trials = Trials(study, folder, Starts(options, runner, store, held), driver, changed)
        left = [trial for trial in study.trials if trial.state in ("unfinished", "finished") and not trial.mean_of]
        if (
            not options.try_ and len(study.trials) == 1 and left
        ):  # The search depends on what is chosen for the default.
            default = trials.add(left.pop(), datasets[0])
            trials.study = _with_search(trials.study, default, options, datasets[0], runner)
            folder.save(trials.study)
            left = list(trials.study.trials[1:])
        for trial in left:
            trials.add(trial, datasets[trial.number - 1 if options.try_ else 0])
        trials.train()
        trials.try_the_mean()
        trials.conclude(runner, store)
    return trials.study


def _request(options: TuneOptions, grid: Sequence[Settings]) -> dict[str, Any]:
    """All that decides the trials, besides the data."""
    request: dict[str, Any] = {
        "--try": grid,
        "--folds": options.folds,
        "--budget": options.budget,
        "--init": options.init,
    }
    request |= {"--recipe": options.given_recipe.fields, "--preprocessing": options.preprocessing}
    return dict(as_json(request | {"setting of the recipe": options.overrides}))


def _planned(options: TuneOptions, grid: Sequence[Settings], datasets: Sequence[DataSet], runner: Runner) -> Study:
    """It refuses a bad trial, or one too many, before anything is written."""
    manifest, folds = datasets[0].manifest, options.folds or 0
    samples = manifest.samples("validation") + (manifest.samples("train") if folds else 0)
    if not samples:
        raise Error("there are no validation samples to compare trials on.\nPass --validation or --folds.")
    if folds and not task_for(manifest.inputs).takes_images:
        raise Error("--folds is for pictures, and cannot divide a text.")
    bill, trials, use = Bill(), [], DiskUse()
    checked = set[object]()
    for number, (settings, dataset) in enumerate(zip(grid, datasets, strict=True), 1):
        try:
            request, model = provisional(options, settings, dataset)
        except Error as error:
            raise Error(f"with {in_words(settings)}: {error}" if settings else str(error)) from error
        if folds and (start := (model.metadata.init, dataset.folder)) not in checked:
            folds_of(dataset, folds)
            require_unseen(request, dataset, options.locate)
            checked.add(start)
        price = bill.add(cost_of(model, dataset.manifest, folds))
        trials.append(TrialRecord(number=number, name=in_words(settings), settings=settings, multiplications=price))
        use = use.with_runs(model, 1 + folds)
    times = bill.total / trials[0].multiplications
    if options.try_ and options.budget and times > options.budget:
        raise Error(
            f"these trials would take {times:.3g} times the arithmetic of the first, which is over the --budget.\n"
            "Try fewer values, or leave out --budget."
        )
    require_disk(runner, options.locate(options.out), use, ["fewer trials"])
    if options.try_:
        _announce(trials, folds)
    elif (budget := options.budget or USUAL_BUDGET) > 1:
        log.info("The search may take %g times the arithmetic of the default run, which comes first.", budget)
    measure = ranking.measure_for(manifest)
    return Study(request=_request(options, grid), folds=folds, measure=measure, samples=samples, trials=tuple(trials))


def _with_search(study: Study, default: TrainingModel, options: TuneOptions, dataset: DataSet, runner: Runner) -> Study:
    first = study.trials[0].changed(multiplications=Bill().add(cost_of(default, dataset.manifest, study.folds)))
    others, use = searched(
        default, dataset.manifest, options, lambda settings: provisional(options, settings, dataset).model
    )
    require_disk(runner, options.locate(options.out), use, ["a smaller --budget"])
    _announce(trials := (first, *others), study.folds)
    return study.changed(trials=trials)


def _announce(trials: Sequence[TrialRecord], folds: int) -> None:
    total, first = sum(trial.multiplications for trial in trials), trials[0].multiplications
    in_folds = f" in {folds} folds" if folds else ""
    if len(trials) == 1:
        log.info("One trial%s will take about %.2g multiplications.", in_folds, total)
        return
    log.info(
        "%d trials%s will take at most %.3g times the arithmetic of the first (%.2g multiplications in all):%s",
        *(len(trials), in_folds, total / first, total),
        "".join(f"\n  {trial.number:>2}  {trial.multiplications / first:5.2f}×  {trial.name}" for trial in trials),
    )


def _rehearsed(options: TuneOptions, grid: Sequence[Settings], preparation: Preparation, runner: Runner) -> Study:
    with temporary_folder() as folder:
        each, aside = list(map(options.for_trial, grid)), Output(Local(folder))
        datasets = datasets_for(each, preparation.without_jobs(), aside.__truediv__)
        study = _planned(options, grid, datasets, runner)
        log.info("A dry run measures nothing, so the study itself may choose otherwise.")
        if options.try_:
            return study
        return _with_search(study, provisional(options, {}, datasets[0]).model, options, datasets[0], runner)


def _result(study: Study, folder: Location) -> dict[str, Any]:
    def described(trial: TrialRecord) -> dict[str, Any]:
        fields = trial.model_dump(mode="json", exclude={"curve", "loss"})
        folds = [str(folder / trial.run(fold)) for fold in range(1, study.folds + 1)]
        return fields | {"run": str(folder / trial.run()), "fold_runs": folds, "finished": trial.state == "finished"}

    return {
        "study": str(folder),
        "best": study.winner and described(study.winner),
        "trials": [described(trial) for trial in study.trials if not trial.mean_of],
        "mean": next((described(trial) for trial in study.trials if trial.mean_of), None),
        "measure": study.measure,
        "chosen_on": "validation",
        "samples": study.samples,
        "folds": study.folds,
        "out_of_fold": str(folder / OUT_OF_FOLD) if study.folds and study.best else None,
    }
