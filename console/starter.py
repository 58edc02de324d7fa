"""The bundle that a site's new models start from."""

import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from ..bundle import MANIFEST, Bundle
from ..core import GearshiftError, log
from ..service.config import Config
from .jobs import Job

NAME = "start.bundle"
BEST = ("hf:facebook/dinov2-small", (84, 42))
WITHOUT_TRANSFORMERS = ("timm:resnet18.a1_in1k", (96, 64))
DEPTHS = (0.25, 0.5, 1)
REMOVED = "removed"  # the folder for what the console sets aside
COMMAND = f"gearshift export {BEST[0]} --resolutions 84,42 --depths 0.25,0.5,1 --out {NAME}"


class Starter:
    def __init__(self, site: Path) -> None:
        self.path = site / NAME
        self._job: Job | None = None

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @property
    def is_up_to_date(self) -> bool:
        try:
            bundle = Bundle(self.path)
        except GearshiftError:
            return False
        return has_depths(bundle) and bool(bundle.manifest.patch_gears)

    @property
    def is_being_made(self) -> bool:
        return bool(self._job and self._job.running)

    def renew(self) -> None:
        """The old one is set aside. Versions that were taught from it hold their own copies."""
        if self.is_being_made:
            return
        if not _can_export():
            raise GearshiftError(f"{self.advice()} {COMMAND}")
        if self.exists:
            aside = self.path.parent / REMOVED / f"{NAME} {time.strftime('%Y-%m-%d %H.%M.%S')}"
            shutil.copytree(self.path, aside, dirs_exist_ok=True)
        self.make()

    def users(self, config: Config) -> set[str]:
        """The models that have not been taught."""
        return {name for name, model in config.models.items() if Path(model.bundle) == self.path}

    def make(self) -> None:
        if _can_export():
            log.info("Making %s. That takes a few minutes, once.", self.path)
            self._job = Job(_export, str(self.path))
        else:
            log.warning("%s %s", self.advice(), COMMAND)

    def offer(self) -> dict[str, object] | None:
        """For a site whose starter has no depth gears, or cannot inspect parts."""
        if not self.exists or self.is_up_to_date:
            return None
        return {"running": self.is_being_made, "error": self._job and self._job.error}

    def advice(self) -> str | None:
        """What the user must do for it, if anything."""
        if self.is_being_made:
            return None
        if self._job:
            cause = f"Making it failed. {self._job.error} "
        else:
            cause = "" if _can_export() else "This machine has no PyTorch. "
        return (
            f"The site needs a starting bundle. {cause}Run this where gearshift[cpu,export,hf] is "
            f"installed, and copy the folder {NAME} into {self.path.parent}:"
        )

    def close(self) -> None:
        if self._job:
            self._job.stop()


def has_depths(bundle: Bundle) -> bool:
    return any(gear.depth < 1 for gear in bundle.manifest.gears)


def _can_export() -> bool:
    return all(map(find_spec, ("torch", "timm", "skimage")))


def _export(out: str) -> None:
    from ..export import export

    model, sides = BEST if find_spec("transformers") else WITHOUT_TRANSFORMERS
    export(model, out, resolutions=sides, depths=DEPTHS, fit="squash")
