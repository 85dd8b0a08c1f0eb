"""A prepared data set: a folder with a manifest and shards."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cnn_mr.datasets import identities
from cnn_mr.datasets.identities import IDENTITIES, Identities
from cnn_mr.datasets.levels import BY_FORMAT
from cnn_mr.datasets.loader import Loader
from cnn_mr.datasets.manifest import Inputs, Manifest, shard_name
from cnn_mr.datasets.pixels import Decoded, Target, decode_all
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.signatures import Signatures
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.errors import Error
from cnn_mr.storage import Local, Location
from cnn_mr.storage.location import Listing
from cnn_mr.storage.temporary import temporary_folder

MANIFEST = "manifest.json"
NAMES = "names.json"


def dataset_at(place: Location) -> "DataSet | None":
    """Users' own folders may have a manifest too."""
    found = place.look() if (place / MANIFEST).kind() == "file" else None
    return DataSet.open(place, found) if found and has_shards(found.names) else None


def has_shards(names: Iterable[str]) -> bool:
    """Users' own Parquet files and tars may be called shards too."""
    return any(name.startswith("shard-") and ".h5" in name for name in names)


@dataclass(frozen=True)
class DataSet:
    """A `temporary` one serves a single command, and no cluster should keep it."""

    folder: Location
    manifest: Manifest
    temporary: bool = False

    @classmethod
    def open(cls, folder: Location, found: Listing | None = None) -> "DataSet":
        """`found` saves looking at the folder again."""
        found = found or folder.look()
        if found.kind == "missing":
            raise Error(f"{folder} does not exist.")
        if MANIFEST not in found.names:
            raise Error(f"{folder} is not a data set (it has no {MANIFEST}).\nMake one with `cnn-mr prepare`.")
        manifest = Manifest.decode((folder / MANIFEST).read(), folder / MANIFEST)
        if missing := set(manifest.shard_names) - found.names:
            raise Error(f"{folder / min(missing)} is missing.\nPrepare the data set again.")
        return cls(folder.absolute(), manifest)

    @contextmanager
    def on_this_machine(self) -> Iterator["DataSet"]:
        """Itself, or a temporary copy if it is remote."""
        if isinstance(self.folder, Local):
            yield self
            return
        with temporary_folder() as folder:
            has_identities = (self.folder / IDENTITIES).kind() == "file"
            for name in self.manifest.shard_names + [IDENTITIES] * has_identities:
                (self.folder / name).save_as(folder / name)
            yield DataSet(Local(folder), self.manifest)

    def copied_to(self, folder: Location) -> "DataSet":
        """A shard at a time, and without its names. A damaged shard is refused."""
        for number, entry in enumerate(self.manifest.shards):
            with (self.folder / shard_name(number)).on_this_machine() as path:
                Shard(number, path, entry).verify()
                folder.put({shard_name(number): path})
        folder.put({MANIFEST: self.manifest.encode()})
        return DataSet(folder, self.manifest, self.temporary)

    def verify(self) -> None:
        """Raise `Error` if a shard is damaged."""
        for number, entry in enumerate(self.manifest.shards):
            with (self.folder / shard_name(number)).on_this_machine() as path:
                Shard(number, path, entry).verify()

    @property
    def address(self) -> str:
        """As a checkpoint can store it."""
        return str(self.folder).encode(errors="replace").decode()

    @property
    def shards(self) -> list[Shard]:
        assert isinstance(self.folder, Local), "use on_this_machine()"
        entries = enumerate(self.manifest.shards)
        return [Shard(number, self.folder.path / shard_name(number), entry) for number, entry in entries]

    @property
    def has_images(self) -> bool:
        with self.shards[0].open() as file:
            return "images" in file["train"]

    def holding(self, split: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.samples(split)]

    def names(self) -> dict[str, list[str]]:
        """For each split that was made of picture files, their names, in the order of the shards."""
        if not self.manifest.named:
            return {}
        try:
            stored = json.loads(content := (self.folder / NAMES).read())
            if self.manifest.names_sha256 not in (None, hashlib.sha256(content).hexdigest()):
                raise ValueError("its checksum does not match")
            names = {split: list(map(str, files)) for split, files in stored.items()}
            if any(len(names[split]) != self.manifest.samples(split) for split in names):
                raise ValueError("it does not match the manifest")
        except (ValueError, AttributeError, TypeError) as error:
            raise Error(f"{self.folder / NAMES} is damaged ({error}).\nPrepare the data set again.") from error
        return names

    def inputs_of(self, split: str) -> list[str]:
        """What to call each sample."""
        return self.names().get(split) or [f"{split}[{row}]" for row in range(self.manifest.samples(split))]

    def identities(self, split: str) -> Identities | None:
        """In the order of the shards. Where there is no file of them, they are taken from local shards' pixels."""
        if (file := self.folder / IDENTITIES).kind() == "file":
            return identities.decoded(file.read(), split, self.manifest.fingerprint, file)
        if not isinstance(self.folder, Local) or self.manifest.holds != "pixels" or not self.has_images:
            return None
        digests = b"".join(identities.digest_of(image) for block in self.images(split) for image in block)
        return np.column_stack([identities.identities_of(digests)] * 3)

    def signatures(self, split: str) -> Signatures | None:
        """In the order of the shards, if `prepare` has stored them."""
        if (file := self.folder / IDENTITIES).kind() != "file":
            return None
        with identities.opened(file.read(), self.manifest.fingerprint, file) as stored:
            names = Signatures.names(split)
            return Signatures._make(stored[name][()] for name in names) if names[0] in stored else None

    def images(self, split: str, inputs: Inputs | None = None) -> Iterator[Images]:
        """As a network with these `inputs` takes them."""
        loaders = (Loader(shard, inputs or self.manifest.inputs) for shard in self.shards)
        return (block for loader in loaders for block in loader.images(split))

    def stored_images(self, split: str) -> Iterator[Images]:
        """Blocks of pixels, or each photograph whole."""
        if self.manifest.holds == "pixels":
            return self.images(split)
        files = (shard.rows(split, [row])[0].tobytes() for shard in self.shards for row in range(shard.samples(split)))
        return (self._intact(image)[None] for image in decode_all(files, Target(levels=BY_FORMAT), threads=1))

    def _intact(self, image: Decoded) -> Images:
        if isinstance(image, str):
            raise Error(f"{self.folder} has a photograph that {image}.\nPrepare the data set again.")
        return image

    def image(self, split: str, row: int, inputs: Inputs) -> Images:
        for shard in self.shards:
            if row < shard.samples(split):
                return Loader(shard, inputs).image(split, row)
            row -= shard.samples(split)
        raise IndexError(row)

    def labels(self, split: str) -> Labels:
        return np.concatenate([shard.labels(split) for shard in self.holding(split)])
