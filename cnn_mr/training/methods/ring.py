"""Training round a ring, where no task hears from more than two shards. The definition is ours.

Each shard has a replica. Its mapper trains it as under `local-sgd`, and passes the update to its own reducer and to the
next replica's. Reducer i starts from the mean of replicas i − 1 and i, and takes the outer step on the mean of their
updates. So what a shard has learnt travels on by one place in each iteration.
"""

from collections.abc import Sequence

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.runtime.executor import Tally
from cnn_mr.training.methods.local_sgd import LocalSgd
from cnn_mr.training.optimizers.optimizer import Point, State, Step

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

    def partition(self, replica: int, slice_number: int) -> int:
        return replica

    def reducers(self, shards: int, wanted: int) -> int:
        return shards

    def for_mapper(self, carried: State, shard: int) -> State:
        return {REPLICA: carried[REPLICA][shard]} if carried else {}

    def for_reducer(self, carried: State, replica: int) -> State:
        own = {name: rows[replica] for name, rows in carried.items()}
        return own | {NEIGHBOUR: carried[REPLICA][replica - 1]} if carried else {}

    def mapper_weights(self, shared: Point, given: State) -> Array:
        return given.get(REPLICA, shared.weights)

    def reducer_point(self, shared: Point, given: State) -> Point:
        state = dict(given)
        return Point(_mean([state.pop(name, shared.weights) for name in (REPLICA, NEIGHBOUR)]), state)

    def combined(self, replicas: Sequence[Step], tallies: Sequence[Tally]) -> tuple[Step, State]:
        rows = [{REPLICA: replica.weights, **replica.state} for replica in replicas]
        carried = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        loss = float(np.cumsum([tally.loss for tally in tallies])[-1]) / sum(tally.samples for tally in tallies)
        return Step(_mean([replica.weights for replica in replicas]), {}, loss), carried


def _mean(replicas: Sequence[Array]) -> Array:
    total = np.zeros(len(replicas[0]))
    for replica in replicas:
        total += replica
    return (total / len(replicas)).astype(np.float32)
