"""HDFS, through the cluster's own client, which knows its Kerberos tickets and its name services."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.storage.audience import EVERYONE, LISTING, PASSING, READING, Audience, admitted, narrowest, restricted
from cnn_mr.storage.hadoop_client import FS, HadoopClient, Refused, client_for, java_errors
from cnn_mr.storage.hdfs_listing import Status, statuses
from cnn_mr.storage.local import HIDDEN, PARTIAL
from cnn_mr.storage.location import Kind, Listing, Location, Span, UserStorage

# What one call brings over from the JVM, whose heap is small on a node.
PIECE_BYTES = 2**21


@dataclass(frozen=True)
class Hdfs(UserStorage):
    """`hadoop` is the command, which a cluster's node does without."""

    address: str
    hadoop: tuple[str, ...] | None
    audience: Audience = field(default=EVERYONE, compare=False)

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Hdfs":
        return replace(self, address=f"{self.address.removesuffix('/')}/{name}")

    @property
    def parent(self) -> "Hdfs":
        above = self.address.rpartition("/")[0]
        return replace(self, address=above if above.count("/") > 2 else self._root)

    def kind(self) -> Kind:
        try:
            with self._to("read") as (files, path):
                return "folder" if files.getFileStatus(path).isDirectory() else "file"
        except Refused as error:
            if error.kind == "FileNotFoundException" or "is not a directory" in str(error):
                return "missing"
            raise

    def look(self) -> Listing:
        if (kind := self.kind()) != "folder":
            return Listing(kind)
        return Listing(kind, frozenset(entry.name for entry in self._entries()))

    def files(self) -> Iterator[tuple[str, int]]:
        return ((entry.name, entry.size) for entry in self._below() if not entry.is_folder)

    def resolved(self) -> str:
        with self._to("read") as (files, path):
            return str(files.makeQualified(path).toString()).rstrip("/")

    def readers(self, beside: Location) -> Audience:
        def gates() -> Iterator[Audience]:
            kind, place, other = self.kind(), replace(self, address=self.resolved()), f"{beside.resolved()}/"
            yield admitted(*self._permissions(), LISTING if kind == "folder" else READING)
            while not other.startswith(f"{(place := place.parent)}/") and place != place.parent:
                yield admitted(*place._permissions(), PASSING)
            if kind == "folder":
                for entry in self._below():
                    if "/." not in f"/{entry.name}":
                        yield admitted(entry.mode, f"hdfs {entry.group}", LISTING if entry.is_folder else READING)

        return narrowest(gates())

    def for_audience(self, audience: Audience) -> "Hdfs":
        return replace(self, audience=audience)

    def make_folder(self) -> None:
        with self._to("write") as (files, path):
            if not files.exists(path):
                files.mkdirs(path)
                self.restrict()

    def _permissions(self) -> tuple[int, str]:
        """Its mode and its group."""
        with self._to("read") as (files, path):
            status = files.getFileStatus(path)
            return status.getPermission().toShort(), f"hdfs {status.getGroup()}"

    def restrict(self) -> None:
        if self.audience != EVERYONE:
            mode = restricted(*self._permissions(), self.audience)
            with self._to("write") as (files, path):
                files.setPermission(path, self._java[f"{FS}.permission.FsPermission"](f"{mode:04o}"))

    def _below(self) -> Iterator[Status]:
        for entry in self._entries():
            yield entry
            if entry.is_folder:
                yield from (inner._replace(name=f"{entry.name}/{inner.name}") for inner in (self / entry.name)._below())

    def _entries(self) -> Iterator[Status]:
        with self._to("read") as (files, path):
            yield from statuses(self._java, files.listStatusIterator(path))

    def size(self) -> int:
        with self._to("read") as (files, path):
            return int(files.getFileStatus(path).getLen())

    def read(self) -> bytes:
        return b"".join(self.read_spans([(0, self.size())]))

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        # The bytes come by way of a local file, as Py4J would send them as text.
        with (
            self._to("read") as (files, path),
            tempfile.NamedTemporaryFile() as handed,
            closing(files.open(path)) as stream,
            closing(self._java["java.io.FileOutputStream"](handed.name, True)) as target,
        ):
            copy = self._copier(stream, target)
            for start, size in spans:
                for done in range(0, size, PIECE_BYTES):
                    copy(start + done, min(PIECE_BYTES, size - done))
                yield os.pread(handed.fileno(), size, 0)
                handed.truncate(0)

    def _copier(self, stream: Any, target: Any) -> Callable[[int, int], None]:
        """After a seek, a data node sends on to the end of its block. Hadoop 3.3 can ask it for a stretch alone."""
        java, channel = self._java, target.getChannel()

        def exactly(start: int, size: int) -> None:
            stream.readFully(start, buffer := java["java.nio.ByteBuffer.allocate"](size))
            java["org.apache.hadoop.io.IOUtils.writeFully"](channel, rewound := buffer.rewind())
            java.release(buffer, rewound)

        def after_seeking(start: int, size: int) -> None:
            stream.seek(start)
            (buffer := java["org.apache.hadoop.io.DataOutputBuffer"](size)).write(stream, size)
            buffer.writeTo(target)
            java.release(buffer)

        return exactly if stream.hasCapability("in:preadbytebuffer") else after_seeking

    def save_as(self, path: Path) -> None:
        with self._to("read") as (files, source):
            self._copy(files.open(source), self._java["java.io.FileOutputStream"](str(path.absolute())))

    def upload(self, path: Path) -> None:
        partial = self.parent / f"{HIDDEN}{self.name}{PARTIAL}"  # The next writer replaces what a killed one leaves.
        try:
            with self._to("write") as (files, _):
                self.parent.make_folder()
                source = self._java["java.io.FileInputStream"](str(path.absolute()))
                target = files.create(partial._path)
                partial.restrict()
                self._copy(source, target)
                self._rename(partial)
        except BaseException:
            with suppress(Error):
                self.parent.remove([partial.name])
            raise

    def take_over(self, other: Location) -> bool:
        """HDFS refuses to rename between clusters or encryption zones."""
        if isinstance(other, Hdfs):
            with suppress(Refused), self._to("write"):
                self.parent.make_folder()
                other.for_audience(self.audience).restrict()
                self._rename(other)
                return True
        return False

    def _rename(self, other: "Hdfs") -> None:
        paths = (place._files.makeQualified(place._path) for place in (other, self))
        option = f"{FS}.Options.Rename"
        _context(self._java, self._root).rename(*paths, self._java.array_of(option, self._java[f"{option}.OVERWRITE"]))

    def create(self, name: str, content: bytes) -> bool:
        partial = f".{uuid.uuid4().hex}"
        self.put({partial: content})
        with (self / name)._to("write") as (files, path):
            is_new = bool(files.rename((self / partial)._path, path))
        self.remove([partial])
        return is_new

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with (self / name)._to("remove") as (files, path):
                files.delete(path, True)

    def _copy(self, source: Any, target: Any) -> None:
        self._java["org.apache.hadoop.io.IOUtils.copyBytes"](source, target, self._java.settings, True)

    @property
    def _java(self) -> HadoopClient:
        return client_for(self.hadoop)

    @property
    def _path(self) -> Any:
        return self._java[f"{FS}.Path"](self.address)

    @property
    def _root(self) -> str:
        return "/".join(self.address.split("/")[:3]) + "/"

    @property
    def _files(self) -> Any:
        return _file_system(self._java, self._root)

    @contextmanager
    def _to(self, action: str) -> Iterator[tuple[Any, Any]]:
        """Hadoop's file system, and its name for this place."""
        with java_errors(f"{action} {self}"):
            yield self._files, self._path


@cache
def _file_system(java: HadoopClient, root: str) -> Any:
    return java[f"{FS}.Path"](root).getFileSystem(java.settings)


@cache
def _context(java: HadoopClient, root: str) -> Any:
    """Only this interface can replace a file in one step."""
    return java[f"{FS}.FileContext.getFileContext"](_file_system(java, root).getUri(), java.settings)
