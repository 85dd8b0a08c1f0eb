"""A runner's folder in storage that the driver and its tasks both reach. What is large travels through it."""

import hashlib
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cnn_mr.checkpoints.checkpoint import Seen
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Values
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.model import AnyModel
from cnn_mr.storage import Location
from cnn_mr.storage.arrays import AnyArray, StoredArray, stored
from cnn_mr.storage.extents import ExtentWriter, unique

# A smaller array travels with the job itself.
STORED_FROM_BYTES = 2**14

Parked = TypeVar("Parked", bound=AnyModel)


class Depot:
    """Files in it are written once, under names that no other attempt takes, and count only if a task reports them."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._kept: set[str] = set()
        # Where the driver's arrays lie, by their ids and by their hashes.
        self._copies: dict[int | bytes, StoredArray] = {}
        # The vectors of the model that was parked last, by where they lie. A single run so never has to fetch them.
        self._last: dict[object, Array] = {}

    def folder_for_arrays(self, stem: str) -> Location:
        """It lasts for as long as a model that is given to `sweep` has arrays in it."""
        self._kept.add(name := unique(stem))
        return self._root / name

    def lasting_folder(self, stem: str) -> Location:
        return self._root / unique(stem)

    @contextmanager
    def folder(self, stem: str) -> Iterator[Location]:
        name = unique(stem)
        try:
            yield self._root / name
        finally:
            with suppress(Error):  # It goes with the whole depot, or that failure is reported.
                self._root.remove([name])

    def published(self, array: AnyArray) -> AnyArray:
        """As tasks can read it. No array is uploaded twice."""
        if (copy := self._copy_of(array)) is not None:
            return copy
        if array.nbytes < STORED_FROM_BYTES:
            return np.asarray(array)
        digest = hashlib.sha256(array.data).digest() if isinstance(array, np.ndarray) else b""
        if (copy := self._copies.get(digest)) is None:
            with ExtentWriter(self.folder_for_arrays("array"), "array") as writer:
                copy = stored(array, writer)
            self._copies |= {digest: copy} if digest else {}
        self._remember(array, copy)
        return copy

    def fetched(self, array: AnyArray) -> np.typing.NDArray[np.float32]:
        """In the driver's memory. Later jobs get the tasks' own copy."""
        in_memory = np.asarray(array)
        if isinstance(array, StoredArray):
            self._remember(in_memory, array)
        return in_memory

    def parked(self, model: Parked) -> Parked:
        """With addresses in the place of its arrays. It can be given to jobs, but only `loaded` has its weights.

        Its thumbnails go, since its run has them.
        """
        vectors = list(map(self.published, model.values))
        self._last = {
            copy.extents: array
            for copy, array in zip(vectors, model.values, strict=True)
            if isinstance(copy, StoredArray) and isinstance(array, np.ndarray)
        }
        seen = model.checkpoint.seen and Seen(self.published(model.checkpoint.seen.identities))
        return replace(model, values=Values._make(vectors), checkpoint=replace(model.checkpoint, weights={}, seen=seen))

    def loaded(self, model: Parked) -> Parked:
        def in_memory(array: AnyArray) -> Array:
            at_hand = self._last.get(array.extents) if isinstance(array, StoredArray) else None
            return self.fetched(array) if at_hand is None else at_hand

        return model.with_values(Values._make(map(in_memory, model.values)), reference=model.checkpoint.reference)

    def sweep(self, models: Iterable[AnyModel]) -> None:
        """Remove the folders in which none of these has an array. They must be all the models that are still in use."""
        arrays = list[AnyArray]()
        for model in models:
            checkpoint = model.checkpoint
            arrays += [*model.values, *checkpoint.optimizer.values(), *checkpoint.carried.values()]
            arrays += checkpoint.seen or ()
        copies = (copy for copy in map(self._copy_of, arrays) if copy is not None)
        used = {folder for copy in copies for folder in self._folders_of(copy)}
        self._root.remove(self._kept - used)
        self._kept &= used
        self._copies = {key: copy for key, copy in list(self._copies.items()) if self._folders_of(copy) <= used}

    def _copy_of(self, array: AnyArray) -> StoredArray | None:
        if isinstance(array, StoredArray) and self._folders_of(array) <= self._kept:
            return array
        return self._copies.get(id(array))

    def _folders_of(self, array: StoredArray) -> set[str | None]:
        files = {extent.file for extent in array.extents}
        return {file.parent.name if isinstance(file, Location) else None for file in files}

    def _remember(self, array: AnyArray, copy: StoredArray) -> None:
        self._copies[key := id(array)] = copy
        depot = weakref.ref(self)
        weakref.finalize(array, lambda: (alive := depot()) and alive._copies.pop(key, None))
