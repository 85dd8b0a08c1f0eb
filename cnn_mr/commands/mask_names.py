"""What each picture's mask is called: the picture's own stem, in the subfolders that it has within its input."""

import posixpath
from collections.abc import Sequence

from cnn_mr.datasets.pixels import is_named_tiff, is_picture
from cnn_mr.datasets.readers.annotations import is_container
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.errors import Error


def mask_names(inputs: Sequence[Samples]) -> list[str]:
    """A folder whose name says only that it holds pictures, such as `images`, is left out unless stems would clash."""
    paths = [path for samples in inputs for path in _paths(samples)]
    stems = [posixpath.splitext(path)[0] if is_picture(path) else path for path in paths]
    shorter = [_without_containers(stem) for stem in stems]
    stems = shorter if len(set(shorter)) == len(shorter) else stems
    first = dict[str, str]()
    for stem, name in zip(stems, (name for samples in inputs for name in samples.names), strict=True):
        if stem in first:
            raise Error(
                f"{first[stem]} and {name} would both have a mask called {stem}.\n"
                "Rename one, give a folder that holds both, or predict them with an --out each."
            )
        first[stem] = name
    return [f"{stem}.{'tif' if is_named_tiff(path) else 'png'}" for stem, path in zip(stems, paths, strict=True)]


def _paths(samples: Samples) -> list[str]:
    """A list may name a file anywhere, but no mask may land outside the folder."""
    paths = []
    for (store, row), name in zip(samples.pictures.encoded(), samples.names, strict=True):
        path = store.file(row) if isinstance(store, Files) else name
        parts = [part for part in posixpath.normpath(path).split("/") if part.strip(".")]
        paths.append("/".join(parts[-1:] if path.startswith("/") or not isinstance(store, Files) else parts))
    return paths


def _without_containers(stem: str) -> str:
    *folders, name = stem.split("/")
    return "/".join([*(folder for folder in folders if not is_container(folder)), name])
