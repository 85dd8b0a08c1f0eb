"""An iteration's time on a cluster, with a term for the network."""

import math
from typing import NamedTuple


class Iteration(NamedTuple):
    """`compute` is the seconds of one core for all shards. `weights`, `state` and one `update` are in bytes."""

    shards: int
    compute: float
    weights: float
    state: float
    update: float
    reducers: int


class Hardware(NamedTuple):
    """`job` is the seconds of an iteration with nothing to do. Every link carries `bits` a second in each direction."""

    nodes: int
    cores: int
    storage_hosts: int
    bits: float
    job: float

    def link_bytes(self, work: Iteration) -> float:
        """The four stages follow each other, and each lasts as long as its busiest link takes."""
        nodes = min(self.nodes, work.shards)
        reducing = min(self.nodes, work.reducers)
        checkpoint = work.weights + work.state
        to_mappers = work.weights * max(1, nodes / self.storage_hosts)
        shuffle = work.shards * work.update * (1 - 1 / self.nodes) / min(nodes, reducing)
        # Reducers read the state and write it with the weights. Then the driver fetches both, and stores them.
        return to_mappers + shuffle + (work.state + checkpoint) / min(reducing, self.storage_hosts) + 2 * checkpoint

    def seconds(self, work: Iteration) -> float:
        waves = math.ceil(work.shards / (self.nodes * self.cores))
        return self.job + waves * work.compute / work.shards + 8 * self.link_bytes(work) / self.bits


def imagenet(seconds_a_sample: float = 1 / 16, job: float = 27) -> list[list[str]]:
    """An epoch of ResNet-18 with a shard for each core, on nodes of 16 cores that also hold HDFS."""
    weights, samples = 11_689_512, 1_281_167
    cases = [(bits, codec) for bits in (10e9, 1e9) for codec in (4, 1)]
    table = [
        [
            "Nodes",
            "Arithmetic alone",
            *(f"{bits / 1e9:g} Gbit/s, {'int8' if size == 1 else 'float32'}" for bits, size in cases),
        ]
    ]
    for nodes in (16, 32, 64, 128, 256):
        row = [seconds_a_sample * samples / (16 * nodes)]
        for bits, size in cases:
            work = Iteration(16 * nodes, seconds_a_sample * samples, 4 * weights, 8 * weights, size * weights, 12)
            row.append(Hardware(nodes, 16, nodes, bits, job).seconds(work))
        table.append([str(nodes), *(f"{seconds:,.0f}" for seconds in row)])
    return table
