"""Files that gearshift cannot take, named for what they are, with the way to one that it can."""

import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

from ...core import GearshiftError
from .conventions import TAKEN

LOOKED_AT = 64 << 20  # bytes
TEACHABLE = "From Teachable Machine, download 'Tensorflow Lite', 'Floating point' instead."
SAVED_MODEL = "python -m tf2onnx.convert --saved-model {} --output model.onnx"
KERAS = (
    f"a Keras model. {TEACHABLE} Otherwise, where Keras is installed, run:\n"
    "    python -c \"import sys, keras; keras.models.load_model(sys.argv[1]).export('saved')\" {file}\n"
    f"    {SAVED_MODEL.format('saved')}"
)
ENGINE = (
    "a TensorRT engine, which fits one machine and cannot be turned back. Export the ONNX file that it was "
    "built from; for Ultralytics, `yolo export model=best.pt format=onnx` makes it."
)
COMPILED = "made for another runtime. Export the ONNX or TFLite file that it was made from."

# Each kind has all of its marks. The first that fits counts.
BY_CONTENT = [
    (
        [b"edgetpu-custom-op"],
        f"compiled for an Edge TPU. Export the .tflite file without _edgetpu. {TEACHABLE}",
    ),
    ([b"TFLite_Detection_PostProcess"], f"a TFLite detector. {TAKEN}"),
    (
        [b"ultralytics.nn"],
        "an Ultralytics model. Run this, and export the .onnx file:\n"
        "    yolo export model={file} format=onnx",
    ),
    (
        [b"models.yolo", b"ClassificationModel"],
        "a YOLOv5 model. Run this in YOLOv5's folder, and export the .onnx file:\n"
        "    python export.py --weights {file} --include onnx --imgsz 224",
    ),
    ([b"models.yolo"], f"a YOLOv5 detector. {TAKEN}"),
    (
        [b"saved_model.pb"],
        f"a TensorFlow SavedModel. {TEACHABLE} Otherwise run:\n    {SAVED_MODEL.format('FOLDER')}",
    ),
    ([b"model.json", b".bin"], f"a TensorFlow.js model. {TEACHABLE}"),
    ([b".h5\n"], KERAS),
]
BY_START = {b"\x89HDF": KERAS, b"ftrt": ENGINE, b"ptrt": ENGINE}
BY_SUFFIX = {
    **dict.fromkeys((".engine", ".plan", ".trt"), ENGINE),
    **dict.fromkeys((".hef", ".rknn", ".xml", ".blob", ".mlmodel", ".mlpackage", ".param"), COMPILED),
    ".pb": f"a TensorFlow graph. Run:\n    {SAVED_MODEL.format('FOLDER')}",
}


def refuse_if_foreign(path: Path) -> None:
    content = _content(path)
    kinds = [kind for marks, kind in BY_CONTENT if all(mark in content for mark in marks)]
    kind = kinds[0] if kinds else BY_START.get(content[:4]) or BY_SUFFIX.get(path.suffix.lower())
    if kind:
        raise GearshiftError(f"{path} is {kind.format(file=shlex.quote(str(path)))}")


def is_tflite(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".tflite" or _start(path, 8)[4:] == b"TFL3")


def _content(path: Path) -> bytes:
    """The names in a folder or a zip, with a PyTorch pickle's bytes, which are never run; or a file's own."""
    if path.is_dir():
        names = [each.name for each in (*path.glob("*"), *path.glob("*/saved_model.pb"))]
        return b"" if (path / "config.json").exists() else _listed(names)
    if is_tflite(path):
        return _start(path, LOOKED_AT)
    with suppress(zipfile.BadZipFile, OSError, RuntimeError), zipfile.ZipFile(path) as files:
        pickles = [name for name in files.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            return _listed(files.namelist())
        with files.open(pickles[0]) as file:
            return b"".join(line for line in file.read(LOOKED_AT).splitlines() if len(line) < 1000)
    return _start(path, 8)


def _listed(names: list[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode(errors="replace")


def _start(path: Path, size: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""
