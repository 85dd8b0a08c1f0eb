"""Training, inference, two cores and the time to a result."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cnn_mr
from benchmarks.pretrained.turns import Contender, race, run_to_their_ends, warm_up
from cnn_mr.training.defaults import PRETRAINED

HERE, BATCH = Path(__file__).parent, 32
# With the photographs of an iteration, of which 5% are for validation.
NETWORKS = {
    "resnet18": ("timm/resnet18.a1_in1k", 606),
    "resnet50": ("timm/resnet50.a1_in1k", 269),
    "convnext": (PRETRAINED, 202),
    "mobilenet": ("timm/mobilenetv3_large_100.ra_in1k", 606),
    "efficientnet": ("timm/efficientnet_b0.ra_in1k", 606),
}
VARIANTS = ("channels-last", "eager", "channels-last compiled", "compiled")
# glibc then keeps freed memory, and asks for huge pages as NumPy does.
KEEPING = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x7fffffffffff:glibc.malloc.hugetlb=1"
}
RACE_SECONDS = 10
TRAIN_AND_EVALUATE = """
import sys, tempfile, time, cnn_mr
cnn_mr.train(sys.argv[2], run := tempfile.mkdtemp(), init=sys.argv[1], freeze="all", backend="native")
accuracy = cnn_mr.evaluate(run, sys.argv[2], backend="native")["accuracy"]
print(time.monotonic(), accuracy)
"""


def fastest(network: str, variants: Sequence[str], pytorch: Callable[[str], Contender]) -> str:
    """Two at a time, since each takes gigabytes. The faster goes on to the next race."""
    best, *others = variants
    for variant in others:
        rates = race({side: pytorch(side) for side in (best, variant)}, RACE_SECONDS)
        print(f"{network}, PyTorch:", ", ".join(f"{name} {rate:.2f}" for name, rate in rates.items()), flush=True)
        best = max(rates, key=rates.__getitem__)
    return best


@dataclass(frozen=True)
class Bench:
    """`photographs` has the folders `train` and `test`, and `python` has the peers."""

    photographs: Path
    folder: Path
    python: str
    variants: Sequence[str] = VARIANTS

    def fastest_variant(self, network: str, precision: str = "float32") -> str:
        return fastest(network, self.variants, lambda variant: self._pytorch(network, variant, precision))

    def training(self, network: str, precision: str = "float32") -> None:
        best = self.fastest_variant(network, precision)
        # The usual allocator is slower, but may need less memory.
        warm_up(frugal := self._pytorch(network, best, precision, {}))
        sides = {"ours": self._ours(network, precision=precision), "theirs": self._pytorch(network, best, precision)}
        ours, theirs = race(sides, 0).values()
        peaks = sides["ours"].peak_bytes / 1e6, min(frugal.peak_bytes, sides["theirs"].peak_bytes) / 1e6
        print(
            f"{network}, training in {precision}: cnn-mr {ours:.1f}, PyTorch ({best}) {theirs:.1f} samples/s: "
            f"{ours / theirs:.2f}×. Peak memory {peaks[0]:,.0f} against {peaks[1]:,.0f} MB"
        )

    def inference(self, network: str) -> None:
        for batch in (BATCH, 1):
            sides = {"cnn-mr": Contender([sys.executable, HERE / "ours.py", "predict", NETWORKS[network][0], batch])}
            sides |= {name: self._peer(name, network, batch, self.folder) for name in ("onnxruntime", "openvino")}
            rates = race(sides, RACE_SECONDS, steps=2)
            found = (f"{name} {rate:.1f} ({rates['cnn-mr'] / rate:.2f}×)" for name, rate in rates.items())
            print(f"{network}, inference in batches of {batch}, samples/s: {', '.join(found)}")

    def two_cores(self, network: str) -> None:
        sides = {
            "one core": self._ours(network, shards=2),
            "two threads": self._ours(network, shards=2, cores=2, threads=2),
            "two workers": self._ours(network, shards=2, cores=2, runner="local", workers=2),
        }
        rates = race(sides, 0)
        print(
            f"{network}:",
            ", ".join(f"{name} {rate:.1f} ({rate / rates['one core']:.2f}×)" for name, rate in rates.items()),
        )

    def to_a_result(self, network: str) -> None:
        name = NETWORKS[network][0]
        sides = {
            "cnn-mr": Contender([sys.executable, "-c", TRAIN_AND_EVALUATE, name, self.photographs], 2),
            "timm": Contender([self.python, HERE / "timm_script.py", name, self.photographs], 2, KEEPING),
        }
        run_to_their_ends(sides)
        for side, contender in sides.items():
            share = contender.seconds / sides["timm"].seconds
            print(f"{side}: {contender.seconds:.0f} s to {contender.marks[-1][1]:.2%}, {share:.2f} of timm's")

    def _pytorch(self, network: str, variant: str, precision: str, environment: dict[str, str] = KEEPING) -> Contender:
        return self._peer("train", network, BATCH, *variant.split(), precision, environment=environment)

    def _peer(self, work: str, network: str, *more: object, environment: dict[str, str] = KEEPING) -> Contender:
        return Contender([self.python, HERE / "peers.py", work, NETWORKS[network][0], *more], 1, environment)

    def _ours(self, network: str, shards: int = 1, cores: int = 1, **options: Any) -> Contender:
        name, count = NETWORKS[network]
        place = Path(tempfile.mkdtemp(dir=self.folder))
        paths = sorted(self.photographs.glob("train/*/*.jpg"))
        for path in (paths[number * len(paths) // count] for number in range(count)):
            (place / "source" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, place / "source" / path.parent.name)
        cnn_mr.prepare(place / "source", place / "data", shards=shards, holdout=0, validation=0.05)
        return Contender(
            [sys.executable, HERE / "ours.py", "train", name, BATCH, place / "data", json.dumps(options)], cores
        )
