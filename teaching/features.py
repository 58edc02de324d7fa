"""What a gear makes of pictures on this machine's backend, through the engines that `run` uses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from ..bundle import Bundle, Gear
from ..calibration.dataset import Dataset
from ..calibration.parts import judge_of
from ..calibration.scores import session_of
from ..core import Cache, digest_of, track
from ..devices.backends import Backend
from ..devices.vision import Picture, resize
from ..export.graphs.merge import merged_features
from ..runtime.inference.adapters import Adapter
from ..runtime.inference.chain import Chain
from ..runtime.inference.engines import Engines
from ..runtime.inference.state import StatePool
from ..runtime.model import usual_gears
from .examples import example_digest

BATCH = 32
BATCH_BYTES = 64 << 20  # so that a batch of large photos stays small

Progress = Callable[[float], None]  # the share that is done


class Outputs(NamedTuple):
    features: np.ndarray
    probs: np.ndarray
    ood_ratios: np.ndarray  # OOD score over threshold: above 1 is unknown, and 0 means no OOD scorer


def picking_gear(bundle: Bundle, backend: Backend, cache: Cache) -> Gear:
    """The gear that runs. A bundle that is not yet taught runs its fastest, but its deepest sees more."""
    gears = usual_gears(bundle, backend, cache)
    return max(gears, key=lambda gear: gear.macs) if bundle.manifest.is_untaught else gears[0]


def built_engines(bundle: Bundle, gear: Gear, backend: Backend) -> Engines | None:
    """The engines for batches, or else for single crops, that need no slow build for this gear."""
    digest = bundle.digest(gear.name, backend.form)
    kinds = (Engines(bundle, backend, Adapter(), batched) for batched in (True, False))
    return next((each for each in kinds if backend.is_compiled(digest, each.rows(gear))), None)


def outputs_of(
    bundle: Bundle, gear: Gear, backend: Backend, pictures: Iterable[Picture], to_teach: bool = False
) -> Outputs:
    """The pictures are framed as the bundle frames regions or, `to_teach` from them, whole."""
    if bundle.manifest.inspector:
        return _of_parts(bundle, gear, backend, pictures)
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


def _of_parts(bundle: Bundle, gear: Gear, backend: Backend, pictures: Iterable[Picture]) -> Outputs:
    """Their heat maps stand for features."""
    answers = [batch.answers[0] for batch in map(judge_of(bundle, gear, backend), pictures)]
    features = [answer.heat.cells.ravel() for answer in answers if answer.heat]
    probs = [np.take(scores, np.argsort(indices)) for indices, scores in (answer.raw for answer in answers)]
    return Outputs(
        *map(np.nan_to_num, map(np.array, (features, probs, [each.ood_score for each in answers])))
    )


def _batches(pictures: Iterable[Picture], most: int) -> Iterator[list[Picture]]:
    batch = []
    for picture in pictures:
        batch.append(picture)
        if len(batch) == most or sum(each.size for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _features_in_one_pass(
    bundle: Bundle, gears: Sequence[Gear], pictures: Iterable[Picture]
) -> list[np.ndarray]:
    """Gears that are one backbone cut at different depths, on the CPU."""
    model = merged_features(bundle, [gear.name for gear in gears])
    session = session_of(model.SerializeToString())
    resized = (resize(picture, gears[0].size, bundle.manifest.framing.uncropped()) for picture in pictures)
    most = 1 if session.get_inputs()[0].shape[0] == 1 else BATCH
    parts = [session.run(None, {"image": np.stack(batch)}) for batch in _batches(resized, most)]
    return [np.nan_to_num(np.concatenate(column)) for column in zip(*parts, strict=True)]


class FeatureCache:
    """One file for each gear and folder of examples. A picture is known by its contents, so it may move."""

    def __init__(self, cache: Cache, images: Dataset) -> None:
        self._cache = cache
        self._images = images
        self._digests = [example_digest(path) for path in images.paths]

    def features(
        self, bundle: Bundle, gears: Sequence[Gear], backend: Backend, progress: Progress
    ) -> list[np.ndarray]:
        """For one gear, or for several depths of one backbone at one size and precision."""
        images = self._images
        recipe = (
            images.root.resolve(),
            bundle.manifest.framing.uncropped(),
            images.scale and images.scale.white,
        )
        names = [
            f"{digest_of(backend.name, bundle.digest(each.name, backend.form), *recipe)}.features"
            for each in gears
        ]
        known = [self._read(name) for name in names]
        paths = dict(zip(self._digests, images.paths, strict=True))
        new = [digest for digest in paths if not all(digest in each for each in known)]

        def pictures() -> Iterator[Picture]:
            for done, digest in enumerate(track(new, f"Features of {gears[0].name}")):
                progress(done / len(new))
                yield images.read(paths[digest])

        if new:
            if gears[1:]:
                computed = _features_in_one_pass(bundle, gears, pictures())
            else:
                computed = [outputs_of(bundle, gears[0], backend, pictures(), to_teach=True).features]
            for name, rows, more in zip(names, known, computed, strict=True):
                rows.update(zip(new, more, strict=True))
                np.savez(file := BytesIO(), digests=list(paths), features=[rows[digest] for digest in paths])
                with suppress(OSError):  # a cache that is read-only or full only costs time
                    self._cache.write(name, file.getvalue())
        return [np.stack([rows[digest] for digest in self._digests]) for rows in known]

    def _read(self, name: str) -> dict[str, np.ndarray]:
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
            stored = np.load(BytesIO(self._cache.read(name) or b""))
            return dict(zip(stored["digests"].tolist(), stored["features"], strict=True))
        return {}
