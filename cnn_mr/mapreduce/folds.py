"""Keeps a study's folds: their data sets, and their share of each trunk's features."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from cnn_mr.checkpoints.study import FOLDS
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.folds import SPLITS, Fold, folds_of
from cnn_mr.datasets.identities import IDENTITIES
from cnn_mr.datasets.manifest import shard_name
from cnn_mr.errors import Error
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.jobs.folding import FoldShard, folded
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial
from cnn_mr.storage import Location
from cnn_mr.storage.location import Content


class FoldStore(FeatureStore):
    """A fold's features are cut from those of the whole data set, and never computed."""

    def __init__(self, runner: Runner, folder: Location, put: Callable[[Mapping[str, Content]], None]) -> None:
        super().__init__(runner, folder, put)
        self._folds: dict[Location, Fold] = {}

    def fold_of(self, dataset: DataSet) -> Fold:
        return self._folds[dataset.folder]

    def divided(self, whole: DataSet, count: int) -> list[DataSet]:
        """Its folds, which one job writes unless they are there."""
        folds = folds_of(whole, count) if count else []
        names = [f"{FOLDS}/{whole.manifest.fingerprint[:16]}-{fold.number + 1}" for fold in folds]
        self._folds |= {self._folder / name: fold for name, fold in zip(names, folds, strict=True)}
        with suppress(Error):
            return [DataSet.open(self._folder / name) for name in names]
        with self._runner.depot.folder("folds") as folder:
            shards = folded(self._runner, [(whole, fold) for fold in folds], folder)
            return list(map(self._committed, names, folds, shards))

    def _computed(self, trials: Sequence[Trial], folder: Location) -> list[Sequence[ShardAddress]]:
        folds = [self._folds.get(trial.dataset.folder) for trial in trials]
        if not any(folds):
            return super()._computed(trials, folder)
        wholes = self.of(self._runner, [Trial(model, self.fold_of(data).whole) for model, data in trials])
        shards = folded(self._runner, list(zip(wholes, filter(None, folds), strict=True)), folder)
        return [[shard.address for shard in fold] for fold in shards]

    def _in_turns(self, trials: Mapping[str, Trial]) -> list[Mapping[str, Trial]]:
        folds = {name: trial for name, trial in trials.items() if trial.dataset.folder in self._folds}
        return [{name: trial for name, trial in trials.items() if name not in folds}, folds]

    def _committed(self, name: str, fold: Fold, shards: Sequence[FoldShard]) -> DataSet:
        counts = np.sum([shard.counts for shard in shards], axis=0).tolist()
        manifest = fold.whole.manifest.changed(
            class_counts=dict(zip(SPLITS, map(tuple, counts), strict=True)),
            shards=tuple(shard.address.entry for shard in shards),
            named=False,
            names_sha256=None,
            splitting=None,
            left_out=0,
            pictures={},
        )
        files: dict[str, Content] = {shard_name(address.number): address.place for address, _ in shards}
        files[IDENTITIES] = partial(fold.write_identities, fingerprint=manifest.fingerprint)
        self._put({f"{name}/{file}": content for file, content in {**files, MANIFEST: manifest.encode()}.items()})
        return DataSet(self._folder / name, manifest)
