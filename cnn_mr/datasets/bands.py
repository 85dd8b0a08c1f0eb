"""Settles how many bands a source's pictures have. One picture alone may not tell its last band from transparency."""

from collections import Counter
from collections.abc import Callable

from cnn_mr.errors import Error

# If fewer of the pictures seem to have a further band, those only have an unusual transparency.
LEAST_SHARE = 0.1


class BandCounts:
    """Of pictures as each was read alone. `transparent` counts those whose last band was taken for transparency."""

    def __init__(self) -> None:
        self._counts, self._first_with = Counter[int](), dict[int, str]()
        self.transparent = 0

    def add(self, bands: int, pictures: int, origin: Callable[[], str]) -> None:
        """Grey and colour go together, and perhaps with one number of bands that may include alpha."""
        if bands not in self._first_with:
            self._first_with[bands] = origin()
            odd = self._first_with.keys() - {1, 3}
            if len(self._first_with) > 1 and not (odd <= {2} or odd <= {4}):
                raise self._mixed(bands, "Choose those that all have with --bands")
        self._counts[bands] += pictures

    def agreed(self) -> int | None:
        """The number of channels to read all pictures with, if they disagree about a last band."""
        if len(self._counts) == 1 or not (odd := self._counts.keys() - {1, 3}):
            return None
        [bands], total = odd, self._counts.total()
        if self._counts[bands] < LEAST_SHARE * total:
            return 3 if max(self._counts) >= 3 else 1
        if self._counts[bands] + self.transparent == total:
            return bands
        first = ",".join(map(str, range(1, bands)))
        raise self._mixed(
            bands, f"To leave the last out, pass --bands {first}. If it is transparency, `prepare` with --channels 3"
        )

    def _mixed(self, bands: int, remedy: str) -> Error:
        other = next(count for count in self._first_with if count != bands)
        return Error(
            f"{self._first_with[bands]} has {bands} channels, but {self._first_with[other]} has {other}.\n{remedy}."
        )
