"""A sink that runs a new version on a crop a second, and keeps those on which the one in use differs."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..bundle import Bundle
from ..calibration.dedupe import LEVELS, Signature, difference, signature_of
from ..core import GearshiftError, plain
from ..devices.vision import Picture
from ..devices.vision.examples import encoded, save_example
from ..runtime import Classifier
from ..runtime.types import FrameResult
from ..service.sinks.contract import Sink
from ..service.spot_check import FORMAT, Said, SpotCheck
from ..service.state import SiteState
from ..teaching.examples import renamed_classes
from .folders import EXAMPLES, SHADOW, VERSIONS
from .site_file import SiteFile
from .versions import Versions

EVERY_S = 1.0
MOST_WAITING = 100
STAMP = len("20250131T120")  # of a file's name, down to its ten minutes


def shadowed_in(model_folder: Path) -> int | None:
    """The number of the version that runs in the shadow."""
    return next((int(path.name) for path in model_folder.glob(f"{SHADOW}/*") if path.name.isdecimal()), None)


def differences_in(folder: Path) -> list[Path]:
    """The oldest first."""
    return sorted(folder.rglob("*_differs_*.jpg"), key=lambda path: path.name)


def stretch_of(difference: Path) -> str:
    """Crops from the same ten minutes show much the same, and so are one trial."""
    return difference.name[:STAMP]


def spread_out(differences: list[Path]) -> list[Path]:
    """In a random order that has one of every stretch before a second of any."""
    seen = Counter[str]()
    turns = {}
    for path in random.sample(differences, len(differences)):
        turns[path] = seen[stretch_of(path)]
        seen[stretch_of(path)] += 1
    return sorted(turns, key=turns.__getitem__)


class _Offer(NamedTuple):
    model: str
    check: SpotCheck
    picture: Picture


class _Running(NamedTuple):
    bundle: Bundle
    classifier: Classifier
    last: dict[tuple[str, str | None], Signature]  # by camera and region


class Shadow(Sink):
    name = "shadow"
    wants = (FrameResult,)

    def __init__(self, file: SiteFile, state: SiteState) -> None:
        self.compared = Counter[str]()  # by model, since the console started
        self._file = file
        self._state = state
        self._due = defaultdict[tuple[str, str], float](float)  # by model and camera
        self._busy: set[tuple[str, str]] = set()
        self._running: dict[str, _Running] = {}

    def backlog(self) -> int:
        return 1024

    def items(self, record: FrameResult) -> Iterator[_Offer]:
        """While it is busy with a camera's crop it takes no other, so nothing piles up."""
        if not record.crops or record.frame.is_in_doubt:
            return
        crop, result = random.choice([*zip(record.crops, record.results, strict=True)])
        model = crop.place.model
        if not (model and model in self._state.models and self._state.can_be_checked(model)):
            return
        key = model, record.camera
        if time.monotonic() >= self._due[key] and key not in self._busy:
            self._due[key] = time.monotonic() + EVERY_S
            self._busy.add(key)
            said = Said(self._state.models[model].bundle.version, result.raw_label, bool(result.ood))
            check = SpotCheck(FORMAT, record.frame.unix_time, record.camera, result.region, said)
            yield _Offer(model, check, crop.picture)

    def send(self, item: _Offer) -> None:
        try:
            with suppress(GearshiftError):  # the file is being mended, or the version has just gone
                self._compare(*item)
        finally:
            self._busy.discard((item.model, item.check.camera))

    def close(self) -> None:
        self._busy.clear()
        for model in [*self._running]:
            self._stop(model)

    def _compare(self, model: str, check: SpotCheck, picture: Picture) -> None:
        folder = self._file.folder(model)
        if (number := shadowed_in(folder)) is None:
            return self._stop(model)
        bundle, classifier, last = self._loaded(model, Versions(folder / VERSIONS).bundle(number))
        place = check.camera, check.region
        signature = signature_of(picture)
        if place in last and difference(last[place], signature) <= LEVELS:
            return
        last[place] = signature
        result = classifier(picture)
        self.compared[model] += 1
        old = plain(check.said.label)
        if plain(result.label) not in (old, renamed_classes(folder / EXAMPLES).get(old)):
            check = msgspec.structs.replace(
                check, shadow=Said(bundle.version, result.label, bool(result.ood))
            )
            _keep(folder / SHADOW / str(number), check, picture)

    def _loaded(self, model: str, path: Path) -> _Running:
        bundle = Bundle(path)
        if model not in self._running or self._running[model].bundle.version != bundle.version:
            self._stop(model)
            config = self._file.config()
            classifier = Classifier(path, adapt="off", backend=config.backend, cache=config.cache)
            self._running[model] = _Running(bundle, classifier, {})
        return self._running[model]

    def _stop(self, model: str) -> None:
        if running := self._running.pop(model, None):
            running.classifier.close()


def _keep(folder: Path, check: SpotCheck, picture: Picture) -> None:
    if folder.is_dir():  # or the shadow has just been stopped
        jpeg = encoded(picture, msgspec.json.encode(check))
        save_example(folder, jpeg, check.time, f"{check.camera} {check.region or ''}", "differs")
        for path in spread_out(differences_in(folder))[MOST_WAITING:]:
            path.unlink(missing_ok=True)
