"""Faults that other tools' users report, as small inputs in GEARSHIFT_DATA's `cases`, with default flags."""

import json
import shutil
from pathlib import Path

from common import WORK, data, report, run_parts, sized, skip
from teach import DOCUMENTED, random_labels, starter

from gearshift.calibration import evaluate
from gearshift.devices.sources.files import read_video
from gearshift.devices.vision import FreezeDetector, find_images, lacks_colour, read_image
from gearshift.export import export
from gearshift.runtime import Classifier
from gearshift.teaching import teach
from gearshift.training import train


def case(name: str) -> Path:
    if not (path := data("videos").parents[1] / "cases" / name).exists():
        skip(f"{path} is missing.")
    return path


def fresh(name: str) -> Path:
    shutil.rmtree(folder := WORK / "cases" / name, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def quiet_cameras() -> None:
    for video in sorted(data("videos").glob("*.mp4")):
        detector = FreezeDetector()
        frozen = sum(detector.is_frozen(frame.picture, frame.clock) for frame in read_video(video, ""))
        report(f"{video.name}: frames called frozen", str(frozen), "none")
    photos = find_images(data("parking") / "frames")[: sized(None, 5)]
    grey = sum(lacks_colour(read_image(path)) for path in photos)
    report("The car park by day: frames taken for infrared", f"{grey} of {len(photos)}", "none")


def taught() -> None:
    folder, start = fresh("taught"), starter(DOCUMENTED)
    report(
        "Copies under random labels", teach(start, case("copies"), folder / "copies")["in_words"], "near 50%"
    )
    teach(start, random_labels(60), folder / "day")
    with Classifier(folder / "day", regions=data("parking") / "bays.csv") as classifier:
        unknown = [bool(result.ood) for result in classifier.stream(case("infrared"))]
    report("Infrared: bays called unknown", f"{sum(unknown)} of {len(unknown)}", "all that are wrong")


def birds() -> None:
    export(case("birds/model.tflite"), bundle := fresh("birds") / "b")
    expected = json.loads(case("birds/expected.json").read_text())["photos"]
    with Classifier(bundle) as classifier:
        same = sum(
            classifier(data("videos").parent / path).index == index for path, index in expected.items()
        )
    report("Birds: LiteRT's answer", f"{same} of {len(expected)}", "all")


def trained() -> None:
    one_subnet = {"steps": 100, "widths": [1], "depths": [1], "resolutions": [64]}
    for name, options in {"arrows": one_subnet, "edges": {"frozen": True, "resolutions": [224, 64]}}.items():
        folder = fresh(name)
        train(case(name) / "learn", folder / "net", **options)
        export(folder / "net", folder / "b", fp16=False)
        for gear in evaluate(folder / "b", case(name) / "try")["gears"]:
            report(f"{name}, {gear['name']}: right", f"{gear['accuracy']:.0%}", "100%")


if __name__ == "__main__":
    run_parts(quiet_cameras, *sized([taught, birds, trained], []))
