"""A site's models: each one's examples and versions, and the work that the page asks of it."""

import os
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..bundle import Bundle
from ..core import UNLABELLED, GearshiftError
from ..service.state import SiteState
from ..teaching.examples import DISCARDED
from ..teaching.inspector import is_inspection
from .example_store import ExampleStore, Label
from .folders import EXAMPLES, MODELS, VERSIONS
from .jobs import Job
from .site_file import SiteFile
from .starter import NAME, REMOVED, Starter, has_depths
from .version_job import teach_version
from .versions import Versions


class _Teaching(NamedTuple):
    model: str
    version: int
    job: Job


class Models:
    def __init__(self, site: Path, file: SiteFile, starter: Starter) -> None:
        self._site = site
        self._file = file
        self._starter = starter
        self._teaching: _Teaching | None = None  # the latest, which may have ended
        self._teaching_lock = threading.Lock()
        for folder in site.glob(f"{MODELS}/*/{EXAMPLES}"):
            ExampleStore(folder).delete_old_discards()
        # The page says what is wrong with the file, and the disk may be full.
        with suppress(GearshiftError, OSError):
            for model in file.config().models:
                if file.folder(model).exists():
                    file.pin_folder(model)

    def examples(self, model: str) -> ExampleStore:
        return ExampleStore(self._file.folder(model) / EXAMPLES)

    def examples_to_fill(self, model: str) -> ExampleStore:
        self._file.pin_folder(model)
        return self.examples(model)

    def versions(self, model: str) -> Versions:
        return Versions(self._file.folder(model) / VERSIONS)

    def rename(self, old: str, new: str) -> None:
        self._check_idle(old)
        self._file.rename_model(old, new)

    def remove(self, model: str) -> None:
        """Its folder is set aside, so that a later model of that name starts with nothing."""
        self._check_idle(model)
        folder = self._file.folder(model)
        self._file.remove_model(model)
        others = [*self._bundles_in_use(), *map(self._file.folder, self._file.config().models)]
        is_shared = any(each.resolve().is_relative_to(folder.resolve()) for each in others)
        if folder.exists() and folder.parent == self._site / MODELS and not is_shared:
            (self._site / REMOVED).mkdir(exist_ok=True)
            folder.rename(self._site / REMOVED / f"{folder.name} {time.strftime('%Y-%m-%d %H.%M.%S')}")

    def delete_version(self, model: str, number: int) -> None:
        self._check_idle(model)
        versions = self.versions(model)
        if any(versions.number_of(str(bundle)) == number for bundle in self._bundles_in_use()):
            raise GearshiftError(f"Version {number} is in use. Use another first.")
        versions.delete(number)

    def start(self) -> str | None:
        """The bundle for a new model: the starter or, in a site that was set up without one, its own."""
        own = self._bundles_in_use()
        if self._starter.exists or not own or self._starter.path in own:
            return NAME if self._starter.exists else None
        return os.path.relpath(own[0], self._site)

    def described(self, state: SiteState) -> list[dict[str, object]]:
        config = self._file.config()
        return [
            {
                "name": name,
                "is_taught": name not in self._starter.users(config),
                "version": (versions := self.versions(name)).number_of(model.bundle),
                "versions": versions.numbers(),
                "answers": _answers(state, name, model.bundle),
                "worth_a_check": any(name in each.worth_a_check for each in state.cameras.values()),
            }
            for name, model in config.models.items()
        ]

    def is_taught(self, model: str) -> bool:
        bundle = self.bundle(model)
        return not (Path(bundle.name) == self._starter.path or bundle.manifest.is_untaught)

    def teaching_status(self) -> dict[str, object] | None:
        if not self._teaching:
            return None
        model, number, job = self._teaching
        state = {"running": job.running, "progress": job.progress, "error": job.error}
        return {"model": model, "version": number, **state}

    def teach(self, model: str) -> None:
        config = self._file.config()
        versions = self.versions(model)
        store = self.examples(model)
        labels = [group["label"] for group in store.listing() if group["label"] and group["files"]]
        if not labels:
            raise GearshiftError("No picture has a label yet. Label some first.")
        bundle = self.bundle(model).name
        in_use = versions.number_of(bundle)
        origin = (
            versions.summary(in_use).origin if in_use else self._file.as_written("models", model, "bundle")
        )
        start = self._start_for(Bundle(bundle), self._site / origin, is_inspection([*map(str, labels)]))
        with self._teaching_lock:
            if self._teaching:
                self._check_idle(self._teaching.model)
            number = versions.next_number()
            folders = str(store.folder), str(versions.folder)
            job = Job(teach_version, bundle, start, origin, *folders, number, config.backend, config.cache)
            self._teaching = _Teaching(model, number, job)

    def use(self, model: str, number: int) -> None:
        """Version 0 is what the model was before its first."""
        versions = self.versions(model)
        if number:
            versions.summary(number)
            Bundle(bundle := versions.bundle(number))
            self._file.use_bundle(model, Path(os.path.relpath(bundle, self._site)).as_posix())
        else:
            self._file.use_bundle(model, versions.summary(min(versions.numbers(), default=0)).origin)

    def label(self, model: str, labels: Mapping[str, Label]) -> dict[str, str]:
        self._check_not_learning_from(model, labels)
        return self.examples(model).relabel(labels)

    def delete(self, model: str, files: Collection[str]) -> None:
        self._check_not_learning_from(model, files)
        self.examples(model).delete(files)

    def close(self) -> None:
        if self._teaching:
            self._teaching.job.stop()

    def _start_for(self, in_use: Bundle, origin: Path, inspects: bool) -> str:
        """The version in use, whose gears are built already, unless only the starter has what is needed."""
        manifest = in_use.manifest
        if inspects and not manifest.patch_gears:
            if not self._starter.is_up_to_date:
                raise GearshiftError(
                    "One class makes an inspector, which this site's starter cannot be. Press 'Get the new "
                    "starter', or add another class."
                )
            return str(self._starter.path)
        is_outdated = origin == self._starter.path and not has_depths(in_use)
        wants_the_starter = not inspects and (manifest.inspector or is_outdated)
        return str(self._starter.path) if wants_the_starter and self._starter.is_up_to_date else in_use.name

    def _is_learning(self, model: str) -> bool:
        """Its process takes a moment to end after the version is there."""
        teaching = self._teaching
        if not (teaching and teaching.model == model and teaching.job.running):
            return False
        return teaching.version not in self.versions(model).numbers()

    def _check_idle(self, model: str) -> None:
        if self._is_learning(model):
            raise GearshiftError(f"'{model}' is being taught. Wait for that to end.")

    def _check_not_learning_from(self, model: str, files: Collection[str]) -> None:
        if self._is_learning(model) and not all(
            file.startswith((f"{UNLABELLED}/", f"{DISCARDED}/")) for file in files
        ):
            raise GearshiftError(
                "It is learning from that picture just now. Change the label when it is done."
            )

    def _bundles_in_use(self) -> list[Path]:
        config = self._file.config()
        return [Path(each) for each in (config.bundle, *(m.bundle for m in config.models.values())) if each]

    def bundle(self, model: str) -> Bundle:
        bundle = self._file.config().models[model].bundle
        if Path(bundle) == self._starter.path and not self._starter.exists:
            raise GearshiftError("The starting bundle is not there yet.")
        return Bundle(bundle)


def _answers(state: SiteState, model: str, bundle: str) -> bool:
    """Whether that very bundle is loaded. One that runs from the last good copy has its folder's name."""
    running = state.models.get(model)
    return bool(running and Path(running.bundle.name).name == Path(bundle).name)
