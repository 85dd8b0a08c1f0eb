"""Reads the file that names the classes of mask files, and says which value or colour stands for each."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cnn_mr.datasets.labels import one_legend
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.masks.regions import COLOUR, Legend, Value
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.encodings import text_of
from cnn_mr.datasets.readers.labels.sheet import columns_named
from cnn_mr.datasets.readers.masks.table import region_name
from cnn_mr.datasets.readers.tables.delimited import DelimitedText
from cnn_mr.datasets.readers.tables.table import Row
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.source import is_only_a_split
from cnn_mr.errors import Error

_FILE = re.compile(
    r"(_?class(es|_?names|_?dict(_seg)?|_?map)|label(_?map|_?colou?rs|_?names|s?_class_dict))\.(txt|csv|tsv)"
    r"|labels\.txt|\w+\.names",
    re.IGNORECASE,
)
_GAP, _NUMBER = r"\s*[\s,;:=|]\s*", r"[0-9]{1,9}"
_RGB = rf"[(\[]?(?P<r>[0-9]{{1,3}}){_GAP}(?P<g>[0-9]{{1,3}}){_GAP}(?P<b>[0-9]{{1,3}})[)\]]?"
_HEX = r"#(?P<hex>[0-9a-fA-F]{6})"
# The first that fits most lines is the file's form. CVAT adds two more fields after colons.
_LINES = [
    re.compile(pattern)
    for pattern in (
        *(rf"(?:{_NUMBER}{_GAP})?(?P<name>.+?){_GAP}{colour}(?::.*)?" for colour in (_RGB, _HEX)),
        *(rf"(?:{_NUMBER}{_GAP})?{colour}{_GAP}(?P<name>.+)" for colour in (_RGB, _HEX)),
        rf"(?P<value>{_NUMBER}){_GAP}(?P<name>.+)",
        rf"(?P<name>.+?)\s*[\t,;:=|]\s*(?P<value>{_NUMBER})",
    )
]
_NAME_TITLES = ("name", "names", "classname", "labelname", "class", "classes", "label", "labels", "category")
_VALUE_TITLES = ("pixelvalue", "value", "id", "classid", "labelid", "index", "pixel", "class", "label")
_COLOUR_TITLES = ("rgb", "color", "colour", "hex", "colorrgb")


def files_in(listing: Listing, folders: Iterable[str], is_wanted: Callable[[str], bool]) -> list[tuple[Listing, str]]:
    """Those in these folders or around them. A source such as `scenes/test` also has those of `scenes`."""
    places = {around for folder in folders for around in (Path(folder), *Path(folder).parents)}

    def within(folder: Listing, place: Path) -> Iterator[tuple[Listing, str]]:
        yield from ((folder, name) for name in folder.files if is_wanted(name))
        for inner in folder.folders:
            yield from within(inner, place / inner.name) if place / inner.name in places else ()

    found = list(within(listing, Path()))
    if not found and is_only_a_split(listing.name) and listing.parent:
        return [(listing.parent, name) for name in listing.parent.files if is_wanted(name)]
    return found


def is_legend(path: str) -> bool:
    return bool(_FILE.fullmatch(path.rpartition("/")[2]))


def without_legends(source: Source) -> Source:
    """Where pictures are numbered, a legend looks like a list of them."""
    listing = source.listing
    files = [name for name in listing.files if not (is_legend(name) and _lines(source, name))]
    return source.within(listing.narrowed({*files, *(folder.name for folder in listing.folders)}))


def lists_pictures(cells: Iterable[str]) -> bool:
    """A file with a legend's name may have each picture's class."""
    return any(map(is_picture, cells))


def around(source: Source, folders: Iterable[str]) -> Legend | None:
    """Of the masks in these folders. Each split may have a copy."""
    files = files_in(source.listing, set(folders), is_legend)
    legends = [legend for listing, name in files if (legend := _read(source.within(listing), name))]
    # A plain list beside one of colours only repeats its names.
    return one_legend([legend for legend in legends if legend.values[0] >= COLOUR] or legends)


def _lines(source: Source, path: str) -> list[str]:
    """None at all if it lists pictures."""
    text = text_of(source.path(path), source.reading.encoding)
    lines = [line.replace('"', "").strip(" \t,;") for line in text.splitlines()]
    lines = [line for line in lines if line and (not line.startswith("#") or re.match(_HEX, line))]
    return [] if not lines or lists_pictures(re.split(_GAP, lines[-1])) else lines


def _by_header(source: Source, path: str) -> list[str] | None:
    """Its lines with only the name and then the colour or value, if a header says which columns those are."""
    table = DelimitedText(source.path(path), source.reading.encoding)
    for header in table.head[:-1]:
        if not (names := _titled(header, _NAME_TITLES)):
            continue
        bands = [_titled(header, titles)[:1] for titles in (("r", "red"), ("g", "green"), ("b", "blue"))]
        values = [column for column in _titled(header, (*_COLOUR_TITLES, *_VALUE_TITLES)) if column != names[0]]
        columns = [names[0], *([band[0] for band in bands] if all(bands) else values[:1])]
        if columns[1:] or (len(header.cells) >= len(table.head[-1].cells) and not path.lower().endswith(".txt")):
            rows = table.body(header.cells, header.line)
            return ["\t".join(row.at(column).removesuffix(".0") for column in columns) for row in rows]
    return None


def _titled(header: Row, titles: Iterable[str]) -> list[int]:
    """In the titles' order. A row with a number, such as `class 1`, is no header."""
    if re.search("[0-9]", "".join(header.cells)):
        return []
    return [column for title in titles for column in columns_named(header.cells, [title])]


