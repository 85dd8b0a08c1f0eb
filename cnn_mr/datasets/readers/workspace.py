"""Temporary folders for what must be downloaded or unpacked before it can be read."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.storage import Local, Location, Remote
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder


class Workspace(ExitStack):
    """An error that leaves it names the user's files, not our copies."""

    def __init__(self) -> None:
        super().__init__()
        remove_abandoned_folders()
        self._stands_for: dict[str, str] = {}
        self._remote: dict[Path, Remote] = {}

    def folder(self, stands_for: object) -> Path:
        folder = self.enter_context(temporary_folder())
        self._stands_for[str(folder)] = self.shown(stands_for)
        return folder

    def shown(self, text: object) -> str:
        shown = str(text)
        for folder, original in self._stands_for.items():
            shown = shown.replace(folder, original)
        return shown

    def fetch(self, place: Location) -> Path:
        kind = place.look().kind
        if kind == "missing":
            raise Error(f"{place} does not exist.")
        if isinstance(place, Local):
            return place.path
        assert isinstance(place, Remote)
        if kind == "folder":
            place.download_all(folder := self.folder(place))
            return folder
        name = str(place).rpartition("/")[2]
        place.parent.download([name], folder := self.folder(place.parent))
        self._remote[folder] = place.parent
        return folder / name

    def folder_around(self, file: Path) -> Path:
        """With the file's neighbours, which `fetch` left behind."""
        return self.fetch(self._remote[file.parent]) if file.parent in self._remote else file.parent

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, Error):
            error.args = (self.shown(error),)
        super().__exit__(kind, error, trace)
