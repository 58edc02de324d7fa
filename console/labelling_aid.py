"""What a model makes of its examples, as an aid to labelling: its guesses, and which pictures look alike."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..bundle import Bundle, Gear
from ..core import Cache, GearshiftError
from ..devices.backends import Backend, open_backend
from ..devices.vision import Picture, read_image
from ..teaching.features import outputs_of, picking_gear
from ..teaching.likeness import in_order_of_likeness, most_alike_first
from ..teaching.picker import check_count, pick
from ..teaching.sample_pool import SamplePool
from .checks import is_a_check
from .models import Models
from .site_file import SiteFile

MOST_GUESSES = 500
MOST_COMPARED = 2000


class _Seen(NamedTuple):
    features: np.ndarray
    label: str
    score: float
    is_unknown: bool


class LabellingAid:
    def __init__(self, file: SiteFile, models: Models) -> None:
        self._file = file
        self._models = models
        self._lock = threading.Lock()
        self._seen: dict[tuple[str, Path], _Seen] = {}  # by version and file, the oldest first

    def collect(self, model: str, pools: Mapping[str | None, SamplePool], count: int) -> list[str]:
        check_count(count)
        folder = self._models.examples_to_fill(model).folder
        with self._running(self._models.bundle(model)) as running:
            return [each["file"] for each in pick(pools[model], *running, folder, count)]

    def guesses(self, model: str) -> dict[str, dict[str, object]]:
        """For the newest unlabelled pictures. None for a check, which a guess would mark right by itself."""
        store = self._models.examples(model)
        if not self._models.is_taught(model):
            return {}
        paths = [path for path in store.unlabelled() if not is_a_check(path)][-MOST_GUESSES:]
        return {
            store.name_of(path): {"label": seen.label, "score": seen.score, "unknown": seen.is_unknown}
            for path, seen in self._look_at(model, paths).items()
        }

    def alike(self, model: str, files: Sequence[str], like: Sequence[str]) -> dict[str, object]:
        """The first so many `files` by their likeness to those that are `like`, or else to each other."""
        store = self._models.examples(model)
        by_path = {store.path(file): file for file in [*dict.fromkeys([*like, *files])][:MOST_COMPARED]}
        seen = {by_path[path]: each for path, each in self._look_at(model, [*by_path]).items()}
        names = [*seen]
        features = np.array([each.features for each in seen.values()])
        wanted = {*like}
        chosen = [at for at, name in enumerate(names) if name in wanted]
        order, count = most_alike_first(features, chosen) if chosen else (in_order_of_likeness(features), 0)
        return {"files": [names[at] for at in order], "alike": count}

    def _look_at(self, model: str, paths: Sequence[Path]) -> dict[Path, _Seen]:
        """Those that can still be read."""
        bundle = self._models.bundle(model)
        known = {path: each for path in paths if (each := self._seen.get((bundle.version, path)))}
        read: list[Path] = []

        def pictures() -> Iterator[Picture]:
            for path in (path for path in paths if path not in known):
                with suppress(GearshiftError):  # labelled meanwhile
                    yield read_image(path)
                    read.append(path)

        if len(known) < len(paths):
            with self._running(bundle) as running:
                outputs = outputs_of(*running, pictures())
            for path, features, probs, ood_ratio in zip(read, *outputs, strict=True):
                is_unknown = bool(ood_ratio > 1) and not bundle.manifest.inspector
                label = bundle.manifest.labels[probs.argmax()]
                known[path] = _Seen(features, label, float(probs.max()), is_unknown)
            remembered = self._seen | {(bundle.version, path): each for path, each in known.items()}
            self._seen = dict([*remembered.items()][-2 * MOST_COMPARED :])
        return {path: known[path] for path in paths if path in known}

    @contextmanager
    def _running(self, bundle: Bundle) -> Iterator[tuple[Bundle, Gear, Backend]]:
        """Runs the model on the engines that the service has loaded, one job at a time."""
        config = self._file.config()
        cache = Cache(config.cache)
        with self._lock, closing(open_backend(config.backend, cache, bundle)) as backend:
            yield bundle, picking_gear(bundle, backend, cache), backend
