"""Finds the columns that say which patient, subject or video a picture is of, and makes groups of them."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from cnn_mr.datasets.identities import Identities, identity_of_text
from cnn_mr.datasets.readers.labels.sheet import MISSING, Column
from cnn_mr.datasets.source import class_name, words

# A model may be meant to tell these apart.
_INDIVIDUALS = ("subject", "subj", "participant", "person", "individual", "animal", "writer", "driver", "signer")
# Coarser ones come first. Counting their values would mislead, since lesions may be numbered within each patient.
_NOUNS = (
    *("patient", "pat", "pt", "donor", "volunteer", *_INDIVIDUALS, "mouse", "case", "video", "vid", "recording"),
    *("study", "exam", "visit", "encounter", "session", "lesion", "specimen", "slide", "wsi", "series", "scan"),
    *("clip", "sequence"),
)
_IDS = "id|uid|uuid|instanceuid|identifier|no|nr|num|number|code|barcode|key|idx|index"
_TITLE = re.compile(
    rf"(?:source|src|original|parent)?(?P<id>id)?(?P<noun>{'|'.join(_NOUNS)})"
    rf"(?:(?P<suffix>{_IDS})|name|file|filename|path|url)?"
)
# These may stand alone. The vague ones often head a category, such as `maths` or `upper`, or a count.
_PLAIN = {"patient", "participant", "donor", "volunteer", "video", "clip"}
_VAGUE = {"subject", "subj", "case", "study", "lesion", "slide"}
# Fewer different words than this are taken for categories.
MANY = 10
_UNKNOWN = {cell.lower() for cell in MISSING} | {"none", "unknown", "?", "-", "-1", "-1.0"}

# As the keys of WebDataset's JSON, which must be asked for by name.
USUAL_TITLES = [noun + suffix for noun in ("patient", "subject", "video") for suffix in ("_id", "id", "")]


def _parsed(title: str | None) -> tuple[str, bool]:
    """The noun, if there is one, and whether it comes with a word such as `id`, which any other words may precede."""
    said = words(title or "")
    for start in range(len(said)):
        if match := _TITLE.fullmatch("".join(said[start:])):
            has_id = bool(match["id"] or match["suffix"])
            if has_id or not start:
                return match["noun"], has_id
    return "", False


def may_be_the_label(title: str) -> bool:
    return _parsed(title)[0] in _INDIVIDUALS


def is_unit(column: Column) -> bool:
    """Plainly, so that it is not taken for the labels while anything else could be."""
    noun, has_id = _parsed(column.title)
    if not (has_id or noun in _PLAIN | _VAGUE) or column.has_lists or not (names := _distinct(column)):
        return False
    if has_id or column.ticks:
        return has_id
    are_numbered = 2 * sum(bool(re.search("[0-9]", name)) for name in names) > len(names)
    are_numbered &= not any(re.fullmatch(r"[0-9]*[.,][0-9]+", name) for name in names)
    if noun in _PLAIN:
        return are_numbered or len(names) >= MANY
    return are_numbered and (noun.startswith("subj") or len(names) >= MANY)


def _has_names(column: Column) -> bool:
    """Of people or videos, given that the labels are elsewhere."""
    noun, _ = _parsed(column.title)
    least = 3 if noun in _PLAIN else MANY if noun == "subject" else 0
    return bool(least) and not (column.has_lists or column.ticks) and len(_distinct(column)) >= least


def grouping(columns: Collection[Column]) -> list[Column]:
    """Those that name a unit, the coarsest first. None of the `columns` has the labels."""
    units = [column for column in columns if is_unit(column) or _has_names(column)]
    units.sort(key=lambda column: _NOUNS.index(_parsed(column.title)[0]))
    several = [column for column in units if len(_distinct(column)) > 1] or units
    around = [column for column in several[1:] if _surrounds(column, several[0])]
    return list(dict.fromkeys([*sorted(around, key=lambda column: len(_distinct(column))), *several]))


def _surrounds(outer: Column, inner: Column) -> bool:
    """As videos may, that each show several subjects. A few studies of many patients each are no unit."""
    pairs = {(ours, theirs) for ours, theirs in zip(_names(inner), _names(outer), strict=True) if ours and theirs}
    return MANY <= len(_distinct(outer)) < len(pairs) == len(_distinct(inner))


def groups_of(columns: Sequence[Column]) -> Identities:
    """By the first column. Where that is blank, the next may still tell which pictures belong together."""
    groups = np.zeros(len(columns[0].cells), np.uint64)
    for column in reversed(columns):
        prefix, names = "" if column is columns[0] else f"{column.name} ", _names(column)
        identities = {name: identity_of_text(prefix + name) for name in set(names)} | {"": 0}
        given = np.fromiter(map(identities.__getitem__, names), np.uint64)
        groups = np.where(given != 0, given, groups)
    return groups


def _names(column: Column) -> list[str]:
    names = {cell: _name(cell) for cell in set(column.cells)}
    return list(map(names.__getitem__, column.cells))


def _distinct(column: Column) -> set[str]:
    return set(map(_name, set(column.cells))) - {""}


def _name(cell: str) -> str:
    """A spreadsheet or pandas may write the patient 7 as 7.0."""
    return "" if cell.lower() in _UNKNOWN else re.sub(r"^(\d+)\.0+$", r"\1", class_name(cell))
