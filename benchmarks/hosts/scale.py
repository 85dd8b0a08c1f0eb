"""What ten times the photographs add to the driver's link, jobs and memory, in `prepare` and `predict`."""

import io
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

import cnn_mr
from benchmarks.hosts.clusters import Cluster
from benchmarks.hosts.faults import RECIPE

TIMES = 10


def varied(pictures: Path, folder: Path) -> Path:
    """Nine more of each photograph, with other pixels, in the same splits and classes."""
    for path in pictures.rglob("*.jpg"):
        (target := folder / path.relative_to(pictures)).parent.mkdir(parents=True, exist_ok=True)
        with Image.open(io.BytesIO(path.read_bytes())) as picture:
            for margin in range(1, TIMES):
                cropped = picture.crop((margin, 0, *picture.size))
                cropped.save(target.with_stem(f"{target.stem}_{margin}"), qtables=picture.quantization)  # type: ignore[attr-defined]
    return folder


def _as_a_tar(cluster: Cluster, folders: Sequence[Path], scratch: Path) -> str:
    (folder := scratch / f"tar{len(folders)}").mkdir()
    with tarfile.open(folder / "pictures.tar", "w") as archive:
        for pictures in folders:
            archive.add(pictures, "pictures")
    return f"{cluster.upload(folder, f'scale/{folder.name}')}/pictures.tar"


def measure(cluster: Cluster, pictures: Path, in_a_tar: bool) -> dict[str, Any]:
    """`pictures` must lie in a folder that the hosts share, where more are written for a while."""
    with tempfile.TemporaryDirectory(dir=pictures.parent) as name:
        more, model = varied(pictures, Path(name, "more")), Path(name, "run")
        cnn_mr.train(pictures, model, recipe=RECIPE, size=32)
        added, runs = [path.stat().st_size for path in more.rglob("*.jpg")], []
        for number, folder in enumerate((pictures, more)):
            if in_a_tar:
                source = _as_a_tar(cluster, (pictures, more)[: number + 1], Path(name))
            else:
                source = cluster.upload(folder, "scale/pictures")
            prepared = cluster.watch("prepare", source, "--out", f"{cluster.root}/scale/data{number}")
            predicted = cluster.watch("predict", model, source, "--out", f"{cluster.root}/scale/parts{number}")
            runs.append({"prepare": prepared, "predict": predicted})
    figures: dict[str, Any] = {
        "pictures": [run["predict"].result["predictions"] for run in runs],
        "added bytes": sum(added),
    }
    for command in ("prepare", "predict"):
        few, many = both = [run[command] for run in runs]
        figures[command] = {
            "jobs": [len(run.jobs) for run in both],
            "seconds": [round(run.marks[-1].seconds) for run in both],
            "driver's link, MB": [round(run.marks[-1].driver_bytes / 1e6, 1) for run in both],
            "share of the added bytes": round(
                (many.marks[-1].driver_bytes - few.marks[-1].driver_bytes) / sum(added), 4
            ),
            "driver's memory, MB": [round(run.peak_bytes / 1e6) for run in both],
            "bytes of memory for each added picture": round((many.peak_bytes - few.peak_bytes) / len(added)),
        }
    return figures
