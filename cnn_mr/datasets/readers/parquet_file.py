"""One Parquet file: its columns, and their cells as text."""

import json
from collections import Counter
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

from cnn_mr.datasets.cells import opened_parquet, pyarrow_for
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.readers.labels.limits import MAX_LABEL
from cnn_mr.datasets.readers.parquet_text import read_column
from cnn_mr.datasets.readers.workspace import extent_of
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error

SUFFIXES = (".parquet", ".pq")
# A dictionary stores any number of copies in no room at all.
FREE_ROWS = 500_000


class ParquetFile:
    """What its footer and its path say. `partition` has the columns that its folders give, as in `label=cat`."""

    def __init__(self, listing: Listing, path: str) -> None:
        self.path, self.shown, self.extent = path, listing.shown(path), extent_of(listing, path)
        parts = [] if listing.is_one_file else path.split("/")
        pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part)
        self.partition = {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
        self.split = split_named("/".join(part for part in parts if "=" not in part))
        self.unpacked_sizes, self._nulls = Counter[str](), Counter[str]()
        with opened_parquet(self.extent, self.shown) as file:
            self.schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
            for chunk in (group.column(number) for group in groups for number in range(group.num_columns)):
                self.unpacked_sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
                self._nulls[chunk.path_in_schema] += (chunk.statistics and chunk.statistics.null_count) or 0
            *self.starts, self.rows = accumulate((group.num_rows for group in groups), initial=0)
        self.class_names = _class_names(self.schema)

    def fields(self, column: str) -> set[str]:
        kind = self.schema.field(column).type
        return {field.name for field in kind} if pyarrow_for(self.shown).types.is_struct(kind) else set()

    @cached_property
    def picture_columns(self) -> list[str]:
        """Those with the pictures' bytes. Hugging Face leaves them out where it has a file's path."""

        def has_bytes(name: str) -> bool:
            kind = str(self.schema.field(name).type)
            if "bytes" in self.fields(name):
                return "bytes: null" not in kind and self._nulls[f"{name}.bytes"] < self.rows
            return "binary" in kind.partition("<")[0] or {"data", "nChannels"} <= self.fields(name)

        return list(filter(has_bytes, self.schema.names))

    def has_lists(self, column: str) -> bool:
        return column not in self.partition and "list<" in str(self.schema.field(column).type)

    def is_plain(self, column: str) -> bool:
        """Whether its cells are texts or numbers, or lists of them."""
        kind = "" if column in self.partition else str(self.schema.field(column).type)
        return not ("struct" in kind or "binary" in kind or kind.count("list<") > 1)

    def as_list(self) -> tuple[list[str], list[list[Any]]]:
        """The header and the columns of a file that names pictures, and does not hold them."""
        if self.rows > (limit := FREE_ROWS + self.extent.size):
            raise Error(
                f"{self.shown} has {self.rows:,} rows in {self.extent.size:,} bytes, past the limit of {limit:,}."
            )
        columns = {}
        for name in [] if self.picture_columns else [*self.schema.names, *self.partition]:
            if self.is_plain(name):
                columns[name] = self.cells(name)
            elif "path" in self.fields(name):
                columns[name] = self.cells(f"{name}.path")
            else:
                columns["bbox" if "bbox" in self.fields(name) else name] = [""] * self.rows
        return list(columns), list(columns.values())

    def cells(self, column: str) -> list[Any]:
        if column in self.partition:
            return [self.partition[column]] * self.rows
        values, names = read_column(self.extent, column, self.shown), self.class_names.get(column)
        if max(map(len, names or [""])) > MAX_LABEL:
            raise Error(f"{self.shown} has a class name past the limit of {MAX_LABEL:,} characters.")

        def spelt(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(spelt, value))
            if names and isinstance(value, int):
                return names[value] if 0 <= value < len(names) else ""
            return "" if value is None or value != value else str(value).strip()

        return list(map(spelt, values))


def _class_names(schema: Any) -> dict[str, list[str]]:
    """By column. Hugging Face stores classes as numbers, and their names in the metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        items = {name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features}
        return {name: list(map(str, kind["names"])) for name, kind in items.items() if "names" in kind}
    return {}
