"""`compare`: runs in one table."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from cnn_mr.checkpoints.run import DATASET, open_checkpoint
from cnn_mr.checkpoints.seen import trained_on
from cnn_mr.checkpoints.study import Study, TrialRecord, study_at, winner_or_itself
from cnn_mr.commands import command, conventions, scored
from cnn_mr.commands.common_samples import Common, Entrant, common_samples, training_samples
from cnn_mr.commands.contest import contest
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.options import ComputingOptions, Source
from cnn_mr.commands.scored import ScoringOptions
from cnn_mr.commands.sources import Given, called
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import MASKS, TAGS, VALUES
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.options import Addresses, Argument, Flag, Text
from cnn_mr.reports import settings, standings
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.text import first_few
from cnn_mr.training.expectations import as_told, expectation_of
from cnn_mr.training.head import reuses_features
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

# By their names, the runs that are trials.
Trials = Mapping[str, tuple[Study, TrialRecord]]


class CompareOptions(ComputingOptions, ScoringOptions):
    runs: Annotated[
        Addresses, Argument("Any models. A study means its winner, or if it is alone, its trials.", "RUN|STUDY...")
    ]
    dataset: Annotated[
        Source | None, Flag("What to score, as for `evaluate`. Default: the runs' own data sets.", "DATASET|SOURCE")
    ] = None
    split: Annotated[
        Text | None, Flag("Default: a test split that the runs share, or else validation.", "train|validation|test")
    ] = None


@command
def compare(options: CompareOptions) -> dict[str, Any]:
    """Put runs in one table, and say which differences are beyond chance.

    All are scored on the same samples, which none was trained on. The trials of a study that is given alone are scored
    on its validation split, unless `dataset` or `split` says otherwise.
    """
    if not (names := list(dict.fromkeys(options.runs))):
        raise Error("there is nothing to compare.\nName some runs, or a study.")
    if len(names) == 1 and (study := study_at(options.locate(names[0]))):
        return _of_trials(names[0], study, options)
    entrants = [_entrant(name, options) for name in names]
    studies = {name: study for name in names if (study := study_at(options.locate(name)))}
    trials = {name: (study, study.winner) for name, study in studies.items() if study.winner}
    return _compared(entrants, trials, ["test", "validation"], options)


def _of_trials(name: str, study: Study, options: CompareOptions) -> dict[str, Any]:
    """Test figures for every trial would invite choosing by them."""
    trials = {
        f"{name.rstrip('/')}/{trial.run()}": (study, trial) for trial in study.trials if trial.state == "finished"
    }
    entrants = [_entrant(run, options) for run in trials]
    compared = _compared(entrants, trials, ["validation"], options) if entrants else {"runs": [], "pairs": []}
    return compared | {"study": study.fields()}


def _entrant(name: str, options: CompareOptions) -> Entrant:
    run = winner_or_itself(options.locate(name))
    model = open_to_use(name, options.storage, options.code)
    if expectation_of(model):  # The others know their own.
        model = as_told(model, options.preprocessing, name)
    model = model.with_code(read_modules(options.code), name, with_loss=False).for_inference()
    model = model.with_levels(options.levels(model.metadata.inputs.levels))
    if model.metadata.fingerprint and not model.metadata.stopped:  # It may mean a checkpoint before its end.
        latest = open_checkpoint(run).metadata
        model = model.amended(stopped=latest.stopped, history=latest.history)
    # A run or a study that was moved has taken its data set along.
    near = (str(folder / DATASET) for folder in (run, run.parent.parent))
    return Entrant(name, model, trained_on(model.metadata, options.locate, *near))


def _compared(
    entrants: Sequence[Entrant], trials: Trials, splits: Sequence[str], options: CompareOptions
) -> dict[str, Any]:
    winners = [name for name, (study, trial) in trials.items() if trial is study.winner and len(study.trials) > 1]
    _require_one_task(entrants, options.dataset is not None)
    if not any(expectation_of(entrant.model) for entrant in entrants):
        as_told(entrants[0].model, options.preprocessing, entrants[0].name)  # It refuses what would have no effect.
    with options.open_runner() as runner, Workspace(RemoteLister(runner)) as workspace:
        if options.dataset is None:
            seated, common = entrants, _held_out(entrants, splits, options)
        else:
            seated, common = _given(options.dataset, entrants, options, runner, workspace)
        found = contest(runner, seated, common, options.backend)
        chosen = [name for name, _, own in entrants if name in winners and _took_part(common, own)]
    task, names = entrants[0].model.task, [entrant.name for entrant in entrants]
    datasets = {data.manifest.fingerprint: data for _, _, data in entrants if data}
    trained = {fingerprint: training_samples(data) for fingerprint, data in datasets.items()}
    differing = settings.differences([entrant.model for entrant in entrants], trained)
    if means := {name: trial.name for name, (_, trial) in trials.items() if trial.mean_of}:
        differing = [own | {"averaged": means.get(name)} for name, own in zip(names, differing, strict=True)]
    runs = [
        {"run": name, "settings": own, **standing.figures, "chosen_on_these": name in chosen, **_described(model)}
        for (name, model, _), own, standing in zip(entrants, differing, found, strict=True)
    ]
    metric = standings.metrics_of(task, task.compared_by)[0]
    return {
        "kind": task.inputs.kind,
        "dataset": str(common.data.folder) if options.dataset is None else called(options.dataset),
        "split": common.split,
        "samples": found[0].samples,
        "groups": min(found[0].samples, int(common.groups.max()) + 1),
        "seen": int(common.seen.sum()),
        "lacking": int((~common.seen & ~common.wanted).sum()),
        "compared_by": metric.key,
        "best": (min if metric.is_error else max)(runs, key=lambda run: run[metric.key])["run"],
        "runs": runs,
        "pairs": standings.pairs(names, found, metric.key),
    }


def _require_one_task(entrants: Sequence[Entrant], has_labels: bool) -> None:
    """With labels that the user gives, a single target needs no matching name."""
    first, ours = entrants[0].name, entrants[0].model.task
    for name, model, _ in entrants[1:]:
        if (theirs := model.task).inputs.kind != ours.inputs.kind:
            raise Error(f"{first} is for {ours.subject}, but {name} for {theirs.subject}.\nCompare runs of one task.")
        is_single = ours.inputs.kind == VALUES and ours.outputs == theirs.outputs == 1
        odd = sorted({*ours.inputs.classes} ^ {*theirs.inputs.classes})
        if odd and ours.inputs.kind in (TAGS, VALUES, MASKS) and not (is_single and has_labels):
            raise Error(
                f"only one of {first} and {name} has the {ours.label_noun} `{odd[0]}`, so their figures mean "
                "different things.\nUse `evaluate` on each."
            )


def _held_out(entrants: Sequence[Entrant], splits: Sequence[str], options: CompareOptions) -> Common:
    """From the runs' own data sets."""
    advice, names = "Name labelled samples with --dataset.", first_few([entrant.name for entrant in entrants])
    if foreign := [name for name, model, _ in entrants if not model.metadata.fingerprint]:
        raise Error(f"{foreign[0]} belongs to no run, and has no data set.\n{advice}")
    if not (datasets := [data for _, _, data in entrants if data]):
        raise Error(f"the data set of {entrants[0].name} is gone, or has changed.\n{advice}")
    if options.split:
        present = dict.fromkeys(split for data in datasets for split in data.manifest.class_counts)
        splits = [choose_split(present, options.split, f"the data of {names}")]
    if not (common := common_samples(entrants, splits, options)):
        gone = "".join(f" The data set of {name} is gone." for name, _, data in entrants if not data)
        raise Error(f"no labelled {' or '.join(splits)} samples are held out by all of {names}.{gone}\n{advice}")
    for (name, model, _), seat in zip(entrants, common.seats, strict=True):
        if seat.data.manifest.fingerprint != model.metadata.fingerprint:
            log.info(
                "%s is scored on %s, since it has no data set with these pictures and labels.", name, seat.data.folder
            )
    return common


