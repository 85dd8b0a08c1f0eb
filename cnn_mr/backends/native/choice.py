"""Which of the two layouts a network gets. Only the network and the precision decide, so that its bits repeat."""

from cnn_mr.backends.backend import Backend, Precision
from cnn_mr.backends.native import NativeBackend
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.convolutions import has_steps
from cnn_mr.backends.native.channels_last.layout import LANES, blocks
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.conv import Conv

# Sixteen smaller images at once still fit the cache.
LEAST_VALUES = 3 * 64 * 64
# Of the multiplications, this share must fill the lanes with channels.
LEAST_SHARE = 0.75


class EitherLayout(NativeBackend):
    def suited_to(self, precision: Precision, graph: Graph | None = None) -> Backend:
        if precision == "float32" and not (graph and _suits_channels_last(graph)):
            return self
        return ChannelsLastBackend(self._team.threads, self._instruction_set, self._folder, precision)


def _suits_channels_last(graph: Graph) -> bool:
    filling = sum(
        node.multiplications * node.output.channels / (blocks(node.output.channels) * LANES)
        for node in graph.nodes
        if isinstance(node.op, Conv)
        and node.output.height > 1
        and has_steps(node.input, node.output, node.op.window(node.input), int(node.op.groups))
    )
    return graph.input.size >= LEAST_VALUES and filling >= LEAST_SHARE * sum(own.multiplications for own in graph.nodes)
