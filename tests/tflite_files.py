"""Writes TFLite files with TensorFlow's converter into the folder that is named. It needs its own process."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

folder = Path(sys.argv[1])
weight, bias = np.load(folder / "layer.npz").values()
# The first layer's Relu6 cuts nothing off, so the model's answers are the last layer's.
keras = tf.keras.Sequential(
    [
        tf.keras.Input((224, 224, 3), name="sequential_1_input"),
        tf.keras.layers.Conv2D(3, 4, 4, activation="relu6"),
        tf.keras.layers.DepthwiseConv2D(1, use_bias=False),
        tf.keras.layers.GlobalAveragePooling2D(),
        tf.keras.layers.Dense(len(bias), "softmax"),
    ]
)
mean = np.broadcast_to(np.eye(3) / 16, (4, 4, 3, 3))
keras.set_weights([mean, np.full(3, 3), np.ones((1, 1, 3, 1)), weight, bias - 3 * weight.sum(0)])
shades = [np.broadcast_to(np.float32(each), (1, 224, 224, 3)) for each in (-1, 1, (1, -1, -1), (-1, -1, 1))]
for name, kind in (("float", None), ("uint8", tf.uint8), ("int8", tf.int8)):
    converter = tf.lite.TFLiteConverter.from_keras_model(keras)
    if kind:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([each] for each in shades)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = kind
    (folder / f"{name}.tflite").write_bytes(converter.convert())
