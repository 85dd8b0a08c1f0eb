"""Readers of users' files. `read` finds out which one applies."""

from pathlib import Path

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.readers import archives, arrays, cifar, folders, idx, tables
from cnn_mr.datasets.readers.workspace import Workspace, is_archive
from cnn_mr.datasets.source import Source
from cnn_mr.errors import Error
from cnn_mr.storage import Local

_KINDS = (
    "class folders of pictures, a zip or tar, a CSV or TSV, .npz, HDF5, IDX or CIFAR files, a .txt text, or a data set"
)


def read(path: Path, workspace: Workspace) -> Source:
    return read_folder(path, workspace) if path.is_dir() else read_file(path, workspace)


def is_collection(path: Path) -> bool:
    """Whether its name is that of a table or of arrays."""
    return path.suffix.lower() in (*tables.SUFFIXES, *arrays.NUMPY_SUFFIXES, *arrays.HDF5_SUFFIXES)


def read_file(path: Path, workspace: Workspace, labelled: bool = True) -> Source:
    if is_archive(path):
        return read_folder(archives.unpack(path, workspace), workspace)
    workspace.fill([path])
    suffix = path.suffix.lower()
    if suffix in (*tables.SUFFIXES, ".txt"):
        return tables.read_table(path, workspace, labelled)
    if suffix in arrays.NUMPY_SUFFIXES:
        return arrays.read_numpy(path, workspace)
    if suffix in arrays.HDF5_SUFFIXES:
        return arrays.read_hdf5(path, workspace)
    if suffix == ".bin":
        return {"train": cifar.read_files([path])}
    advice = "Give the folder that holds the IDX files." if "idx" in path.name else f"It reads {_KINDS}."
    raise Error(f"{path} is not a kind of file that cnn-mr reads.\n{advice}")


def read_folder(folder: Path, workspace: Workspace) -> Source:
    files, subfolders = folders.entries(folder)
    if folder / MANIFEST in files and any(file.name.startswith("shard-") for file in files):
        workspace.fill(files)
        return DataSet.open(Local(folder)).as_source(lambda: workspace.folder(folder))
    workspace.fill(file for file in files if idx.is_named_so(file) or cifar.is_named_so(file))
    if source := idx.read_idx_folder(folder) or cifar.read_folder(files):
        return source
    if source := folders.read_class_folders(folder):
        return source
    if collections := [file for file in files if is_collection(file) or is_archive(file)]:
        if len(collections) > 1:
            raise Error(
                f"{folder} holds both {collections[0].name} and {collections[1].name}.\n"
                "Name one file as the source, and another with --test if it is the test split."
            )
        return read_file(collections[0], workspace)
    pictured = [subfolder for subfolder in subfolders if folders.holds_pictures(subfolder)]
    if (
        len(pictured) == 1
        and not folders.pictures_in(files)
        and not folders.pictures_in(folders.entries(pictured[0])[0])
    ):
        return read_folder(pictured[0], workspace)  # Archives wrap everything in a folder.
    for link in folders.lost_folders(files) if pictured or not subfolders else ():
        raise Error(f"{link} is a link to {link.readlink()}, which cannot be found.\nMend the link, or remove it.")
    if folders.pictures_in(files):
        raise Error(
            f"{folder} holds pictures, but no labels.\nPut them in one subfolder for each class, or list them in a CSV."
        )
    if len(subfolders) == 1:
        return read_folder(subfolders[0], workspace)
    if pictured:
        raise Error(f"{pictured[0]} holds pictures, but no labels.\nThere should be two or more class folders.")
    raise Error(f"{folder} holds nothing that cnn-mr reads.\nIt reads {_KINDS}.")
