"""`extract`: gears as self-contained ONNX files, for other tools."""

from functools import partial
from pathlib import Path

import msgspec
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ..bundle import Bundle, Form, Gear
from ..core import GearshiftError, StrPath, write_atomically
from .graphs.builder import finish, join
from .graphs.head import with_head
from .graphs.weights import whole_graph
from .triton import write_repository

FORMS: dict[str, Form] = {"tensorrt": "gpu", "cpu": "cpu"}


def extract(
    bundle: StrPath,
    out: StrPath | None = None,
    *,
    gear: str | None = None,
    backend: str = "tensorrt",
    triton: StrPath | None = None,
) -> None:
    """Write `image` uint8 [batch, H, W, 3] (BGR) -> `adapted`, `probs` [batch, classes].

    The file's metadata holds the labels and the framing that the caller's resize must follow.
    A multi-label model gives `probs` alone. So does a `triton` repository, whose batches mix callers; it has
    every gear unless one is named.
    """
    if backend not in FORMS:
        raise GearshiftError(f"Cannot extract for the backend '{backend}'. Choose {' or '.join(FORMS)}.")
    if (out is None) == (triton is None) or not (gear or triton is not None):
        raise GearshiftError("Give either --gear NAME and --out FILE.onnx, or --triton DIR.")
    opened = Bundle(bundle)
    opened.check_is_classifier("extract")
    form = FORMS[backend]
    if opened.manifest.is_one_class:
        raise GearshiftError(
            f"{opened.name} knows one class, and an extracted file cannot flag what is not like it. "
            "Serve the bundle with `run --http`."
        )
    if triton is not None:
        gears = (
            [opened.gear(gear)]
            if gear
            else [g for g in opened.manifest.gears if not g.needs_head and _suits(opened, g, form)]
        )
        return write_repository(opened, gears, form, partial(_network, opened, form, False), Path(triton))
    out = Path(out or "")
    if out.suffix.lower() != ".onnx" or out.resolve().parent == opened.folder:
        raise GearshiftError(f"Cannot write {out}. Name a .onnx file outside the bundle.")
    if out.exists() and not _is_extracted(out):
        raise GearshiftError(f"{out} is not from `extract`, so it was left alone. Name another --out.")
    network = _network(opened, form, not opened.manifest.multi_label, opened.gear(gear or ""))
    write_atomically(out, network.SerializeToString(deterministic=True))


def _is_extracted(path: Path) -> bool:
    """A file not from `extract` may be the only copy of the model that the bundle was made from."""
    try:
        facts = onnx.load(path, "protobuf", load_external_data=False).metadata_props
    except DecodeError:
        return False
    return not path.stat().st_size or {"labels", "framing"} <= {fact.key for fact in facts}


def _suits(bundle: Bundle, gear: Gear, form: Form) -> bool:
    return form in bundle.graph(gear.name).forms and (form, gear.precision) != ("cpu", "fp16")


def _network(bundle: Bundle, form: Form, with_lame: bool, gear: Gear) -> onnx.ModelProto:
    bundle.check_has_head(gear)

    def load(name: str) -> onnx.ModelProto:
        return whole_graph(bundle, name, form)

    own = load(gear.name)
    network = ir.from_proto(with_head(own, load(gear.head), gear.temperature) if gear.head else own)
    probs, features = network.graph.outputs
    adapted = []
    if with_lame:
        adapted = join(network.graph, ir.from_proto(load("lame")).graph, [probs, features], "lame")
    network.graph.outputs[:] = [*adapted, probs]
    proto = finish(network)
    facts = {"labels": bundle.manifest.labels, "framing": bundle.manifest.framing}
    onnx.helper.set_model_props(
        proto, {key: msgspec.json.encode(fact).decode() for key, fact in facts.items()}
    )
    return proto
