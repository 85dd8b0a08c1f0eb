"""The table of samples. Every reader gives one, and nothing after it knows what form the source had."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.addresses import Address
from cnn_mr.datasets.cells import Cell
from cnn_mr.datasets.identities import Identities
from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.manifest import SPLITS, Manifest
from cnn_mr.datasets.masks.regions import Mask, MaskFile
from cnn_mr.datasets.source import Images, Selection
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent


@dataclass(frozen=True, eq=False)
class Files:
    """Pictures that are files or an archive's members."""

    listing: Listing
    paths: Sequence[str]

    def file(self, row: int) -> str:
        return self.paths[row]

    def shown(self, row: int) -> str:
        return self.listing.shown(self.paths[row])

    def address(self, row: int) -> Address:
        return self.listing.address(self.paths[row])


@dataclass(frozen=True, eq=False)
class Cells:
    """Pictures in a `column` of a Parquet file. `starts` has the first row of each row group."""

    listing: Listing
    path: str
    extent: Extent
    column: str
    starts: Sequence[int]

    def file(self, row: int) -> str:
        return self.path

    def shown(self, row: int) -> str:
        return f"{self.listing.shown(self.path)}[{row}]"

    def address(self, row: int) -> Address:
        group = bisect_right(self.starts, row) - 1
        return Cell(*self.extent, self.column, group, row - self.starts[group])


@dataclass(frozen=True, eq=False)
class Array:
    """Images of one shape. `blocks()` yields all of them in order, as [sample][channel][row][column]."""

    origin: str
    shape: Shape
    blocks: Callable[[], Iterator[Images]]

    def shown(self, row: int) -> str:
        return f"{self.origin}[{row}]"


@dataclass(frozen=True, eq=False)
class Windows:
    """What tasks have cut out of large pictures. Each is called as its picture is."""

    origins: Sequence[str]
    extents: Sequence[Extent]

    def shown(self, row: int) -> str:
        return self.origins[row]

    def address(self, row: int) -> Address:
        return self.extents[row]


Store = Files | Cells | Windows | Array
Splits = NDArray[np.int8]


@dataclass(frozen=True)
class Pictures:
    """A column of addresses: picture i is row `rows[i]` of the store `stores[numbers[i]]`.

    Files and cells are encoded, and tasks decode them. An array has pixels, which the driver reads, whole and in order.
    """

    stores: Sequence[Store]
    numbers: NDArray[np.int32]
    rows: NDArray[np.int32]

    @classmethod
    def of(cls, store: Store, count: int) -> "Pictures":
        return cls([store], np.zeros(count, np.int32), np.arange(count, dtype=np.int32))

    @classmethod
    def joined(cls, columns: Sequence["Pictures"]) -> "Pictures":
        stores, numbers = list[Store](), []
        for column in columns:
            numbers.append(column.numbers + len(stores))
            stores += column.stores
        return cls(stores, np.concatenate(numbers), np.concatenate([column.rows for column in columns]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Selection) -> "Pictures":
        return Pictures(self.stores, self.numbers[rows], self.rows[rows])

    @cached_property
    def are_encoded(self) -> NDArray[np.bool_]:
        return np.array([not isinstance(store, Array) for store in self.stores])[self.numbers]

    @property
    def are_cells(self) -> bool:
        return isinstance(self.stores[self.numbers[0]], Cells)

    def arrays(self) -> list[tuple[Array, NDArray[np.bool_]]]:
        """Each that is in use, and which pictures are its rows."""
        used = dict.fromkeys(self.numbers[self.rows == 0].tolist())
        return [(store, self.numbers == number) for number in used if isinstance(store := self.stores[number], Array)]

    def encoded(self) -> Iterator[tuple[Files | Cells, int]]:
        """Those that are the source's own."""
        return ((store, row) for store, row in self._each() if isinstance(store, Files | Cells))

    def addresses(self) -> list[Address]:
        return [store.address(row) for store, row in self._each() if not isinstance(store, Array)]

    def _each(self) -> Iterator[tuple[Store, int]]:
        return zip(map(self.stores.__getitem__, self.numbers.tolist()), self.rows.tolist(), strict=True)

    def shown(self, row: int) -> str:
        return self.stores[int(self.numbers[row])].shown(int(self.rows[row]))


@dataclass(frozen=True)
class Samples:
    """A row for each sample. A name is its place in the source, or None for an array's row. `splits` index `SPLITS`.

    A group is the identity of a patient or site. Rows of a data set that was `prepared` have their key in its place,
    and keep their `identities`. Either is 0 where there is none.

    `notes` say what the reader has left out, and `grouped_by` is the column that the groups come from.
    """

    names: NDArray[Any]
    pictures: Pictures
    targets: Targets
    groups: Identities
    splits: Splits
    identities: Identities
    prepared: Manifest | None = None
    notes: Sequence[str] = ()
    grouped_by: str = ""

    @classmethod
    def of(
        cls, store: Store | Pictures, targets: Targets, names: Sequence[str] = (), split: str = "train"
    ) -> "Samples":
        count = len(targets.numbers)
        return cls(
            names=np.fromiter(names, object, count) if names else np.full(count, None),
            pictures=store if isinstance(store, Pictures) else Pictures.of(store, count),
            targets=targets,
            groups=np.zeros(count, np.uint64),
            splits=np.full(count, SPLITS.index(split), np.int8),
            identities=np.zeros(count, np.uint64),
        )

    @classmethod
    def joined(cls, tables: Sequence["Samples"]) -> "Samples":
        return replace(
            tables[0],
            pictures=Pictures.joined([table.pictures for table in tables]),
            targets=Targets.joined([table.targets for table in tables]),
            names=np.concatenate([table.names for table in tables]),
            groups=np.concatenate([table.groups for table in tables]),
            splits=np.concatenate([table.splits for table in tables]),
            identities=np.concatenate([table.identities for table in tables]),
            notes=[note for table in tables for note in table.notes],
            grouped_by=next((table.grouped_by for table in tables if table.grouped_by), ""),
        )

    def __len__(self) -> int:
        return len(self.splits)

    def __getitem__(self, rows: Selection) -> "Samples":
        columns = "names", "pictures", "targets", "groups", "splits", "identities"
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def local_files(self) -> Iterator[str]:
        """The paths of its pictures and masks, if they are on this machine."""
        yield from filter(None, (store.listing.local_path(store.file(row)) for store, row in self.pictures.encoded()))
        regions = (region for label in self.targets.distinct if isinstance(label, Mask) for region in label.regions)
        addresses = (region.address for region in regions if isinstance(region, MaskFile))
        yield from (str(address.path) for address in addresses if isinstance(address, Local))

    def name(self, row: int) -> str:
        return self.names[row] or self.pictures.shown(row).rpartition("/")[2]

    @property
    def split_names(self) -> list[str]:
        return [split for split in SPLITS if self.are_in(split).any()]

    def are_in(self, split: str) -> NDArray[np.bool_]:
        return np.asarray(self.splits == SPLITS.index(split))

    def of_split(self, split: str) -> "Samples":
        return self[self.are_in(split)]

    def without_labels(self) -> "Samples":
        return replace(self, targets=Targets.none(len(self)))

    def as_split(self, split: str) -> "Samples":
        return replace(self, splits=np.full_like(self.splits, SPLITS.index(split)))


def split_numbers(splits: Iterable[str | None]) -> Splits:
    return np.fromiter((SPLITS.index(split or "train") for split in splits), np.int8)
