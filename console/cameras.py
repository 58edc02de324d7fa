"""The page's changes to cameras. An address is tried before it is saved, and shown without its secrets."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ..core import GearshiftError, Url, printable
from ..devices.camera_config import CameraConfig
from ..devices.sources import Frame, Offline, Reader, Source, find_streams
from ..devices.sources.cameras import find_camera
from ..devices.vision import Picture, as_jpeg, turned
from ..service.config import Config
from ..service.history.reader import open_history
from ..service.http import previews
from .bodies import ChangedCamera, NewCamera
from .names import CAMERA, checked_name, checked_source
from .site_file import SiteFile, add_entry, entry_of, remove_entry, set_region
from .toml_edit import Edit


class CameraEditor:
    def __init__(self, file: SiteFile) -> None:
        self.stills: dict[str, bytes] = {}  # to draw on until the service has a picture
        self._file = file

    def add(self, given: NewCamera, start: str) -> None:
        """Its model is made from `start`, unless it exists."""
        config = self._file.config()
        name = checked_name(given.name)
        source = checked_source(given.source, self._file.path.parent)
        still = self._tried(source, config.camera_config())
        model = given.model or next(iter(config.models), name)
        with self._file.editing() as edit:
            if model not in config.models:
                self._file.put_model(edit, model := checked_name(model), start)
            self._release_name(edit, name)
            add_entry(edit, "cameras", name, {"source": source, "model": model})
            _play_if_a_video(edit, source)
        self.stills[name] = still

    def change(self, given: ChangedCamera) -> None:
        """Its regions, rules and history stay with it."""
        was = given.was
        layout = self._file.camera_config(was)
        name = was if given.name == was else checked_name(given.name)
        source = self._new_source(given)
        still = self._tried(source, layout) if source else self.stills.get(was)
        with self._file.editing() as edit:
            table = entry_of(edit.document, "cameras", was)
            if source:
                table["source"] = source
                _play_if_a_video(edit, source)
            if name != was:
                self._rename(edit, was, name)
        if still:
            self.stills[name] = still

    def remove(self, name: str) -> None:
        with self._file.editing() as edit:
            remove_entry(edit.document, "cameras", name)

    def pick_model(self, camera: str, model: str) -> None:
        """The model applies to the whole picture and to new regions. Existing regions keep theirs."""
        with self._file.editing() as edit:
            entry_of(edit.document, "models", model)
            layout = self._file.camera_config(camera)
            for name, region in layout.regions.items() if layout.model != model else ():
                set_region(self._file.own_regions(edit, camera), name, region.box, layout.model_of(name))
            entry_of(edit.document, "cameras", camera)["model"] = model

    def _tried(self, source: str, layout: CameraConfig) -> bytes:
        origin = source if CAMERA.fullmatch(source) else self._file.path.parent / source
        return as_jpeg(_first_picture(origin, layout), previews.SIDE)

    def _new_source(self, given: ChangedCamera) -> str | None:
        """A stored password never goes to an address that the page names."""
        site = self._file.path.parent
        if not given.password:
            return checked_source(given.source, site) if given.source.strip() else None
        source = given.source.strip() or self._file.as_written("cameras", given.was, "source")
        if "${" in source:
            raise GearshiftError(
                "This camera's address comes from the environment. Change the password there."
            )
        if "://" not in source or (url := Url.parse(source)).user is None:
            raise GearshiftError("That address has no user. Write it as rtsp://user:password@host/path.")
        return checked_source(replace(url, password=given.password).with_secrets(), site)

    def _rename(self, edit: Edit, was: str, name: str) -> None:
        config = self._file.config()
        if name in config.cameras:
            raise GearshiftError(f"There is already a camera '{name}'. Choose another name.")
        if name not in (config.cameras[was].formerly or ()) and _has_a_history(config, name):
            raise GearshiftError(
                f"An earlier camera '{name}' has a history, and the two would be mixed. Choose another name."
            )
        self._file.raise_the_format(edit)
        self._release_name(edit, name)
        table = entry_of(edit.document, "cameras", was)
        table["formerly"] = [*map(str, table.get("formerly", ())), was]
        for rule in (rule for rule, each in config.rules.items() if each.camera == was):
            edit.document["rules"][rule]["camera"] = name
        edit.rename(["cameras"], was, name)

    def _release_name(self, edit: Edit, name: str) -> None:
        """Or the camera that once had it would take this one's history."""
        for table in edit.document.get("cameras", {}).values():
            if name in table.get("formerly", ()):
                table["formerly"] = [str(each) for each in table["formerly"] if each != name]


def _has_a_history(config: Config, camera: str) -> bool:
    with suppress(GearshiftError), open_history(config.history or "") as history:
        return any(place.camera == camera for place in history.places.values())
    return False


def _play_if_a_video(edit: Edit, source: str) -> None:
    if not CAMERA.fullmatch(source):
        edit.document["realtime"] = True


def _first_picture(source: str | Path, layout: CameraConfig) -> Picture:
    """If the camera gives none, this raises within seconds and says why."""
    streams = find_streams([Source(source, layout, "The camera")], realtime=True)
    with closing(Reader(streams)) as reader:
        for arrivals in reader.rounds():
            for _, item in arrivals:
                if isinstance(item, Frame):
                    return turned(item.picture, layout.rotate)
                if isinstance(item, Offline):
                    raise GearshiftError(item.reason)
    raise GearshiftError("It gives no pictures.")


def safe_to_show(source: str | int) -> str:
    try:
        camera = find_camera(str(source), None)
    except GearshiftError:
        return ""
    if camera:
        return camera.name
    return printable(Path(str(source)).name) if Path(str(source)).is_absolute() else ""
