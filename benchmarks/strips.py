"""Composes strips of real characters: `python -m benchmarks.strips plates --data DATA --out strips`.

No character's image, and no exact copy of one, is in the strips of two splits. Most characters of the training
strips are distorted at random, and those of the others never.
"""

import argparse
import csv
import string
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.storage import Local

COUNTS = {"train": 20_000, "validation": 2_000, "test": 5_000}
# A character's place is this much wider than it is. Some of that goes to the gaps between them.
ROOM = 1.15


def compose(kind: str, data: Path, out: Path, counts: dict[str, int] = COUNTS) -> Path:
    """Seven characters as on a Chinese plate, or three to five of MNIST's digits. Returns the table of the files."""
    rows, names = [("file", "text", "split")], {}
    with tempfile.TemporaryDirectory() as folder:
        if kind == "plates":
            cnn_mr.prepare(data / "plate_chars/plate_chars.tar.gz", folder, holdout=0.2, validation=0.1, channels=1)
            names = dict(
                line.split() for line in (data / "plate_chars/province_mapping.txt").read_text().splitlines() if line
            )
        else:
            cnn_mr.prepare(data / "mnist", folder)
        characters = DataSet.open(Local(Path(folder)))
        alphabet = np.array([names.get(label, label) for label in characters.manifest.inputs.classes])
        for number, (split, count) in enumerate(counts.items()):
            images, labels = np.concatenate(list(characters.images(split)))[:, 0], alphabet[characters.labels(split)]
            letters, digits = (np.isin(labels, list(symbols)) for symbols in (string.ascii_uppercase, string.digits))
            places = [~(letters | digits), letters, *[letters | digits] * 5] if kind == "plates" else [digits] * 5
            choices, random = [np.flatnonzero(place) for place in places], np.random.default_rng(number)
            (out / split).mkdir(parents=True)
            for name in (f"{split}/{index:05d}.png" for index in range(count)):
                chosen = [random.choice(rows) for rows in choices[: 7 if kind == "plates" else random.integers(3, 6)]]
                glyphs = [Image.fromarray(pixels) for pixels in images[chosen]]
                glyphs = [
                    _distorted(picture, random) if split == "train" and random.random() < 0.8 else picture
                    for picture in glyphs
                ]
                _strip(glyphs, len(places), random).save(out / name)
                rows.append((name, "".join(labels[chosen]), split))
    with (out / "texts.csv").open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows(rows)
    return out / "texts.csv"


def _strip(characters: list[Image.Image], places: int, random: np.random.Generator) -> Image.Image:
    """With gaps of random widths."""
    side = characters[0].width
    strip = Image.new("L", (int(places * side * ROOM) // 4 * 4, side))
    gaps = random.multinomial(strip.width - side * len(characters), random.dirichlet([2] * (len(characters) + 1)))
    for image, right in zip(characters, np.cumsum(gaps[:-1] + side).tolist(), strict=True):
        strip.paste(image, (right - side, 0))
    return strip


def _distorted(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Stretched, sheared and moved a little, with strokes made fainter or bolder."""
    matrix, middle = (
        np.eye(2) + random.uniform(-1, 1, (2, 2)) * [[0.2, 0.15], [0.12, 0.12]],
        np.full(2, image.width / 2),
    )
    moved = np.column_stack([matrix, middle - matrix @ middle + random.uniform(-1, 1, 2)])
    image = image.transform(image.size, Image.Transform.AFFINE, moved.ravel().tolist(), Image.Resampling.BICUBIC)
    return image.point(np.rint(255 * np.linspace(0, 1, 256) ** (2 ** random.uniform(-1.3, 1.3))).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["plates", "digits"])
    parser.add_argument("--data", type=Path, required=True, help="holds plate_chars/ and mnist/")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    print(compose(options.kind, options.data, options.out))


if __name__ == "__main__":
    main()
