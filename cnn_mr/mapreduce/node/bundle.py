"""Packs cnn-mr, its compiled kernels and the libraries that tasks import into one archive for the nodes."""

import hashlib
import io
import json
import re
import shlex
import sys
import tarfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path

import PIL
from packaging.requirements import Requirement

from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.node import launch

PACKAGE = Path(__file__).parents[2]
# The folders, in a task's own, that the archives are unpacked into.
BUNDLE = "cnn-mr"
ENVIRONMENT = "environment"

_DRIVER_ONLY = {
    "chardet",
    "click",
    "cryptography",
    "huggingface_hub",
    "Jinja2",
    "matplotlib",
    "openpyxl",
    "packaging",
    "psutil",
    "rich",
    "safetensors",
}
_NOT_SHIPPED = {"..", "tests", "sample", "f2py", "include"}
# Of the hundreds of services that botocore describes, tasks use S3 and those that give credentials.
_AWS_SERVICES = {"s3", "sts", "sso", "sso-oidc", "signin"}
# Of imagecodecs' 80 MB, tasks use the modules and libraries for PNG and for the compressions that tiffs.py allows.
_CODECS = re.compile(r"(_|lib)(shared|imcd|png|deflate|zlib|zstd|lzma|jpeg8|jpeg-|lerc)|.*\.pyc?$", re.IGNORECASE)


def task_requirements(with_s3: bool, extras: Sequence[str] = ()) -> list[Requirement]:
    listed = map(Requirement, [*(metadata.requires("cnn-mr") or ()), *extras])
    return [
        requirement
        for requirement in listed
        if requirement.name not in _DRIVER_ONLY and "extra" not in str(requirement.marker)
        if with_s3 or requirement.name != "boto3"
    ]


def _distributions(with_s3: bool, extras: Sequence[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    waiting = task_requirements(with_s3, extras)
    while waiting:
        requirement = waiting.pop()
        if requirement.name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found[requirement.name] = metadata.distribution(requirement.name)
            waiting += map(Requirement, found[requirement.name].requires or ())
    return found


def _files(libraries: Sequence[metadata.Distribution]) -> Iterator[tuple[Path, Path]]:
    """Each file's place under site/, and where it is now."""
    for path in PACKAGE.rglob("*"):
        if ".pyc." not in path.name:  # Another process is writing that, and is about to rename it.
            yield path.relative_to(PACKAGE.parent), path
    for library in libraries:
        for listed in _with_bytecode(library):
            if listed.parts[0] in ("imagecodecs", "imagecodecs.libs") and not _CODECS.match(listed.name):
                continue
            is_a_service = listed.parts[0] in ("boto3", "botocore") and listed.parts[1] == "data" and listed.parts[3:]
            if not is_a_service or listed.parts[2] in _AWS_SERVICES:
                # Py4J looks for its jar in share/, beside its package.
                place = Path(*listed.parts[-3:] if listed.suffix == ".jar" else listed.parts)
                yield place, Path(str(library.locate_file(listed)))


def _with_bytecode(library: metadata.Distribution) -> list[metadata.PackagePath]:
    """An installer that does not compile leaves it to the first import, and so does not list it."""
    files = library.files or []
    compiled = [metadata.PackagePath(cache_from_source(str(path))) for path in files if path.suffix == ".py"]
    return list(dict.fromkeys([*files, *compiled]))


def _launch_script(pythons: Sequence[Sequence[str]]) -> str:
    # OpenBLAS would map memory for a thread on each of the node's cores, and malloc an arena. YARN counts all of it.
    lines = ["export OPENBLAS_NUM_THREADS=1 MALLOC_ARENA_MAX=2"]
    lines += [
        f'command -v {shlex.quote(python[0])} >/dev/null && exec {shlex.join(python)} "$(dirname "$0")/launch.py" "$@"'
        for python in pythons
    ]
    message = f"a node has no Python (tried {', '.join(python[0] for python in pythons)}). {launch.WAYS_OUT}"
    return "\n".join(
        [*lines, "cat >/dev/null", f"printf '{failure.KEY}\\t%s\\n' {shlex.quote(json.dumps(message))}", ""]
    )


def pack(
    path: Path,
    python: Sequence[str] | None,
    packed_environment: bool,
    with_s3: bool = False,
    extras: Sequence[str] = (),
) -> None:
    """`python` is the nodes' interpreter. Without one, they try the driver's version first."""
    pythons = [[f"python3.{minor}"] for minor in dict.fromkeys([sys.version_info.minor, 13, 12, 11])] + [["python3"]]
    pythons = [list(python)] if python else [[f"{ENVIRONMENT}/bin/python"]] if packed_environment else pythons
    # Nodes run Linux. Another system's binaries would only be a longer upload.
    libraries = (
        list(_distributions(with_s3, extras).values()) if sys.platform == "linux" and not packed_environment else []
    )
    kernels = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(PACKAGE.rglob("*.so")))).hexdigest()
    # The pixels, and so the weights, depend on how Pillow decodes and resamples.
    same_pillow = f"pillow=={PIL.__version__}"
    metadata = {
        "python": launch.kind_of_python(),
        "source": launch.source_digest(PACKAGE),
        "requirements": [*map(str, task_requirements(with_s3, extras)), same_pillow],
        "libraries": [*sorted(f"{library.name} {library.version}" for library in libraries), kernels],
        "packed_environment": packed_environment,
    }
    metadata["key"] = hashlib.sha256(json.dumps(metadata).encode()).hexdigest()[:16]

    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, text in {"bundle.json": json.dumps(metadata), "launch.sh": _launch_script(pythons)}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
        archive.add(launch.__file__, "launch.py")
        for place, source in _files(libraries):
            # Compiled bytecode travels too: a node cannot write any into the unpacked bundle.
            if source.is_file() and place.suffix != ".pyi" and not _NOT_SHIPPED.intersection(place.parts):
                archive.add(source, f"site/{place}")
