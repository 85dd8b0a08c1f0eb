"""Reads LabelMe's shapes: a JSON for each picture, beside it or in a folder of their own."""

from typing import Any

import numpy as np

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.masks.regions import Mask, Polygon
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.masks import files
from cnn_mr.datasets.readers.masks.documents import as_format, json_of, size_of
from cnn_mr.datasets.readers.masks.pairing import Pairing, pairing_with
from cnn_mr.datasets.readers.masks.table import legend_of, names_among, polygon_of, rectangle_of, region_name
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_LOOKED_AT, _CIRCLE_CORNERS = 12, 64
_OUTLINES = rb'"shape_type": *"(polygon|circle|mask)"|"fill_color"'


def find(source: Source) -> Pairing | None:
    """Rectangles alone are boxes, unless the user asks for masks."""
    listing, wanted = source.listing, rb'"shapes"' if source.reading.kind == MASKS else _OUTLINES
    paths = [path for path in listing.walk() if path.lower().endswith(".json")]
    if any(annotations.has_at_an_end(listing, path, wanted) for path in paths[:: 1 + len(paths) // _LOOKED_AT]):
        pairing = pairing_with(listing.pictures(), paths)
        strays = (path for path in pairing.strays if annotations.has_at_an_end(listing, path, rb'"shapes"'))
        return pairing._replace(strays=list(strays)) if pairing.masks else None
    return None


def read(source: Source, pairing: Pairing) -> Samples:
    """Later shapes cover earlier ones, as in LabelMe."""
    masks, thin = dict[str, Mask](), list[str]()
    documents = json_of(source, pairing.mask_paths)
    for picture, (shown, content) in zip(pairing.masks, documents, strict=True):
        with as_format("LabelMe", shown):
            shapes = [shape for shape in content["shapes"] if shape.get("shape_type") not in _WITHOUT_AREA]
            size = size_of(content.get("imageHeight"), content.get("imageWidth"))
            masks[picture] = Mask(shown, tuple(_region(shape, shown) for shape in shapes), size)
        thin += [shown] * (len(content["shapes"]) - len(shapes))
    notes = left_out(thin, "shape", "with no area, such as a point or a line")
    return files.paired_samples(source, pairing, masks, legend_of(names_among(masks.values()), source.listing), notes)


def _region(shape: dict[str, Any], shown: str) -> Polygon:
    kind = shape.get("shape_type") or "polygon"
    polygon = polygon_of(region_name(shape["label"], shown), shape["points"], shown)
    if kind == "rectangle":
        return rectangle_of(polygon.name, polygon.points, shown)
    if kind == "circle":
        centre, on_the_edge = polygon.points
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
        around = np.linalg.norm(on_the_edge - centre) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return polygon._replace(points=(centre + around).round(3))  # Machines differ in a cosine's last bit.
    if kind not in ("polygon", "rotation", "oriented_rectangle"):
        raise Error(f"{shown} has a shape of the type `{kind}`, which cannot be drawn.\nExport the masks as pictures.")
    return polygon
