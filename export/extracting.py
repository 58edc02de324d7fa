"""`extract`: one gear with batch LAME fused in, as a single ONNX file for other tools."""

from pathlib import Path

import msgspec
import onnx
import onnx_ir as ir

from ..bundle.manifest import Form
from ..bundle.reading import Bundle
from ..core.errors import GearshiftError
from ..core.files import StrPath, write_atomically
from .graphs.builder import finish

FORMS: dict[str, Form] = {"tensorrt": "gpu", "cpu": "cpu"}


def extract(bundle: StrPath, out: StrPath, *, gear: str, backend: str = "tensorrt") -> None:
    """Write `image` uint8 [batch, H, W, 3] (BGR) -> `adapted`, `probs` [batch, classes].

    The file's metadata holds the labels and the framing that the caller's resize must follow.
    """
    if backend not in FORMS:
        raise GearshiftError(f"Cannot extract for the backend '{backend}'. Choose {' or '.join(FORMS)}.")
    opened, out = Bundle(bundle), Path(out)
    if out.suffix.lower() != ".onnx" or out.resolve().parent == opened.folder:
        raise GearshiftError(f"Cannot write {out}. Name a .onnx file outside the bundle.")
    network, lame = (
        ir.from_proto(onnx.load(opened.graph_file(name, FORMS[backend]).path))
        for name in (opened.gear(gear).name, "lame")
    )
    _append(network.graph, lame.graph)
    proto = finish(network)
    facts = {"labels": opened.manifest.labels, "framing": opened.manifest.framing}
    onnx.helper.set_model_props(
        proto, {key: msgspec.json.encode(fact).decode() for key, fact in facts.items()}
    )
    write_atomically(out, proto.SerializeToString(deterministic=True))


def _append(gear: ir.Graph, lame: ir.Graph) -> None:
    (probs, features), (adapted,) = gear.outputs, lame.outputs
    ir.convenience.replace_all_uses_with(list(lame.inputs), [probs, features])
    lame.outputs.clear()
    nodes = list(lame)
    lame.remove(nodes)
    gear.extend(nodes)
    for name in list(lame.initializers):
        constant = lame.initializers.pop(name)
        constant.name = f"lame/{name}"
        gear.register_initializer(constant)
    gear.outputs[:] = [adapted, probs]
