"""What a gear makes of pictures on this machine's backend, through the engines that `run` uses."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ..bundle import Bundle, Gear, best_first
from ..calibration.dataset import Dataset
from ..core import Cache, digest_of, track
from ..devices.backends import Backend
from ..devices.vision import Picture
from ..runtime.governor.selection import built_gears, suitable_gears
from ..runtime.inference.adapters import Adapter
from ..runtime.inference.chain import Chain
from ..runtime.inference.engines import Engines
from ..runtime.inference.state import StatePool
from .examples import example_digest

BATCH_BYTES = 64 << 20  # so that a batch of large photos stays small

Progress = Callable[[float], None]  # the share that is done


class Outputs(NamedTuple):
    features: np.ndarray
    probs: np.ndarray
    ood_ratios: np.ndarray  # OOD score over threshold: above 1 is unknown, and 0 means no OOD scorer


def usual_gears(bundle: Bundle, backend: Backend, cache: Cache) -> list[Gear]:
    """The gears that `run` chooses among here, with the one that it takes without a budget first."""
    suitable = suitable_gears(bundle, backend)
    return best_first(built_gears(bundle, backend, cache, suitable) or suitable)


def built_engines(bundle: Bundle, gear: Gear, backend: Backend) -> Engines | None:
    """The engines for batches, or else for single crops, that need no slow build for this gear."""
    digest = bundle.digest(gear.name, backend.form)
    kinds = (Engines(bundle, backend, Adapter(), batched) for batched in (True, False))
    return next((each for each in kinds if backend.is_compiled(digest, each.rows(gear))), None)


def outputs_of(
    bundle: Bundle, gear: Gear, backend: Backend, pictures: Iterable[Picture], to_teach: bool = False
) -> Outputs:
    """The pictures are framed as the bundle frames regions or, `to_teach` from them, whole."""
    engines = built_engines(bundle, gear, backend) or Engines(bundle, backend, Adapter(), batched=True)
    chain = Chain(engines, StatePool(backend), outputs=("features", "probs"))
    chain.load([gear])
    uncropped = to_teach or bundle.manifest.whole_regions
    threshold = (gear.region_thresholds or gear.thresholds).get(backend.form) or 1
    parts = []
    for part in _batches(pictures, chain.capacity(gear)):
        batch = chain.run(gear, engines.adapter, part, [None] * len(part), uncropped=uncropped)
        rows = (np.frombuffer(data, np.float32).reshape(len(part), -1) for data in batch.outputs.values())
        parts.append((*rows, [(answer.ood_score or 0) / threshold for answer in batch.answers]))
    columns = zip(*parts, strict=True) if parts else [[np.zeros(0)]] * 3
    return Outputs(*(np.nan_to_num(np.concatenate(column)) for column in columns))


def _batches(pictures: Iterable[Picture], most: int) -> Iterator[list[Picture]]:
    batch = []
    for picture in pictures:
        batch.append(picture)
        if len(batch) == most or sum(each.size for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


class FeatureCache:
    """One file for each gear and folder of examples. A picture is known by its contents, so it may move."""

    def __init__(self, cache: Cache, images: Dataset) -> None:
        self._cache = cache
        self._images = images
        self._digests = [example_digest(path) for path in images.paths]

    def features(self, bundle: Bundle, gear: Gear, backend: Backend, progress: Progress) -> np.ndarray:
        images = self._images
        recipe = images.root.resolve(), backend.name, bundle.digest(gear.name, backend.form)
        white = images.scale and images.scale.white
        name = f"{digest_of(*recipe, bundle.manifest.framing.uncropped(), white)}.features"
        known = self._read(name)
        new = {key: path for key, path in zip(self._digests, images.paths, strict=True) if key not in known}

        def pictures() -> Iterator[Picture]:
            for done, path in enumerate(track(new.values(), f"Features of {gear.name}")):
                progress(done / len(new))
                yield images.read(path)

        if new:
            outputs = outputs_of(bundle, gear, backend, pictures(), to_teach=True)
            known.update(zip(new, outputs.features, strict=True))
        features = np.stack([known[digest] for digest in self._digests])
        if new:
            np.savez(file := BytesIO(), digests=self._digests, features=features)
            with suppress(OSError):  # a cache that is read-only or full only costs time
                self._cache.write(name, file.getvalue())
        return features

    def _read(self, name: str) -> dict[str, np.ndarray]:
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
            stored = np.load(BytesIO(self._cache.read(name) or b""))
            return dict(zip(stored["digests"].tolist(), stored["features"], strict=True))
        return {}
