"""What `train` leaves to the data. Each file decides one thing, and a `Choice` says what and why."""

import logging
from collections.abc import Sequence

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.augmentation import with_augmentation
from cnn_mr.commands.choosing.bench import Bench, Candidate
from cnn_mr.commands.choosing.layers import with_layers
from cnn_mr.commands.choosing.view import with_size, with_view
from cnn_mr.mapreduce.shards import ShardAddress
from cnn_mr.storage import Location
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


def measured(candidate: Candidate, bench: Bench, folder: Location) -> tuple[TrainingModel, Sequence[ShardAddress]]:
    """The first model, and any features of its trunk that were computed on the way, which lie in `folder`."""
    for decide in with_size, with_view, with_augmentation:
        candidate = decide(candidate, bench)
    candidate, features = with_layers(candidate, bench, folder)
    return candidate.model, features


def announce(choices: Sequence[Choice]) -> None:
    if choices:
        log.info("Chosen for this data:%s", "".join(f"\n  {choice.in_words()}" for choice in choices))
