"""Sets up `make gpu-check` on top of the packages that a Python already has, and gathers what else it needs.

This runs before anything is installed, so it starts with only the standard library.
"""

import argparse
import configparser
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist", "setuptools>=77"]
# These are for S3, Spark, the model hub, compressed TIFFs and the report, and would be most of the kit.
NOT_NEEDED = {"boto3", "cryptography", "huggingface_hub", "imagecodecs", "Jinja2", "matplotlib"}
# A machine that is set up for GPUs has these, and CuPy.
AT_HAND = ("numpy", "h5py", "pillow", "pytest")
FLOWERS, TRAINING_FLOWERS, MODEL = "flowers/flowers.tar", 500, "timm/mobilenetv3_large_100.ra_in1k"


def _listed(section: str, key: str) -> list[str]:
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    return settings[section][key].strip().splitlines()


def requirements() -> list[str]:
    listed = _listed("options", "install_requires")
    return [line for line in listed if re.split(r"[<=>;]", line)[0] not in NOT_NEEDED] + TOOLS


def chosen_flowers(archive: tarfile.TarFile) -> list[tarfile.TarInfo]:
    """The whole test split, and photographs from all over the training split."""
    train, test = (
        sorted(
            (entry for entry in archive if entry.isfile() and f"/{split}/" in entry.name), key=lambda entry: entry.name
        )
        for split in ("train", "test")
    )
    return [train[number * len(train) // TRAINING_FLOWERS] for number in range(TRAINING_FLOWERS)] + test


def _gather_model(folder: Path) -> None:
    """Its weights go as float16, at half the size. Only this needs the project's own dependencies."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file, save_file

    folder.mkdir(parents=True)
    shutil.copyfile(hf_hub_download(MODEL, "config.json"), folder / "config.json")
    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    halved = {name: array.astype("float16") if array.ndim > 1 else array for name, array in tensors.items()}
    save_file(halved, folder / "model.safetensors")


def gather(kit: Path, data: Path, python_version: str) -> None:
    if not (data / FLOWERS).is_file() or not (data / "mnist").is_dir():
        sys.exit(f"error: {data} does not hold mnist/ and flowers/. Name the folder that does as CNN_MR_DATA.")
    for part in ("wheels", "data"):
        shutil.rmtree(kit / part, ignore_errors=True)
    # pip would judge a marker by this Python, not by the other machine's.
    wanted = [line.partition(";")[0] for line in requirements() if re.split(r"[<=>;]", line)[0] not in AT_HAND]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    subprocess.run([*download, "--python-version", python_version, "--dest", kit / "wheels", *wanted], check=True)
    for wheel in (wheel for name in AT_HAND for wheel in kit.glob(f"wheels/{name}-*")):
        wheel.unlink()
    for folder in ("mnist", "flowers"):
        (kit / "data" / folder).mkdir(parents=True)
    for path in data.glob("mnist/*"):
        shutil.copyfile(path, kit / "data/mnist" / path.name)
    with tarfile.open(data / FLOWERS) as archive, tarfile.open(kit / "data" / FLOWERS, "w:gz") as chosen:
        for member in (*chosen_flowers(archive), *(entry for entry in archive if "LICENSE" in entry.name)):
            chosen.addfile(member, archive.extractfile(member))
    _gather_model(kit / "data" / MODEL)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    print(f"{kit} holds {size / 1e6:.0f} MB, for Python {python_version}.")


def install(folder: Path, wheels: Path | None, cuda: str) -> None:
    """Into an environment that sees this Python's packages, so that pip adds only what is missing."""
    venv.create(folder, clear=True, symlinks=True, with_pip=not find_spec("pip"))
    # --system-site-packages would pass over this Python's own, if it is itself a virtual environment.
    ours = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "at-hand.pth").write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in ours))
    cupy = [] if find_spec("cupy") else _listed("options.extras_require", f"cuda{cuda}")
    pip = [str(folder / "bin/python"), "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    pip += ["--no-index", "--find-links", str(wheels)] if wheels else []
    subprocess.run([*pip, *requirements(), *cupy], check=True)
    subprocess.run([*pip, "--no-deps", "--no-build-isolation", "--editable", ROOT], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["gather", "install"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--python-version", default=sysconfig.get_python_version())
    parser.add_argument("--wheels", type=Path)
    parser.add_argument("--cuda", default="13")
    options = parser.parse_args()
    if options.action == "gather":
        gather(options.folder, options.data, options.python_version)
    else:
        install(options.folder.absolute(), options.wheels, options.cuda)


if __name__ == "__main__":
    main()
