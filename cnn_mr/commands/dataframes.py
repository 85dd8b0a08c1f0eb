"""Makes Parquet files of a Spark DataFrame, so that it can be read like any other."""

from itertools import islice
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from cnn_mr.datasets.cells import pyarrow_for
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.errors import Error
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Hdfs, Local, Location

NAME = "the DataFrame"
ROWS_AT_ONCE = 256


@runtime_checkable
class DataFrame(Protocol):
    """PySpark's, which is not imported unless the caller has."""

    sparkSession: Any
    schema: Any
    write: Any
    toLocalIterator: Any


def as_parquet(frame: DataFrame, runner: Runner, workspace: Workspace) -> Location:
    """The executors write it, where this machine can read what they write. Otherwise its rows pass through here."""
    pyarrow_for(NAME)
    master = frame.sparkSession.conf.get("spark.master", "")
    is_here = master.startswith("local") and "connect" not in type(frame).__module__
    try:
        if not is_here and isinstance(shared := runner.depot.lasting_folder("dataframe"), Hdfs):
            frame.write.parquet(str(shared))
            return shared
        folder = workspace.folder(NAME)
        if is_here:
            frame.write.mode("append").parquet(f"file://{folder}")
        else:
            collect(frame, folder)
    except Error:
        raise
    except Exception as error:  # Py4J's errors have no common type.
        causes = [line.strip(": ") for line in str(error).splitlines() if "Error" in line or "Exception" in line]
        raise Error(f"Spark could not compute {NAME}: {(causes or [repr(error)])[0][:300]}") from error
    return Local(folder)


def collect(frame: DataFrame, folder: Path) -> None:
    arrow, rows = pyarrow_for(NAME), frame.toLocalIterator()
    batches = iter(lambda: [row.asDict(recursive=True) for row in islice(rows, ROWS_AT_ONCE)], [])
    for number, batch in enumerate(batches):
        arrow.parquet.write_table(arrow.Table.from_pylist(batch), folder / f"part-{number:05d}.parquet")
