"""The only writer of bundles.

New files gather in a staging folder under names taken from their contents, so they never replace a file
that the old manifest needs. They then move in, and the manifest is replaced last, once they are on the disk.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timezone
from pathlib import Path

import filelock
import msgspec
import numpy as np
import onnx
from onnx.external_data_helper import set_external_data

from ..bundle import (
    FORMAT,
    MANIFEST,
    Bundle,
    File,
    Form,
    Graph,
    GraphForm,
    Manifest,
    Precision,
    Probe,
    Role,
    files_in_use,
    used_files,
)
from ..calibration.scores import session_of
from ..core import VERSION, GearshiftError, StrPath, file_sha256, plain, sync, write_atomically

Tensors = Mapping[str, np.ndarray]
Probes = Sequence[Tensors]

STAGING = ".gearshift-staging"
OUR_FILE = re.compile(r".+-([0-9a-f]{12})\.(onnx|weights|probe)")
SHARED_FROM_BYTES = 1024  # shape inference must find the small constants inside the graph
ALIGNMENT = 64
# Wide enough for other kernels' rounding (TF32 for fp32), far too narrow for a broken engine.
TOLERANCES: dict[Precision, float] = {"fp32": 0.05, "fp16": 0.1, "int8": 0.5}


class BundleWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._staging = folder / STAGING

    def path(self, name: str) -> Path:
        """Where a file lies until `commit`, whether it is new or the old bundle's."""
        return self._staging / name if (self._staging / name).exists() else self._folder / name

    def add_graph(
        self,
        name: str,
        model: onnx.ModelProto,
        probes: Probes,
        precision: Precision = "fp32",
        weights: str | None = None,
        form: Form = "cpu",
        probed: Sequence[str] = (),
    ) -> GraphForm:
        """Stage a graph, with its outputs, or those that are `probed`, for each of `probes`."""
        file = self._add(name, "onnx", model.SerializeToString(deterministic=True))
        if weights and not (self._staging / weights).exists():  # it must lie beside the graph
            shutil.copyfile(self._folder / weights, self._staging / weights)
        session = session_of(self.path(file), form)
        names = probed or [output.name for output in session.get_outputs()]
        entries = []
        one_at_a_time = session.get_inputs()[0].shape[0] == 1
        for inputs in probes[:1] if one_at_a_time else probes:
            outputs = dict(zip(names, map(np.asarray, session.run(names, dict(inputs))), strict=True))
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise GearshiftError(f"{name} gives NaN or infinity on a plain photo. Check the weights.")
            rows = len(next(iter(inputs.values())))
            files = self._add_tensors("inputs", inputs), self._add_tensors(name, outputs)
            entries.append(Probe(rows, *files, TOLERANCES[precision]))
        return GraphForm(file, entries, weights)

    def add_in_one_form(
        self, name: str, role: Role, model: onnx.ModelProto, probes: Probes, weights: str | None = None
    ) -> Graph:
        """An FP32 graph, which every kind of device reads."""
        return Graph.in_one_form(name, role, self.add_graph(name, model, probes, weights=weights))

    def add_weights(self, name: str, models: Sequence[onnx.ModelProto]) -> str | None:
        """Move the models' weights into one file, where equal tensors are stored once."""
        data = bytearray()
        offsets = {}
        places = []
        for tensor in (tensor for model in models for tensor in model.graph.initializer):
            if len(raw := tensor.raw_data) >= SHARED_FROM_BYTES:
                key = hashlib.sha256(raw).digest()
                if key not in offsets:
                    offsets[key] = len(data)
                    data += raw + bytes(-len(raw) % ALIGNMENT)
                places.append((tensor, offsets[key], len(raw)))
        if not places:
            return None
        file = self._add(name, "weights", bytes(data))
        for tensor, offset, length in places:
            set_external_data(tensor, file, offset, length)
            tensor.ClearField("raw_data")
        return file

    def keep(self, file: Path, link: bool = False) -> None:
        """Stage another bundle's file. With `link`, the two share it on disk where they can."""
        if file.parent == self._folder.resolve():
            return
        staged = self._staging / file.name
        staged.unlink(missing_ok=True)  # a writer that was killed may have left it
        if link:
            with suppress(OSError):
                return staged.hardlink_to(file)
        shutil.copyfile(file, staged)

    def commit(self, **fields: object) -> None:
        """Make the bundle that these `Manifest` fields describe, and drop the files that nothing needs."""
        paths = {name: self.path(name) for name in used_files(fields["graphs"])}  # pyright: ignore
        files = {name: File(path.stat().st_size, file_sha256(path)) for name, path in paths.items()}
        manifest = _dated(Manifest(**fields | {"format": FORMAT, "files": files}))  # pyright: ignore
        write_atomically(self._staging / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        for name, path in paths.items():
            sync(path)
            path.replace(self._folder / name)
        sync(self._folder)
        needed = files.keys() | files_in_use(self._folder)
        self.path(MANIFEST).replace(self._folder / MANIFEST)
        sync(self._folder)
        for path in self._folder.iterdir():
            if path.name not in needed and _written_by_us(path):
                path.unlink()

    def _add_tensors(self, name: str, tensors: Tensors) -> str:
        raw = {key: tensor.tobytes() for key, tensor in tensors.items()}
        return self._add(name, "probe", msgspec.msgpack.encode(raw))

    def _add(self, name: str, kind: str, data: bytes) -> str:
        file = f"{name}-{hashlib.sha256(data).hexdigest()[:12]}.{kind}"
        write_atomically(self._staging / file, data)
        return file


@contextmanager
def write_bundle(out: StrPath) -> Iterator[BundleWriter]:
    """Until the writer commits, whatever is at `out` stays as it was."""
    folder = Path(out)
    existed = folder.exists()
    if existed and not _ours(folder):
        raise GearshiftError(f"{folder} exists and is not a bundle, so it was left alone. Name a new folder.")
    staging = folder / STAGING
    staging.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(staging / "lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise GearshiftError(f"Another command is writing {folder}. Wait for it to end.") from error
    try:
        yield BundleWriter(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        if not existed:
            with suppress(OSError):  # it is empty only if nothing was committed
                folder.rmdir()


def check_nothing_taught_is_lost(out: StrPath, labels: Collection[str] = ()) -> None:
    """A taught bundle may be replaced only by one that shares some of its `labels`."""
    try:
        manifest = Bundle(out).manifest
    except GearshiftError:
        return
    if manifest.taught and not {*map(plain, labels)} & {*map(plain, manifest.labels)}:
        raise GearshiftError(
            f"{out} was taught the classes {', '.join(manifest.labels[:5])}, so it was left alone. "
            "Name another --out, or add --replace."
        )


def _dated(manifest: Manifest) -> Manifest:
    """SOURCE_DATE_EPOCH is the usual way to ask for the same bytes on another day."""
    fixed = os.environ.get("SOURCE_DATE_EPOCH", "")
    day = datetime.fromtimestamp(int(fixed), timezone.utc).date() if fixed.isdecimal() else date.today()
    provenance = msgspec.structs.replace(manifest.provenance, made=day.isoformat(), gearshift=VERSION)
    return msgspec.structs.replace(manifest, provenance=provenance)


class _AnyManifest(msgspec.Struct):
    """Enough to tell our manifest.json, of any version, from another program's."""

    format: int
    gears: list[object]


def _ours(folder: Path) -> bool:
    """A bundle, an empty folder, or what a killed first export left."""
    if not folder.is_dir():
        return False
    if not (folder / MANIFEST).is_file():
        return all(path.name == STAGING or _written_by_us(path) for path in folder.iterdir())
    try:
        msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_AnyManifest)
    except msgspec.DecodeError:  # a damaged bundle is known by its other files
        return any(map(_written_by_us, folder.iterdir()))
    return True


def _written_by_us(path: Path) -> bool:
    """The checksum must match too: the pattern alone would fit a user's model-202401311200.onnx."""
    name = OUR_FILE.fullmatch(path.name)
    return name is not None and path.is_file() and file_sha256(path).startswith(name[1])
