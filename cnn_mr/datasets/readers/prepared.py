"""Reads a data set, to cut it again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from cnn_mr.datasets.dataset import MANIFEST, DataSet, has_shards
from cnn_mr.datasets.identities import GIVEN, IDENTITIES, KEY
from cnn_mr.datasets.labels import MASKS, Targets
from cnn_mr.datasets.listing import LocalListing
from cnn_mr.datasets.manifest import FILES, NO_LABEL
from cnn_mr.datasets.masks.regions import Legend, Mask, StoredMask
from cnn_mr.datasets.masks.stored import PIXELS, StoredTile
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
    if manifest.holds not in FILES and not dataset.has_images:
        raise Error(f"{folder} holds windows of a running text, which cannot be cut again.\nGive the text itself.")
    for split in manifest.class_counts:
        store: Store = Array(str(source.listing), manifest.inputs.shape, partial(dataset.images, split))
        if manifest.holds == "tiles":
            store, targets = _tiles(dataset, split, source)
        else:
            store = _unpacked(_contents(dataset, split), split, source) if manifest.holds == "photographs" else store
            targets = replace(manifest.inputs.targets_of(dataset.labels(split)), tag_columns=manifest.tag_columns)
        table = Samples.of(store, targets, names.get(split, ()), split)
        if (known := dataset.identities(split)) is not None:
            table = replace(table, groups=known[:, KEY], identities=known[:, GIVEN])
        tables.append(table)
    return replace(Samples.joined(tables), prepared=manifest)


def _contents(dataset: DataSet, split: str) -> Iterator[bytes]:
    return (shard.rows(split, [row])[0].tobytes() for shard in dataset.shards for row in range(shard.samples(split)))


def _unpacked(contents: Iterable[bytes], split: str, source: Source) -> Files:
    folder, names = source.workspace.folder(source.listing), list[str]()
    for content in contents:
        names.append(str(len(names)))
        (folder / names[-1]).write_bytes(content)
    return Files(LocalListing(folder, f"{source.listing}/{split}"), names)


def _tiles(dataset: DataSet, split: str, source: Source) -> tuple[Files, Targets]:
    """Each is taken apart into its picture and its mask."""
    inputs, masks = dataset.manifest.inputs, list[Mask]()
    if not (signatures := dataset.signatures(split)):
        raise Error(f"{source.listing} has lost its {IDENTITIES}.\nPrepare the data set again.")
    folder = source.workspace.folder(source.listing)

    def pictures() -> Iterator[bytes]:
        tiles = map(StoredTile.unpacked, _contents(dataset, split))
        for row, (tile, label) in enumerate(zip(tiles, dataset.labels(split), strict=True)):
            (path := folder / str(row)).write_bytes(tile._replace(picture=b"").packed())
            numbers, pixels = zip(*(pair for pair in label.tolist() if pair[PIXELS]), strict=True)
            names = tuple("" if number == NO_LABEL else inputs.classes[number] for number in numbers)
            shown, thumbnail = f"{source.listing}/{split}/{row}", signatures.thumbnails[row : row + 1]
            masks.append(Mask(shown, (), stored=StoredMask(Local(path), shown, names, pixels, thumbnail)))
            yield tile.picture

    files, legend = (
        _unpacked(pictures(), split, source),
        Legend(inputs.classes, inputs.mask_values, str(source.listing)),
    )
    return files, replace(Targets.of(MASKS, masks), legend=legend)
