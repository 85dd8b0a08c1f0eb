"""What `train` leaves to the data. Each file decides one thing, and a `Choice` says what and why."""

import logging
from collections.abc import Sequence

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.augmentation import with_augmentation
from cnn_mr.commands.choosing.bench import Bench, Candidate
from cnn_mr.commands.choosing.view import with_size, with_view

log = logging.getLogger(__name__)


def measured(candidate: Candidate, bench: Bench) -> Candidate:
    """With the choices that a sample of the training pictures decides."""
    for decide in with_size, with_view, with_augmentation:
        candidate = decide(candidate, bench)
    return candidate


def announce(choices: Sequence[Choice]) -> None:
    if choices:
        log.info("Chosen for this data:%s", "".join(f"\n  {choice.in_words()}" for choice in choices))
