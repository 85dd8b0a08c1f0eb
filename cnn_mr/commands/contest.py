"""Has several models answer their common samples in one job."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from cnn_mr.commands.common_samples import ABSENT, Common, Entrant, Seat
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Rows
from cnn_mr.errors import Error
from cnn_mr.mapreduce.features import stored_features
from cnn_mr.mapreduce.jobs.comparing import Marks, Questions, marked
from cnn_mr.mapreduce.jobs.features import SPLITS
from cnn_mr.mapreduce.jobs.probe import hardware_for
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.reports.standings import Standing, parts_of, standing
from cnn_mr.training.recipe import TrainingModel

# For each split and shard of a seat, each sample's place among the wanted ones.
Places = dict[str, list[Rows]]


def contest(runner: Runner, entrants: Sequence[Entrant], common: Common, backend: str) -> list[Standing]:
    """Their figures include the `microseconds` for a sample. Equal networks are timed once."""
    models, groups = [entrant.model for entrant in entrants], common.groups
    places = [_places(seat, common) for seat in common.seats]
    datasets = list(map(_cheapest, models, common.seats, places))
    for data in datasets:
        runner.stage(data)
    hardware = hardware_for(runner, backend, max(models, key=lambda model: model.metadata.shards))
    networks = [(model.recipe.layers, model.graph.input, model.graph.output) for model in models]
    timed = list(map(networks.index, networks))
    parts = np.append(parts_of(models[0].task, groups), np.uint8(0))  # What is absent finds the last.
    questions = [
        Questions(
            entrant.model.numbers_for(seat.data.manifest, next(iter(own)), entrant.name, seat.data.folder),
            [(split, [parts[rows] for rows in shards]) for split, shards in own.items()],
            is_timed=number in timed,
        )
        for number, (entrant, seat, own) in enumerate(zip(entrants, common.seats, places, strict=True))
    ]
    marks = marked(runner, list(map(Trial, map(hardware.fitted, models), datasets)), questions)
    standings = [_standing(*each, groups) for each in zip(entrants, marks, places, strict=True)]
    for own, number in zip(standings, timed, strict=True):
        own.figures["microseconds"] = 1e6 * marks[number][0].seconds
    return standings


def _places(seat: Seat, common: Common) -> Places:
    among_wanted = np.append(np.where(common.wanted, common.wanted.cumsum() - 1, ABSENT), ABSENT)
    places = {}
    for split, rows in seat.rows.items():
        if (among_wanted[rows] != ABSENT).any():
            ends = np.cumsum([shard.samples.get(split, 0) for shard in seat.data.manifest.shards])
            places[split] = np.split(among_wanted[rows], ends[:-1])
    return places


def _cheapest(model: TrainingModel, seat: Seat, places: Places) -> DataSet:
    """Stored features spare the trunk, but have no test split."""
    run = model.checkpoint.run
    stored = run and places.keys() <= set(SPLITS) and stored_features(run, seat.data, model)
    return stored or seat.data


def _standing(entrant: Entrant, marks: Sequence[Marks], places: Places, groups: Rows) -> Standing:
    if not all(shard.is_finite for shard in marks):
        raise Error(f"the outputs of {entrant.name} are NaN or infinite.\nLeave it out, or name an earlier checkpoint.")
    order = np.concatenate(list(chain.from_iterable(zip(*places.values(), strict=True))))
    is_right = np.concatenate([shard.right for shard in marks])
    right = np.bincount(groups[order[order != ABSENT][np.flatnonzero(is_right)]], minlength=groups.max() + 1)
    return standing(entrant.model.task, [part for shard in marks for part in shard.counts], right, len(groups))
