"""What a TFLite file says of itself: a flatbuffer of metadata inside it, and a zip of labels after it."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Model
from flatbuffers import number_types, table

from ...core import GearshiftError
from ...runtime.types import BACKGROUND
from ..labels.data import Unclear, parsed
from ..labels.reader import MAX_BYTES
from .conventions import Range

# Each field's place in its table, in TFLite's metadata schema.
SUBGRAPHS = 3
INPUTS = 2
OUTPUTS = 3
STEPS = 4
FILES = 6
STEP_KIND = 0
STEP = 1
MEAN = 0
STD = 1
FILE_NAME = 0
FILE_KIND = 2
LOCALE = 3
NORMALISATION = 1
AXIS_LABELS = 2
ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt")
DAMAGE = (zipfile.BadZipFile, LookupError, ValueError, TypeError, Unclear)


class _Table:
    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._at = table.Table(data, table.Table(data, 0).Indirect(pointer))

    def tables(self, field: int) -> Iterator["_Table"]:
        if offset := self._offset(field):
            start = self._at.Vector(offset)
            yield from (_Table(self._data, start + 4 * at) for at in range(self._at.VectorLen(offset)))

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self._at.Pos + self._offset(field))

    def byte(self, field: int) -> int:
        return self._data[self._at.Pos + offset] if (offset := self._offset(field)) else 0

    def text(self, field: int) -> str:
        return self._at.String(self._at.Pos + offset).decode() if (offset := self._offset(field)) else ""

    def floats(self, field: int) -> np.ndarray:
        return self._at.GetVectorAsNumpy(number_types.Float32Flags, self._offset(field))

    def _offset(self, field: int) -> int:
        return self._at.Offset(4 + 2 * field)


def stated_range(data: bytes) -> Range | None:
    for step in _of_tensors(data, INPUTS, STEPS):
        if step.byte(STEP_KIND) == NORMALISATION:
            given = step.table(STEP)
            mean, std = (tuple((np.broadcast_to(given.floats(at), 3) / 255).tolist()) for at in (MEAN, STD))
            return Range(mean, std) if min(std) > 0 else None


def embedded_labels(data: bytes) -> list[str]:
    """The English ones, where there are several. Google's models call their background class None."""
    files = [file for file in _of_tensors(data, OUTPUTS, FILES) if file.byte(FILE_KIND) == AXIS_LABELS]
    names = [file.text(FILE_NAME) for file in sorted(files, key=lambda file: file.text(LOCALE) != "en")]
    with suppress(*DAMAGE):
        lines = [line.strip() for line in _packed(data, names[0]).rstrip().splitlines()]
        return [BACKGROUND if line == "None" else line or str(at) for at, line in enumerate(lines)]
    return []


def ultralytics_facts(data: bytes) -> dict[str, str]:
    """Ultralytics' metadata, in the form that its ONNX files have."""
    for name in ULTRALYTICS_FILES:
        with suppress(*DAMAGE):
            return {str(key): str(value) for key, value in dict(parsed(_packed(data, name))).items()}
    return {}


def _of_tensors(data: bytes, side: int, field: int) -> list[_Table]:
    model: Any = Model.GetRootAs(data)
    entries = map(model.Metadata, range(model.MetadataLength()))
    buffers = [model.Buffers(entry.Buffer()) for entry in entries if entry.Name() == b"TFLITE_METADATA"]
    roots = (_Table(each.DataAsNumpy().tobytes(), 0) for each in buffers)
    graphs = (graph for root in roots for graph in root.tables(SUBGRAPHS))
    return [each for graph in graphs for tensor in graph.tables(side) for each in tensor.tables(field)]


def _packed(data: bytes, name: str) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as files:
        if files.getinfo(name).file_size > MAX_BYTES:
            raise GearshiftError(
                f"{name} inside the model is over {MAX_BYTES >> 20} MB, so it holds no labels."
            )
        return files.read(name).decode("utf-8-sig")
