"""The sliding window of a convolution or a pooling."""

from typing import NamedTuple

from cnn_mr.graph.tensors import Shape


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


def pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value
