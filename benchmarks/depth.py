"""Depth gears: the console's starter, taught from few labels and run with default flags. About 15 minutes.

Name parts to run only those: bays, choice, fine-classes, int8, cameras, memory, host.
GEARSHIFT_OTHER may name a folder that holds another version of the package, to compare with in `bays`.
That one is taught from DINOv2 whole, at 84 and 56 pixels.
"""

import json
import os
import random
import shutil
from collections import Counter
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import parking
import peers
import whole_site
from common import MODEL, WORK, data, in_turns, python, report, run_parts, sized
from teach import DOCUMENTED, fresh, on_later_days, random_labels, starter
from teach import bays as crops_of

from gearshift.calibration import evaluate
from gearshift.devices.vision import find_images, read_image
from gearshift.devices.vision.examples import encoded
from gearshift.runtime import Classifier, inspect
from gearshift.teaching import teach
from gearshift.teaching.examples import SAMPLE_SIZE, keep_sample

LABELS = 60
DRAWS = sized(10, 1)
TEACH_SCRIPT = """
import os, sys
from gearshift.export import export
from gearshift.teaching import teach
start, examples, out = sys.argv[1:]
if not os.path.exists(start):
    export("hf:facebook/dinov2-small", start, resolutions=[84, 56], inspection=False)
teach(start, examples, out)
"""
BAYS_SCRIPT = """
import json, statistics, sys, timeit
from gearshift.runtime import Classifier
import cv2, onnxruntime
bundle, regions, graphs, *photos = sys.argv[1:]
classifier = Classifier(bundle, regions=json.loads(regions))
labels = [result.label for photo in photos for result in classifier.classify(photo, camera="yard")]
frame = cv2.imread(photos[-1])
if graphs == "cut out":
    onnxruntime.InferenceSession.run_with_iobinding = lambda *_: None
times = timeit.repeat(lambda: classifier.classify(frame, camera="yard"), number=1, repeat=20)
print(1000 * statistics.median(times), classifier.gear, *labels)
"""


def labelled(seed: int, with_sample: bool) -> Path:
    """Random labels from the earlier days, perhaps with the unlabelled crops that `collect` would keep."""
    folder = random_labels(LABELS, seed)
    if with_sample:
        earlier = crops_of(later=False)
        drawn = random.Random(-1 - seed).sample(earlier, min(SAMPLE_SIZE, len(earlier)))
        keep_sample(folder, [encoded(crop) for *_, crop in drawn])
    return folder


@cache
def taught(seed: int = 0) -> Path:
    teach(starter(DOCUMENTED), labelled(seed, True), out := WORK / f"depth-{seed}.bundle")
    return out


def run_bays(bundle: Path, photos: list[Path], graphs: str = "run", **environment: str) -> list[str]:
    return python(BAYS_SCRIPT, bundle, json.dumps(parking.bays()), graphs, *photos, **environment)


def bays() -> None:
    photos = parking.photos(later=True)[:: sized(5, 200)]
    truth = [parking.table("truth.csv")[photo.name][bay] for photo in photos for bay in parking.bays()]
    for seed in range(sized(3, 1)):
        runs = {"ours": run_bays(taught(seed), photos)}
        if other := os.environ.get("GEARSHIFT_OTHER"):
            examples, bundle = labelled(seed, False), WORK / "other.bundle"
            python(TEACH_SCRIPT, WORK / "other-start.bundle", examples, bundle, PYTHONPATH=other)
            runs["the other version"] = run_bays(bundle, photos, PYTHONPATH=other)
        for name, (ms, gear, *labels) in runs.items():
            right = fmean(label == true for label, true in zip(labels, truth, strict=True) if true)
            figure = f"{float(ms):.1f} ms; {right:.1%}"
            report(f"40 bays, draw {seed}, {name}, {gear}: time; right", figure, "10x, within 0.5 points")
    against_ultralytics(read_image(photos[0]))


def against_ultralytics(frame: np.ndarray) -> None:
    """It runs ResNet-18 at 64 pixels, as in speed.py."""
    try:
        predict = peers.ultralytics_predictor(MODEL, 64, classes=2)
    except ImportError as error:
        return print(f"Skipped Ultralytics: {error}")
    classifier = Classifier(taught(), regions=parking.bays())
    crops = [frame[y : y + height, x : x + width] for x, y, width, height in parking.bays().values()]
    calls = {
        "ours": partial(classifier.classify, frame, camera="yard"),
        "loop": lambda: [predict(each) for each in crops],
        "batch": partial(predict, crops),
    }
    ms = in_turns(calls, runs=4)
    for peer, target in (("batch", "4x"), ("loop", "10x")):
        what = f"40 bays in {ms['ours']:.1f} ms, against Ultralytics' {peer} in {ms[peer]:.0f}"
        report(what, f"{ms[peer] / ms['ours']:.1f}x", target)


