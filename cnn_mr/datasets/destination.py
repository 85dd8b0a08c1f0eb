"""The folder that `prepare` writes to. A data set that is there already may be made again, or overwritten."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cnn_mr.datasets import identities, splits
from cnn_mr.datasets.dataset import MANIFEST, NAMES, DataSet
from cnn_mr.datasets.identities import IDENTITIES
from cnn_mr.datasets.manifest import Manifest, Splitting, shard_name
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.shard import is_shard
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Local, Location
from cnn_mr.storage.audience import Audience
from cnn_mr.storage.local import partial_folder
from cnn_mr.storage.location import Content, Listing
from cnn_mr.storage.locks import Claim
from cnn_mr.storage.outputs import Output
from cnn_mr.storage.temporary import temporary_folder

_FILES = re.compile(r"manifest\.json|shard-\d{5}\.h5|names\.json|identities\.h5")


def files_in(folder: Location) -> list[str]:
    """Those that have a name which a data set uses. The manifest comes first."""
    return sorted(filter(_FILES.fullmatch, folder.look().names), key=lambda name: (name != MANIFEST, name))


class Destination:
    """Decoding takes long, so each `require_` method refuses the folder by what is known before it."""

    def __init__(self, output: Output) -> None:
        self._output, self.folder = output, output.place
        self._claim: Claim
        self._held = self._manifest_in(self.folder.look())

    def restrict_to(self, audience: Audience) -> None:
        self._output = self._output.for_audience(audience)

    @property
    def shards_held(self) -> int | None:
        return len(self._held.shards) if self._held else None

    def require_same_options(self, shards: int | None, target: Target, seed: int) -> None:
        if not (held := self._held):
            return
        shards = shards or splits.shards_for(held.samples("train"), held.inputs)
        self._require(shards == len(held.shards), "another number of shards")
        self._require(target.size in (None, held.holds == "pixels" and held.inputs.shape[1:]), "images of another size")
        self._require(target.channels in (None, held.inputs.shape.channels), "another number of channels")
        self._require(
            target.levels.over(held.inputs.levels).is_like(held.inputs.levels), "another --bits, --range or --bands"
        )
        self._require(not held.splitting or held.splitting.seed == seed, "another seed")

    def require_same_samples(self, samples: Samples, splitting: Splitting, skip_bad: bool) -> None:
        if not (held := self._held):
            return
        self._require(held.splitting in (None, splitting), "other splits")
        has_test = "test" in samples.split_names or bool(splitting.holdout)
        self._require(("test" in held.class_counts) == has_test, "other splits")
        self._require(samples.targets.kind == held.inputs.kind, "another task")
        if held.holds == "tiles":  # How many a picture has is not known yet.
            return
        given, stored = Counter(samples.targets), Counter[str]()
        if held.inputs.kind == DEFAULT_KIND:
            for counts in held.class_counts.values():
                stored.update(dict(zip(held.inputs.classes, counts, strict=True)))
        else:  # A sample has several labels, so only the number of samples can be compared.
            given, stored = Counter(all=given.total()), Counter(all=sum(map(held.samples, held.class_counts)))
        self._require(stored <= given and (skip_bad or (given - stored).total() == held.left_out), "other samples")

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """A folder for the files to wait in. If ours is local it lies inside, so that both are on one disk."""
        with ExitStack() as held, os_errors(f"write {self.folder}"):
            self._claim = held.enter_context(self._output.claimed("prepare"))
            if isinstance(self.folder, Local):
                staging = Path(held.enter_context(partial_folder(self.folder.path)))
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
            self._output.restrict(files_in(self.folder))
            with suppress(Error):
                dataset = DataSet.open(self.folder, found)
                if held.describes_the_same_as(manifest) and dataset.names() == _names_in(files):
                    if IDENTITIES in files:
                        identities.decoded((self.folder / IDENTITIES).read(), "train", held.fingerprint, self.folder)
                    if isinstance(self.folder, Local):
                        dataset.verify()
                    else:  # That costs less than fetching them to check.
                        self._claim.put({name: files[name] for name in manifest.shard_names})
                    return dataset
        # A different data set loses its manifest first, so that no mixture of the two is ever taken for one.
        there = [] if held else files_in(self.folder)
        self._output.require_no_input([*there, *files, MANIFEST])
        self._claim.remove(there)
        shards = {name: files[name] for name in manifest.shard_names}  # A killed command's files are known by these.
        self._claim.put({**shards, **files, MANIFEST: manifest.encode()})
        return DataSet(self.folder, manifest)

    def withdraw(self, manifest: Manifest) -> None:
        """Remove the data set that was committed, and nothing else."""
        with self._output.claimed("prepare") as claim:
            claim.remove([MANIFEST, *manifest.shard_names, NAMES, IDENTITIES])

    def _manifest_in(self, found: Listing) -> Manifest | None:
        """None if it may all be replaced. Its checksum is not tested, so that an edited one can be mended."""
        if MANIFEST not in found.names or (self._output.overwrite and not self._output.input_around()):
            self._output.require_folder(self._is_left_over)
            return None
        content = (self.folder / MANIFEST).read()
        try:
            return Manifest.decode(content, self.folder / MANIFEST, may_be_edited=True)
        except Error:
            self._output.require_consent(f"has a {MANIFEST} that cannot be read")
            return None

    def _is_left_over(self, entry: Location) -> bool:
        """By a `prepare` that was killed before it wrote the manifest. It writes the shards first."""
        if self._output.overwrite or entry.name == MANIFEST or not _FILES.fullmatch(entry.name):
            return False
        shard = entry if entry.name.startswith("shard-") else self.folder / shard_name(0)
        return shard.kind() == "file" and is_shard(shard)

    def _require(self, is_same: bool, difference: str) -> None:
        if not is_same:
            self._output.require_consent(f"already holds another data set, with {difference}")


def _names_in(files: Mapping[str, Content]) -> object:
    content = files.get(NAMES)
    return json.loads(content) if isinstance(content, bytes) else {}
