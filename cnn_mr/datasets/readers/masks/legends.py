"""Reads the file that names the classes of mask files, and says which value or colour stands for each."""

import re
from collections import Counter
from collections.abc import Iterable

from cnn_mr.datasets.labels import one_legend
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.masks.regions import COLOUR, Legend, Value
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.encodings import text_of
from cnn_mr.datasets.readers.masks.table import region_name
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.source import is_only_a_split
from cnn_mr.errors import Error

_FILE = re.compile(
    r"(_?class(es|_?names|_?dict(_seg)?|_?map)|label(s|_?map|_?colou?rs|_?names|_class_dict))\.(txt|csv|tsv)",
    re.IGNORECASE,
)
_GAP, _NUMBER = r"\s*[\s,;:=|]\s*", r"[0-9]{1,9}"
_RGB = rf"[(\[]?(?P<r>[0-9]{{1,3}}){_GAP}(?P<g>[0-9]{{1,3}}){_GAP}(?P<b>[0-9]{{1,3}})[)\]]?"
_HEX = r"#(?P<hex>[0-9a-fA-F]{6})"
# The first that fits every line is the file's form. CVAT adds two more fields after colons.
_LINES = [
    re.compile(pattern)
    for pattern in (
        *(rf"(?:{_NUMBER}{_GAP})?(?P<name>.+?){_GAP}{colour}(?::.*)?" for colour in (_RGB, _HEX)),
        *(rf"(?:{_NUMBER}{_GAP})?{colour}{_GAP}(?P<name>.+)" for colour in (_RGB, _HEX)),
        rf"(?P<value>{_NUMBER}){_GAP}(?P<name>.+)",
        rf"(?P<name>.+?)\s*[\t,;:=|]\s*(?P<value>{_NUMBER})",
    )
]
_TITLES = {"name", "names", "class", "classes", "label", "labels", "id", "index", "value", "pixel", "category"}
_TITLES |= {"r", "g", "b", "red", "green", "blue", "rgb", "color", "colour", "hex"}


def files_in(listing: Listing, folders: Iterable[str]) -> list[tuple[Listing, str]]:
    """Those in these folders or around them. A source such as `scenes/test` also has that of `scenes`."""
    places = {"/".join(parts[:end]) for parts in (folder.split("/") for folder in folders) for end in range(4)}
    paths = [path for path in listing.walk() if path.rpartition("/")[0] in places and is_legend(path)]
    if not paths and is_only_a_split(listing.name) and listing.parent:
        return [(listing.parent, name) for name in listing.parent.files if is_legend(name)]
    return [(listing, path) for path in paths]


def is_legend(path: str) -> bool:
    return bool(_FILE.fullmatch(path.rpartition("/")[2]))


def around(source: Source, folders: Iterable[str]) -> Legend | None:
    """Of the masks in these folders. Each split may have a copy."""
    found = (_read(source.within(listing), path) for listing, path in files_in(source.listing, set(folders)))
    legends = [legend for legend in found if legend]
    # A plain list beside one of colours only repeats its names.
    legends = [legend for legend in legends if legend.values[0] >= COLOUR] or legends
    return one_legend(legends)


def _read(source: Source, path: str) -> Legend | None:
    """None if it is empty, or lists pictures."""
    shown, text = source.listing.shown(path), text_of(source.path(path), source.reading.encoding)
    lines = [line.replace('"', "").strip(" \t,;") for line in text.splitlines()]
    lines = [line for line in lines if line and (not line.startswith("#") or re.match(_HEX, line))]
    if not lines or any(is_picture(cell) for line in lines[:3] for cell in re.split(_GAP, line)):
        return None
    titles = re.findall(r"[^\W_]+", lines[0].lower())
    if lines[1:] and set(titles) <= _TITLES and (titles[1:] or not path.lower().endswith(".txt")):
        lines = lines[1:]
    entries = [entry for entry in _entries(lines, shown) if entry[0] != "__ignore__"]
    names, values = tuple(region_name(name, shown) for name, _ in entries), tuple(value for _, value in entries)
    for given, what in ((names, "the name"), (values, "the value or colour")):
        if repeats := [name for name, item in zip(names, given, strict=True) if Counter(given)[item] > 1][:1]:
            raise Error(f"{shown} gives {what} of `{repeats[0]}` to two classes.\nGive each its own.")
    return Legend(names, values, shown) if names else None


def _entries(lines: list[str], shown: str) -> list[tuple[str, Value]]:
    fits = [[pattern.fullmatch(line) for line in lines] for pattern in _LINES]
    best = max(fits, key=lambda matches: sum(map(bool, matches)))
    if all(best):
        return [(match["name"], _value(match.groupdict(), shown)) for match in best if match]
    if 2 * sum(map(bool, best)) > len(lines):
        raise Error(f"{shown} has a line that is unlike the others: `{lines[best.index(None)][:60]}`.")
    if len(lines) == 1:
        lines = lines[0].split(",")
    # LabelMe gives its first line the value -1.
    return [(name, value) for value, name in enumerate(lines, -(lines[0] == "__ignore__"))]


def _value(fields: dict[str, str], shown: str) -> Value:
    if "value" in fields:
        return int(fields["value"])
    if "hex" in fields:
        return COLOUR + int(fields["hex"], 16)
    if max(bands := [int(fields[band]) for band in "rgb"]) > 255:
        raise Error(f"{shown} gives `{fields['name']}` a colour with a number past 255.")
    return COLOUR + int.from_bytes(bytes(bands))