def report_choices(what: str, draws: list[tuple[str, dict[str, float]]], target: str) -> None:
    """Each draw has its default gear, and every gear's accuracy."""
    means = {gear: fmean(rights[gear] for _, rights in draws) for gear in draws[0][1]}
    print("  " + ", ".join(f"{gear} {right:.1%}" for gear, right in means.items()))
    print(f"  Chosen: {dict(Counter(gear for gear, _ in draws))}")
    default, best = fmean(rights[gear] for gear, rights in draws), fmean(max(r.values()) for _, r in draws)
    figure = f"{default:.1%}; {max(means.values()):.1%}; {best:.1%}"
    report(f"{what}: the default; the best gear; each draw's best", figure, target)


def choice() -> None:
    out = WORK / "teach/taught.bundle"
    for what, with_sample in (("60 labels and a sample", True), ("60 labels alone", False)):
        draws = []
        for seed in range(DRAWS):
            said = teach(starter(DOCUMENTED), labelled(seed, with_sample), out)
            names = [gear["name"] for gear in said["gears"]]
            draws.append((said["gear"], {name: on_later_days(DOCUMENTED, out, name)[0] for name in names}))
        report_choices(what, draws, "within 0.5")


def fine_classes() -> None:
    """Six labels for each of 20 classes, with the rest of their photos as the test."""
    draws = []
    for seed in range(sized(2, 1)):
        folder = fresh("classes")
        for each in sorted(data("caltech101_imagenet").glob("*/"))[:20]:
            photos = find_images(each)
            random.Random(seed).shuffle(photos)
            for at, photo in enumerate(photos):
                (part := folder / ("examples" if at < 6 else "others") / each.name).mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(photo, part)
        said = teach(starter(DOCUMENTED), folder / "examples", folder / "taught")
        scored = evaluate(folder / "taught", folder / "others")["gears"]
        draws.append((said["gear"], {gear["name"]: gear["accuracy"] for gear in scored}))
    report_choices("20 classes, 6 labels each", draws, "within 2")


def int8() -> None:
    frame = read_image(parking.photos(later=True)[0])
    photos = parking.photos(later=True)[:: sized(20, 200)]
    for name in [gear["name"] for gear in inspect(taught())["gears"] if gear["precision"] == "int8"]:
        pair = [
            Classifier(taught(), gear=gear, regions=parking.bays())
            for gear in (name, name.replace("int8", "fp32"))
        ]
        own, full = ([each.label for photo in photos for each in gear.classify(photo)] for gear in pair)
        ms = in_turns({gear.gear: partial(gear.classify, frame, camera="a") for gear in pair}, 5, 2)
        fast, slow = ms.values()
        what = f"40 bays at {name}, {fast:.1f} ms against {slow:.1f}: agreement; speed"
        report(what, f"{np.equal(own, full).mean():.1%}; {slow / fast:.2f}x", "95%; 1.8x")


def cameras() -> None:
    count, flags = sized(16, 2), (*whole_site.BAYS, "--fps", 1)
    for what, phases, late in (("idle", 1, "3%"), ("busy processes come and go", whole_site.PHASES, "5%")):
        seconds = phases * whole_site.PHASE_S
        answers = whole_site.play(count, seconds, *flags, loads=what != "idle", bundle=taught())
        frames = whole_site.frames_of(answers)
        print(f"  {dict(Counter(each.line['gear'] for each in frames))}")
        figure = f"{len(frames) / count / seconds:.1%}; {fmean(each.line['late'] for each in frames):.1%}"
        report(f"{count} cameras of 40 bays at 1 fps, {what}: rate; late", figure, f"95%; {late}")


def memory() -> None:
    """With a budget, so that every gear that it may shift to is loaded."""
    with whole_site.mjpeg_camera(parking.photos(later=True)[0]) as camera:
        for what, bundle in (("taught", taught()), ("not yet taught", starter(DOCUMENTED))):
            with whole_site.Service(bundle, camera.url, *whole_site.BAYS, "--fps", 2, "--http", 0) as service:
                whole_site.wait_for(lambda: len(service.lines()) > 400, 300)
                report(f"A service with 40 bays at 2 fps, {what}", f"{service.megabytes():.0f} MB", "400")


def host() -> None:
    photos = parking.photos(later=True)[:5]
    turns = [float(run_bays(taught(), photos, "cut out")[0]) for _ in range(sized(7, 1))]
    report("Our own work for 40 crops", f"{median(turns):.2f} ms", "3")


if __name__ == "__main__":
    run_parts(bays, choice, host, *sized([fine_classes, int8, cameras, memory], []))
