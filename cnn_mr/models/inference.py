"""Forward passes: a model's scores on a split, its outputs for images, and what each of its nodes makes of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.numpy import NumpyBackend
from cnn_mr.datasets import stream
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.errors import Error
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.wiring import Node
from cnn_mr.models.masks import by_size, scored_tiles
from cnn_mr.models.model import AnyModel
from cnn_mr.runtime.engine import write_for_one_batch
from cnn_mr.runtime.executor import Executor, Tally
from cnn_mr.runtime.host_calls import bind
from cnn_mr.tasks.calibration import best_temperature
from cnn_mr.tasks.confusion import macro_recall
from cnn_mr.tasks.shifts import has_rare
from cnn_mr.tasks.task import Counts, HeldOut, Scores


class Score(NamedTuple):
    """Of one shard. `loss` is a sum over the `samples`, which are those with a label to be scored by."""

    shard: int
    samples: int
    loss: float
    counts: Counts


def score(
    model: AnyModel,
    shard: Shard,
    split: str,
    classes: Labels | None = None,
    beam: int = 1,
    advance: Callable[[int], None] = lambda _: None,
    wanted: NDArray[np.bool_] | None = None,
) -> Score:
    """`classes` gives the network's number for each of the shard's labels, if they differ. `advance` counts samples.

    It scores the `wanted` rows, or all.
    """
    total = Tally()

    def counted() -> Iterator[tuple[Labels, Scores]]:
        nonlocal total
        for labels, scores, tally in _scored_blocks(model, shard, split, classes, wanted, labelled=True):
            total = total.plus(tally)
            advance(len(labels))
            yield labels, scores

    with np.errstate(all="ignore"):  # The driver reports overflow.
        counts = model.task.count(counted(), model.readout(beam=beam))
    return Score(shard.number, total.samples - counts.get("unscored", 0), total.loss, counts)


def scored(model: AnyModel, shard: Shard, split: str, most: int, numbers: Labels | None = None) -> Iterator[HeldOut]:
    """The targets and outputs of its first `most` samples. `numbers` are the network's for the shard's classes."""
    return scored_where(model, shard, split, np.ones(min(most, shard.samples(split)), bool), numbers)


def scored_where(
    model: AnyModel, shard: Shard, split: str, wanted: NDArray[np.bool_], numbers: Labels | None = None
) -> Iterator[HeldOut]:
    """Those of the `wanted` samples, which may end before the shard does."""
    return (HeldOut(*result[:2]) for result in _scored_blocks(model, shard, split, numbers, wanted, labelled=False))


def _scored_blocks(
    model: AnyModel, shard: Shard, split: str, numbers: Labels | None, wanted: NDArray[np.bool_] | None, labelled: bool
) -> Iterator[tuple[Labels, NDArray[Any], Tally]]:
    """Tiles come one by one. For a sum of `labelled` ones any order will do."""
    if shard.entry.holds == "tiles":
        rows: Sequence[int] = range(shard.samples(split)) if wanted is None else np.flatnonzero(wanted).tolist()
        rows = by_size(model, shard, split, rows) if labelled else rows
        return ((tile.truth, tile.classes, tile.tally) for tile in scored_tiles(model, shard, split, rows, numbers))
    model = model.for_shard(shard)
    executor = model.scorer(shard.samples(split) if wanted is None else len(wanted))
    return executor.score(model.values, _blocks(model, shard, split, executor.block_size, numbers, wanted), labelled)


def _blocks(
    model: AnyModel, shard: Shard, split: str, size: int, numbers: Labels | None, wanted: NDArray[np.bool_] | None
) -> Iterator[stream.Block]:
    blocks = model.loader(shard).in_order(split, size)
    if wanted is not None:
        pairs = zip((wanted[start:][:size] for start in range(0, len(wanted), size)), blocks, strict=False)
        blocks = (block.head(len(rows)).only(rows) for rows, block in pairs if rows.any())
    if numbers is not None:
        blocks = (block._replace(labels=model.task.renumbered(block.labels, numbers)) for block in blocks)
    return batched(model, blocks)


def for_validation(score: Score) -> Score:
    """With only the counts that every iteration needs."""
    keys = "correct", "costs", "recalls", "pixels"
    return score._replace(counts={key: score.counts[key] for key in keys if key in score.counts})


def temperature_for(model: AnyModel, scores: Sequence[Score]) -> float | None:
    """None if its answers are not calibrated."""
    if not (model.metadata.temperature and model.recipe.loss.takes_logits and "costs" in scores[0].counts):
        return None
    return best_temperature((shard.counts["costs"] for shard in scores), sum(shard.samples for shard in scores))


def calibrated_loss(model: AnyModel, scores: Sequence[Score]) -> float | None:
    """It is rounded, since the last bits of NumPy's exponentials depend on the processor."""
    if not (model.recipe.loss.takes_logits and "costs" in scores[0].counts):
        return None
    costs = np.sum([shard.counts["costs"][0] for shard in scores], axis=0)
    return float(f"{costs.min() / sum(shard.samples for shard in scores):.4g}")


