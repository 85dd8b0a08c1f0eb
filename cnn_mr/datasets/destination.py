"""The folder that `prepare` writes to. A data set that is there already may only be made again."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cnn_mr.datasets import identities, splits
from cnn_mr.datasets.dataset import MANIFEST, NAMES, DataSet
from cnn_mr.datasets.identities import IDENTITIES
from cnn_mr.datasets.manifest import Manifest, Splitting
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.source import DEFAULT_KIND, Samples, Source, kind_of
from cnn_mr.datasets.statistics import class_counts
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Local, Location
from cnn_mr.storage.local import PARTIAL
from cnn_mr.storage.location import Content, Listing
from cnn_mr.storage.locks import LOCK, Claim, exclusive
from cnn_mr.storage.temporary import temporary_folder

# Without a manifest, these are what a killed `prepare` leaves.
_OURS = re.compile(r"(shard-\d+\.h5|names\.json|identities\.h5)(\._COPYING_)?")


class Taken(Error):
    """The folder holds another data set."""


class Destination:
    """Decoding takes long, so each `require_` method refuses the folder by what is known before it."""

    def __init__(self, folder: Location) -> None:
        self.folder, found = folder, folder.look()
        others = [name for name in found.names if not name.startswith(".") and not _OURS.fullmatch(name)]
        if found.kind == "file" or (others and MANIFEST not in others):
            raise Error(f"{folder} exists and is not an empty folder.\nChoose another --out.")
        self._is_new, self._held = found.kind == "missing", self._manifest_in(found)
        self._claim: Claim

    @property
    def shards_held(self) -> int | None:
        return len(self._held.shards) if self._held else None

    def as_held(self, splitting: Splitting) -> Splitting:
        """A data set that an earlier release has divided is divided in its way again."""
        if not self._held or (self._held.splitting and self._held.splitting.by == splitting.by):
            return splitting
        validation = splits.DEFAULT_VALIDATION if splitting.validation == "auto" else splitting.validation
        return splitting.changed(by="order", validation=validation)

    def require_same_options(self, shards: int | None, target: Target, seed: int) -> None:
        if not (held := self._held):
            return
        # Format 1 gave large images no more shards than small ones.
        samples, large = held.samples("train"), held.inputs.is_large and held.format_version > 1
        self._require((shards or splits.default_shards(samples, large)) == len(held.shards), "another number of shards")
        self._require(target.size in (None, held.holds == "pixels" and held.inputs.shape[1:]), "images of another size")
        self._require(target.channels in (None, held.inputs.shape.channels), "another number of channels")
        self._require(target.bits in (None, held.inputs.bits), "another --bits")
        self._require(not held.splitting or held.splitting.seed == seed, "another seed")

    def require_same_samples(self, source: Source, splitting: Splitting, skip_bad: bool) -> None:
        if not (held := self._held):
            return
        self._require(held.splitting in (None, splitting), "other splits")
        self._require(("test" in held.class_counts) == ("test" in source or bool(splitting.holdout)), "other splits")
        self._require(kind_of(source) == held.inputs.kind, "another task")
        given, stored = Counter[str](), Counter[str]()
        for samples in source.values():
            if isinstance(samples, Samples):
                counts = class_counts(samples.labels, len(samples.classes))
                for name, count in zip(samples.classes, counts, strict=True):
                    given[name] += count
            else:
                given.update(picture.label for picture in samples)
        if held.inputs.kind == DEFAULT_KIND:
            for counts in held.class_counts.values():
                stored.update(dict(zip(held.inputs.classes, counts, strict=True)))
        else:  # A sample has several labels, so only the number of samples can be compared.
            given, stored = Counter(all=given.total()), Counter(all=sum(map(held.samples, held.class_counts)))
        self._require(stored <= given if skip_bad else stored == given, "other samples")

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """A folder for the files to wait in. If ours is local it lies inside, so that both are on one disk."""
        with ExitStack() as held, os_errors(f"write {self.folder}"):
            self._claim = held.enter_context(exclusive(self.folder, "prepare"))
            if isinstance(self.folder, Local):
                held.callback(self._leave_no_trace, self.folder.path)
                staging = Path(held.enter_context(tempfile.TemporaryDirectory(PARTIAL, ".cnn-mr-", self.folder.path)))
            else:
                staging = held.enter_context(temporary_folder())
            try:
                yield staging
            except (OSError, Error):
                self._claim.check()
                raise

    def commit(self, manifest: Manifest, files: Mapping[str, Content]) -> DataSet:
        """The manifest is written last. If the same data set is there, it stays as it is, unless it needs mending."""
        found = self.folder.look()
        if held := self._manifest_in(found):
            self._require(held.fingerprint == manifest.fingerprint, "other pixels, or in another order")
            with suppress(Error):
                dataset = DataSet.open(self.folder, found)
                if held.describes_the_same_as(manifest) and dataset.names() == _names_in(files):
                    if held.splitting and held.splitting.by == "content":
                        identities.decoded((self.folder / IDENTITIES).read(), "train", held.fingerprint, self.folder)
                    if isinstance(self.folder, Local):
                        dataset.verify()
                    elif held.format_version == manifest.format_version:  # That costs less than fetching them to check.
                        self._claim.put({name: files[name] for name in manifest.shard_names})
                    return dataset
        self._claim.remove(filter(_OURS.fullmatch, found.names - files.keys()))
        self._claim.put({**files, MANIFEST: manifest.encode()})
        return DataSet(self.folder, manifest)

    def _manifest_in(self, found: Listing) -> Manifest | None:
        """Its checksum is not tested, so that an edited one can be mended."""
        if MANIFEST not in found.names:
            return None
        content = (self.folder / MANIFEST).read()
        try:
            return Manifest.decode(content, self.folder / MANIFEST, may_be_edited=True)
        except Error as error:
            raise self._taken("a manifest that cannot be read") from error

    def _require(self, is_same: bool, difference: str) -> None:
        if not is_same:
            raise self._taken(difference)

    def _taken(self, difference: str) -> Error:
        return Taken(
            f"{self.folder} already holds another data set, with {difference}.\n"
            "Choose another --out, or remove it first."
        )

    def _leave_no_trace(self, folder: Path) -> None:
        with suppress(Error, OSError):
            self._claim.remove([LOCK])
            if self._is_new:
                folder.rmdir()  # Only if it is empty.


def _names_in(files: Mapping[str, Content]) -> object:
    content = files.get(NAMES)
    return json.loads(content) if isinstance(content, bytes) else {}
