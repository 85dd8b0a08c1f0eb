"""How a mapper's update travels to the reducers. A new codec is registered here, with the recipe's key for it."""

from typing import Annotated

from pydantic import Field

from cnn_mr.descriptions import Description, Positive
from cnn_mr.training.codecs.codec import Codec, Float32
from cnn_mr.training.codecs.truncation import Truncation


class CodecKeys(Description):
    truncate: Annotated[Positive, Field(le=1)] | None = None

    @property
    def codec(self) -> Codec:
        return Truncation(self.truncate) if self.truncate else Float32()
