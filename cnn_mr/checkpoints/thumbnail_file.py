"""A run's thumbnails of what it has seen. Pictures can be made out in them, so no checkpoint carries them."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from cnn_mr.checkpoints.checkpoint import Seen
from cnn_mr.datasets import identities
from cnn_mr.errors import Error
from cnn_mr.storage import Location

SEEN = "seen.h5"


def write(seen: Seen, path: Path) -> None:
    arrays = ((name, np.asarray(array)) for name, array in seen._asdict().items() if name != "identities")
    identities.write(path, ((name, array) for name, array in arrays if len(array)), _fingerprint(seen))


def completed(seen: Seen, run: Location) -> Seen | None:
    """None unless the run has the file, whole and for these very identities."""
    with suppress(Error):
        if (place := run / SEEN).kind() == "file":
            with identities.opened(place.read(), _fingerprint(seen), place) as file:
                return seen._replace(**{name: np.asarray(file[name]) for name in file})
    return None


def _fingerprint(seen: Seen) -> str:
    return identities.digest_of_bytes(np.asarray(seen.identities).tobytes()).hex()
