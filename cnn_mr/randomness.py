"""Random draws that depend on a key and on nothing else."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Purpose(IntEnum):
    """Keeps apart the streams of one seed. Changing a value changes every run's weights."""

    VALIDATION_SPLIT = 1
    SHARDING = 2
    INITIAL_WEIGHTS = 3
    LOCAL_STEPS = 4
    TEST_SPLIT = 5
    PROBES = 6
    AUGMENTATION = 7
    GENERATION = 8
    NEAR_COPIES = 20
    FOLDS = 21


class Draws:
    """One stream of draws.

    NumPy promises that PCG64's raw output stays the same between versions, but not what `Generator` makes of it,
    and a cluster's nodes need not have the same NumPy.
    """

    def __init__(self, seed: int, purpose: Purpose, *key: int) -> None:
        self._bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))

    def permutation(self, count: int) -> NDArray[np.intp]:
        return np.argsort(self._bits.random_raw(count), kind="stable")

    def uniform(self, bound: float, count: int) -> NDArray[np.float64]:
        """Values between -bound and bound."""
        return ((self._bits.random_raw(count) >> np.uint64(11)).astype(np.float64) * 2.0**-52 - 1) * bound

    def integers(self, bound: int, count: int) -> NDArray[np.int32]:
        """Whole numbers from -bound to bound, both included."""
        return (self._bits.random_raw(count) % np.uint64(2 * bound + 1)).astype(np.int32) - np.int32(bound)

    def below(self, bound: int, count: int) -> NDArray[np.int32]:
        """Whole numbers from 0 up to `bound`."""
        return (self._bits.random_raw(count) % np.uint64(bound)).astype(np.int32)

    def by_key(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Values from 0 up to 1, each from the stream and its own key alone. The mixer is SplitMix64's."""
        mixed = keys ^ self._bits.random_raw(1)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return np.asarray(((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)
