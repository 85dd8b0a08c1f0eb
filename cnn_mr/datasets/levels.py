"""Which of a picture's bands a network is given, and which of their values become black and white."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from cnn_mr.descriptions import Count, Description
from cnn_mr.errors import Error

MAX_BANDS = 32
# What pictures commonly run up to: floats, bytes in a wider type, and 16 bits.
USUAL_TOPS = (1, 255, 65535)

Range = tuple[tuple[float, float], ...]


class Levels(Description):
    """`bands` count from 1, and none means all. `range` has the low and the high value of all those, or of each.

    A range that comes from the `format` is what the numbers can hold, as with --bits, and pictures in another format
    keep their own. Any other range clips. Pictures of 8 bits are taken as they are, unless the `user` gives a range
    within theirs. Without a range, `prepare` measures one, and a model takes each picture's format.
    """

    range: Range = ()
    bands: tuple[Count, ...] = ()
    basis: Literal["measurement", "format", "user"] = "measurement"

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if any(low >= high for low, high in self.range):
            raise ValueError("a range should rise")
        return self

    @classmethod
    def up_to(cls, top: int) -> Self:
        return cls(range=((0, top),), basis="format")

    @property
    def is_open(self) -> bool:
        """Whether the range has yet to be measured."""
        return not self.range and self.basis == "measurement"

    @property
    def top(self) -> int | None:
        """Of a format."""
        return int(self.range[0][1]) if self.range and self.basis == "format" else None

    @property
    def is_usual(self) -> bool:
        """Whether black and white are those that any program would take."""
        return not self.range or self.top in USUAL_TOPS

    @property
    def stretches_bytes(self) -> bool:
        return self.basis == "user" and all(low >= 0 and 1 < high <= 255 for low, high in self.range)

    @property
    def changes_bytes(self) -> bool:
        return bool(self.bands) or self.stretches_bytes

    def over(self, known: "Levels") -> "Levels":
        """What these leave open is as it is `known`. Ranges for each band follow the channels."""
        return (known if self.is_open else self).changed(bands=self.bands or known.bands)

    def is_like(self, other: "Levels") -> bool:
        """Whether both give the same pixels. Any usual range stands for the others, since each goes by the format."""
        return self.bands == other.bands and (self.range == other.range or (self.is_usual and other.is_usual))

    def require_fitting(self, stored: "Levels", dataset: object, checkpoint: object) -> None:
        """These are a model's. A data set's pixels are bytes already, and must have been made in the same way."""
        is_free = not self.changes_bytes and (
            not (self.range and stored.range) or self.is_like(stored.changed(bands=()))
        )
        if not (is_free or self.is_like(stored)):
            raise Error(
                f"{dataset} was prepared with {stored.as_flags() or 'no --range or --bands'}, but {checkpoint} takes "
                f"{self.as_flags()}.\nGive the pictures themselves, or prepare them again with the model's options."
            )

    def as_flags(self) -> str:
        values = ",".join(f"{value:.15g}" for pair in self.range for value in pair)
        flags = {"--range": values, "--bands": ",".join(map(str, self.bands))}
        return " ".join(f"{flag} {value}" for flag, value in flags.items() if value)

    def described(self) -> dict[str, Any]:
        """For `inspect` and for an export's metadata."""
        pairs = list(map(list, self.range))
        return {
            "range": pairs[0] if len(pairs) == 1 else pairs or None,
            "range_from": self.basis if pairs else None,
            "bands": list(self.bands) or None,
            "bits": self.top.bit_length() if self.top and self.top > 1 else None,
        }

    @classmethod
    def of_described(cls, fields: Mapping[str, Any]) -> Self:
        given, bands = fields.get("range"), fields.get("bands") or ()
        if not given:
            levels = cls.up_to(2 ** range(17).index(fields["bits"]) - 1) if fields.get("bits") else cls()
            return cls(range=levels.range, bands=bands, basis=levels.basis)
        pairs = given if isinstance(given, list) and isinstance(given[0], list) else [given]
        return cls.model_validate({"range": pairs, "bands": bands, "basis": fields.get("range_from") or "user"})


def levels_in_words(described: Mapping[str, Any]) -> str:
    """Such as "bands 4,3,2, with black to white from 0 to 3,000". It is empty for ordinary pictures."""
    levels = Levels.of_described(described)
    spans = ", ".join(f"{low:,.15g} to {high:,.15g}" for low, high in levels.range)
    bands = levels.bands and f"bands {','.join(map(str, levels.bands))}"
    values = spans and f"values from {spans}{', band by band,' * (len(levels.range) > 1)} as black to white"
    return ", with ".join(part for part in (bands, values) if part)


AS_STORED = Levels.model_construct()
# For a data set's photographs, which are in their range already, however flat that has left them.
BY_FORMAT = Levels.model_construct(basis="format")
