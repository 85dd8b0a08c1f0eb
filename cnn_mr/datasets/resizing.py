"""How a picture of any size is brought to a network's input, and how photographs are usually normalised."""

from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from cnn_mr.descriptions import Description

# Of ImageNet's red, green and blue, on a scale of 0 to 255.
IMAGENET_MEAN, IMAGENET_DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

# With a shorter side than this, an image is too small to be treated as a photograph.
LEAST_SIDE = 96
USUAL_CROP = 0.875

Crop = Annotated[float, Field(ge=0.1, le=1)]
Filter = Literal["bilinear", "bicubic"]


class Resizing(Description):
    """With a `crop`, a picture keeps its aspect ratio: it is resized until it covers the input's sides divided by
    `crop`, and its centre is cut out. Without one, it is stretched. The rounding is torchvision's and timm's.

    A crop that `is_assumed`, for a file that does not say, spares a picture that has been brought to size already.
    """

    crop: Crop | None = None
    filter: Filter = "bilinear"
    is_assumed: bool = False

    @model_serializer(mode="wrap")
    def _as_stored(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """No run or data set has an assumed crop, so their files lack the key."""
        return {key: value for key, value in serialise(self).items() if key != "is_assumed" or value}

    @property
    def resampling(self) -> Image.Resampling:
        return Image.Resampling[self.filter.upper()]

    def applied(self, picture: Image.Image, height: int, width: int) -> Image.Image:
        if not self.crop or (self.is_assumed and picture.size == (width, height)):
            return picture.resize((width, height), self.resampling)
        rows, columns = int(height / self.crop), int(width / self.crop)
        if rows * picture.width >= columns * picture.height:
            columns = rows * picture.width // picture.height
        else:
            rows = columns * picture.height // picture.width
        top, left = round((rows - height) / 2), round((columns - width) / 2)
        if rows * columns <= 16 * height * width:
            return picture.resize((columns, rows), self.resampling).crop((left, top, left + width, top + height))
        # Enlarged whole, a narrow strip could fill the memory.
        across, down = picture.width / columns, picture.height / rows
        right, bottom = min((left + width) * across, picture.width), min((top + height) * down, picture.height)
        return picture.resize((width, height), self.resampling, (left * across, top * down, right, bottom))


def usual_normalisation(channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """ImageNet's means and deviations, or for grey, the mean of each three."""
    if channels == 3:
        return IMAGENET_MEAN, IMAGENET_DEVIATION
    return (114.495,) * channels, (57.63,) * channels
