"""What `train` leaves to the data. Each file decides one thing, and a `Choice` says what and why."""

import logging
from collections.abc import Sequence

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.augmentation import with_augmentation
from cnn_mr.commands.choosing.bands import suited_to_bands
from cnn_mr.commands.choosing.bench import Bench, Candidate
from cnn_mr.commands.choosing.layers import with_layers
from cnn_mr.commands.choosing.network import with_network
from cnn_mr.commands.choosing.view import with_size, with_view, with_whole_pictures
from cnn_mr.commands.train_options import TrainOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model, warn_of_oversights

log = logging.getLogger(__name__)


def provisional(request: Request, dataset: DataSet, options: TrainOptions) -> Candidate:
    """What is known without a job. It refuses a bad recipe."""
    request = with_whole_pictures(with_network(request, dataset, options), dataset.manifest)
    model = first_model(request := suited_to_bands(request, dataset), dataset)
    warn_of_oversights(request, model, dataset)
    return Candidate(request, model)


def measured(candidate: Candidate, bench: Bench) -> Candidate:
    for decide in with_size, with_view, with_augmentation, with_layers:
        candidate = decide(candidate, bench)
    return candidate


def announce(choices: Sequence[Choice]) -> None:
    if choices:
        log.info("Chosen for this data:%s", "".join(f"\n  {choice.in_words()}" for choice in choices))
