"""Finds the pictures that a list names: by their paths, or by ids, in any folders below the list."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import class_name, split_named, words
from cnn_mr.errors import Error
from cnn_mr.storage import Local

# Folders that hold lists, beside those that hold the pictures.
_OF_LISTS = {"meta", "metadata", "annotation", "annotations", "labels", "lists", "splits", "sets", "csv", "anno"}
# Lists whose names say that they are of a competition's test pictures.
_OF_TESTS = {"solution", "solutions", "submission", "holdout"}


class Finder:
    def __init__(self, table: Path, workspace: Workspace) -> None:
        self._table, self._workspace = table, workspace
        self._split_of, self._is_derived = cache(split_named), cache(folders.is_derived)

    @cached_property
    def _around(self) -> Path:
        return self._workspace.folder_around(self._table)

    @cached_property
    def _root(self) -> Path:
        folder = self._around
        is_apart = not _OF_LISTS.isdisjoint(words(folder.absolute().name)[-1:])
        is_apart = is_apart and not folders.pictures_in(folders.entries(folder)[0])
        return Path(os.path.normpath(folder / "..")) if is_apart else folder

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        """Paths within the root."""
        found, start = defaultdict(list), len(os.path.join(self._root / "_", "")) - 2
        for path in map(str, folders.files_under(self._root)):
            if is_picture(path):
                found[_key(os.path.splitext(os.path.basename(path))[0])].append(path[start:])
        return found

    def knows(self, name: str) -> bool:
        return bool(name and self._matches(name))

    def paths(self, names: Sequence[str], splits: Sequence[str], labels: Sequence[str], split: str) -> list[str]:
        """Where several pictures fit, the row's split or class decides. One that is not found lies beside the list.

        `split` is that of the list, unless its name says another. A folder that is passed over for some rows does not
        stand in for another's missing picture.
        """
        direct = [self._beside(name) for name in names]
        usual = split_named(self._table.stem) or (split if _OF_TESTS.isdisjoint(words(self._table.stem)) else "test")
        passed_over = set[tuple[str, str]]()
        chosen: dict[int, tuple[str, tuple[str, ...]]] = {}
        for row in (row for row, path in enumerate(direct) if not path):
            if matches := self._matches(names[row]):
                hints = splits[row] or usual, labels[row] or "/"
                chosen[row] = self._preferred(matches, *hints, passed_over) if matches[1:] else matches[0], ("", *hints)
        for row, (match, reasons) in chosen.items():
            if passed_over.isdisjoint((why, _folder(match)) for why in reasons):
                direct[row] = str(self._root / match)
        return [path or str(self._around / name) for path, name in zip(direct, names, strict=True)]

    def _beside(self, name: str) -> str | None:
        """A path may also begin with the name of the list's own folder."""
        within = name.removeprefix(f"{self._around.absolute().name}/")
        spellings = dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")), within])
        return next(filter(os.path.isfile, (str(self._around / spelling) for spelling in spellings)), None)

    def _matches(self, name: str) -> list[str]:
        """An id may have lost its leading zeros, and a path may begin in a folder of another machine."""
        folder, _, last = class_name(name).removeprefix("./").rpartition("/")
        stem = os.path.splitext(last)[0] if is_picture(last) else last
        is_foreign = bool(re.match(r"/|\.\./|[A-Za-z]:/", name)) and not os.path.isdir(self._around / folder)
        fitting = [
            own
            for own in self._by_key.get(_key(stem), ())
            if not folder or f"/{class_name(_folder(own))}".endswith(f"/{folder}")
            or (is_foreign and (not _folder(own) or f"/{folder}".endswith(f"/{class_name(_folder(own))}")))
        ]  # fmt: skip
        spelt = [(own, class_name(own.rpartition("/")[2])) for own in fitting]
        if is_picture(last):
            return [own for own, file in spelt if file == last] or [o for o, f in spelt if f.lower() == last.lower()]
        return [own for own, file in spelt if os.path.splitext(file)[0] == stem] or fitting

    def _preferred(self, matches: list[str], split: str, label: str, passed_over: set[tuple[str, str]]) -> str:
        def narrowed(why: str, prefers: Callable[[str], bool]) -> list[str]:
            kept = [match for match in matches if prefers(_folder(match))] or matches
            passed_over.update((why, own) for own in {*map(_folder, matches)} - {*map(_folder, kept)})
            return kept

        matches = narrowed("", lambda folder: not self._is_derived(folder))
        matches = narrowed(split, lambda folder: self._split_of(folder) == split)
        matches = narrowed(split, lambda folder: self._split_of(folder) is None)
        matches = narrowed(label, lambda folder: label in class_name(folder).split("/"))
        around = os.path.commonpath(list(map(_folder, matches)))
        matches = narrowed("", lambda folder: folder == around)
        first, *others = (self._root / match for match in matches)
        for other in others:
            if not (isinstance(self._workspace.whereabouts(first), Local) and filecmp.cmp(first, other, False)):
                raise Error(
                    f"{self._table} lists a file that could be either {first} or {other}.\n"
                    "Write the folder and the extension into the names."
                )
        return matches[0]


def _folder(match: str) -> str:
    return match.rpartition("/")[0]


def _key(stem: str) -> str:
    """pandas writes a number as 17.0."""
    number = stem.removesuffix(".0")
    return number.lstrip("0") if number.isdecimal() else class_name(stem).lower()
