"""Training round a ring, where no task hears from more than two shards. The definition is ours.

Each shard has a replica. Its mapper trains it as under `local-sgd`, and passes the update to its own reducer and to the
next replica's. Reducer i starts from the mean of replicas i − 1 and i, and takes the outer step on the mean of their
updates. So what a shard has learnt travels on by one place in each iteration.
"""

from collections.abc import Sequence

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage.arrays import AnyArray, blocks_of, stacked
from cnn_mr.training.methods.local_sgd import LocalSgd
from cnn_mr.training.methods.method import SQUARES, Replica, Stored

REPLICA, NEIGHBOUR = "replica", "neighbour"


class Ring(LocalSgd):
    """It carries each replica's weights and optimiser state. Before the first iteration, all are the checkpoint's."""

    carries_rows = True

    def averages_networks(self, shards: int) -> bool:
        return True

    def replicas(self, shards: int) -> int:
        return shards

    def receivers(self, shard: int, shards: int) -> list[int]:
        return sorted({shard, (shard + 1) % shards})

    def senders(self, replica: int, shards: int) -> list[int]:
        return sorted({replica, (replica - 1) % shards})

    def partition(self, replica: int, group: int) -> int:
        return replica

    def reducers(self, shards: int, wanted: int) -> int:
        return shards

    def mapper_weights(self, shared: Replica, carried: Stored, shard: int) -> AnyArray:
        return carried[REPLICA][shard] if carried else shared.weights

    def mapper_squares(self, shared: Replica, carried: Stored, shard: int) -> AnyArray | None:
        return carried[SQUARES][shard] if SQUARES in carried else shared.state.get(SQUARES)

    def for_reducer(self, carried: Stored, replica: int) -> Stored:
        arrays = {name: rows[replica] for name, rows in carried.items()}
        return arrays | {NEIGHBOUR: carried[REPLICA][replica - 1]} if carried else {}

    def reducer_start(self, shared: Replica, given: Stored) -> Replica:
        state = dict(given)
        return Replica(_mean([state.pop(name, shared.weights) for name in (REPLICA, NEIGHBOUR)]), state)

    def combined(self, replicas: Sequence[Replica]) -> tuple[Replica, Stored]:
        rows = [{REPLICA: replica.weights, **replica.state} for replica in replicas]
        carried = {name: stacked([row[name] for row in rows]) for name in rows[0]}
        return Replica(_mean([replica.weights for replica in replicas]), {}), carried

    def loss(self, reduced: float, tallies: Sequence[Tally]) -> float:
        return float(np.cumsum([tally.loss for tally in tallies])[-1]) / sum(tally.samples for tally in tallies)


def _mean(replicas: Sequence[AnyArray]) -> Array:
    mean = np.empty(len(replicas[0]), np.float32)
    for index, first in blocks_of(replicas[0]):
        total = 0.0 + first.astype(np.float64)
        for replica in replicas[1:]:
            total += np.asarray(replica[index[0]] if index else replica)
        mean[index] = total / len(replicas)
    return mean
