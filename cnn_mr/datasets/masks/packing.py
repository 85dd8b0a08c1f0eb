"""A window of a large picture, between the task that cuts it out and the one that decodes it. It loses nothing."""

import json

import numpy as np

from cnn_mr.datasets.rasters import Raster

_MAGIC = b"cnn-mr window\0"


def packed(raster: Raster) -> bytes:
    import imagecodecs

    values = raster.values
    header = json.dumps([values.dtype.str, values.shape, raster.alpha, raster.no_data, raster.white, raster.truncated])
    return b"".join([_MAGIC, header.encode(), b"\n", imagecodecs.zstd_encode(np.ascontiguousarray(values), level=1)])


def is_packed(content: bytes) -> bool:
    return content.startswith(_MAGIC)


def unpacked(content: bytes) -> Raster:
    import imagecodecs

    header, _, body = content[len(_MAGIC) :].partition(b"\n")
    dtype, shape, *fields = json.loads(header)
    return Raster(np.frombuffer(imagecodecs.zstd_decode(body), dtype).reshape(shape), *fields)
