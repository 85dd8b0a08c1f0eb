"""How unlike the training pictures a picture is: its embedding's distance from their nearest (Sun et al. 2022).

Directions are compared twice, as seen from the origin and from the training pictures' mean, and the larger distance
counts. The first is the better at other subjects altogether, and the second at classes that lie near the known ones.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends import blas
from cnn_mr.storage.arrays import AnyArray

NEIGHBOURS = 3
# This share of the validation pictures has a novelty of at most 1.
USUAL = 0.95
# A wider embedding has its neighbouring values added up.
WIDEST = 2048
# Directions are whole numbers of this length, whose products float32 holds exactly. So BLAS may add in any order.
_LENGTH = 2**11
# The products of this many pictures fit the cache.
_AT_ONCE = 256

Embeddings = NDArray[np.float32]


def narrowed(embeddings: Embeddings) -> Embeddings:
    count, size = embeddings.shape
    if size <= WIDEST:
        return embeddings
    run = -(-size // WIDEST)
    runs = np.pad(embeddings, [(0, 0), (0, -size % run)]).reshape(count, -1, run)
    return np.cumsum(runs, axis=2)[..., -1]


def reference_of(training: Embeddings, validation: Embeddings) -> dict[str, AnyArray]:
    """What a checkpoint keeps: some training pictures' `embeddings`, and the `units` of the two distances."""
    distances = Novelty({"embeddings": training, "units": np.ones(2)}).distances(validation)
    units = np.maximum(np.quantile(distances, USUAL, axis=1, method="higher"), 1 / _LENGTH)
    larger = np.quantile((distances / units[:, None]).max(axis=0), USUAL, method="higher")
    return {"embeddings": training, "units": units * max(1.0, larger)}


class Novelty:
    def __init__(self, reference: Mapping[str, AnyArray]) -> None:
        known, self._units = np.asarray(reference["embeddings"]), np.asarray(reference["units"])
        mean = np.cumsum(known, axis=0, dtype=np.float64)[-1] / len(known)
        self._views = [_View(known, np.zeros_like(known[0])), _View(known, mean.astype(np.float32))]

    def of(self, embeddings: Embeddings) -> NDArray[np.float32]:
        return np.asarray((self.distances(narrowed(embeddings)) / self._units[:, None]).max(axis=0), np.float32)

    def distances(self, embeddings: Embeddings) -> NDArray[np.float64]:
        """A row for each viewpoint."""
        parts = [embeddings[start : start + _AT_ONCE] for start in range(0, len(embeddings), _AT_ONCE)]
        with blas.one_thread:  # Its idle threads would take the cores from the network's.
            return np.array([np.concatenate(list(map(view.distances, parts))) for view in self._views])


class _View:
    """The known embeddings, as directions from one viewpoint."""

    def __init__(self, known: Embeddings, viewpoint: Embeddings) -> None:
        self._viewpoint = viewpoint
        self._known = self._directions(known)
        self._half_squares = _squares(self._known) / 2

    def distances(self, embeddings: Embeddings) -> NDArray[np.float64]:
        """The root mean square of those to the nearest."""
        ours, rows = self._directions(embeddings), np.arange(len(embeddings))
        closeness = ours @ self._known.T
        closeness -= self._half_squares
        count, total = min(NEIGHBOURS, len(self._known)), np.zeros(len(ours))
        for _ in range(count):  # For so few, this is quicker than partitioning.
            nearest = closeness.argmax(axis=1)
            total += closeness[rows, nearest]
            closeness[rows, nearest] = -np.inf
        return np.asarray(np.sqrt(_squares(ours) - 2 * total / count) / _LENGTH)

    def _directions(self, embeddings: Embeddings) -> Embeddings:
        vectors = embeddings - self._viewpoint
        # Rounding to float32 hides the order of the sum, which may depend on the processor.
        lengths = np.sqrt(_squares(vectors.astype(np.float64))).astype(np.float32)
        return np.asarray(np.rint(vectors * (_LENGTH / np.maximum(lengths, 1e-30))[:, None]))


def _squares(rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
