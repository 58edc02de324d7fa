"""`extract`: one gear with batch LAME fused in, as a single ONNX file for other tools."""

from pathlib import Path

import msgspec
import onnx
import onnx_ir as ir

from ..bundle.manifest import Form
from ..bundle.reading import Bundle
from ..core.errors import GearshiftError
from ..core.files import StrPath, write_atomically
from .graphs.builder import finish, join
from .graphs.head import with_head

FORMS: dict[str, Form] = {"tensorrt": "gpu", "cpu": "cpu"}


def extract(bundle: StrPath, out: StrPath, *, gear: str, backend: str = "tensorrt") -> None:
    """Write `image` uint8 [batch, H, W, 3] (BGR) -> `adapted`, `probs` [batch, classes].

    The file's metadata holds the labels and the framing that the caller's resize must follow.
    A multi-label model gives `probs` alone.
    """
    if backend not in FORMS:
        raise GearshiftError(f"Cannot extract for the backend '{backend}'. Choose {' or '.join(FORMS)}.")
    opened, out = Bundle(bundle), Path(out)
    if out.suffix.lower() != ".onnx" or out.resolve().parent == opened.folder:
        raise GearshiftError(f"Cannot write {out}. Name a .onnx file outside the bundle.")
    chosen = opened.gear(gear)

    def load(name: str) -> onnx.ModelProto:
        return onnx.load(opened.graph_file(name, FORMS[backend]).path)

    network = ir.from_proto(
        with_head(load(gear), load(chosen.head), chosen.temperature) if chosen.head else load(gear)
    )
    probs, features = network.graph.outputs
    adapted = []
    if not opened.manifest.multi_label:
        adapted = join(network.graph, ir.from_proto(load("lame")).graph, [probs, features], "lame")
    network.graph.outputs[:] = [*adapted, probs]
    proto = finish(network)
    facts = {"labels": opened.manifest.labels, "framing": opened.manifest.framing}
    onnx.helper.set_model_props(
        proto, {key: msgspec.json.encode(fact).decode() for key, fact in facts.items()}
    )
    write_atomically(out, proto.SerializeToString(deterministic=True))
