"""The page's changes to a camera's regions."""

from collections.abc import Sequence

from ..core import Box, GearshiftError
from ..devices.camera_config import CameraConfig
from .bodies import NewRegion, Region
from .names import checked_name
from .site_file import SiteFile, entry_of, set_region
from .toml_edit import Edit, table_within

LEAST_SIDE = 1e-4


class RegionEditor:
    def __init__(self, file: SiteFile) -> None:
        self._file = file

    def put(self, given: Region) -> None:
        """A new region or, with the name that it `was`, a change. What is None stays."""
        camera, was = given.camera, given.was
        name = given.name if given.name == was else checked_name(given.name)
        if given.box:
            _check_box(given.box)
        with self._file.editing() as edit:
            layout = self._layout(camera)
            box, model = given.box, given.model
            if was is not None:
                _check_region(layout, was)
                box = box or layout.regions[was].box
                model = model or layout.regions[was].model
            if not box:
                raise GearshiftError("A new region needs a box.")
            if name != was:
                self._check_is_free(edit, camera, name)
            self._set(edit, camera, was or name, box, model)
            if was and was != name:
                for rule in self._file.rules_on(camera, "region", was):
                    edit.document["rules"][rule]["region"] = name
                edit.rename(["cameras", camera, "regions"], was, name)

    def replace(self, camera: str, remove: Sequence[str], add: Sequence[NewRegion]) -> None:
        """In one write."""
        with self._file.editing() as edit:
            layout = self._layout(camera)
            for name in dict.fromkeys(remove):
                _check_region(layout, name)
                del self._file.own_regions(edit, camera)[name]
            for each in add:
                _check_box(each.box)
                self._check_is_free(edit, camera, name := checked_name(each.name))
                self._set(edit, camera, name, each.box, each.model)
            if not self._file.own_regions(edit, camera):  # said outright, or the top of the file would apply
                (table := entry_of(edit.document, "cameras", camera)).pop("regions", None)
                table["regions"] = table_within(table)

    def _layout(self, camera: str) -> CameraConfig:
        layout = self._file.camera_config(camera)
        if layout.tracking and layout.tracking.detector:
            raise GearshiftError("This camera follows objects, so it has lines and zones, and no regions.")
        return layout

    def _check_is_free(self, edit: Edit, camera: str, name: str) -> None:
        if name in self._file.own_regions(edit, camera):
            raise GearshiftError(f"This camera already has a region '{name}'. Choose another name.")

    def _set(self, edit: Edit, camera: str, name: str, box: Sequence[float], model: str | None) -> None:
        if model is not None:
            entry_of(edit.document, "models", model)
        own = None if model == self._file.camera_config(camera).model else model
        set_region(self._file.own_regions(edit, camera), name, box, own)


def _check_region(layout: CameraConfig, name: str) -> None:
    if name not in layout.regions:
        raise GearshiftError(f"There is no region '{name}' any more.")


def _check_box(numbers: Sequence[float]) -> None:
    box = Box.of(numbers)
    if not (
        box
        and min(box) >= 0
        and min(box[2:]) >= LEAST_SIDE
        and box.is_in_fractions
        and box.lies_within((1, 1))
    ):
        raise GearshiftError("A box is X, Y, W and H as fractions, inside the picture.")
