"""Staying right: the warning, spot checks, teaching again and `compare`. About 30 minutes.

Models are taught from 60 labels of the car park's first two days. Thresholds were chosen on its days up to
11 March, and these figures are of the days after. Name parts to run only those: warnings, disagreement,
spot-checks, teach-again, comparisons, cost.
"""

import json
import logging
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import cache
from itertools import count, cycle, groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np
import parking
from common import CHECKOUT, WORK, report, run_parts, sized
from lasting_changes import CHANGES, Change, unchanged
from teach import DOCUMENTED, bays, fresh, starter

from gearshift.bundle import Bundle
from gearshift.calibration.evaluation.differences import Difference, Differences, Said
from gearshift.core import Cache
from gearshift.devices.sources import Frame
from gearshift.devices.vision.examples import encoded, save_example
from gearshift.devices.vision.timestamps import time_taken
from gearshift.runtime import Classifier, run
from gearshift.runtime.inference.adapters import Adapter
from gearshift.runtime.model import Model
from gearshift.runtime.types import Crop, FrameResult, Place
from gearshift.service.drift.monitor import DriftMonitor
from gearshift.service.sinks.spot_checks import A_DAY
from gearshift.teaching import teach
from gearshift.teaching.spot_check_report import exact_range

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT, wait_for

THIRD_DAY = "2013-02-24"
LABELS = 60
BEFORE, WITHIN = sized((30, 200), (2, 3))  # frames before a change, and after it
DRAWS = sized(200, 5)
MODELS = sized(3, 1)
TRIED = sized(CHANGES, CHANGES[:1])
LATER = parking.photos(later=True)[: sized(None, 8)]


class Answer(NamedTuple):
    photo: Path
    bay: str
    label: str
    truth: str


def examples(seed: int, labels: int = LABELS) -> Path:
    folder = fresh(f"seasons-{seed}")
    first = [each for each in bays(later=False) if each[0] < THIRD_DAY]
    by_label = [[each for each in first if each[1] == label] for label in ("empty", "occupied")]
    draw = random.Random(seed)
    drawn = [draw.choice(own) for own in by_label if own] + draw.sample(first, min(labels - 2, len(first)))
    for name, label, crop in drawn:
        (folder / label).mkdir(exist_ok=True)
        cv2.imwrite(str(folder / label / name), crop)
    return folder


@cache
def taught(seed: int, labels: int = LABELS) -> Path:
    teach(starter(DOCUMENTED), examples(seed, labels), out := WORK / f"seasons-{seed}-{labels}.bundle")
    return out


@cache
def photos(change: Change) -> list[Path]:
    """The later days, changed for good after their first frames."""
    if change is unchanged:
        return LATER
    (folder := WORK / "seasons" / change.__name__).mkdir(parents=True, exist_ok=True)
    for at, path in enumerate(LATER[: BEFORE + WITHIN]):
        picture = cv2.imread(str(path))
        cv2.imwrite(str(folder / f"{path.stem}.png"), picture if at < BEFORE else change(picture))
    return sorted(folder.iterdir())


def answers(bundle: Path, frames: list[Path], gear: str | None = None) -> list[Answer]:
    """Of each frame by itself, where the truth is known."""
    with Classifier(bundle, gear=gear, regions=parking.bays()) as classifier:
        results = [(path, result) for path in frames for result in classifier.classify(path)]
    truth = parking.table("truth.csv")
    found = (
        Answer(path, each.region, each.label, truth[f"{path.stem}.jpg"][each.region])
        for path, each in results
    )
    return [each for each in found if each.truth]


def accuracy(given: list[Answer]) -> float:
    return fmean(each.label == each.truth for each in given)


@cache
def on_later_days(seed: int, labels: int = LABELS) -> list[Answer]:
    """All on one gear, since a model from few labels would take its largest, and minutes."""
    return answers(taught(seed, labels), LATER, sized("d0.5-r42-int8", None))


