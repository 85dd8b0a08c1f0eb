"""How a mapper's update travels to the reducers. A new codec is registered here."""

from typing import Annotated, Literal

from pydantic import Field

from cnn_mr.descriptions import Description, Positive
from cnn_mr.errors import Error
from cnn_mr.training.codecs.bfloat16 import Bfloat16
from cnn_mr.training.codecs.codec import Codec, Float32
from cnn_mr.training.codecs.int8 import Int8
from cnn_mr.training.codecs.truncation import Truncation

CODECS: dict[str, Codec] = {codec.name: codec for codec in (Float32(), Bfloat16(), Int8())}


class CodecKeys(Description):
    codec: Literal[*CODECS] = Float32.name  # type: ignore[valid-type]
    truncate: Annotated[Positive, Field(le=1)] | None = None

    @property
    def chosen_codec(self) -> Codec:
        if self.truncate and self.codec != Float32.name:
            raise Error(
                f"truncation has its own encoding, so it cannot go with the codec {self.codec}.\n"
                "Leave it out, or start a run with --codec float32, which overrides a recipe's."
            )
        return Truncation(self.truncate) if self.truncate else CODECS[self.codec]
