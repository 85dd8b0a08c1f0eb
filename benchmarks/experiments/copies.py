"""How many near copies `prepare` finds, how many other pictures it merges, and how many move as a source grows."""

import gzip
import io
import tarfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageEnhance, ImageOps

import cnn_mr
from benchmarks.experiments.recipes import FASHION
from benchmarks.experiments.trials import Table
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import KEY, STORED
from cnn_mr.storage import Local

Random = np.random.Generator
EACH, MOST = 150, 20_000


def saved(picture: Image.Image, random: Random) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=int(random.integers(50, 96)))
    return Image.open(file)


def resized(picture: Image.Image, random: Random) -> Image.Image:
    least = 0.4 if min(picture.size) >= 96 else 0.8
    width, height = (round(side * random.uniform(least, 1.5)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def cropped(picture: Image.Image, random: Random) -> Image.Image:
    left, top, right, bottom = np.rint(random.uniform(0, 0.06, 4) * (picture.size * 2)).tolist()
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def shifted(picture: Image.Image, random: Random) -> Image.Image:
    return picture.rotate(0, translate=np.rint(random.uniform(-0.05, 0.05, 2) * picture.size).tolist())


def brightened(picture: Image.Image, random: Random) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(random.uniform(0.7, 1.3))


def mirrored(picture: Image.Image, _: Random) -> Image.Image:
    return ImageOps.mirror(picture)


def mixed(picture: Image.Image, random: Random) -> Image.Image:
    for change in ((cropped, shifted)[random.integers(2)], *[mirrored][: random.integers(2)], brightened, resized):
        picture = change(picture, random)
    return saved(picture, random)


CHANGES: list[Callable[[Image.Image, Random], Image.Image]] = [
    saved,
    resized,
    cropped,
    shifted,
    brightened,
    mirrored,
    mixed,
]


def in_archive(path: Path) -> list[Image.Image]:
    with tarfile.open(path) as archive:
        files = (archive.extractfile(member) for member in archive if member.name.endswith(".jpg"))
        return [Image.open(io.BytesIO(file.read())) for file in files if file]


def in_idx(folder: Path) -> list[Image.Image]:
    content = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return list(map(Image.fromarray, np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28)[:MOST]))


def in_cifar(folder: Path) -> list[Image.Image]:
    records = np.concatenate([np.fromfile(path, np.uint8) for path in sorted(folder.glob("*.bin"))]).reshape(-1, 3073)
    return list(map(Image.fromarray, records[:MOST, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)))


def prepared(paths: list[Path], out: Path) -> dict[str, tuple[str, int, int]]:
    """Each file's split, key and identity. The labels play no part in those."""
    cnn_mr.prepare((paths, [number % 2 for number in range(len(paths))]), out, size=8, validation=0.2, overwrite=True)
    dataset, rows = DataSet.open(Local(out)), dict[str, tuple[str, int, int]]()
    for split, names in dataset.names().items():
        known = dataset.identities(split)
        assert known is not None
        rows |= {Path(name).stem: (split, row[KEY], row[STORED]) for name, row in zip(names, known, strict=True)}
    return rows


def run(data: Path, folder: Path, figure: Figure) -> Table:
    sources: dict[str, Callable[[], list[Image.Image]]] = {
        "Flowers": lambda: in_archive(data / "flowers/flowers.tar"),
        "CIFAR-10": lambda: in_cifar(data / "cifar10"),
        "MNIST": lambda: in_idx(data / "mnist"),
        "Fashion-MNIST": lambda: in_idx(FASHION),
        "Plates": lambda: in_archive(data / "plate_chars/plate_chars.tar.gz"),
    }
    titles, axes = [change.__name__ for change in CHANGES], figure.subplots()
    table = [["Pictures", *map(str.capitalize, titles), "Merged", "Moved"]]
    for title, load in sources.items():
        pictures, random, paths = load(), np.random.default_rng(1), list[Path]()
        pictures = [pictures[number] for number in random.permutation(len(pictures))]
        copies = [CHANGES[row % len(CHANGES)](pictures[row], random) for row in range(EACH * len(CHANGES))]
        for number, picture in enumerate(pictures + copies):
            paths.append(folder / f"{number}.bmp")
            picture.save(paths[-1])
        count = len(pictures)
        half, whole, grown = (prepared(paths[:end], folder / "data") for end in (count // 2, count, len(paths)))
        found = [grown[str(row)][1] == grown[str(count + row)][1] for row in range(len(copies))]
        shares = np.reshape(found, (EACH, -1)).mean(axis=0)
        _, keys, identities = (len(set(column)) for column in zip(*whole.values(), strict=True))
        moved = np.mean([half[name][0] != whole[name][0] for name in half])
        table.append([title, *(f"{share:.0%}" for share in shares), f"{1 - keys / identities:.2%}", f"{moved:.2%}"])
        axes.plot(titles, shares, "o", label=title)
    axes.set(ylabel="share of copies found")
    axes.legend(fontsize=8)
    return table