def _read(source: Source, path: str) -> Legend | None:
    if not (lines := _lines(source, path)):
        return None
    shown = source.listing.shown(path)
    # Spaces alone may be those within names, such as `class 1`.
    if any(re.search("[\t,;|]", line) for line in lines):
        lines = _by_header(source, path) or lines
    elif not path.lower().endswith(".txt") and _titled(Row(1, lines[:1]), _NAME_TITLES):
        lines = lines[1:] or lines
    entries = [entry for entry in _entries(lines, shown) if entry[0] != "__ignore__"]
    names, values = tuple(region_name(name, shown) for name, _ in entries), tuple(value for _, value in entries)
    for given, what in ((names, "the name"), (values, "the value or colour")):
        counts = Counter[object](given)
        if repeats := [name for name, item in zip(names, given, strict=True) if counts[item] > 1]:
            raise Error(f"{shown} gives {what} of `{repeats[0]}` to two classes.\nGive each its own.")
    return Legend(names, values, shown) if names else None


def _entries(lines: list[str], shown: str) -> list[tuple[str, Value]]:
    for pattern in _LINES:
        matches = [pattern.fullmatch(line) for line in lines]
        if all(matches):
            return [(match["name"], _value(match.groupdict(), shown)) for match in matches if match]
        if 2 * sum(map(bool, matches)) > len(lines):
            raise Error(f"{shown} has a line that is unlike the others: `{lines[matches.index(None)][:60]}`.")
    # `road 255` has a value, but `type 1` beside `type 2` is a name.
    spaced = {match[1]: int(match[2]) for line in lines if (match := re.fullmatch(rf"(.+?) +({_NUMBER})", line))}
    if len(spaced) == len(lines) > 1:
        return list(spaced.items())
    if len(lines) == 1:
        lines = lines[0].split(",")
    elif 2 * sum(bool(re.search(r"[\t,;]\s*[0-9]|[0-9]\s*[\t,;]", line)) for line in lines) > len(lines):
        raise Error(f"{shown} has columns that cannot be told apart.\nGive it the header name,value or name,r,g,b.")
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
