"""`make bench-large`: the time and the memory of `predict` on large GeoTIFFs, and whether every way gives one mask."""

import argparse
import hashlib
import io
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import psutil
import tifffile
from numpy.typing import NDArray
from PIL import Image

PICTURES, TILE, STRIP = 64, 512, 16
# Half a metre a pixel, in UTM zone 11 north.
GEOREFERENCE = [
    (33550, "d", 3, (0.5, 0.5, 0), True),
    (33922, "d", 6, (0, 0, 0, 440720, 3751320, 0), True),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32611), True),
]

Pixels = NDArray[np.uint8]
# Chooses the process to kill, among the driver and those that it has started.
Victim = Callable[[psutil.Process], psutil.Process]


def photographs(archive: Path) -> Pixels:
    with tarfile.open(archive) as members:
        files = (members.extractfile(member) for member in members if "/test/images/" in member.name)
        chosen = [file for file in files if file][:PICTURES]
        return np.stack([np.asarray(Image.open(io.BytesIO(file.read())).convert("RGB")) for file in chosen])


def write_mosaic(path: Path, pictures: Pixels, side: int, is_tiled: bool) -> None:
    """A band of rows at a time."""
    count, height, width, _ = pictures.shape
    across, rows = -(-side // width), TILE if is_tiled else STRIP

    def segments() -> Iterator[bytes]:
        for top in range(0, side, rows):
            down = np.arange(top, top + rows if is_tiled else min(side, top + rows))[:, None]
            band = pictures[(down // height * 7 + np.arange(across)) % count, down % height].reshape(len(down), -1, 3)
            band = np.pad(band[:, :side], ((0, 0), (0, -side % TILE * is_tiled), (0, 0)))
            for segment in np.split(band, band.shape[1] // TILE if is_tiled else 1, axis=1):
                yield bytes(imagecodecs.deflate_encode(segment.tobytes(), level=1))

    layout: dict[str, Any] = {"tile": (TILE, TILE)} if is_tiled else {"rowsperstrip": STRIP}
    layout |= {"photometric": "rgb", "compression": "zlib", "bigtiff": True, "extratags": GEOREFERENCE}
    tifffile.imwrite(path, segments(), shape=(side, side, 3), dtype=np.uint8, **layout)


def peak_bytes(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def watched(command: list[str], out: Path, victim: Victim | None = None) -> list[tuple[str, int]]:
    """Each process's role and peak memory. The victim is killed once a piece of the mask is stored."""
    peaks, is_killed = dict[int, tuple[str, int]](), False
    with tempfile.TemporaryFile() as said:
        driver = psutil.Popen(command, stdout=said, stderr=subprocess.STDOUT)
        while driver.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in (driver, *driver.children(recursive=True)):
                    role = "driver" if process is driver else "JVM" if process.name() == "java" else "task"
                    peaks[process.pid] = role, peak_bytes(process) or peaks.get(process.pid, (role, 0))[1]
                if victim and not is_killed and any(out.glob(".pieces/[!.]*")):
                    victim(driver).kill()
                    is_killed = True
            time.sleep(0.05)
        said.seek(0)
        if driver.returncode > 0 or (victim and not is_killed):
            raise SystemExit(f"{said.read().decode()}The command failed, or ended before anything could be killed.")
    return list(peaks.values())


def busiest_task(driver: psutil.Process) -> psutil.Process:
    return max(driver.children(), key=lambda task: task.cpu_times().user)


WAYS: dict[str, list[tuple[list[str], Victim | None]]] = {
    "inline": [([], None)],
    "killed-task": [(["-r", "local"], busiest_task)],
    "killed-driver": [([], lambda driver: driver), ([], None)],
    "spark": [(["-r", "spark"], None)],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder that holds camvid/camvid.tar")
parser.add_argument("--model", required=True, help="a run or a checkpoint for masks of colour pictures")
parser.add_argument("--sides", type=int, nargs="+", default=[5000, 10_000, 20_000])
parser.add_argument("--ways", choices=list(WAYS), nargs="+", default=list(WAYS))
parser.add_argument("--striped", action="store_true", help="store the picture in strips, and not in tiles")
options = parser.parse_args()

pictures = photographs(options.data / "camvid/camvid.tar")
print("| Side | Way | Seconds | Megapixels a second | Peak MB | Mask's MB | Mask's SHA-256 |\n" + "|---" * 7 + "|")
for side in options.sides:
    with tempfile.TemporaryDirectory() as folder:
        write_mosaic(picture := Path(folder, "mosaic.tif"), pictures, side, not options.striped)
        digests = set[str]()
        for way in options.ways:
            out, peaks, started = Path(folder, way), dict[str, int](), time.monotonic()
            command = [sys.executable, "-m", "cnn_mr", "predict", options.model, str(picture), "--out", str(out)]
            for flags, victim in WAYS[way]:
                for role, peak in watched([*command, *flags], out, victim):
                    peaks[role] = max(peak, peaks.get(role, 0))
            seconds, mask = time.monotonic() - started, (out / picture.name).read_bytes()
            digests.add(digest := hashlib.sha256(mask).hexdigest()[:16])
            memory = ", ".join(f"{role} {peak / 1e6:,.0f}" for role, peak in peaks.items())
            speed, size = side**2 / seconds / 1e6, len(mask) / 1e6
            print(f"| {side:,} | {way} | {seconds:.1f} | {speed:.2f} | {memory} | {size:.1f} | {digest} |", flush=True)
        if len(digests) > 1:
            raise SystemExit("The masks differ.")
