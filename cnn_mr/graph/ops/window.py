"""The sliding window of a convolution or a pooling."""

from typing import NamedTuple

from cnn_mr.graph.ops.op import Misfit
from cnn_mr.graph.tensors import Shape

# Kernels may copy a batch with its padding, however little of that the windows see.
MAX_PADDED_VALUES = 2**25


class Window(NamedTuple):
    """Output (p, q) sees the input from row p × stride_y − top and column q × stride_x − left. Outside is padding.

    Its taps lie `dilation_y` rows and `dilation_x` columns apart.
    """

    height: int
    width: int
    stride_y: int
    stride_x: int
    top: int = 0
    left: int = 0
    dilation_y: int = 1
    dilation_x: int = 1

    @property
    def reach(self) -> tuple[int, int]:
        """The rows and columns from its first tap to its last."""
        return (self.height - 1) * self.dilation_y + 1, (self.width - 1) * self.dilation_x + 1

    def slid_over(self, padded: Shape) -> Shape:
        rows, columns = self.reach
        return padded._replace(
            height=(padded.height - rows) // self.stride_y + 1, width=(padded.width - columns) // self.stride_x + 1
        )


def check_padding(shape: Shape, rows: int, columns: int) -> None:
    """`rows` and `columns` are those that the padding adds."""
    padded = Shape(shape.channels, shape.height + rows, shape.width + columns)
    if padded.size > MAX_PADDED_VALUES >= shape.size:
        raise Misfit(f"needs less padding, to keep its input within the limit of {MAX_PADDED_VALUES:,} values")


def pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value
