"""The data set of each trial, which is the one that `train` would use with its settings."""

from collections.abc import Callable, Sequence

from cnn_mr.checkpoints.run import DATASET
from cnn_mr.commands import sources
from cnn_mr.commands.prepare import Preparation
from cnn_mr.commands.train_data import describe
from cnn_mr.commands.train_options import TrainOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.storage.outputs import Output, Taken


def datasets_for(trials: Sequence[TrainOptions], common: Preparation, place: Callable[[str], Output]) -> list[DataSet]:
    """Only other shards need another, or small pictures that are stretched to another size."""
    given = sources.as_dataset(common.given[0], common.options) if len(common.given) == 1 else None
    if given:
        common.options.reading.require_fitting(given.manifest.inputs, given.folder)
    made, datasets, is_stretched = dict[object, DataSet](), [], not given
    for trial in trials:
        preparation = common.changed(size=trial.size, shards=trial.shards)
        if given and not preparation.would_change(given.manifest):
            datasets.append(given)
            continue
        if not (dataset := made.get((trial.size if is_stretched else None, trial.shards))):
            preparation = preparation.of_a_dataset(given.manifest) if given else preparation
            dataset = _prepared(preparation, place(DATASET + f"-{len(made) + 1}" * bool(made)))
            is_stretched = is_stretched and dataset.manifest.holds == "pixels"
            made[trial.size if is_stretched else None, trial.shards] = dataset
        datasets.append(dataset)
    return datasets


def _prepared(preparation: Preparation, output: Output) -> DataSet:
    is_new = output.overwrite
    try:
        dataset, found = preparation.into(output)
    except Taken as error:
        raise Error(
            f"{output.place.parent} was started on other samples than this source and these options give.\n"
            f"To go on with its own, give {output.place} in place of the source. Or choose another --out."
        ) from error
    if is_new:
        describe(dataset, found or {}, output.place.parent)
    return dataset
