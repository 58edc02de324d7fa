"""A TFLite file, converted by tf2onnx and checked against LiteRT."""

import importlib.util
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ...bundle import Size
from ...core import GearshiftError, first_line, log, needs_extra, python_command
from ..graphs.builder import OPSET
from .conventions import Clues
from .imported import Imported
from .onnx_file import MAX_BYTES
from .tflite_metadata import embedded_labels, stated_range, ultralytics_facts
from .variant import Variant

CONVERTER = Path(__file__).with_name("tflite_converter.py")
FROM_THE_SOURCE = "Export the model that it was made from, as ONNX."


def tflite_variants(path: Path, sizes: list[Size] | None, output: str | None) -> list[Variant]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 30} GB")
        data = path.read_bytes()
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # the default ones print to stderr
        litert = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
        litert.allocate_tensors()
        clues = Clues(embedded_labels(data), stated_range(data))
    except Exception as error:  # LiteRT's, and whatever a damaged flatbuffer trips
        raise GearshiftError(
            f"{path} is not a whole TFLite model that LiteRT can load: {first_line(error)}. "
            "Copy or export it again."
        ) from error
    proto = _converted(path)
    onnx.helper.set_model_props(proto, ultralytics_facts(data))
    try:
        model = Imported(path.name, proto, clues, keep_bytes=False)
    except Exception as error:  # tf2onnx leaves in the ops that it does not know
        raise GearshiftError(f"Cannot convert {path}: {first_line(error)}. {FROM_THE_SOURCE}") from error
    return model.variants(sizes, output, partial(_run, litert))


def _converted(path: Path) -> onnx.ModelProto:
    """tf2onnx runs in another process, since TensorFlow and PyTorch crash in one."""
    with needs_extra("tflite"):
        for package in ("tf2onnx", "tensorflow"):
            if not importlib.util.find_spec(package):
                raise ModuleNotFoundError(name=package)
    log.info("Converting %s with tf2onnx", path.name)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model.onnx")
        flags = ["--tflite", str(path.resolve()), "--opset", str(OPSET), "--output", str(out)]
        command = python_command(f"import runpy; runpy.run_path({str(CONVERTER)!r}, run_name='__main__')")
        done = subprocess.run([*command, *flags], capture_output=True, text=True, errors="replace")
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["it crashed"])[-1].rstrip(".")
            raise GearshiftError(f"tf2onnx cannot convert {path}: {reason}. {FROM_THE_SOURCE}")
        return onnx.load(out)


def _run(litert: Interpreter, image: np.ndarray, output: int) -> np.ndarray:
    """Real values in and out, where the file holds whole numbers."""
    [taken] = litert.get_input_details()
    given = litert.get_output_details()[output]
    scale, zero = taken["quantization"]
    if scale:
        limits = np.iinfo(taken["dtype"])
        image = np.round(image / scale + zero).clip(limits.min, limits.max)
    if image.shape != tuple(taken["shape"]):
        litert.resize_tensor_input(taken["index"], image.shape)
        litert.allocate_tensors()
    litert.set_tensor(taken["index"], image.astype(taken["dtype"]))
    litert.invoke()
    scale, zero = given["quantization"]
    return (litert.get_tensor(given["index"]).astype(np.float32) - zero) * (scale or 1)
