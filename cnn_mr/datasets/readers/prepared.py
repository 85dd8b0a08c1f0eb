"""Reads a data set, to cut it again."""

from dataclasses import replace
from functools import partial

from cnn_mr.datasets.dataset import MANIFEST, DataSet, has_shards
from cnn_mr.datasets.identities import GIVEN, KEY
from cnn_mr.datasets.listing import LocalListing
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Array, Files, Samples, Store
from cnn_mr.errors import Error
from cnn_mr.storage import Local


def is_one(source: Source) -> bool:
    """Users' own folders may have a manifest too."""
    files = source.listing.files
    return MANIFEST in files and has_shards(files)


def read(source: Source) -> Samples:
    [folder] = {source.path(name).parent for name in source.listing.files}
    dataset = DataSet.open(Local(folder))
    manifest, names, tables = dataset.manifest, dataset.names(), []
    source.reading.require_fitting(manifest.inputs, source.listing)
    if manifest.holds != "photographs" and not dataset.has_images:
        raise Error(f"{folder} holds windows of a running text, which cannot be cut again.\nGive the text itself.")
    for split in manifest.class_counts:
        store: Store = Array(str(source.listing), manifest.inputs.shape, partial(dataset.images, split))
        if manifest.holds == "photographs":
            store = _unpacked(dataset, split, source)
        targets = replace(manifest.inputs.targets_of(dataset.labels(split)), tag_columns=manifest.tag_columns)
        table = Samples.of(store, targets, names.get(split, ()), split)
        if (known := dataset.identities(split)) is not None:
            table = replace(table, groups=known[:, KEY], identities=known[:, GIVEN])
        tables.append(table)
    return replace(Samples.joined(tables), prepared=manifest)


def _unpacked(dataset: DataSet, split: str, source: Source) -> Files:
    folder, names = source.workspace.folder(source.listing), list(map(str, range(dataset.manifest.samples(split))))
    contents = (shard.rows(split, [row])[0] for shard in dataset.shards for row in range(shard.samples(split)))
    for name, content in zip(names, contents, strict=True):
        content.tofile(folder / name)
    return Files(LocalListing(folder, f"{source.listing}/{split}"), names)
