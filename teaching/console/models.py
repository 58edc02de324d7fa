"""A site's models: each one's examples and versions, and the work that the page asks of it."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from ...bundle.manifest import UNTAUGHT, Gear
from ...bundle.reading import Bundle
from ...calibration.dataset import UNLABELLED
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.text import folder_name
from ...devices.backends import Backend, open_backend
from ...devices.pixels import Picture, read_image
from ..features import outputs_of, usual_gears
from ..picking import check_count, pick
from ..pool import Pool
from .jobs import Job
from .lesson import Order
from .shelf import Label, Shelf
from .site_file import SiteFile
from .starter import NAME, Starter
from .versions import Versions

MOST_GUESSES = 500


class Models:
    def __init__(self, site: Path, file: SiteFile, starter: Starter) -> None:
        self._site, self._file, self._starter = site, file, starter
        self._lesson: tuple[str, int, Job] | None = None  # the last, with its model and version
        self._starting, self._looking = threading.Lock(), threading.Lock()
        self._guesses: dict[tuple[str, str], dict[str, object]] = {}  # by bundle and file
        for folder in site.glob("models/*/examples"):
            Shelf(folder).forget_discarded()

    def shelf(self, model: str) -> Shelf:
        return Shelf(self._folder(model) / "examples")

    def versions(self, model: str) -> Versions:
        return Versions(self._folder(model) / "versions")

    def start(self) -> str | None:
        """The bundle for a new model: the starter or, in a site that was set up without one, its own."""
        config = self._file.config()
        own = [Path(each) for each in (config.bundle, *(m.bundle for m in config.models.values())) if each]
        if self._starter.exists or not own or self._starter.path in own:
            return NAME if self._starter.exists else None
        return os.path.relpath(own[0], self._site)

    def described(self) -> list[dict[str, object]]:
        config = self._file.config()
        return [
            {
                "name": name,
                "is_taught": name not in self._starter.users(config),
                "version": (versions := self.versions(name)).number_of(model.bundle),
                "versions": versions.numbers(),
            }
            for name, model in config.models.items()
        ]

    def lesson(self) -> dict[str, object] | None:
        if not self._lesson:
            return None
        model, number, job = self._lesson
        state = {"running": job.running, "progress": job.progress, "error": job.error}
        return {"model": model, "version": number, **state}

    def teach(self, model: str) -> None:
        config, versions, shelf = self._file.config(), self.versions(model), self.shelf(model)
        if not any(group["label"] and group["files"] for group in shelf.listing()):
            raise GearshiftError("No picture has a label yet. Label some first.")
        bundle = self._bundle(model).name
        in_use = versions.number_of(bundle)
        origin = versions.summary(in_use).origin if in_use else self._file.bundle_as_written(model)
        with self._starting:
            if self._lesson and self._lesson[2].running:
                raise GearshiftError(f"'{self._lesson[0]}' is being taught. Wait for that to end.")
            number = versions.next_number()
            folders = str(shelf.folder), str(versions.folder)
            order = Order(bundle, origin, *folders, number, config.backend, config.cache)
            code = f"from {Order.__module__} import main; main()"
            self._lesson = model, number, Job(code, msgspec.json.encode(order))

    def use(self, model: str, number: int) -> None:
        """Version 0 is what the model was before its first."""
        versions = self.versions(model)
        if number:
            versions.summary(number)
            Bundle(bundle := versions.bundle(number))
            self._file.use_bundle(model, bundle.relative_to(self._site).as_posix())
        else:
            self._file.use_bundle(model, versions.summary(min(versions.numbers(), default=0)).origin)

    def label(self, model: str, labels: Mapping[str, Label]) -> dict[str, str]:
        is_learning = self._lesson and self._lesson[0] == model and self._lesson[2].running
        if is_learning and not all(file.startswith(f"{UNLABELLED}/") for file in labels):
            raise GearshiftError(
                "It is learning from that picture just now. Change the label when it is done."
            )
        return self.shelf(model).relabel(labels)

    def collect(self, model: str, pools: Mapping[str | None, Pool], count: int) -> list[str]:
        check_count(count)
        folder = self.shelf(model).folder
        with self._running(model) as running:
            return [each["file"] for each in pick(pools[model], *running, folder, count)]

    def guesses(self, model: str) -> dict[str, dict[str, object]]:
        """For the newest unlabelled pictures."""
        shelf, bundle = self.shelf(model), self._bundle(model)
        if Path(bundle.name) == self._starter.path or UNTAUGHT in bundle.manifest.labels:
            return {}
        keys = {path: (bundle.name, shelf.name_of(path)) for path in shelf.unlabelled()[-MOST_GUESSES:]}
        known = {key: guess for key in keys.values() if (guess := self._guesses.get(key))}
        read: list[Path] = []

        def pictures() -> Iterator[Picture]:
            for path in (path for path, key in keys.items() if key not in known):
                with suppress(GearshiftError):  # labelled meanwhile
                    yield read_image(path)
                    read.append(path)

        if len(known) < len(keys):
            with self._running(model) as running:
                _, probs, strangeness = outputs_of(*running, pictures())
            for path, row, strange in zip(read, probs, strangeness, strict=True):
                label = running[0].manifest.labels[row.argmax()]
                known[keys[path]] = {"label": label, "score": float(row.max()), "unknown": bool(strange > 1)}
        self._guesses = known
        return {file: guess for (_, file), guess in known.items()}

    def close(self) -> None:
        if self._lesson:
            self._lesson[2].stop()

    def _folder(self, model: str) -> Path:
        if model not in self._file.config().models:
            raise GearshiftError(f"There is no model '{model}' any more.")
        return self._site / "models" / folder_name(model)

    def _bundle(self, model: str) -> Bundle:
        bundle = self._file.config().models[model].bundle
        if Path(bundle) == self._starter.path and not self._starter.exists:
            raise GearshiftError("The starting bundle is not there yet.")
        return Bundle(bundle)

    @contextmanager
    def _running(self, model: str) -> Iterator[tuple[Bundle, Gear, Backend]]:
        """On the engines that the service has loaded, one job at a time."""
        config, bundle = self._file.config(), self._bundle(model)
        cache = Cache(config.cache)
        with self._looking, closing(open_backend(config.backend, cache, bundle)) as backend:
            yield bundle, usual_gears(bundle, backend, cache)[0], backend
