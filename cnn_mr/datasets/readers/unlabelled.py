"""Finds what to classify, where no labels are needed."""

from pathlib import Path

from cnn_mr.datasets import readers
from cnn_mr.datasets.dataset import MANIFEST, DataSet, is_dataset
from cnn_mr.datasets.readers import archives, folders
from cnn_mr.datasets.readers.workspace import Workspace, is_archive
from cnn_mr.datasets.source import Samples, choose_split
from cnn_mr.errors import Error
from cnn_mr.storage import Location

# A picture file, arrays, or a split of a data set.
Input = Path | Samples | tuple[DataSet, str]


def inputs_in(place: Location, split: str | None, workspace: Workspace) -> list[Input]:
    """Without `split`, a folder gives all its pictures, and any other source its default split."""
    if (place / MANIFEST).kind() == "file" and is_dataset(found := place.look()):
        dataset = DataSet.open(place, found)
        return [(dataset, choose_split(dataset.manifest.class_counts, split, place))]
    path = workspace.fetch(place)
    if path.is_file() and is_archive(path):
        path = archives.unpack(path, workspace)
    if path.is_dir() and not split:
        files = list(folders.files_under(path))
        if not (pictures := folders.pictures_in(files)):
            raise Error(f"{path} holds no pictures, and is not a data set.")
        folders.note_other_files(path, files)
        return list(pictures)
    if path.is_dir():
        source = readers.read_folder(path, workspace)
    elif readers.is_collection(path) or path.suffix == ".bin":
        source = readers.read_file(path, workspace, labelled=False)
    else:
        return [path]
    samples = source[choose_split(source, split, path)]
    return [samples] if isinstance(samples, Samples) else [picture.path for picture in samples]
