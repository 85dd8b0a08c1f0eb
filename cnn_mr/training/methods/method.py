"""What every method offers. Unless it says otherwise, there is one copy of the weights, which hears every shard."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.loader import Loader
from cnn_mr.datasets.stream import Block
from cnn_mr.descriptions import Description
from cnn_mr.graph.graph import Graph, Values
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal
from cnn_mr.runtime.executor import Executor, Tally
from cnn_mr.runtime.update import StepKernel
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training.optimizers.optimizer import Optimizer

# Arrays by name, which may still lie in storage.
Stored = Mapping[str, AnyArray]
# The name under which a replica's state has the inner optimiser's mean squared gradients.
SQUARES = "inner_squares"


class Replica(NamedTuple):
    """A copy of the weights that reducers update, with its optimiser's state."""

    weights: AnyArray
    state: Stored


@dataclass(frozen=True)
class Assignment:
    """One mapper's work in one iteration. `iteration` counts from 1; 0 is the warm start.

    `remainder` is what a codec has held back of the shard's earlier updates, and `squares` are the inner optimiser's
    from the iteration before. `batched` fits blocks to the network.
    """

    executor: Executor
    values: Values
    remainder: Array | None
    squares: AnyArray | None
    loader: Loader
    batched: Callable[[Iterable[Block]], Iterable[Block]]
    graph: Graph
    iteration: int
    iterations: int
    seed: int
    augmentation: Augmentation

    @property
    def epoch_samples(self) -> int:
        return self.loader.shard.samples("train") * self.augmentation.per_tile


class LocalUpdate(NamedTuple):
    """The shard's gradient, or something that the optimiser is to take for one."""

    update: Array
    tally: Tally
    squares: Array | None = None


SettingsType = TypeVar("SettingsType", bound=Description)


@dataclass(frozen=True)
class Method(ABC, Generic[SettingsType]):
    """`carried` arrays have a row for each shard."""

    # The recipe's key for its settings.
    section: ClassVar[str]
    # The dotted key that the recipe's `learning_rate` stands for.
    learning_rate_key: ClassVar[str]
    # What its mappers replay a plan for.
    goal: ClassVar[Goal]
    # Whether the checkpoint carries rows of its own, each of which only a few tasks read.
    carries_rows: ClassVar[bool] = False

    settings: SettingsType

    # What a mapper returns, and what a reducer does with the mean of that.

    @abstractmethod
    def local_update(self, work: Assignment) -> LocalUpdate: ...

    @abstractmethod
    def optimizer(self) -> Optimizer: ...

    def inner_optimizer(self) -> StepKernel | None:
        """The one that mappers run, if any."""
        return None

    def warm_start(self) -> "Method[Any] | None":
        """The method of an iteration 0, if there is one."""
        return None

    def mappers(self, shards: int) -> int:
        return shards

    def averages_networks(self, shards: int) -> bool:
        """If so, the new weights are a network that no mapper has run, and need statistics of their own."""
        return False

    def explain_schedule(self, done: int, iterations: int) -> str:
        """What happens to the learning rate when a run's length is changed."""
        return "The schedule has no decay, so the optimiser goes on from its stored state."

    # Which reducers get it.

    def replicas(self, shards: int) -> int:
        return 1

    def receivers(self, shard: int, shards: int) -> Sequence[int]:
        """The replicas that a shard's update is for."""
        return [0]

    def senders(self, replica: int, shards: int) -> Sequence[int]:
        return range(shards)

    def partition(self, replica: int, group: int) -> int:
        """For a group of slices. Consecutive partitions go to different reducers."""
        return group

    def reducers(self, shards: int, wanted: int) -> int:
        """`wanted` is how many the size of the weights is worth."""
        return min(wanted, max(2, shards))

    # What is carried between iterations.

    def mapper_weights(self, shared: Replica, carried: Stored, shard: int) -> AnyArray:
        """Where a mapper starts."""
        return shared.state.get(self.optimizer().probe_key, shared.weights)

    def carries_squares(self) -> bool:
        """If so, replica i keeps the inner optimiser's mean squared gradients of shard i."""
        return False

    def mapper_squares(self, shared: Replica, carried: Stored, shard: int) -> AnyArray | None:
        return shared.state.get(SQUARES)

    def for_reducer(self, carried: Stored, replica: int) -> Stored:
        return {}

    def reducer_start(self, shared: Replica, given: Stored) -> Replica:
        """Where a reducer starts, for one slice. `given` is that slice of what `for_reducer` chose."""
        return shared

    def combined(self, replicas: Sequence[Replica]) -> tuple[Replica, Stored]:
        """The checkpoint's weights and optimiser state, and the rows that it carries."""
        return replicas[0], {}

    def loss(self, reduced: float, tallies: Sequence[Tally]) -> float:
        """The iteration's. `reduced` is what the first replica's optimiser says, and `tallies` are the mappers'."""
        return reduced
