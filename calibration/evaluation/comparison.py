"""`compare`: two bundles on the same crops, each on the gear that it runs by default."""

import os
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any, TypedDict

from ...bundle import Bundle
from ...core import Cache, GearshiftError, StrPath, log, plain, printable, track, write_atomically
from ...devices.vision import as_jpeg
from ...runtime import Classifier, Result
from ...runtime.types import NONE
from ..dataset import NO_LABEL, ClassNames, Dataset, class_folders, fingerprint
from ..label_sets import LabelSets
from .differences import SIDE, Difference, Differences, Said
from .page import image, page
from .recording import Recording

Pair = tuple[Classifier, Classifier]


class Side(TypedDict):
    version: str
    gear: str
    accuracy: float | None
    unknown: float  # the share of its answers. Their nearest class counts for accuracy


class Comparison(TypedDict):
    old: Side
    new: Side
    crops: int
    differ: int
    labelled: int
    better: str | None  # "old" or "new", if its lead is more than luck
    p_value: float | None
    passed: bool
    in_words: str
    report: str | None  # the page, unless they never differ


def compare(
    old: StrPath,
    new: StrPath,
    source: StrPath,
    *,
    truth: StrPath | None = None,
    regions: StrPath | Mapping[str, Any] | None = None,
    report: StrPath | None = None,
    fail_if_worse: bool = False,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> Comparison:
    """Run both on a camera's video or frames, or on photos, as `gearshift compare --json` prints.

    Labels come from `truth`, a CSV file as for `evaluate`, or from a folder for each class.
    `report` is the HTML page of crops on which they differ; by default it lies in the cache.
    With `fail_if_worse`, it has not `passed` if the old one is better by more than luck or by over ten
    points, or if the new one calls ten points more of the crops unknown.
    """
    bundles = Bundle(old), Bundle(new)
    classes = _classes_of(*bundles)
    if not os.path.exists(source):  # noqa: PTH110  # never raises
        raise GearshiftError(f"There is no file or folder {source}. Name a recording, not a live camera.")
    if report is not None and (Path(report).is_dir() or not os.access(Path(report).parent, os.W_OK)):
        raise GearshiftError(f"Cannot write {report}. Name an .html file in a folder that exists.")
    is_of_classes = (truth, regions) == (None, None) and _has_class_folders(Path(source), classes)
    if fail_if_worse and not (truth or is_of_classes):
        raise GearshiftError("--fail-if-worse needs labels. Give --truth, or photos in one folder a class.")
    options = {"backend": backend, "cache": cache, "regions": regions, "moving": True}
    with Classifier(old, **options) as first, Classifier(new, **options) as second:
        pair = first, second
        if is_of_classes:
            photos = Dataset.listed(Path(source), of_classes=True).readable().matched_to(classes)
            _check_are_unseen(photos.paths, source, bundles)
            found = _on_photos(pair, photos, classes)
        else:
            recording = Recording(source, truth, regions, classes)
            _check_are_unseen(recording.photos if truth else (), source, bundles)
            found = _on_a_recording(pair, recording, classes)
        gears = first.gear, second.gear
    if not found.crops:
        raise GearshiftError(f"{source} gave no picture.")

    def side(name: str, bundle: Bundle, gear: str) -> Side:
        accuracy = round(found.right[name] / found.labelled, 6) if found.labelled else None
        unknown = round(found.unknown[name] / found.crops, 6)
        return Side(version=bundle.version, gear=gear, accuracy=accuracy, unknown=unknown)

    if found.differing or report is not None:
        report = report or _in_the_cache(Cache(cache), *bundles)
        write_atomically(Path(report), _page(found, *bundles).encode(errors="replace"))
    is_worse = found.better == "old" or found.is_far_behind or found.knows_far_less
    return Comparison(
        old=side("old", bundles[0], gears[0]),
        new=side("new", bundles[1], gears[1]),
        crops=found.crops,
        differ=found.differing,
        labelled=found.labelled,
        better=found.better,
        p_value=round(found.chance, 6) if found.labelled else None,
        passed=not (fail_if_worse and is_worse),
        in_words=_in_words(found),
        report=None if report is None else printable(os.fspath(report)),
    )


def _classes_of(old: Bundle, new: Bundle) -> ClassNames:
    """Those of either."""
    for bundle in (old, new):
        bundle.check_is_no_detector("compare")
    if not {*map(plain, old.manifest.labels)} & {*map(plain, new.manifest.labels)}:
        log.warning("%s and %s have no class in common, so they always differ.", old.name, new.name)
    ids = {}
    for manifest in (old.manifest, new.manifest):
        known = {*map(plain, ids)}
        own = zip(manifest.labels, manifest.class_ids or manifest.labels, strict=True)
        ids |= {label: class_id for label, class_id in own if plain(label) not in known}
    kind = LabelSets if old.manifest.multi_label or new.manifest.multi_label else ClassNames
    return kind([*ids], [*ids.values()])


def _has_class_folders(source: Path, classes: ClassNames) -> bool:
    if not source.is_dir():
        return False
    root = Dataset.listed(source, of_classes=True).root
    return any(classes.matching(folder.name) for folder in class_folders(root))


def _check_are_unseen(photos: Iterable[Path], source: StrPath, bundles: tuple[Bundle, Bundle]) -> None:
    prints = {*map(fingerprint, photos)}
    for bundle in bundles:
        if prints.intersection(bundle.manifest.trained_on):
            raise GearshiftError(
                f"{bundle.name} learnt from pictures in {source}, which would flatter it. Give others."
            )


def _on_photos(pair: Pair, photos: Dataset, classes: ClassNames) -> Differences:
    found = Differences(is_a_camera=False)
    numbers = {path: at for at, path in enumerate(photos.paths)}
    for path in track(photos.paths, "Comparing"):
        picture = photos.read(path)
        old, new = (_said(classifier(picture)) for classifier in pair)
        seen = Difference(path.name, picture, old, new, classes.labels[photos.label_of(path)])
        found.add(numbers[photos.originals[path]], None, seen)
    return found


def _on_a_recording(pair: Pair, recording: Recording, classes: ClassNames) -> Differences:
    found = Differences(is_a_camera=True)
    for number, (frame, crops) in enumerate(recording.frames("Comparing")):
        # Photos with no times of their own need not be of one scene.
        camera = None if frame.still and frame.taken is None else "compare"
        answers = (each.classify(frame.picture, camera=camera, time=frame.scene_time) for each in pair)
        for (name, crop, label), old, new in zip(crops, *answers, strict=True):
            truth = None if label == NO_LABEL else classes.labels[label]
            found.add(
                number, crop.place.region, Difference(name, crop.picture, _said(old), _said(new), truth)
            )
    return found


def _said(result: Result) -> Said:
    label = result.label if result.labels is None else "+".join(sorted(result.labels)) or NONE
    return Said(label, result.shown_label != result.label)


def _in_words(found: Differences) -> str:
    sentences = [f"They differ on {found.differing:,} of {found.crops:,} crops.", _verdict(found)]
    if found.knows_far_less:
        old, new = (found.unknown[side] / found.crops for side in ("old", "new"))
        sentences.append(f"The new one calls {new:.0%} unknown, and the old one {old:.0%}.")
    return " ".join(sentences)


def _verdict(found: Differences) -> str:
    if not found.labelled:
        return "With --truth, it says which is better."
    lead = 100 * (found.right["new"] - found.right["old"]) / found.labelled
    if found.better:
        return f"The {found.better} one is better, by {abs(lead):.1f} points, which is more than luck."
    if not lead:
        return "They are right equally often."
    ahead = f"The {'new' if lead > 0 else 'old'} one is {abs(lead):.1f} points ahead"
    return f"{ahead}, but these pictures cannot rule out luck. A mistake that lasts counts once."


def _in_the_cache(cache: Cache, old: Bundle, new: Bundle) -> Path:
    (folder := cache.writable_folder() / "comparisons").mkdir(parents=True, exist_ok=True)
    return folder / f"{old.version}-{new.version}.html"


def _page(found: Differences, old: Bundle, new: Bundle) -> str:
    about = f"Old is {old.version}, and new is {new.version}. {_in_words(found)}"
    figures = "".join(_figures(found))
    return page(f"{old.short_name} and {new.short_name}", f'<p>{about}</p><div class="crops">{figures}</div>')


def _figures(found: Differences) -> Iterator[str]:
    for name, picture, old, new, truth in found.shown:
        lines = [f"Old: {old.shown}", f"New: {new.shown}", *([f"True: {truth}"] if truth else [])]
        caption = f"{'<br>'.join(map(escape, lines))}<br><small>{escape(name)}</small>"
        shown = image("jpeg", as_jpeg(picture, SIDE), name)
        yield f"<figure>{shown}<figcaption>{caption}</figcaption></figure>"
