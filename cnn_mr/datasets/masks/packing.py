"""A window of a large picture, between the task that cuts it out and the one that decodes it. It loses nothing."""

import json
import math

import numpy as np

from cnn_mr.datasets.masks.tiles import WINDOW
from cnn_mr.datasets.rasters import Raster

_MAGIC = b"cnn-mr window\0"
# The side of an overview that only has to tell what format the values are in.
SMALL_OVERVIEW = 256


def packed(raster: Raster) -> bytes:
    """With its picture's overview, if anything depends on that."""
    import imagecodecs

    arrays = [raster.values]
    if raster.overview and (raster.alpha or raster.is_deep):
        whole = raster.whole.values
        down, across = (math.ceil(side / (WINDOW if raster.alpha else SMALL_OVERVIEW)) for side in whole.shape[1:])
        arrays.append(whole[:, ::down, ::across])
    shapes, fields = [array.shape for array in arrays], [raster.alpha, raster.no_data, raster.white, raster.truncated]
    body = imagecodecs.zstd_encode(b"".join(array.tobytes() for array in arrays), level=1)
    return b"".join([_MAGIC, json.dumps([raster.values.dtype.str, shapes, fields]).encode(), b"\n", body])


def is_packed(content: bytes) -> bool:
    return content.startswith(_MAGIC)


def unpacked(content: bytes) -> Raster:
    import imagecodecs

    header, _, body = content[len(_MAGIC) :].partition(b"\n")
    dtype, shapes, fields = json.loads(header)
    arrays = np.split(np.frombuffer(imagecodecs.zstd_decode(body), dtype), [math.prod(shapes[0])])
    window, *whole = (Raster(array.reshape(shape), *fields) for array, shape in zip(arrays, shapes, strict=False))
    return window._replace(overview=lambda: whole[0]) if whole else window
