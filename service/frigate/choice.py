"""Which of Frigate's objects are followed, and by which model."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...core import GearshiftError

PERSON = "person"  # whose sub label is the name from face recognition


def is_live(camera: str) -> bool:
    """Frigate plays recordings through cameras of its own making."""
    return not camera.startswith("_replay_")


class Choice(NamedTuple):
    models: tuple[tuple[str, str | None], ...]  # by Frigate's label; without any, all objects but people
    usual_model: str | None
    own_cameras: frozenset[str]

    @classmethod
    def of(
        cls, labels: str | Sequence[str] | None, usual_model: str | None, cameras: Collection[str]
    ) -> "Choice":
        """From `bird,dog` or `bird=MODEL,dog=MODEL`."""
        text = labels if isinstance(labels, str) else ",".join(labels or ())
        pairs = [entry.partition("=")[::2] for entry in text.split(",") if entry.strip()]
        models = tuple((label.strip().lower(), model.strip() or usual_model) for label, model in pairs)
        if labels is not None and not (models and all(label for label, _ in models)):
            raise GearshiftError("--frigate-labels names Frigate's objects, such as bird,dog.")
        return cls(models, usual_model, frozenset(cameras))

    def __str__(self) -> str:
        return ", ".join(dict(self.models)) or "all objects but people (--frigate-labels chooses)"

    def models_in_use(self) -> set[str | None]:
        return set(dict(self.models).values()) or {self.usual_model}

    def follows(self, label: str) -> bool:
        return label.lower() in dict(self.models) if self.models else label != PERSON

    def model_of(self, label: str) -> str | None:
        return dict(self.models).get(label.lower(), self.usual_model)

    def name_of(self, camera: str) -> str:
        return f"{camera} (Frigate)" if camera in self.own_cameras else camera
