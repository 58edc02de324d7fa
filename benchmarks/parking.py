"""The car park: a model from its earlier days, with an operating point, and its later days as a camera."""

import csv
import json
from functools import cache
from itertools import cycle, groupby, islice
from pathlib import Path
from statistics import fmean

import cv2
from common import TINY, WORK, data, sized

SIDE = 416  # of a frame
FIRST_LATER_DAY = "2013-03-12"
RESOLUTIONS = sized(None, [64])
EVERY = sized(10, 200)  # of the earlier frames
RECALL = sized(0.99, 0.5)
FPS, HOLD = 30, 5  # each photo lasts HOLD frames


@cache
def table(name: str) -> dict[str, dict[str, str]]:
    with (data("parking") / name).open() as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def bays() -> dict[str, list[int]]:
    return {name: [int(row[key]) for key in "xywh"] for name, row in table("bays.csv").items()}


def photos(later: bool) -> list[Path]:
    frames = sorted((data("parking") / "frames").iterdir())
    return [path for path in frames if (path.name >= FIRST_LATER_DAY) == later]


def days_by_brightness() -> list[list[Path]]:
    """Each day's frames, from the darkest day to the brightest."""
    days = [list(day) for _, day in groupby(photos(False) + photos(True), lambda path: path.name[:10])]
    return sorted(days, key=lambda day: fmean(cv2.imread(str(path)).mean() for path in day))


def crops(name: str, frames: list[Path]) -> Path:
    for path in frames:
        picture = cv2.imread(str(path))
        for bay, (x, y, width, height) in bays().items():
            if label := table("truth.csv")[path.name][bay]:
                (folder := WORK / name / label).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(folder / f"{path.stem}-{bay}.png"), picture[y : y + height, x : x + width])
    return WORK / name


def training_crops() -> Path:
    return crops("parking-train", photos(later=False)[::EVERY])


def network() -> Path:
    if not (net := WORK / "parking.safetensors").exists():
        from gearshift.training import train

        train(training_crops(), net, frozen=True, resolutions=RESOLUTIONS, depths=[1])
    return net


def other_crops() -> Path:
    return crops("parking-other", photos(later=False)[sized(5, 60) :: sized(20, 250)])


def bundle() -> Path:
    return _calibrated("parking.bundle", recall={"occupied": RECALL})


def small_bundle() -> Path:
    """Only 64 pixels, and no operating point."""
    return bundle() if TINY else _calibrated("parking-64.bundle", resolutions=[64])


def _calibrated(
    name: str, resolutions: list[int] | None = None, recall: dict[str, float] | None = None
) -> Path:
    if not (folder := WORK / name).exists():
        from gearshift.export import calibrate, export

        export(network(), partial := folder.with_suffix(".partial"), resolutions=resolutions)
        calibrate(partial, other_crops(), recall=recall)
        partial.rename(folder)
    return folder


def uncalibrated_bundle() -> Path:
    """Its gears are all FP32 and rank by size, so that there is always one to shift to."""
    if TINY:
        return bundle()
    if not (folder := WORK / "parking-uncalibrated.bundle").exists():
        from gearshift.export import export

        export(network(), folder, fp16=False)
        manifest = json.loads((folder / "manifest.json").read_text())
        for gear in manifest["gears"]:
            gear["shortfall"] = gear["accuracy"] = None  # or the smallest would run from the start
        (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def video(frames: int) -> Path:
    if not (path := WORK / f"parking-{frames}.avi").exists():
        record(path, photos(later=True), frames, FPS, HOLD)
    return path


def record(path: Path, shown: list[Path], frames: int, fps: int, hold: int = 1) -> Path:
    """The photos in turn, again and again, each for `hold` frames."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, (SIDE, SIDE))
    held = (picture for photo in cycle(shown) for picture in [cv2.imread(str(photo))] * hold)
    for picture in islice(held, frames):
        writer.write(picture)
    writer.release()
    return path


def truth() -> list[dict[str, str]]:
    """For each frame of one pass through the video, each bay's label; blank where it is unknown."""
    return [table("truth.csv")[photo.name] for photo in photos(later=True) for _ in range(HOLD)]
