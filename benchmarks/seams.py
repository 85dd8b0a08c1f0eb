"""Whether a mask that is made of tiles is the one that a single pass gives, and whether its seams show."""

import argparse
import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from cnn_mr.commands.opening import model_here, open_model
from cnn_mr.datasets.masks.tiles import CORE
from cnn_mr.models.masks import Segmenter
from cnn_mr.storage import Local

# Four tiles, whose seams cross in the middle.
SIDE, NEAR = 2 * CORE, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder that holds camvid/camvid.tar")
parser.add_argument("--model", type=Path, required=True, help="a run for masks of colour pictures")
options = parser.parse_args()

with tarfile.open(options.data / "camvid/camvid.tar") as members:
    files = (members.extractfile(member) for member in members if "/val/images/" in member.name)
    scenes = [np.asarray(Image.open(io.BytesIO(file.read())).convert("RGB")) for file in files if file][::3]
rows = [np.hstack(scenes[start : start + 5]) for start in range(0, 30, 5)]
enlarged = np.asarray(Image.fromarray(scenes[0]).resize((SIDE, SIDE)))
pictures = {"A mosaic of scenes": np.vstack(rows)[:SIDE, :SIDE], "One scene, enlarged": enlarged}

segmenter = Segmenter(model_here(open_model(Local(options.model)).for_inference(), "auto"))
print("| Picture | Pixels that agree | Near a seam | Edges across a seam, tiled | In one pass |\n" + "|---" * 5 + "|")
for name, picture in pictures.items():
    planes = picture.transpose(2, 0, 1)
    masks = tiled, whole = segmenter.whole(planes), segmenter.classes(planes)
    agree, near = tiled == whole, slice(CORE - NEAR, CORE + NEAR)
    edges = [np.mean([side[CORE - 1] != side[CORE] for side in (mask, mask.T)]) for mask in masks]
    figures = agree.mean(), np.mean([agree[near], agree.T[near]]), *edges
    print(f"| {name} | {' | '.join(f'{figure:.2%}' for figure in figures)} |", flush=True)
