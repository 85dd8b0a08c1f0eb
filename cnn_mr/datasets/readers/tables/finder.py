"""Finds the pictures that a list names: by their paths, or by ids, in any folders below the list."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import unquote

from cnn_mr.datasets.labels import Label
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.source import class_name, split_named, words
from cnn_mr.errors import Error

# Folders that hold lists, beside those that hold the pictures.
_OF_LISTS = {
    "meta",
    "metadata",
    "annotation",
    "annotations",
    "labels",
    "lists",
    "split",
    "splits",
    "sets",
    "data",
    "csv",
    "anno",
}
# Lists whose names say that they are of a competition's test pictures.
_OF_TESTS = {"solution", "solutions", "submission", "holdout"}
# As Label Studio serves a local file or an upload, and any other address.
_SERVED = re.compile(r"(?:\w+://[^/]*)?/data/(?:local-files/?\?d=/?(.+)|upload/(?:[0-9]+/)?(.+))|\w+://[^/]*/(.+)")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")


def holds_lists(folder: Listing) -> bool:
    """And no pictures, unless those are masks."""
    if _OF_LISTS.isdisjoint(words(folder.name)[-1:]) or folder.has_loose_pictures:
        return False
    return all(annotations.is_derived(inner.name) for inner in folder.picture_folders)


class Finder:
    """For the list that is the listing's one file. `split` is the one that its name, or its sheet's, speaks of.

    A list that `is_apart` lies in a folder of the source that has no pictures.
    """

    def __init__(self, listing: Listing, sheet: str = "", is_apart: bool = False) -> None:
        self._is_apart = is_apart
        self._list, stem = listing, PurePosixPath(listing.files[0]).stem
        self.split = split_named(f"{stem}/{sheet}" if sheet else stem) or (
            None if _OF_TESTS.isdisjoint(words(stem)) else "test"
        )

    @cached_property
    def around(self) -> Listing:
        assert self._list.with_neighbours
        return self._list.with_neighbours()

    @cached_property
    def root(self) -> Listing:
        """The pictures' paths are within it."""
        return ((self._is_apart or holds_lists(self.around)) and self.around.parent) or self.around

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.root.pictures():
            found[_key(os.path.splitext(os.path.basename(path))[0])].append(path)
        return found

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        """Label Studio replaces a name's spaces, and drops its punctuation."""
        found = defaultdict(list)
        for path in self.root.pictures():
            found[re.sub(r"[^-\w.]", "", class_name(os.path.basename(path)).replace(" ", "_"))].append(path)
        return found

    def knows(self, name: str) -> bool:
        return bool(name and self._matches(name.replace("\\", "/")))

    def paths(
        self, names: Sequence[str], splits: Sequence[str], labels: Sequence[Label] = (), masks: bool = False
    ) -> list[str]:
        """A name that is no path means the one match whose folder does not contradict its row. It may be a mask's.

        A folder that is ruled out for some rows never supplies another's missing picture. That one is reported.
        """
        paths, labels = list(map(self._beside, names)), labels or [None] * len(names)
        matches = {row: self._matches(name) for row, name in enumerate(names) if not paths[row]}
        rule = _Rule({_folder(match) for found in matches.values() for match in found}, set(labels), masks)
        for row, found in matches.items():
            rule.learn(found, splits[row], labels[row])
        for row, found in matches.items():
            paths[row] = self._the_one_of(rule.possible(found, splits[row], labels[row]))
        return [path or self._within_root(name) for path, name in zip(paths, names, strict=True)]

    def _within_root(self, name: str) -> str:
        if served := _SERVED.fullmatch(name):
            name = unquote(served[served.lastindex or 0])
        is_plain = self.root is self.around and not re.search(r"(^|/)\.?/|/\.?$", name)  # pathlib is slow.
        return name if is_plain else str(PurePosixPath("" if self.root is self.around else self.around.name, name))

    def _beside(self, name: str) -> str | None:
        """A path may also begin with the name of the list's own folder."""
        if self.around.has(name):
            return self._within_root(name)
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        spellings = dict.fromkeys([*forms, name.removeprefix(f"{self.around.name}/")])
        return next(map(self._within_root, filter(self.around.has, spellings)), None)

    def _matches(self, name: str) -> list[str]:
        """A path may begin in a folder of another machine, or be the address of a copy on a server."""
        if not (served := _SERVED.fullmatch(name)):
            folder = self.around.local_path(name.rpartition("/")[0])
            return self._named(name, bool(re.match(r"/|\.\./|[A-Za-z]:/", name)) and not os.path.isdir(folder or ""))
        matches = self._named(path := unquote(served[served.lastindex or 0]), is_foreign=True)
        return matches or (self._by_uploaded_name.get(_UPLOAD_MARK.sub("", class_name(path)), []) if served[2] else [])

    def _named(self, name: str, is_foreign: bool) -> list[str]:
        """An id may have lost its leading zeros."""
        folder, _, last = class_name(name).removeprefix("./").rpartition("/")
        stem = os.path.splitext(last)[0] if is_picture(last) else last

        def fits(place: str) -> bool:
            is_its_end = is_foreign and (not place or f"/{folder}".endswith(f"/{place}"))
            return bool(not folder or f"/{place}".endswith(f"/{folder}") or is_its_end)

        matches = [match for match in self._by_key.get(_key(stem), ()) if fits(class_name(_folder(match)))]
        files = {match: class_name(os.path.basename(match)) for match in matches}
        if is_picture(last):
            exact = [match for match in matches if files[match] == last]
            return exact or [match for match in matches if files[match].lower() == last.lower()]
        return [match for match in matches if os.path.splitext(files[match])[0] == stem] or matches

    def _the_one_of(self, matches: Sequence[str]) -> str | None:
        """Copies of one file count as one."""
        for other in matches[1:]:
            first, second = map(self.root.local_path, (matches[0], other))
            if not (first and second and filecmp.cmp(first, second, shallow=False)):
                either = " or ".join(map(self.root.shown, (matches[0], other)))
                raise Error(
                    f"{self._list} lists a file that could be either {either}.\n"
                    "Write the folder and the extension into the names."
                )
        return matches[0] if matches else None


