"""Makes Parquet files of a DataFrame that holds pictures, so that it can be read like any other."""

from itertools import islice
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from cnn_mr.datasets.cells import pyarrow_for
from cnn_mr.datasets.readers.in_memory import FRAME
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.errors import Error
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Hdfs, Local, Location

ROWS_AT_ONCE = 256


@runtime_checkable
class DataFrame(Protocol):
    """PySpark's, which is not imported unless the caller has."""

    sparkSession: Any
    schema: Any
    write: Any
    toLocalIterator: Any


@runtime_checkable
class PandasFrame(Protocol):
    columns: Any
    shape: Any
    iloc: Any
    to_parquet: Any


def holds_bytes(frame: PandasFrame) -> bool:
    """As one does that was read from Hugging Face's Parquet. Others name their pictures."""
    cells = frame.iloc[:1].to_numpy().flat
    return any(isinstance(cell.get("bytes") if isinstance(cell, dict) else cell, bytes) for cell in cells)


def saved(frame: PandasFrame, workspace: Workspace) -> Location:
    arrow, folder = pyarrow_for(FRAME), workspace.folder(FRAME)
    try:
        frame.to_parquet(folder / "rows.parquet", index=False)
    except (arrow.ArrowException, ValueError) as error:
        raise Error(f"{FRAME} has a column of mixed types ({error}).") from error
    return Local(folder)


def as_parquet(frame: DataFrame, runner: Runner, workspace: Workspace) -> Location:
    """The executors write it, where this machine can read what they write. Otherwise its rows pass through here."""
    pyarrow_for(FRAME)
    master = frame.sparkSession.conf.get("spark.master", "")
    is_here = master.startswith("local") and "connect" not in type(frame).__module__
    try:
        if not is_here and isinstance(shared := runner.depot.lasting_folder("dataframe"), Hdfs):
            frame.write.parquet(str(shared))
            return shared
        folder = workspace.folder(FRAME)
        if is_here:
            frame.write.mode("append").parquet(f"file://{folder}")
        else:
            collect(frame, folder)
    except Error:
        raise
    except Exception as error:  # Py4J's errors have no common type.
        causes = [line.strip(": ") for line in str(error).splitlines() if "Error" in line or "Exception" in line]
        raise Error(f"Spark could not compute {FRAME}: {(causes or [repr(error)])[0][:300]}") from error
    return Local(folder)


def collect(frame: DataFrame, folder: Path) -> None:
    arrow, rows = pyarrow_for(FRAME), frame.toLocalIterator()
    batches = iter(lambda: [row.asDict(recursive=True) for row in islice(rows, ROWS_AT_ONCE)], [])
    for number, batch in enumerate(batches):
        arrow.parquet.write_table(arrow.Table.from_pylist(batch), folder / f"part-{number:05d}.parquet")
