"""Finds the form of a source's masks, and whether it has other labels that come first."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.readers import annotations, folders, tables
from cnn_mr.datasets.readers.labels import units
from cnn_mr.datasets.readers.labels.sheet import Column
from cnn_mr.datasets.readers.masks import coco, files, labelme, legends, yolo
from cnn_mr.datasets.readers.masks.pairing import Pairing
from cnn_mr.datasets.readers.masks.table import folder_of
from cnn_mr.datasets.readers.tables.found import Found
from cnn_mr.datasets.readers.tables.rivals import rivals
from cnn_mr.datasets.readers.tables.split_lists import Labelled
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# A folder of one patient's or scene's pictures has a word for that and a number, or several numbers.
_OF_A_UNIT = re.compile(
    r"(patient|subject|case|study|scan|slide|video|seq(uence)?|scene|tile|batch)[-_ ]?[0-9]|[0-9]{3}[^0-9]+[0-9]{3}",
    re.IGNORECASE,
)


class Form(NamedTuple):
    name: str
    find: Callable[[Source], Any]
    read: Callable[[Source, Any], Samples]


# Programs export masks along with the polygons that they were drawn from, so the first that is found is read.
FORMS = [
    Form("mask files", files.find, files.read),
    Form("COCO's regions", coco.find, coco.read),
    Form("YOLO's polygons", yolo.find, yolo.read),
    Form("LabelMe's shapes", labelme.find, labelme.read),
]


def read(source: Source) -> Samples | None:
    """None if it is for the other readers, which include that of lists of masks."""
    reading, listing = source.reading, source.listing
    if not reading.allows_masks or reading.flags("file_column", "label_column") or _only_wraps(source):
        return None
    if listing.with_neighbours and listing.files_ending(*yolo.SETTINGS):
        source = source.within(listing.with_neighbours())
    form, found = next(((form, found) for form in FORMS if (found := form.find(source))), (None, None))
    if not form:
        return None
    lists = _lists(source)
    of_masks = [one for one in lists if one.masks(reading)]
    if not all(one.has_runs(reading) for one in of_masks):
        return None
    labelled = [one for one in lists if one.file_list and rivals(one.file_list, reading)]
    if not reading.kind and ((labelled and not of_masks) or _has_classes(source, found)):
        if not (isinstance(found, Pairing) and annotations.are_photographs(listing, found.mask_paths)):
            log.warning("%s also has %s. To learn those instead, pass --task segmentation.", listing, form.name)
        return None
    samples = _grouped(_divided(source, form.read(source, found), lists), source)
    if reading.group_column and not samples.grouped_by:
        reading.refuse_columns(listing)
    return samples


def refuse_if_wanted(source: Source) -> None:
    """For a source in which no masks were found."""
    if source.reading.kind == MASKS and source.reading.needs_labels:
        annotations.refuse_if_any(source.listing)
        raise Error(
            f"{source.listing} has no masks.\n"
            "Put them in masks/ beside images/, under the pictures' names, or list them in a CSV."
        )


def _only_wraps(source: Source) -> bool:
    listing = source.listing
    has_notes = any(map(legends.is_legend, listing.files)) or listing.files_ending(".json", *yolo.SETTINGS)
    return len(listing.folders) == 1 and not has_notes and bool(folders.wrapped(listing))


def _lists(source: Source) -> list[Found]:
    try:
        found = [] if source.listing.is_one_file else tables.find(legends.without_legends(source))
    except Error as error:
        if not source.reading.kind:
            raise Error(f"{error}\nTo learn the masks without that file, pass --task segmentation.") from error
        log.warning("Leaving out a file beside the masks: %s", source.workspace.first_line(error))
        return []
    lists = [one for one in found if one.file_list and not one.file_list.are_predictions]
    return [one for one in lists if not legends.is_legend(one.path) or legends.lists_pictures(one.table.head[-1].cells)]


def _has_classes(source: Source, found: object) -> bool:
    """A folder for each picture or each patient is no class."""
    inner = folders.innermost(source)
    try:
        samples = folders.read(inner, pictured) if (pictured := folders.find(inner)) else None
    except Error:
        return False
    if not samples:
        return False
    names, count = samples.targets.distinct, len(found.pictures if isinstance(found, Pairing) else samples)
    return 1 < len(names) < count and not all(map(_OF_A_UNIT.search, names))


def _divided(source: Source, samples: Samples, lists: Sequence[Found]) -> Samples:
    """By lists that give the pictures' splits or groups."""
    if not lists:
        return samples
    labelled = Labelled(samples, source)
    for found in lists:
        if found.file_list and not found.masks(source.reading):
            rows = found.file_list.unlabelled_rows(source.reading.changed(splits_by_folders=False))
            if (labelled.places(rows) >= 0).any():
                labelled.add(found, rows)
    return labelled.divided()


def _grouped(samples: Samples, source: Source) -> Samples:
    """By their folders, if each is one of many patients' or scenes'."""
    if samples.grouped_by or source.reading.no_groups:
        return samples
    paths = list(map(folder_of, samples.names))
    names = {path: next(filter(_OF_A_UNIT.search, path.split("/")), "") for path in set(paths)}
    if not (all(names.values()) and units.MANY <= len(set(names.values())) < len(samples)):
        return samples
    column = Column("folder", 1, partial(list, map(names.__getitem__, paths)))
    return replace(samples, groups=units.groups_of([column]), grouped_by=column.name)
