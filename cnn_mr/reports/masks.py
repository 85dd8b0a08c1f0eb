"""What a network for masks makes of a split: its figures, and overlays of its worst and of some typical tiles."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Labels
from cnn_mr.models.masks import ScoredTile, by_size, palette, scored_tiles
from cnn_mr.models.model import AnyModel
from cnn_mr.reports.overlays import Overlays, overlays
from cnn_mr.tasks.task import Verdict

WORST, TYPICAL = 8, 4


class Scene(NamedTuple):
    """The `verdict` has the share of its pixels that are wrong, and its commonest mistake."""

    name: str
    verdict: Verdict
    overlays: Overlays


class MaskOutcomes(NamedTuple):
    """`tiles` counts those that are scored. The `typical` ones lie evenly over the others' ranks."""

    split: str
    tiles: int
    figures: dict[str, Any]
    worst: list[Scene]
    typical: list[Scene]


def mask_outcomes_on(
    model: AnyModel, dataset: DataSet, names: list[str], split: str, numbers: Labels, seen: NDArray[np.bool_] | None
) -> MaskOutcomes:
    """It takes what `outcomes_on` does. It holds one tile at a time, and so scores those that it shows again."""
    task, readout, shares = model.task, model.readout(), np.full(len(names), np.nan)

    def scored(rows: Iterable[int]) -> Iterator[tuple[int, ScoredTile, Verdict]]:
        start, wanted = 0, np.fromiter(rows, np.intp)
        for shard in dataset.holding(split):
            own = wanted[(start <= wanted) & (wanted < start + shard.samples(split))] - start
            for tile in scored_tiles(model, shard, split, by_size(model, shard, split, own.tolist()), numbers):
                [verdict] = task.verdicts(*_block(tile), readout)
                yield start + tile.row, tile, verdict
            start += shard.samples(split)

    def noted() -> Iterator[tuple[Labels, NDArray[Any]]]:
        for row, tile, verdict in scored(range(len(names)) if seen is None else np.flatnonzero(~seen)):
            shares[row] = verdict.severity
            yield _block(tile)

    figures = task.figures([task.count(noted(), readout)])
    ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(~np.isnan(shares))]
    worst = ranked[: min(WORST, -(-len(ranked) // 2))]
    others = ranked[len(worst := worst[shares[worst] > 0]) :]
    count, colours = min(TYPICAL, len(others)), palette(model.metadata.inputs)
    typical = others[(2 * np.arange(count) + 1) * len(others) // max(1, 2 * count)]
    scenes = {
        row: Scene(names[row], verdict, overlays(tile.planes[:, *tile.core.slices], tile.classes, classes, colours))
        for row, (_, tile, _, [classes], _), verdict in scored([*worst, *typical])
    }
    return MaskOutcomes(split, len(ranked), figures, *([scenes[row] for row in rows] for rows in (worst, typical)))


def _block(tile: ScoredTile) -> tuple[Labels, NDArray[Any]]:
    """The task takes classes in the place of scores."""
    return tile.truth, tile.classes
