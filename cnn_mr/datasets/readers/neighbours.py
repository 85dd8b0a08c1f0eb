"""Undoes a shell's `photos/*`. Class folders, pictures or shards that lie side by side are read as their folder."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cnn_mr.datasets.listing import Listing, LocalListing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import COLLECTIONS, annotations, cifar, folders, idx, webdataset
from cnn_mr.datasets.readers.labels.sheet import left_out, listed
from cnn_mr.datasets.readers.masks import files, legends
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.source import is_only_a_split, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

_DOCUMENT = re.compile(r"^(readme|licen[cs]e|notice|copying|citation)\b|\.(md|pdf|html?|ya?ml)$", re.IGNORECASE)


def gathered(sources: Sequence[Source]) -> list[Source]:
    """Each folder that takes the place of some of them has only those. A source comes after any that it lies in."""
    by_folder, kept = defaultdict[str, list[Source]](list), list[Source]()
    for source in sources:
        (by_folder[os.path.dirname(_path(source))] if isinstance(source.listing, LocalListing) else kept).append(source)
    for members in by_folder.values():
        shown = Path(os.path.normpath(Path(str(members[0].listing), "..")))
        folder = members[0].within(LocalListing(shown).narrowed({os.path.basename(_path(one)) for one in members}))
        if len(members) > 1 and _belong_together(members, folder):
            log.info("Reading %s as one folder.", listed([one.listing for one in members], 3))
            kept.append(folder)
            continue
        documents = [one for one in members if one.listing.is_one_file and _DOCUMENT.search(one.listing.files[0])]
        for note in left_out([str(one.listing) for one in documents], "file", "with no samples"):
            log.warning("%s", note)
        kept += (one for one in members if one not in documents)
    return sorted(kept or sources, key=lambda source: len(os.path.realpath(str(source.listing))))


def _path(source: Source) -> str:
    return os.path.abspath(str(source.listing))


def _belong_together(members: Sequence[Source], folder: Source) -> bool:
    listing = folder.listing
    if not listing.folders:
        return bool(
            any(map(is_picture, listing.files)) or idx.find(folder) or cifar.find(folder) or webdataset.find(folder)
        )
    if any(map(legends.is_legend, listing.files)) and files.find(folder):
        return True
    classed = list(filter(_has_classes, listing.picture_folders))
    whole = [inner for inner in classed if not split_named(inner.name)]
    bare = [inner for inner in listing.picture_folders if inner not in classed and not _has_a_list(inner)]
    if bare and whole and not listing.files_ending(*COLLECTIONS):
        raise Error(
            f"{bare[0]} holds pictures, as a class does, but {whole[0]} holds folders, as a source does.\n"
            f"If both are classes, give the folder that they are in. If not, put {bare[0].name} into {whole[0]}."
        )
    return bool(bare)


def _has_classes(folder: Listing) -> bool:
    if inner := folders.wrapped(folder):
        return _has_classes(inner)
    return folders.has_classes(folder) or has_one_class(folder)


def has_one_class(folder: Listing) -> bool:
    """Alone it would be no source, but it may add to a class of another."""
    names = [] if folder.has_loose_pictures else [inner.name for inner in folder.picture_folders]
    return len(names) == 1 and not (annotations.is_container(names[0]) or is_only_a_split(names[0]))


def _has_a_list(folder: Listing) -> bool:
    """A text with a picture's name is its caption."""
    paths = list(folder.walk())
    captions = {f"{path.rpartition('.')[0]}.txt" for path in paths if is_picture(path)}
    return any(path.lower().endswith(COLLECTIONS) and path not in captions for path in paths)
