"""Gears as a model repository for NVIDIA's Triton Inference Server."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import onnx

from ..bundle import Bundle, Form, Gear
from ..core import GearshiftError, write_atomically
from ..runtime.inference.engines import MOST_ROWS

CONFIG = "config.pbtxt"
LABELS = "labels.txt"
OURS = "# Written by gearshift extract, which replaces this file and 1/model.onnx.\n"
ENGINES = "/var/tmp/gearshift-triton"  # on the server
QUEUE_DELAY_US = 1000  # for other requests to join a batch


def write_repository(
    bundle: Bundle, gears: Sequence[Gear], form: Form, network: Callable[[Gear], onnx.ModelProto], out: Path
) -> None:
    """One model for each gear, beside whatever else the repository holds."""
    stem = re.sub(r"[^\w.-]+", "_", bundle.short_name, flags=re.ASCII).lstrip(".")
    models = {f"{stem}-{gear.name}": gear for gear in gears}
    if bundle.folder in (out.resolve(), *out.resolve().parents) or out.is_file():
        raise GearshiftError(f"Cannot write {out}. Name a folder outside the bundle.")
    for name in models:
        if (out / name).exists() and not _is_ours(out / name):
            raise GearshiftError(f"{out / name} is not from `extract`, so nothing was written. Move it away.")
    out.mkdir(parents=True, exist_ok=True)
    labels = "".join(f"{' '.join(label.splitlines())}\n" for label in bundle.manifest.labels)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as staging:
        for name, gear in models.items():
            (folder := Path(staging, name, "1")).mkdir(parents=True)
            model = network(gear)
            write_atomically(folder / "model.onnx", model.SerializeToString(deterministic=True))
            write_atomically(folder.parent / LABELS, labels.encode())
            write_atomically(folder.parent / CONFIG, _config(name, bundle, gear, form, model).encode())
        for name in models:
            _move(Path(staging, name), out / name)


def _is_ours(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / CONFIG).read_bytes().startswith(OURS.encode())


def _move(new: Path, place: Path) -> None:
    """Other versions that the user has put there stay."""
    if not place.exists():
        shutil.move(new, place)
        return
    (place / "1").mkdir(exist_ok=True)
    for name in ("1/model.onnx", LABELS, CONFIG):
        (new / name).replace(place / name)


def _config(name: str, bundle: Bundle, gear: Gear, form: Form, model: onnx.ModelProto) -> str:
    takes_batches = not model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
    batch = [] if takes_batches else [1]
    classes = len(bundle.manifest.labels)
    framing = json.dumps(msgspec.json.encode(bundle.manifest.framing).decode())
    lines = [
        f'name: "{name}"',
        'platform: "onnxruntime_onnx"',
        f"max_batch_size: {MOST_ROWS['gpu'] * takes_batches}",
        f'input [ {{ name: "image" data_type: TYPE_UINT8 dims: {[*batch, *gear.size, 3]} }} ]  # BGR',
        f'output [ {{ name: "probs" data_type: TYPE_FP32 dims: {[*batch, classes]}',
        f'           label_filename: "{LABELS}" }} ]',
        f'parameters {{ key: "framing" value {{ string_value: {framing} }} }}',
    ]
    if takes_batches:
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {QUEUE_DELAY_US} }}")
    if form == "cpu":
        lines.append("instance_group [ { kind: KIND_CPU } ]")
    else:
        settings = _tensorrt_settings(name, model, gear, takes_batches).items()
        lines += [
            "optimization { execution_accelerators {",
            '  gpu_execution_accelerator [ { name: "tensorrt"',
            *(f'    parameters {{ key: "{key}" value: "{value}" }}' for key, value in settings),
            "  } ]",
            "} }",
        ]
    return OURS + "\n".join(lines) + "\n"


def _tensorrt_settings(name: str, model: onnx.ModelProto, gear: Gear, takes_batches: bool) -> dict[str, str]:
    """Without a profile TensorRT builds again for each new batch size, and without a cache at each start."""
    # ONNX Runtime would take an engine that was built from other weights for this one's.
    digest = hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()[:16]
    settings = {
        "precision_mode": gear.precision.upper(),
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": f"{ENGINES}-{name}-{digest}",
    }
    batches = {"min": 1, "opt": MOST_ROWS["gpu"] // 4, "max": MOST_ROWS["gpu"]} if takes_batches else {}
    height, width = gear.size
    return settings | {
        f"trt_profile_{end}_shapes": f"image:{batch}x{height}x{width}x3" for end, batch in batches.items()
    }
