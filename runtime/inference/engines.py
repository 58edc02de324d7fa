"""A bundle's graphs as engines on one backend, each checked against its probes."""

from collections.abc import Iterable
from functools import partial

from ...bundle import CROWD, RESTORE, Bundle, Gear
from ...core import EngineError, GearshiftError, WrongResults, digest_of, log
from ...devices.backends import Backend, Engine
from ...devices.backends.probes import check_probes
from .adapters import Adapter

# In a batch of the scheduler's choosing. A GPU fills each to a power of two, so a larger one wastes more.
MOST_ROWS = {"cpu": 48, "gpu": 32}


class Engines:
    """Unless they are `batched`, or the adapter says otherwise, they take one row."""

    def __init__(self, bundle: Bundle, backend: Backend, adapter: Adapter, batched: bool) -> None:
        adapter = adapter.suited_to(bundle)
        self.bundle = bundle
        self.backend = backend
        self.adapter = adapter
        self.most_rows = adapter.rows or (MOST_ROWS[backend.form] if batched else 1)
        ends = ("top", CROWD) if bundle.manifest.is_detector else ("top",)
        self._last = () if bundle.manifest.inspector else ends
        self.failed: set[str] = set()  # gears
        self._loaded: dict[str, Engine] = {}

    def __getitem__(self, graph: str) -> Engine:
        return self._loaded[graph]

    def rows(self, gear: Gear) -> int:
        ood_scorer = self.bundle.manifest.ood_scorer
        height, width = max(gear.size, (ood_scorer and ood_scorer.size) or gear.size)
        return self.adapter.rows or min(self.most_rows, self.backend.batch_pixels // (height * width) or 1)

    def twin(self) -> "Engines":
        """For the same graphs and batches, with nothing loaded."""
        twin = Engines(self.bundle, self.backend, self.adapter, self.most_rows > 1)
        twin.failed = self.failed
        return twin

    def is_compiled(self, gear: Gear) -> bool:
        rows = dict.fromkeys(self._graphs(gear), self.most_rows) | {gear.name: self.rows(gear)}
        return all(
            self.backend.is_compiled(self.bundle.digest(name, self.backend.form), count)
            for name, count in rows.items()
        )

    def load(self, gears: Iterable[Gear], most: int | None = None) -> list[Gear]:
        """The first `most` gears that this machine can run."""
        loaded, failed = [], []
        for gear in gears:
            for name in filter(None, (self.adapter.graph_for(gear), *self._last)):
                self._load(name, self.most_rows)
            try:
                self._load(gear.name, self.rows(gear))
                for name in filter(None, (gear.head, gear.ood_scorer)):
                    self._load(name, self.most_rows)
                self._check_shapes(gear)
                loaded.append(gear)
            except EngineError as error:
                failed.append((gear, type(error), str(error)))  # not the error, which holds on to memory
                self.failed.add(gear.name)
            if len(loaded) == most:
                break
        if failed and not loaded:
            _, kind, reason = next((each for each in failed if each[1] is WrongResults), failed[0])
            raise kind(reason + f" {len(failed) - 1} more gears failed too." * (len(failed) > 1))
        for gear, _, reason in failed:
            log.warning("Dropped %s. %s", gear.name, reason)
        return loaded

    def keep_only(self, gears: Iterable[Gear]) -> None:
        needed = {name for gear in gears for name in self._graphs(gear)}
        self._loaded = {name: engine for name, engine in self._loaded.items() if name in needed}

    def key(self, gear: Gear) -> str:
        """Equal for chains that take the same time."""
        digests = (self.bundle.digest(name, self.backend.form) for name in self._graphs(gear))
        return digest_of(self.backend.name, self.backend.fingerprint, self.most_rows, *digests)

    def _graphs(self, gear: Gear) -> list[str]:
        return list(
            filter(None, (gear.name, gear.head, self.adapter.graph_for(gear), *self._last, gear.ood_scorer))
        )

    def _load(self, name: str, rows: int) -> None:
        if name not in self._loaded:
            graph = self.bundle.graph_file(name, self.backend.form)
            check = partial(check_probes, self.bundle, name, self.backend)
            self._loaded[name] = self.backend.load(graph, rows, check)

    def _check_shapes(self, gear: Gear) -> None:
        engine = self[gear.name]
        labels = len(self.bundle.manifest.labels)
        classes = labels  # an inspector's graphs have none
        if self.bundle.manifest.is_detector:
            classes = self["top"].inputs["wanted"].shape[1]
        elif not self.bundle.manifest.inspector:
            classes = self[gear.head or gear.name].outputs["probs"].shape[1]
        if labels != classes or engine.inputs["image"].shape[1:3] != gear.size:
            raise GearshiftError(
                f"The manifest of {self.bundle.name} gives {gear.name} {labels} labels and size {gear.size}, "
                f"but its graph has {classes} and {engine.inputs['image'].shape[1:3]}. {RESTORE}"
            )
