"""The two ways from a table of samples to a spool and its labels: pictures whole, or in tiles with their masks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cnn_mr.datasets.labels import MASKS, StoredLabels, Targets
from cnn_mr.datasets.manifest import Holding, Inputs
from cnn_mr.datasets.masks.classes import Told
from cnn_mr.datasets.masks.regions import Legend
from cnn_mr.datasets.masks.spool import TileSpool, strata_of
from cnn_mr.datasets.masks.stored import CLASS
from cnn_mr.datasets.masks.tiling import Tiling
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Decoding
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.cutting import tiled
from cnn_mr.mapreduce.jobs.decoding import spooled
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.progress import Meter, Progress
from cnn_mr.tasks import task_class


@dataclass(frozen=True)
class Labelling:
    """A sample is a picture, and its task stores its label."""

    samples: Samples
    origin: str

    @property
    def holds(self) -> Holding | None:
        """If the labels leave no choice."""
        return None

    def spooled(self, runner: Runner, how: Decoding, progress: Progress | None) -> Spool:
        return spooled(runner, self.samples, how, progress)

    def strata(self, spool: Spool) -> Labels:
        """It refuses labels that nothing can be learnt from."""
        return task_class(self.samples.targets.kind).strata(spool.samples.targets, self.origin)

    def stored(self, spool: Spool, training: Rows) -> StoredLabels:
        return task_class(self.samples.targets.kind).stored(spool.samples.targets, training)

    def truths(self, spool: Spool, inputs: Inputs) -> Targets:
        """By which copies agree or conflict."""
        return spool.samples.targets


@dataclass(frozen=True)
class _ByTiles(Labelling):
    """Pictures keep their own scale, whatever a network's input is."""

    tiling: Tiling

    @property
    def holds(self) -> Holding:
        return "tiles"

    def spooled(self, runner: Runner, how: Decoding, progress: Progress | None) -> Spool:
        how = how._replace(target=how.target._replace(size=None, resizing=None), holds=self.holds)
        progress = progress.of("tiles") if isinstance(progress, Meter) else progress
        return spooled(runner, self.samples, how, progress, partial(TileSpool, self.tiling))

    def strata(self, spool: Spool) -> Labels:
        labels, names = self.stored(spool, spool.rows["train"])[:2]
        if len(shown := np.unique(labels[..., CLASS][labels[..., CLASS] >= 0])) < 2:
            raise Error(
                f"the masks of {self.origin} have only one class, `{names[shown[0]]}`.\n"
                "Give masks that mark at least two, of which one may be the background."
            )
        return strata_of(labels[..., CLASS], ~spool.samples.are_in("test"))

    def stored(self, spool: Spool, training: Rows) -> StoredLabels:
        return StoredLabels(self.tiling.labels[spool.given_rows], self.tiling.classes.names)

    def truths(self, spool: Spool, inputs: Inputs) -> Targets:
        return inputs.targets_of(self.tiling.labels[spool.given_rows])


def labelling_of(
    samples: Samples, origin: str, runner: Runner, target: Target, options: ReadingOptions, model: Inputs | None = None
) -> Labelling:
    """Masks are read as they were for the `model`, or for the data set that the samples come from."""
    if samples.targets.kind != MASKS:
        return Labelling(samples, origin)
    model = model or (samples.prepared.inputs if samples.prepared else None)
    legend = samples.targets.legend or Legend()
    told = Told(origin, legend, options.ignore_label, model if model and model.kind == MASKS else None)
    tiling = tiled(runner, samples, target, told, options.skip_bad)
    return _ByTiles(tiling.samples, origin, tiling)
