"""Opening a bundle, and handing out its files only when they are whole."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from ..core import GearshiftError, StrPath, digest_of, file_sha256, printable
from .manifest import CROWD, FORMAT, MANIFEST, Form, Gear, Graph, GraphForm, Manifest, Provenance

MAX_MANIFEST_BYTES = 32 << 20
RESTORE = "Copy the whole bundle again, or export it again."


@dataclass(frozen=True)
class GraphFile:
    """An ONNX file whose contents, weights included, are identified by `digest`."""

    name: str
    path: Path
    digest: str
    small: bool  # too little work to share between threads
    weights: Path | None = None


class Bundle:
    def __init__(self, folder: StrPath) -> None:
        self.name = os.fspath(folder)
        # Resolved once, so that moving a link to a newer bundle cannot mix the two.
        self.folder = Path(folder).resolve()
        self.manifest = self._read_manifest()
        self._verified: dict[str, tuple[int, int]] = {}  # with each one's inode and time of change then
        for name in self.manifest.files:
            self._check_presence(name)

    @cached_property
    def short_name(self) -> str:
        """Its folder's, less .bundle. A link keeps its own name, whatever it leads to."""
        return printable(Path(os.path.abspath(self.name)).name.removesuffix(".bundle")) or "model"  # noqa: PTH100

    @cached_property
    def version(self) -> str:
        """A short digest of its contents. The manifest holds every file's checksum.

        The day on which it was made is left out, so that the same work gives the same version.
        """
        return digest_of(re.sub(r'\n *"made": "[\d-]+",', "", self.manifest_text))[:12]

    def provenance_if_taught(self, examples: int) -> Provenance:
        return Provenance(self.manifest.provenance.licence, examples, self.version)

    def gear(self, name: str) -> Gear:
        for gear in self.manifest.gears:
            if gear.name == name:
                return gear
        names = ", ".join(gear.name for gear in self.manifest.gears)
        raise GearshiftError(f"{self.name} has no gear '{name}'. Its gears are: {names}.")

    def check_has_head(self, gear: Gear) -> None:
        if gear.needs_head:
            raise GearshiftError(
                f"{gear.name} is cut short, and has no head for the classes of {self.name}. "
                "Teach the bundle, or export it with --images that show every class."
            )

    def check_is_no_detector(self, command: str) -> None:
        if self.manifest.is_detector:
            raise GearshiftError(f"{self.name} is a detector, and `{command}` takes a classifier.")

    def check_is_classifier(self, command: str) -> None:
        self.check_is_no_detector(command)
        if self.manifest.inspector:
            raise GearshiftError(f"{self.name} is an inspector, and `{command}` takes a classifier.")

    def has_graph(self, name: str) -> bool:
        return any(graph.name == name for graph in self.manifest.graphs)

    def graph(self, name: str) -> Graph:
        for graph in self.manifest.graphs:
            if graph.name == name:
                return graph
        raise GearshiftError(f"{self.name} has no '{name}' graph. Export it again to add one.")

    def form(self, name: str, form: Form) -> GraphForm:
        forms = self.graph(name).forms
        if form not in forms:
            raise GearshiftError(f"{self.name} has no {form.upper()} form of {name}. Choose another gear.")
        return forms[form]

    def digest(self, name: str, form: Form) -> str:
        """Identifies a graph by its contents and weights, wherever the bundle lies."""
        entry = self.form(name, form)
        return digest_of(*(self.manifest.files[file].sha256 for file in (entry.file, entry.weights) if file))

    def graph_file(self, name: str, form: Form) -> GraphFile:
        entry = self.form(name, form)
        weights = self.path(entry.weights) if entry.weights else None
        role = self.graph(name).role
        small = role != "gear" and name != CROWD and not (role == "detector" and entry.weights)
        return GraphFile(name, self.path(entry.file), self.digest(name, form), small, weights)

    def path(self, name: str) -> Path:
        """A file of the bundle, checked against its checksum on first use and after any change."""
        self._check_presence(name)
        path = self.folder / name
        status = path.stat()
        if self._verified.get(name) != (version := (status.st_ino, status.st_ctime_ns)):
            if file_sha256(path) != self.manifest.files[name].sha256:
                raise GearshiftError(f"{name} in {self.name} was altered: its checksum differs. {RESTORE}")
            self._verified[name] = version
        return path

    def verify(self) -> None:
        for name in self.manifest.files:
            self.path(name)

    def _check_presence(self, name: str) -> None:
        path = self.folder / name
        expected = self.manifest.files[name].size
        if not path.is_file():
            raise GearshiftError(f"{name} is missing from {self.name}. {RESTORE}")
        if path.resolve().parent != self.folder:
            raise GearshiftError(f"{name} in {self.name} links outside the bundle. Copy the file itself.")
        if (size := path.stat().st_size) != expected:
            raise GearshiftError(
                f"{name} in {self.name} is cut off or altered: {size} bytes, not {expected}. {RESTORE}"
            )

    def _read_manifest(self) -> Manifest:
        path = self.folder / MANIFEST
        if not path.is_file():
            cause = f"it has no {MANIFEST}" if self.folder.exists() else "it does not exist"
            raise GearshiftError(f"{self.name} is not a bundle: {cause}. Make one with `gearshift export`.")
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise GearshiftError(
                f"{MANIFEST} in {self.name} is over {MAX_MANIFEST_BYTES >> 20} MB. {RESTORE}"
            )
        try:
            text = self.manifest_text = path.read_text("utf-8-sig")
            version = msgspec.json.decode(text, type=_Version).format
            if version > FORMAT:
                raise GearshiftError(
                    f"{self.name} has bundle format {version}, newer than the format {FORMAT} "
                    "that this gearshift reads. Upgrade gearshift."
                )
            return _migrated(msgspec.json.decode(text, type=Manifest))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise GearshiftError(f"{MANIFEST} in {self.name} is damaged: {error}. {RESTORE}") from error


def _migrated(manifest: Manifest) -> Manifest:
    """Format 2 does not say that it was taught. Only `teach` named a detector after a gear's precision."""
    if manifest.format > 2:
        return manifest
    taught = any(gear.head or gear.ood_scorer == f"knn-{gear.name}" for gear in manifest.gears)
    return msgspec.structs.replace(manifest, taught=taught)


class _Version(msgspec.Struct):
    format: int
