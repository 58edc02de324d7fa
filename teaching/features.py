"""What a gear makes of pictures on this machine's backend, through the engines that `run` uses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ..bundle.manifest import Gear
from ..bundle.reading import Bundle
from ..core.cache import Cache
from ..core.files import digest_of
from ..devices.backends import Backend
from ..devices.pixels import Picture, resize
from ..runtime.chaining.adapters import Adapter
from ..runtime.chaining.engines import Engines
from ..runtime.chaining.programs import Programs
from ..runtime.chaining.resizing import uncropped
from ..runtime.governing.selection import best_first, built_gears, suitable_gears
from .examples import Example


class Outputs(NamedTuple):
    features: np.ndarray
    probs: np.ndarray
    strangeness: np.ndarray  # above 1 is unknown; 0 without a detector


def usual_gears(bundle: Bundle, backend: Backend, cache: Cache) -> list[Gear]:
    """Those that `run` chooses among here, with the one that it takes without a budget first."""
    suitable = suitable_gears(bundle, backend)
    return best_first(built_gears(bundle, backend, cache, suitable) or suitable)


def built_engines(bundle: Bundle, gear: Gear, backend: Backend) -> Engines | None:
    """For batches, or else for single crops, if the gear needs no slow build for that."""
    digest = bundle.digest(gear.name, backend.form)
    kinds = (Engines(bundle, backend, Adapter(), batched) for batched in (True, False))
    return next((each for each in kinds if backend.is_compiled(digest, each.rows(gear))), None)


def outputs_of(
    bundle: Bundle, gear: Gear, backend: Backend, pictures: Iterable[Picture], to_teach: bool = False
) -> Outputs:
    """The pictures are framed as the bundle frames regions or, `to_teach` from them, whole."""
    engines = built_engines(bundle, gear, backend) or Engines(bundle, backend, Adapter(), batched=True)
    engines.load([gear])
    programs, remaining, parts = Programs(engines, also=("features", "probs")), iter(pictures), []
    images = programs.get(gear, 1, False).images
    images = uncropped(images) if to_teach or bundle.manifest.whole_regions else images
    looks = [(image.spec.shape[1:3], framing) for image, framing in images]
    threshold = (gear.region_thresholds or gear.thresholds).get(backend.form) or 1
    # Resized one by one, so that a batch of large photos is never held whole.
    resized = ([resize(each, (size[0], size[1]), framing) for size, framing in looks] for each in remaining)
    while batch := list(islice(resized, engines.rows(gear))):
        run, images, buffers = programs.get(gear, len(batch), False)
        for (image, _), rows in zip(images, zip(*batch, strict=True), strict=True):
            data = np.stack(rows).tobytes()
            image.host[: len(data)] = data
        run()
        found = {
            name: np.frombuffer(buffer.host, np.float32).reshape(buffer.spec.shape)[: len(batch)].copy()
            for name in ("features", "probs", "ood_score")
            if (buffer := buffers.get(name))
        }
        scores = found.get("ood_score", np.zeros(len(batch)))
        parts.append((found["features"], found["probs"], scores / threshold))
    columns = zip(*parts, strict=True) if parts else [[np.zeros(0)]] * 3
    return Outputs(*(np.nan_to_num(np.concatenate(column)) for column in columns))


class FeatureCache:
    """One file for each gear and folder of examples. A picture is known by its contents, so it may move."""

    def __init__(self, cache: Cache, folder: Path) -> None:
        self._cache, self._folder = cache, folder.resolve()

    def features(
        self,
        bundle: Bundle,
        gear: Gear,
        backend: Backend,
        examples: Sequence[Example],
        track: Callable[[list[Example]], Iterator[Example]],
    ) -> np.ndarray:
        framing = bundle.manifest.framing.uncropped()
        recipe = self._folder, backend.name, bundle.digest(gear.name, backend.form), framing
        name = f"{digest_of(*recipe, examples[0].scale and examples[0].scale.white)}.features"
        known = self._read(name)
        if new := {each.digest: each for each in examples if each.digest not in known}:
            pictures = map(Example.read, track(list(new.values())))
            outputs = outputs_of(bundle, gear, backend, pictures, to_teach=True)
            known.update(zip(new, outputs.features, strict=True))
        features = np.stack([known[each.digest] for each in examples])
        if new:
            np.savez(file := BytesIO(), digests=[each.digest for each in examples], features=features)
            with suppress(OSError):  # a cache that is read-only or full only costs time
                self._cache.write(name, file.getvalue())
        return features

    def _read(self, name: str) -> dict[str, np.ndarray]:
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
            stored = np.load(BytesIO(self._cache.read(name) or b""))
            return dict(zip(stored["digests"].tolist(), stored["features"], strict=True))
        return {}
