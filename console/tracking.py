"""The page's changes to how a camera follows objects: its detector, its lines and its zones."""

from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..bundle import MANIFEST, Bundle
from ..core import GearshiftError
from ..devices.shapes import NO_SHAPES, Shapes
from ..devices.tracking import MOTION
from .site_file import SiteFile, entry_of
from .toml_edit import Edit, Table, table_within

LEAST_FPS = 7  # for people to keep their ids

Kind = Literal["line", "zone"]


class TrackingEditor:
    def __init__(self, file: SiteFile) -> None:
        self._file = file
        self._site = file.path.parent

    def detectors(self) -> list[dict[str, object]]:
        """Those that lie in the site's folder."""
        found = []
        for manifest in sorted(self._site.glob(f"*/{MANIFEST}")):
            with suppress(GearshiftError):
                if (bundle := Bundle(manifest.parent)).manifest.is_detector:
                    found.append({"name": manifest.parent.name, "labels": bundle.manifest.labels})
        return found

    def described(self, camera: str) -> dict[str, object]:
        tracking = self._file.camera_config(camera).tracking
        detector = tracking and tracking.detector
        shapes = tracking.shapes if tracking else NO_SHAPES
        kinds = {"line": shapes.lines, "zone": shapes.zones}
        return {
            "detect": Path(detector).name if detector else None,
            "detect_labels": [
                part.strip() for each in (tracking.labels if tracking else ()) for part in each.split(",")
            ],
            "shapes": [
                {"name": name, "kind": kind, "points": points}
                for kind, named in kinds.items()
                for name, points in named.items()
            ],
        }

    def set_detector(self, camera: str, detect: str | None, labels: Sequence[str]) -> None:
        """A site that answers too seldom for tracks gets a higher rate."""
        is_kept = detect is not None and detect == self.described(camera)["detect"]
        if not is_kept and detect not in (None, MOTION, *(each["name"] for each in self.detectors())):
            raise GearshiftError(f"There is no detector '{detect}' in the site's folder.")
        layout = self._file.camera_config(camera)
        if layout.regions if detect else layout.tracking and any(layout.tracking.shapes):
            raise GearshiftError(
                f"First delete its {'regions' if detect else 'lines and zones'}. To keep them, add its "
                "address as a second camera."
            )
        if detect and labels:
            known = [MOTION] if detect == MOTION else self._labels_of(camera, detect, is_kept)
            for label in {*labels}.difference(known):
                raise GearshiftError(f"{detect} has no label '{label}'.")
        config = self._file.config()
        with self._file.editing() as edit:
            self._file.raise_the_format(edit)
            table = entry_of(edit.document, "cameras", camera)
            wanted = {"detect_labels": [*labels] if detect else []} | (
                {} if is_kept else {"detect": detect or ""}
            )
            for key, value in wanted.items():
                if value or getattr(config, key):  # said outright, or the top of the file would apply
                    table[key] = value
                else:
                    table.pop(key, None)
            if detect and config.fps and config.fps < LEAST_FPS:
                edit.document["fps"] = LEAST_FPS

    def put(
        self, camera: str, kind: Kind, name: str, was: str | None, points: Sequence[Sequence[float]] | None
    ) -> None:
        """A new one or, with the name that it `was`, a change."""
        if not self.described(camera)["detect"]:
            raise GearshiftError("First choose what finds this camera's objects.")
        with self._file.editing() as edit:
            own = self._own(edit, camera, kind)
            if was is not None and was not in own:
                raise GearshiftError(f"There is no {kind} '{was}' any more.")
            if name != was and name in own:
                raise GearshiftError(f"This camera already has a {kind} '{name}'. Choose another name.")
            if points or was is None:
                numbers = [number for point in points or () for number in point]
                if max(numbers, default=0) > 1:
                    raise GearshiftError("Points are X and Y as fractions, inside the picture.")
                Shapes.of(*({name: numbers} if kind == each else None for each in ("line", "zone")))
                own[was or name] = numbers
            if was and was != name:
                for rule in self._file.rules_on(camera, kind, was):
                    edit.document["rules"][rule][kind] = name
                edit.rename(["cameras", camera, f"{kind}s"], was, name)

    def remove(self, camera: str, kind: Kind, name: str) -> None:
        with self._file.editing() as edit:
            own = self._own(edit, camera, kind)
            if name not in own:
                raise GearshiftError(f"There is no {kind} '{name}' any more.")
            if len(own) > 1:
                del own[name]
            else:  # said outright, or those at the top of the file would apply
                (table := entry_of(edit.document, "cameras", camera)).pop(f"{kind}s")
                table[f"{kind}s"] = table_within(table)

    def _labels_of(self, camera: str, detect: str, is_kept: bool) -> list[str]:
        tracking = self._file.camera_config(camera).tracking
        path = tracking.detector if is_kept and tracking else None
        named = self._file.config().models.get(path or "")
        return Bundle(named.bundle if named else path or self._site / detect).manifest.labels

    def _own(self, edit: Edit, camera: str, kind: Kind) -> Table:
        """Those that the camera took from the top of site.toml become its own."""
        table = entry_of(edit.document, "cameras", camera)
        key = f"{kind}s"
        if not isinstance(table.get(key), MutableMapping):
            own = table_within(table)
            own.update(getattr(self._file.config(), key) or {})
            table[key] = own
        return table[key]
