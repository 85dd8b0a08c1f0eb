"""Takes a pandas DataFrame apart into its pictures, its labels and its groups. Only the pictures reach the network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.commands.dataframes import PandasFrame
from cnn_mr.commands.estimator.inputs import BadInput
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.in_memory import FRAME, Frame, are_paths, of_frame, table_in, with_its_index
from cnn_mr.datasets.readers.labels import units
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, Column, columns_named, number_of
from cnn_mr.datasets.readers.options import PLAIN, Reading
from cnn_mr.datasets.readers.tables.pixel_rows import LEAST_PIXELS, pixel_columns
from cnn_mr.datasets.readers.tables.table import HEAD_ROWS
from cnn_mr.datasets.readers.workspace import Workspace


class Columns:
    """`files` is the column of pictures, or None if there is one for each pixel. It may be `known` from `fit`."""

    def __init__(self, frame: PandasFrame, reading: Reading, known: str | None = None) -> None:
        if not frame.shape[0]:
            raise BadInput("X has no samples.")
        self._frame, self._reading = with_its_index(frame), reading
        self._header = list(map(str, self._frame.columns))
        self._files = self._header.index(known) if known in self._header else self._find_files()
        self.files = None if self._files is None else self._header[self._files]

    def _find_files(self) -> int | None:
        if self._reading.file_column:
            return number_of(self._reading.file_column, self._header, FRAME, "--file-column")
        first = list(self._frame.iloc[0])
        if held := [number for number, cell in enumerate(first) if _is_an_image(cell)]:
            if len(held) > 1:
                raise BadInput(f"{FRAME} has pictures in several columns.\nName the right one with `file_column`.")
            return held[0]
        is_numeric = sum(dtype.kind in "buif" for dtype in self._frame.dtypes) >= LEAST_PIXELS
        if is_numeric and not any(is_picture(str(cell)) for cell in first):
            return None
        with Workspace() as workspace:
            found, _ = table_in(Frame(self._frame.head(HEAD_ROWS).reset_index(drop=True), workspace), PLAIN)
        return found.file_list.layout.files if found.file_list else None

    def pictures(self) -> Any:
        if self._files is None:
            named = self._label_columns() if set(self._reading.label_column) <= set(self._header) else []
            return self._frame.iloc[:, pixel_columns(self._header, named)].to_numpy()
        cells = self._frame.iloc[:, self._files]
        if cells.isna().any():
            raise BadInput(f"{FRAME} has no picture in row {cells.isna().argmax()} counted from 0.")
        if _is_an_image(cells.iloc[0]):
            return list(cells)
        # Alone, since an id's label could otherwise decide which class folder's picture it means.
        alone = cells.to_frame("file").reset_index(drop=True)
        with Workspace() as workspace:
            reading = PLAIN.changed(file_column="file", needs_labels=False, splits_by_folders=False)
            pictures = of_frame(Frame(alone, workspace), reading).pictures
        return [pictures.shown(row) for row in range(len(pictures))]

    def labels(self) -> Any:
        others = [number for number in range(len(self._header)) if number != self._files]
        if not (named := self._label_columns()):
            named = others if len(others) == 1 else columns_named(self._header, ["label"])
            named = named or columns_named(self._header, LABEL_NAMES)
            if len(named) != 1:
                raise BadInput(f"{FRAME} has no one column of labels.\nPass y, or name it with `label_column`.")
        return self._frame.iloc[:, named if len(named) > 1 else named[0]]

    def _label_columns(self) -> list[int]:
        return [number_of(name, self._header, FRAME, "--label-column") for name in self._reading.label_column]

    def groups(self) -> dict[str, Sequence[str]]:
        """The columns that `train` would keep together in its validation split."""
        if self._reading.group_column:
            columns = [self._text(number_of(self._reading.group_column, self._header, FRAME, "--group-column"))]
        elif self._files is None or self._reading.no_groups:
            columns = []
        else:
            taken = {self._header[self._files], *self._reading.label_column}
            columns = units.grouping([self._text(n) for n, title in enumerate(self._header) if title not in taken])
        return {column.name: column.cells for column in columns}

    def _text(self, number: int) -> Column:
        cells = self._frame.iloc[:, number]
        return Column(self._header[number], number + 1, lambda: list(cells.astype(str).where(cells.notna(), "")))


def _is_an_image(cell: object) -> bool:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(content, bytes | Image.Image) or (isinstance(content, np.ndarray) and content.ndim > 1)


def source_of(
    pictures: Any, labels: NDArray[Any], groups: Mapping[str, Sequence[str]], reading: Reading
) -> dict[str, Any]:
    """`train`'s options for them. Groups and files' bytes need a DataFrame, and the rest must do without pandas."""
    if not (isinstance(pictures[0], bytes) or (groups and are_paths(pictures))):
        return {"dataset": [(pictures, labels)], "file_column": None, "label_column": ()}
    import pandas

    columns = {"label": labels} if labels.ndim == 1 else {str(tag): ticks for tag, ticks in enumerate(labels.T)}
    return {
        "dataset": [pandas.DataFrame({**groups, "file": pictures, **columns})],
        "file_column": "file",
        "label_column": tuple(columns),
        "group_column": reading.group_column and next(iter(groups), reading.group_column),
    }
