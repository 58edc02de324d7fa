"""The folder of a model's examples and versions. site.toml names it, so that the model can be renamed."""

from itertools import count
from pathlib import Path

from ..core import folder_name
from ..service.config import Config

MODELS = "models"
EXAMPLES = "examples"
VERSIONS = "versions"
SPOT_CHECKS = "spot_checks"
SHADOW = "shadow"  # it holds a folder that is named by a version's number, while that runs in the shadow
NAME_BYTES = 200  # which leaves room for a number


def folder_of(site: Path, config: Config, model: str) -> Path:
    """Where site.toml names none, it goes by the model's name or, if that was changed, by its version."""
    entry = config.models.get(model)
    if entry and entry.folder:
        return Path(entry.folder)
    others = {name: each for name, each in config.models.items() if name != model}
    named = {Path(each.folder) for each in others.values() if each.folder}
    places = (_by_name(site, model, number) for number in count(1))
    own = next(place for place in places if place not in named)
    if entry and not own.exists():
        taken = named | {_by_name(site, name) for name, each in others.items() if not each.folder}
        versions = Path(entry.bundle).parent
        folder = versions.parent
        if versions.name == VERSIONS and folder.parent == site / MODELS and folder not in taken:
            return folder
    return own


def _by_name(site: Path, model: str, number: int = 1) -> Path:
    return site / MODELS / (folder_name(model, NAME_BYTES) + f"-{number}" * (number > 1))