class _Rule:
    """A folder contradicts a row if it holds masks in place of pictures, another split or class, or variants."""

    def __init__(self, places: set[str], labels: set[Label], of_masks: bool) -> None:
        shared = len(os.path.commonpath(list(places))) if places else 0
        names = {place: class_name(place[shared:]) for place in places}
        self._splits = {place: split_named(name) for place, name in names.items()}
        self._classes = {place: labels.intersection(name.split("/")) for place, name in names.items()}
        self._others = {place for place, name in names.items() if annotations.is_derived(name) != of_masks}
        self._all_splits, self._ruled_out, self._variants = set(self._splits.values()), set[str](), set[str]()

    def _fits(self, place: str, split: str, label: Label) -> bool:
        # Where no folder is for its split, a list divides the training pictures. One for testing may mean any.
        instead = self._all_splits if split == "test" else {"train"}
        is_of_split = self._splits[place] in (None, *([split] if split in self._all_splits else instead))
        return is_of_split and (label in self._classes[place] if self._classes[place] else place not in self._others)

    def learn(self, matches: Sequence[str], split: str, label: Label) -> None:
        places = set(map(_folder, matches))
        if len(places) > 1 and (fitting := {place for place in places if self._fits(place, split, label)}):
            self._ruled_out |= places - fitting
            if (outer := os.path.commonpath(list(fitting))) in fitting:
                self._variants |= {place for place in fitting - {outer} if self._splits[place] == self._splits[outer]}

    def possible(self, matches: Sequence[str], split: str, label: Label) -> list[str]:
        matches = [match for match in matches if _folder(match) not in self._variants]
        fitting = [match for match in matches if self._fits(_folder(match), split, label)]
        return fitting or [match for match in matches if _folder(match) not in self._ruled_out]


def _folder(match: str) -> str:
    return match.rpartition("/")[0]


def _key(stem: str) -> str:
    """pandas writes a number as 17.0."""
    number = stem.removesuffix(".0")
    return number.lstrip("0") if number.isdecimal() else class_name(stem).lower()
