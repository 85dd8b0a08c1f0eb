"""Lists a folder in HDFS a page at a time, since a call into the JVM for each file would take minutes.

Py4J cannot send Java a function, so one is composed there from method handles. It calls `FileStatus`'s own getters.
"""

import json
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, NamedTuple

from cnn_mr.storage.hadoop_client import FS, HadoopClient

PAGE = 1000


class Status(NamedTuple):
    name: str
    is_folder: bool
    size: int
    mode: int
    group: str


# For each field of `Status`, the calls that lead to it from Hadoop's `FileStatus`.
_GETTERS = (
    ("FileStatus.getPath", "Path.getName"),
    ("FileStatus.isDirectory",),
    ("FileStatus.getLen",),
    ("FileStatus.getPermission", "permission.FsPermission.toShort"),
    ("FileStatus.getGroup",),
)


def statuses(java: HadoopClient, iterator: Any) -> Iterator[Status]:
    """All that a `RemoteIterator` of `FileStatus` has left."""
    while True:
        page = java["java.util.ArrayList"](java["java.util.Collections.nCopies"](PAGE, iterator))
        page.replaceAll(_next_row(java))
        page.removeAll(java["java.util.Collections.singleton"](None))
        rows = json.loads(_gson(java).toJson(page))
        java.release(page)
        yield from map(Status._make, rows)
        if len(rows) < PAGE:
            return


@cache
def _gson(java: HadoopClient) -> Any:
    return java["com.google.gson.Gson"]()


@cache
def _next_row(java: HadoopClient) -> Any:
    """Java's `iterator -> iterator.hasNext() ? row(iterator.next()) : null`, where a row is an array of the fields."""
    handles, signature = java["java.lang.invoke.MethodHandles"], java["java.lang.invoke.MethodType"]
    row_class = java.array_of("java.lang.Object").getClass()
    unary = signature.genericMethodType(1)

    def method(name: str) -> Any:
        owner, _, getter = name.rpartition(".")
        found = java[f"{FS}.{owner}"]._java_lang_class.getMethod(getter, java.array_of("java.lang.Class"))
        return handles.publicLookup().unreflect(found)

    fields = [reduce(handles.filterReturnValue, map(method, calls)).asType(unary) for calls in _GETTERS]
    row = (
        handles.identity(row_class).asCollector(row_class, len(fields)).asType(signature.genericMethodType(len(fields)))
    )
    row = handles.filterArguments(row, 0, java.array_of("java.lang.invoke.MethodHandle", *fields))
    row = handles.permuteArguments(row, unary, java.array_of("int", *[0] * len(fields)))  # All read the one status.
    next_row = handles.filterReturnValue(method("RemoteIterator.next"), row)
    null = handles.dropArguments(handles.constant(unary.returnType(), None), 0, next_row.type().parameterList())
    guarded = handles.guardWithTest(method("RemoteIterator.hasNext"), next_row, null)
    operator = java["java.util.function.UnaryOperator"]._java_lang_class
    return java["java.lang.invoke.MethodHandleProxies.asInterfaceInstance"](operator, guarded)
