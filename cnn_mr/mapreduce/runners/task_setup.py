"""mrjob's --cmdenv, --python-bin, --setup, --files, --dirs, --archives and --py-files, for tasks on this machine."""

import os
import shlex
import shutil
import stat
import sys
from pathlib import Path
from typing import Any

from mrjob.conf import combine_local_envs
from mrjob.setup import WorkingDirManager, parse_legacy_hash_path, parse_setup_cmd
from mrjob.util import unarchive

from cnn_mr.errors import Error, os_errors

_UPLOADS = {"upload_files": "file", "upload_archives": "archive", "upload_dirs": "dir"}
# As in mrjob, one task at a time runs the commands, which may build or install something. $0 is the task's folder.
_SCRIPT = """cd "$0"
exec 9>{lock}
{python} -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
{{
{commands}
}} </dev/null >&2
exec 9>&-
cd "$0"
exec "$@"
"""


class TaskSetup:
    """The files are copied or unpacked once, into the new folder `cache`, and each task's folder has links to them."""

    def __init__(self, options: dict[str, Any], cache: Path) -> None:
        self._options, self._cache, self._names = options, cache, WorkingDirManager()
        layers = [{name: str(value) for name, value in (options.get("cmdenv") or {}).items()}]
        for path in options.get("py_files") or ():
            with os_errors(f"read {path}"):
                layers.append({"PYTHONPATH": os.path.realpath(path, strict=True)})
        combined = combine_local_envs(os.environ, *layers)  # It joins the variables that are lists of paths.
        self.environment = {name: combined[name] for layer in layers for name in layer}
        cache.mkdir()
        try:
            for option, kind in _UPLOADS.items():
                for path in options.get(option) or ():
                    self._cached(parse_legacy_hash_path(kind, path, must_name=option))
            self.commands = [
                "".join(word if isinstance(word, str) else shlex.quote(self._cached(word)) for word in words)
                for words in map(parse_setup_cmd, options.get("setup") or ())
            ]
        except ValueError as error:
            raise Error(f"mrjob's options for tasks' files and --setup cannot be used: {error}.") from error

    def command_in(self, folder: Path) -> list[str]:
        """Makes a task's folder, and returns what starts its Python."""
        folder.mkdir()
        for cached in self._cache.iterdir():
            (folder / cached.name).symlink_to(cached)
        python = self._options.get("task_python_bin") or self._options.get("python_bin") or [sys.executable]
        if not self.commands:
            return python
        lock, commands = shlex.quote(f"{self._cache}.lock"), "\n".join(self.commands)
        script = _SCRIPT.format(lock=lock, python=shlex.quote(sys.executable), commands=commands)
        return [*(self._options.get("sh_bin") or ["sh", "-ex"]), "-c", script, str(folder), *python]

    def _cached(self, upload: dict[str, Any]) -> str:
        named = "file" if upload["type"] == "file" else "archive", upload["path"], upload["name"]
        self._names.add(*named)
        if not (copy := self._cache / self._names.name(*named)).exists():
            with os_errors(f"read {upload['path']}"):
                bring = {"file": shutil.copy, "archive": unarchive, "dir": shutil.copytree}[upload["type"]]
                bring(upload["path"].removeprefix("file://"), str(copy))
            for path in (copy, *copy.rglob("*")):  # Hadoop makes them executable too.
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode | stat.S_IRWXU)
        return str(copy)
