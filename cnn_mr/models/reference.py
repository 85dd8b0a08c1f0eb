"""Picks the pictures whose embeddings a checkpoint keeps, so that it can give their novelty to others.

Samples are shuffled before they are cut into shards, so the first ones stand for all, however many shards there are.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import DEFAULT_KIND, Rows
from cnn_mr.errors import Error
from cnn_mr.models import novelty
from cnn_mr.models.embeddings import as_embeddings, cut_before_head, embedding_size
from cnn_mr.models.inference import Score, outputs
from cnn_mr.models.model import AnyModel
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.tasks.task import Counts

# About this many training pictures are kept, in equal shares of the classes. More did no better.
KEPT, LEAST_OF_A_CLASS, MOST_KEPT = 256, 6, 2048
VALIDATED = 400


class Picks(NamedTuple):
    """A training sample is picked if its place in the split is before its class's `limits`, or else the only one.

    The `starts` are the place of each shard's first sample, in the training and the validation split.
    """

    limits: Sequence[int]
    training_starts: Sequence[int]
    validation_starts: Sequence[int]


def picks_for(model: AnyModel, manifest: Manifest) -> Picks | None:
    """None if it makes no embeddings."""
    if not reference_bytes(model):
        return None
    total = manifest.samples("train")
    counts = manifest.class_counts["train"] if manifest.inputs.kind == DEFAULT_KIND else [total]
    limits = [round(total * _kept(model) / len(counts) / max(1, count)) for count in counts]
    return Picks(limits, _starts(manifest, "train"), _starts(manifest, "validation"))


def reference_bytes(model: AnyModel) -> int:
    """Roughly, if there are enough pictures."""
    with suppress(Error):
        if model.task.embeds:
            return 4 * _kept(model) * min(embedding_size(model.graph), novelty.WIDEST)
    return 0


def _kept(model: AnyModel) -> int:
    classes = model.task.outputs if model.metadata.inputs.kind == DEFAULT_KIND else 1
    return min(max(KEPT, LEAST_OF_A_CLASS * classes), MOST_KEPT)


def _starts(manifest: Manifest, split: str) -> list[int]:
    return list(accumulate((shard.samples.get(split, 0) for shard in manifest.shards), initial=0))


def picked(model: AnyModel, shard: Shard, picks: Picks) -> Counts:
    """The embeddings of this shard's share, and the classes of those for training."""
    labels = shard.labels("train") if picks.limits[1:] else np.zeros(shard.samples("train"), np.int32)
    places = picks.training_starts[shard.number] + np.arange(len(labels))
    training = np.flatnonzero(places < np.array(picks.limits)[labels])
    validation = np.arange(min(shard.samples("validation"), VALIDATED - picks.validation_starts[shard.number]))
    return {
        "training": list(_embeddings(model, shard, "train", training)),
        "classes": labels[training],
        "validation": list(_embeddings(model, shard, "validation", validation)),
    }


def _embeddings(model: AnyModel, shard: Shard, split: str, rows: Rows) -> Iterator[novelty.Embeddings]:
    if not len(rows):
        return
    rest = model.for_shard(shard)
    if nodes := cut_before_head(model.graph) - len(model.graph.nodes) + len(rest.graph.nodes):
        scorer = (trunk := rest.half(nodes, 0)).scorer(len(rows))
        blocks = outputs(trunk, rest.loader(shard).images_at(split, rows, scorer.block_size), scorer)
    else:  # The shard holds what the head is given.
        blocks = iter([np.stack(shard.rows(split, rows.tolist()))])
    # Were they not finite, the driver would report that with the loss.
    yield from (novelty.narrowed(as_embeddings(model.graph, np.nan_to_num(features))) for features in blocks)


def reference_from(scores: Sequence[Score]) -> dict[str, AnyArray]:
    """Of what the shards have `picked`. It is empty if that is nothing."""
    shares = [score.counts["picked"] for score in scores if "picked" in score.counts]
    training, validation = ([block for share in shares for block in share[key]] for key in ("training", "validation"))
    if not (training and validation):
        return {}
    with np.errstate(all="ignore"):
        reference = novelty.reference_of(np.concatenate(training), np.concatenate(validation))
    return reference | {"classes": np.concatenate([share["classes"] for share in shares])}
