"""site.toml, which people edit too. Each change is made to the file as it is now, and keeps its comments."""

import codecs
import functools
import threading
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from ..core import GearshiftError, plain, read_text, write_atomically
from ..devices.camera_config import CameraConfig
from ..devices.tracking import MOTION
from ..service.config import FORMAT, MAX_BYTES, Config, parse_config, with_history
from ..service.rules.rule import RuleSection
from .folders import folder_of
from .toml_edit import Edit, Table, inline, table_within

NEW = f"""# The console edits this file, and so may you. `gearshift run --config` takes it too.
format = {FORMAT}
fps = 2  # answers a second, for every camera
"""
PRIVATE = 0o600  # it will hold cameras' passwords


class SiteFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "site.toml"
        self.check_change: Callable[[Config, Config], None] = lambda *_: None  # it raises to refuse one
        self._lock = threading.Lock()
        self._parsed = functools.lru_cache(1)(self.parse)
        if not self.path.exists():
            write_atomically(self.path, NEW.encode(), PRIVATE)

    def text(self) -> str:
        return read_text(self.path, MAX_BYTES)

    def parse(self, text: str) -> Config:
        return with_history(parse_config(text, self.path), self.path)

    def config(self) -> Config:
        return self._parsed(self.text())

    def clear_cache(self) -> None:
        """What the file names may have appeared since it was parsed."""
        self._parsed.cache_clear()

    def camera_config(self, camera: str) -> CameraConfig:
        config = self.config()
        if camera not in config.cameras:
            raise GearshiftError(f"There is no camera '{camera}' any more.")
        return config.camera_config(config.cameras[camera])

    def as_written(self, group: str, name: str, key: str) -> str:
        return str(entry_of(tomlkit.parse(self.text()), group, name)[key])

    def folder(self, model: str) -> Path:
        if model not in (config := self.config()).models:
            raise GearshiftError(f"There is no model '{model}' any more.")
        return folder_of(self.path.parent, config, model)

    def pin_folder(self, model: str) -> None:
        """Writes the model's folder into site.toml. Call it before anything is put in that folder."""
        self.folder(model)
        if not self.config().models[model].folder:
            with self.editing() as edit:
                entry_of(edit.document, "models", model)["folder"] = self._folder_to_write(edit, model)

    def add_model(self, name: str, start: str) -> None:
        with self.editing() as edit:
            self.put_model(edit, name, start)

    def remove_model(self, name: str) -> None:
        with self.editing() as edit:
            for camera in self.config().cameras:
                layout = self.camera_config(camera)
                if name in (*map(layout.model_of, layout.parts), *layout.crops_by_model()):
                    raise GearshiftError(f"The camera '{camera}' uses that model. Give it another first.")
                if layout.model == name and layout.regions:  # the next region to be drawn needs one
                    entry_of(edit.document, "cameras", camera)["model"] = layout.model_of(layout.parts[0])
            remove_entry(edit.document, "models", name)
            for table in (edit.document, *edit.document.get("cameras", {}).values()):
                if table.get("model") == name:
                    del table["model"]

    def rename_model(self, old: str, new: str) -> None:
        """Renames the model and every reference to it, in one write."""
        with self.editing() as edit:
            site = edit.document
            entry = entry_of(edit.document, "models", old)
            if new in self.config().models:
                raise GearshiftError(f"There is already a model '{new}'. Choose another name.")
            if "folder" not in entry:
                entry["folder"] = self._folder_to_write(edit, old)
            for camera in self.config().cameras:
                for name, region in self.camera_config(camera).regions.items():
                    if region.model == old:
                        set_region(self.own_regions(edit, camera), name, region.box, new)
            for table in (site, *site.get("cameras", {}).values()):
                for key in ("model", "detect"):
                    if table.get(key) == old and (key, old) != ("detect", MOTION):
                        table[key] = new
            if labels := self.config().frigate_labels:
                entries = (labels if isinstance(labels, str) else ",".join(labels)).split(",")
                pairs = [each.partition("=")[::2] for each in entries]
                if old in (model.strip() for _, model in pairs):
                    site["frigate_labels"] = [
                        f"{label}={new}" if model.strip() == old else each
                        for each, (label, model) in zip(entries, pairs, strict=True)
                    ]
            edit.rename(["models"], old, new)

    def use_bundle(self, model: str, bundle: str) -> None:
        with self.editing() as edit:
            entry_of(edit.document, "models", model)["bundle"] = bundle

    def put_rule(self, name: str, rule: RuleSection, is_new: bool) -> None:
        with self.editing() as edit:
            values = msgspec.to_builtins(rule)
            self.raise_the_format(edit)
            if is_new:
                return add_entry(edit, "rules", name, values)
            table = entry_of(edit.document, "rules", name)
            for key in table.keys() - values.keys():
                del table[key]
            table.update(values)

    def remove_rule(self, name: str) -> None:
        with self.editing() as edit:
            remove_entry(edit.document, "rules", name)

    def rules_on(self, camera: str, kind: str, part: str) -> list[str]:
        """Those about that region, zone or line."""
        named = {
            name: getattr(rule, kind) for name, rule in self.config().rules.items() if rule.camera == camera
        }
        return [name for name, own in named.items() if own is not None and plain(str(own)) == plain(part)]

    def raise_the_format(self, edit: Edit) -> None:
        """For a key that the file's format lacks."""
        if edit.document.get("format", FORMAT) < FORMAT:
            edit.document["format"] = FORMAT

    def put_model(self, edit: Edit, name: str, start: str) -> None:
        if (only := self.config().camera_config().model) and "model" not in edit.document:
            edit.document["model"] = only  # which cameras that pick none have used so far
        add_entry(edit, "models", name, {"bundle": start, "folder": self._folder_to_write(edit, name)})

    def _folder_to_write(self, edit: Edit, model: str) -> str:
        self.raise_the_format(edit)
        site = self.path.parent
        return folder_of(site, self.config(), model).relative_to(site).as_posix()

    def own_regions(self, edit: Edit, camera: str) -> Table:
        """Regions that the camera took from a CSV file or from the top of site.toml become its own."""
        table = entry_of(edit.document, "cameras", camera)
        if not isinstance(table.get("regions"), MutableMapping):
            regions = table_within(table)
            for name, region in self.camera_config(camera).regions.items():
                set_region(regions, name, *region)
            table["regions"] = regions
        return table["regions"]

    @contextmanager
    def editing(self) -> Iterator[Edit]:
        with self._lock:
            earlier = self._parsed(before := self.text())
            yield (edit := Edit(before))
            after = edit.result()
            if len(after.encode()) > MAX_BYTES:
                raise GearshiftError(f"site.toml would be over {MAX_BYTES >> 20} MB.")
            config = self._parsed(after)
            for camera in config.cameras.values():
                config.camera_config(camera)
            self.check_change(earlier, config)
            if self.text() != before:
                raise GearshiftError("site.toml was edited just now, so it was left alone. Try again.")
            file = self.path.resolve()
            mark = codecs.BOM_UTF8 * file.read_bytes().startswith(codecs.BOM_UTF8)
            write_atomically(file, mark + after.encode(), file.stat().st_mode & 0o777)


def entry_of(site: Table, group: str, name: str) -> Table:
    if name not in site.get(group, ()):
        raise GearshiftError(f"There is no {group[:-1]} '{name}' any more.")
    return site[group][name]


def add_entry(edit: Edit, group: str, name: str, values: dict[str, Any]) -> None:
    if name in edit.document.get(group, ()):
        raise GearshiftError(f"There is already a {group[:-1]} '{name}'. Choose another name.")
    edit.add_table(group, name, values)


def remove_entry(site: Table, group: str, name: str) -> None:
    entry_of(site, group, name)
    del site[group][name]


def set_region(regions: Table, name: str, box: Sequence[float], model: str | None) -> None:
    numbers = [int(each) if each == int(each) else each for each in box]
    if not isinstance(region := regions.get(name), MutableMapping):
        regions[name] = inline({"box": numbers, "model": model}) if model else numbers
        return
    region["box"] = numbers
    if model:
        region["model"] = model
    else:
        region.pop("model", None)
