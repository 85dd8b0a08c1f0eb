"""The sliding window of a convolution or a pooling."""

from typing import NamedTuple

from cnn_mr.graph.tensors import Shape


class Window(NamedTuple):
    """Output (p, q) sees the input from row p × stride_y − top and column q × stride_x − left. Outside it is zero."""

    height: int
    width: int
    stride_y: int
    stride_x: int
    top: int = 0
    left: int = 0

    def slid_over(self, padded: Shape) -> Shape:
        return padded._replace(
            height=(padded.height - self.height) // self.stride_y + 1,
            width=(padded.width - self.width) // self.stride_x + 1,
        )


def pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value