class Warnings(logging.Handler):
    """The frames after which `run` warned."""

    def __init__(self, lines: Path) -> None:
        super().__init__(logging.WARNING)
        self.lines = lines
        self.frames: dict[str, list[int]] = {"worth a check": [], "lost its view": []}

    def emit(self, record: logging.LogRecord) -> None:
        for words in (words for words in self.frames if words in record.getMessage()):
            self.frames[words].append(self.lines.read_bytes().count(b"\n") // len(parking.bays()))


def warnings() -> None:
    for seed in range(MODELS):
        for change in (unchanged, *TRIED):
            frames = photos(change)
            logging.getLogger("gearshift").addHandler(heard := Warnings(WORK / "seasons.jsonl"))
            run(taught(seed), *frames, regions=parking.bays(), camera="yard", jsonl=str(heard.lines))
            logging.getLogger("gearshift").removeHandler(heard)
            if change is unchanged:
                figure = f"{sum(map(len, heard.frames.values()))} in {len(frames)} frames"
                report(f"Model {seed}, unchanged: warnings", figure, "at most 1")
                continue
            before, after = (
                answers(taught(seed), each[BEFORE : BEFORE + WITHIN : 4]) for each in (LATER, frames)
            )
            lost = 100 * (accuracy(before) - accuracy(after))
            told = [f"{words} after {at[0] - BEFORE}" for words, at in heard.frames.items() if at]
            what = f"Model {seed}, {change.__name__}, {lost:.0f} points lost"
            report(what, ", ".join(told) or "0 warnings", "within 200 frames, if 10 are lost")


def disagreement() -> None:
    """By that sign alone, with the processor time that a live camera's five minutes a frame would earn."""
    for change in (unchanged, *TRIED):
        monitor = DriftMonitor(processor_s=count(step=10**6).__next__)
        frames = photos(change)
        with (
            closing(Model(Bundle(taught(0)), Adapter(), None, "cpu", Cache())) as model,
            Classifier(taught(0)) as classifier,
        ):
            monitor.set_up({None: model}, 24, False, Cache().folder)
            raised = []
            for number, path in enumerate(frames):
                frame = Frame(cv2.imread(str(path)), "yard", number, time_taken(path) or 0, number)
                boxes = random.Random(number).sample([*parking.bays().values()], 2)
                crops = [
                    Crop(frame, Place(), frame.picture[y : y + h, x : x + w], None) for x, y, w, h in boxes
                ]
                monitor.see(
                    FrameResult("yard", frame, crops, [classifier(each.picture) for each in crops], [])
                )
                if number % 50 == 49 or number == len(frames) - 1:
                    monitor.tick()
                    wait_for(lambda: monitor.tick() or not monitor.is_asking, 600)  # noqa: B023
                    raised.append(bool(monitor.reason("yard", None)))
        looks = [excess for _, excess in next(iter(monitor.watches.values())).disagreement.looks]
        figure = f"{100 * fmean(looks or [0]):+.0f} points, {'warned' if any(raised) else 'quiet'}"
        report(f"{change.__name__}: gears disagree more by", figure)


def spot_checks() -> None:
    """Drawn as the service draws them: ten of each day's crops."""
    for labels in (LABELS, 6):
        given = on_later_days(0, labels)
        days = [[*day] for _, day in groupby(given, lambda each: each.photo.name[:10])]
        for span in (1, 3, 7):
            held = 0
            for seed in range(DRAWS):
                draw = random.Random(seed)
                first = draw.randrange(max(len(days) - span + 1, 1))
                own = days[first : first + span]
                drawn = [each for day in own for each in draw.sample(day, A_DAY)]
                low, high = exact_range(sum(each.label == each.truth for each in drawn), len(drawn))
                held += low <= accuracy([each for day in own for each in day]) <= high
            what = f"A model {accuracy(given):.0%} right, {A_DAY * span} checks: range holds the truth"
            report(what, f"{held / DRAWS:.1%}", "93%")


def teach_again() -> None:
    """The checks come from the first half of the changed frames, and the test from the second."""
    middle = BEFORE + WITHIN // 2
    for change in TRIED:
        frames = photos(change)
        rows = []
        for seed in range(MODELS):
            folder = examples(seed)
            truth = parking.table("truth.csv")
            known = [
                (path, bay)
                for path in frames[BEFORE:middle]
                for bay in parking.bays()
                if truth[f"{path.stem}.jpg"][bay]
            ]
            for path, bay in random.Random(seed).sample(known, 30):
                x, y, width, height = parking.bays()[bay]
                jpeg = encoded(cv2.imread(str(path))[y : y + height, x : x + width])
                save_example(
                    folder / truth[f"{path.stem}.jpg"][bay], jpeg, time_taken(path) or 0, bay, "spot"
                )
            again = WORK / "seasons-again.bundle"
            teach(starter(DOCUMENTED), folder, again)
            tested = slice(middle, BEFORE + WITHIN, 4)
            trials = (taught(seed), LATER), (taught(seed), frames), (again, frames)
            rows.append([accuracy(answers(bundle, own[tested])) for bundle, own in trials])
        before, after, mended = np.mean(rows, 0)
        won = (mended - after) / (before - after) if before > after else 1
        figure = f"{before:.1%}, {after:.1%}, {mended:.1%}; {won:.0%}"
        report(f"{change.__name__}: right before, after, taught again; won back", figure, "67%")


def comparisons() -> None:
    """Each draw is 100 of the later frames. Of several real models, the pairs nearest to 0 and 5 points."""
    kinds = sized(
        [(0, LABELS), (1, LABELS), (2, LABELS), (0, 6), (1, 6), (2, 10), (3, 10), (4, 16)],
        [(0, LABELS), (0, 6)],
    )
    models = [on_later_days(*kind) for kind in kinds]
    pairs = [(one, other) for at, one in enumerate(models) for other in models[at + 1 :]]
    picture = np.zeros((1, 1, 3), np.uint8)
    for wanted, target in ((0, "at most 10%"), (0.05, "90%")):
        for old, new in sorted(
            pairs, key=lambda pair: abs(abs(accuracy(pair[0]) - accuracy(pair[1])) - wanted)
        )[:2]:
            verdicts = Counter[str | None]()
            for seed in range(DRAWS):
                drawn = sorted(random.Random(seed).sample(LATER, min(100, len(LATER))))
                numbers = {photo: at for at, photo in enumerate(drawn)}
                found = Differences(is_a_camera=True)
                for one, other in (pair for pair in zip(old, new, strict=True) if pair[0].photo in numbers):
                    seen = Difference(
                        "", picture, Said(one.label, False), Said(other.label, False), one.truth
                    )
                    found.add(numbers[one.photo], one.bay, seen)
                verdicts[found.better] += 1
            what = f"Models {accuracy(old):.1%} and {accuracy(new):.1%} right: one is called better"
            report(what, f"{1 - verdicts[None] / DRAWS:.1%}", target)


def cost() -> None:
    """Two services at once, on a core each, so that a slow spell hits both. A day passes in 160 seconds."""
    regions = [f"--region={name}={','.join(map(str, box))}" for name, box in parking.bays().items()]
    video = parking.record(WORK / "cost.avi", LATER, sized(1100, 4), fps=2)
    command = [GEARSHIFT, "run", taught(0), video, "--realtime", "--fps=2", "--moving", *regions]
    ways = {
        "Not watching": ["--drift-hours=0"],
        "Watching": ["--drift-hours=0.0444", f"--spot-checks={fresh('checks')}"],
    }
    cores = cycle(os.sched_getaffinity(0))
    services = {}
    for name, flags in ways.items():
        (lines := WORK / f"{name}.jsonl").unlink(missing_ok=True)
        pinned = ["taskset", "-c", str(next(cores)), *command, f"--jsonl={lines}", *flags]
        services[name] = subprocess.Popen(pinned, stdout=subprocess.DEVNULL), lines
    for name, (service, lines) in services.items():
        _, status, usage = os.wait4(service.pid, 0)
        assert not status, name
        lates = [json.loads(line)["late"] for line in lines.read_text().splitlines()]
        late, frames = (each // len(regions) for each in (sum(lates), len(lates)))
        figure = f"{usage.ru_utime + usage.ru_stime:.1f} s, {late} of {frames}"
        report(f"{name}: processor time, late frames", figure, "under 3% more, and no more")


if __name__ == "__main__":
    run_parts(warnings, disagreement, spot_checks, teach_again, comparisons, cost)