def batched(model: AnyModel, blocks: Iterable[stream.Block]) -> Iterator[stream.Block]:
    return (model.task.batched(block, model.graph.output.width) for block in blocks)


def require_scored(samples: int, split: str) -> None:
    if not samples:
        raise Error(f"every tag of the model is unknown in the split `{split}`, so there is nothing to score.")


def loss_and_accuracy(scores: Sequence[Score]) -> tuple[float, float | None]:
    """Quantities have no accuracy."""
    total, correct = Tally(), 0.0
    for shard in scores:  # `sum` has added floats in another way since Python 3.12.
        total, correct = total.plus(Tally(shard.samples, shard.loss)), correct + shard.counts.get("correct", 0)
    return total.loss / total.samples, correct / total.samples if "correct" in scores[0].counts else None


def found_and_samples(scores: Sequence[Score]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of each class, if the task has classes."""
    found, samples = np.sum([shard.counts.get("recalls", [[], []]) for shard in scores], axis=0).tolist()
    return tuple(found), tuple(samples)


def rare_macro_recall(scores: Sequence[Score], manifest: Manifest) -> float | None:
    """None unless some class is rare."""
    found, samples = found_and_samples(scores)
    return macro_recall(found, samples) if samples and has_rare(manifest.class_counts["train"]) else None


def outputs(model: AnyModel, images: Iterable[Images], scorer: Executor) -> Iterator[Scores]:
    """The last node's, a block at a time."""
    blocks = stream.unlabelled(images, scorer.block_size)
    return (scores for _, scores, _ in scorer.score(model.values, blocks, labelled=False))


def finite(scores: Scores) -> Scores:
    if not np.isfinite(scores).all():
        raise Error("the network's outputs are NaN or infinite.\nUse an earlier checkpoint.")
    return scores


def node_outputs(model: AnyModel, images: Images) -> Iterator[tuple[Node, NDArray[np.float32]]]:
    """Every node and its feature maps for a few images, up to the first whose code is not at hand."""
    backend, inputs, code = NumpyBackend(), model.metadata.inputs, model.checkpoint.code
    plan = Plan(model.graph, model.recipe.loss, len(images), steps=1)
    write_for_one_batch(backend, plan, model.values)
    given = {plan.pixels: images, plan.order: range(len(images)), plan.scale: inputs.scale, plan.offset: inputs.offset}
    for vector, values in given.items():
        backend.write(vector, np.asarray(values))
    for lowered in plan.lowered(Goal.PREDICT):
        if not all(module in code for module in lowered.node.op.user_modules()):
            return
        bind(backend, lowered.forward, 1, code)(1)
        yield lowered.node, backend.read_tensor(lowered.y)
