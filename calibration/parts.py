"""An inspector's answers for pictures, with the heat maps that a `Result` does not carry."""

from collections.abc import Callable

from ..bundle import Bundle, Gear
from ..devices.backends import Backend
from ..devices.vision import Picture
from ..runtime.inference.adapters import Adapter
from ..runtime.inference.chain import Batch
from ..runtime.inference.engines import Engines
from ..runtime.inference.inspector_chain import InspectorChain
from ..runtime.inference.state import StatePool


def judge_of(bundle: Bundle, gear: Gear, backend: Backend) -> Callable[[Picture], Batch]:
    chain = InspectorChain(Engines(bundle, backend, Adapter(), batched=False), StatePool(backend))
    chain.load([gear])
    return lambda picture: chain.judge(gear, picture)
