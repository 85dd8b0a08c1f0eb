"""Sets for tags and quantities, composed from the photographs of flowers. No photograph is in two splits."""

import argparse
import csv
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SIDE, LARGEST_ANGLE = 224, 40

# Is given a split's photographs, and yields pictures with their labels.
Composer = Callable[[Sequence[Path], np.random.Generator], Iterator[tuple[Image.Image, str]]]


def unpacked(data: Path, folder: Path) -> Path:
    with tarfile.open(data / "flowers/flowers.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / "flowers"


def _fitted(path: Path, width: int) -> Image.Image:
    with Image.open(path) as picture:
        return ImageOps.fit(picture.convert("RGB"), (width, SIDE))


def mosaics(paths: Sequence[Path], random: np.random.Generator) -> Iterator[tuple[Image.Image, str]]:
    """Each photograph beside one of another kind."""
    for path in paths:
        others = [other for other in paths if other.parent != path.parent]
        pair, mosaic = (path, others[random.integers(len(others))]), Image.new("RGB", (SIDE, SIDE))
        for place, photograph in enumerate(pair):
            mosaic.paste(_fitted(photograph, SIDE // 2), (place * SIDE // 2, 0))
        yield mosaic, "|".join(photograph.parent.name for photograph in pair)


def angles(paths: Sequence[Path], random: np.random.Generator) -> Iterator[tuple[Image.Image, str]]:
    """Each turned to the left by some degrees, with black corners."""
    for path in paths:
        angle = round(random.uniform(-LARGEST_ANGLE, LARGEST_ANGLE), 1)
        yield _fitted(path, SIDE).rotate(angle, Image.Resampling.BILINEAR), str(angle)


SETS: dict[str, tuple[Composer, str]] = {"mosaics": (mosaics, "tags"), "angles": (angles, "angle")}


def compose(name: str, flowers: Path, out: Path) -> Path:
    """Returns its table."""
    (composer, title), random = SETS[name], np.random.default_rng(0)
    (out / "images").mkdir(parents=True)
    with (out / "labels.csv").open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["image", title, "split"])
        for split in ("train", "test"):
            for number, (picture, label) in enumerate(composer(sorted(flowers.glob(f"{split}/*/*")), random)):
                picture.save(out / (image := f"images/{split}-{number:04d}.jpg"), quality=92)
                table.writerow([image, label, split])
    return out / "labels.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data", type=Path, required=True, help="holds flowers/flowers.tar")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    print(compose(options.name, unpacked(options.data, options.out / "source"), options.out / options.name))
