"""Writes keras.onnx, with random weights, and Keras's answers. It needs tensorflow and tf2onnx."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

HERE = Path(__file__).parent


def main():
    keras.utils.set_random_seed(0)
    x = given = keras.Input((12, 14, 3))
    x = layers.Rescaling(1 / 64)(keras.applications.resnet.preprocess_input(x))
    x = layers.Conv2D(4, 3, strides=2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    x = layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x))
    x = layers.Flatten()(layers.Activation("hard_swish")(x))
    network = keras.Model(given, layers.Dense(1, activation="sigmoid")(x))
    random = np.random.default_rng(0)
    for weight in network.weights:
        weight.assign(random.uniform(*((0.5, 1.5) if "variance" in weight.name else (-0.5, 0.5)), weight.shape))
    pixels = random.integers(0, 256, (4, 12, 14, 3), np.uint8)
    np.savez(HERE / "keras.npz", pixels=pixels, probabilities=network(pixels.astype(np.float32)))
    network.export(HERE / "keras.onnx", format="onnx")


if __name__ == "__main__":
    main()