def _given(
    given: Given, entrants: Sequence[Entrant], options: CompareOptions, runner: Runner, workspace: Workspace
) -> tuple[list[Entrant], Common]:
    """A source is decoded once for all models that take it in one form."""
    forms, seated = dict[object, scored.Read](), []
    for name, model, _ in entrants:
        inputs = model.metadata.inputs
        if (form := (Target.of(inputs), frozenset(inputs.classes), conventions.is_open(model))) not in forms:
            forms[form] = scored.read(given, options.split, model, options, runner, workspace, named=True)
        read = forms[form]
        seated.append(Entrant(name, fitted := read.fitted(model, name), read.data))
        fitted.task.check_labels(fitted.graph, read.data.manifest, read.shown)
    if not (common := common_samples(seated, [read.split], options)):
        raise Error(
            f"{called(given)} has no samples that all these models can take, and that none was trained on.\n"
            "Give it new ones, or pass --split train to score training samples."
        )
    return seated, common


def _took_part(common: Common, study_data: DataSet | None) -> bool:
    """Whether some of the samples have helped to choose a study's winner, or may have. Folds use the training split."""
    return common.has_any_of(study_data, ["train", "validation"]) if study_data else common.split != "test"


def _described(model: TrainingModel) -> dict[str, Any]:
    """A job's time would include the cluster's overhead, and that of all the trials that shared it."""
    metadata = model.metadata
    samples = max((record.samples for record in metadata.history), default=0)
    return {
        "iteration": metadata.iteration,
        "finished": bool(metadata.stopped) or not metadata.fingerprint,
        "parameters": model.graph.size,
        "multiplications": model.plan().multiplications // model.recipe.batch,
        "training_seconds": sum(sum(record.mapper_seconds) for record in metadata.history) or None,
        "from_features": bool(samples) and reuses_features(model, samples),
    }
