"""The bundle that a site's new models start from."""

from importlib.util import find_spec
from pathlib import Path

from ..bundle import MANIFEST
from ..core import log
from ..service.config import Config
from .jobs import Job

NAME = "start.bundle"
BEST = ("hf:facebook/dinov2-small", (84, 56))
WITHOUT_TRANSFORMERS = ("timm:resnet18.a1_in1k", (96, 64))
COMMAND = f"gearshift export {BEST[0]} --resolutions {','.join(map(str, BEST[1]))} --out {NAME}"


class Starter:
    def __init__(self, site: Path) -> None:
        self.path = site / NAME
        self._job: Job | None = None

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def users(self, config: Config) -> set[str]:
        """The models that have not been taught."""
        return {name for name, model in config.models.items() if Path(model.bundle) == self.path}

    def make(self) -> None:
        if _can_export():
            log.info("Making %s. That takes a minute or two, once.", self.path)
            self._job = Job(_export, str(self.path))
        else:
            log.warning("%s %s", self.advice(), COMMAND)

    def advice(self) -> str | None:
        """What the user must do for it, if anything."""
        if self._job and self._job.running:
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


def _can_export() -> bool:
    return all(map(find_spec, ("torch", "timm", "skimage")))


def _export(out: str) -> None:
    from ..export import export

    model, sides = BEST if find_spec("transformers") else WITHOUT_TRANSFORMERS
    export(model, out, resolutions=sides, fit="squash")
