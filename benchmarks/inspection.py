"""Inspecting MVTec's parts, from their first 20 good ones and with default flags. About 25 minutes.

Name parts to run only those: faults, more-parts, belt, birdm.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np
from common import CHECKOUT, MODEL, WORK, data, in_turns, report, run_parts, sized

from gearshift.calibration import evaluate
from gearshift.export import export, fit_ood
from gearshift.runtime import Classifier, inspect

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT
from servers.plc import Plc

TARGETS = {"bottle": "99.5; 98%, 10%", "capsule": "97; 85%, 10%", "screw": "92"}
BELT = (512, 1024)
STEP, SPACING = 36, 640  # pixels from frame to frame, and from part to part


def parts(name: str) -> Path:
    return data("inspection/" + name + "/test")


@cache
def starter() -> Path:
    """The console's has the same patch gears."""
    if not (out := WORK / "inspection.bundle").exists():
        model, side = sized(("hf:facebook/dinov2-small", 42), (f"timm:{MODEL}", 64))
        export(
            model, out.with_suffix(".partial"), resolutions=[side], depths=sized(None, [0.5, 1]), fp16=False
        )
        out.with_suffix(".partial").rename(out)
    return out


@cache
def inspector(name: str, count: int = 20) -> Path:
    """More parts than there are come from turned copies, which serve only to fill the bank."""
    if not (out := WORK / f"{name}-{count}.bundle").exists():
        shutil.rmtree(folder := WORK / "examples", ignore_errors=True)
        (folder / "good").mkdir(parents=True)
        files = sorted(data(f"inspection/{name}/train/good").iterdir())
        for at, file in enumerate(islice(cycle(files), sized(count, 6))):
            picture = np.rot90(cv2.imread(str(file)), at // len(files))
            cv2.imwrite(str(folder / f"good/{at:03}.png"), picture[:: -1 if at >= len(files) else 1])
        command = [GEARSHIFT, "teach", starter(), folder, "--out", out]
        start = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert not status
        figure = f"{time.monotonic() - start:.0f} s; {usage.ru_maxrss / 1024:.0f} MB"
        report(f"`teach` on {count} of {name}", figure, "30 s; 700 MB" * (count == 20))
    return out


def said(gear: dict) -> str:
    return f"{100 * gear['auroc']:.1f}; {1 - gear['miss_rate']:.1%}, {gear['false_alarm_rate']:.1%}"


def faults() -> None:
    for name, target in islice(TARGETS.items(), sized(None, 1)):
        best, *others = evaluate(inspector(name), parts(name))["gears"]
        report(
            f"{name}, {best['name']} in {best['latency_ms']:.0f} ms: AUROC; caught, false alarms",
            said(best),
            target,
        )
        if best["spot_hits"] is not None:
            report("  the spot touches the mask", f"{best['spot_hits']:.1%}", "90%")
        for gear in others:
            report(
                f"  {gear['name']} in {gear['latency_ms']:.0f} ms: the same verdict",
                f"{gear['agreement']:.1%}",
                "95%",
            )
        fastest = min(inspect(inspector(name))["gears"], key=lambda gear: gear["relative_time"])["name"]
        [gear] = evaluate(inspector(name), parts(name), gear=fastest)["gears"]
        report(f"  pinned to {fastest}, in {gear['latency_ms']:.0f} ms", said(gear), "60 ms, within 3")


def more_parts() -> None:
    gear = inspect(inspector("screw", 100))["default"]
    [figures] = evaluate(inspector("screw", 100), parts("screw"), gear=gear)["gears"]
    report("screw, from all 100 good ones: AUROC; caught, false alarms", said(figures), "95")
    picture = cv2.imread(str(next(parts("screw").glob("good/*"))))
    classifiers = {count: Classifier(inspector("screw", count)) for count in (20, 200)}
    times = in_turns({count: lambda each=each: each(picture) for count, each in classifiers.items()}, 4, 3)
    report("A part's time, from 200 good ones against 20", f"{times[200] / times[20]:.2f}x", "1.5x")


def film(path: Path, files: list[Path], level: int) -> Path:
    """Each photo passes whole, on a belt of that grey, with a sensor's noise."""
    photos = [cv2.imread(str(file)) for file in files]
    noise = np.random.default_rng(0).normal(0, 1.5, (7, *BELT, 1)).repeat(3, 3).round().astype(np.int16)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", 25, {"crf": "16", "preset": "ultrafast"})
        stream.height, stream.width = BELT
        for number, moved in enumerate(range(-10 * STEP, len(photos) * SPACING + 2 * BELT[1], STEP)):
            frame = np.full((*BELT, 3), level, np.uint8)
            for at, photo in enumerate(photos):
                right = moved - at * SPACING
                left = right - photo.shape[1]
                if right > 0 and left < BELT[1]:
                    frame[32 : 32 + len(photo), max(left, 0) : right] = photo[
                        :, max(-left, 0) : BELT[1] - left
                    ]
            noisy = cv2.add(frame, noise[number % len(noise)], dtype=cv2.CV_8U)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "bgr24")))
        video.mux(stream.encode(None))
    return path


def belt() -> None:
    for name, level in (("bottle", 255), ("capsule", 70))[: sized(2, 1)]:
        files = sorted(parts(name).glob("*/*"))
        files = [files[at % len(files)] for at in np.random.default_rng(0).permutation(max(len(files), 100))]
        files = files[: sized(100, 3)]
        with Classifier(inspector(name)) as classifier:
            stills = [classifier(file).label for file in files]
        video = film(WORK / "belt.mp4", files, level)
        with Plc() as plc:
            command = [GEARSHIFT, "run", inspector(name), video, "--detect=motion", "--events", "--jsonl=-"]
            with subprocess.Popen([*command, "--modbus", plc.url], stdout=subprocess.PIPE) as process:
                heard = [(json.loads(line), time.time()) for line in process.stdout]
        same = sum(event["label"] == label for (event, _), label in zip(heard, stills, strict=False))
        report(
            f"{len(files)} of {name} on a belt: verdicts; as for the photos",
            f"{len(heard)}; {same}",
            "100; 95",
        )
        pulses = [moment for coil, moment in plc.rises if coil != 1]
        delays = [1000 * (pulse - moment) for pulse, (_, moment) in zip(pulses, heard, strict=True)]
        report(
            "  from a verdict's line to its coil: median; longest",
            f"{median(delays):.0f}; {max(delays):.0f} ms",
            "50 ms",
        )


def birdm() -> None:
    """It needs 40 parts or more, so it gets 60."""
    for name in TARGETS:
        shutil.rmtree(folder := WORK / "birdm", ignore_errors=True)
        for kind, files in {
            "good": sorted(data(f"inspection/{name}/train/good").iterdir())[:60],
            "fresh": parts(name).glob("good/*"),
            "faulty": (file for file in parts(name).glob("*/*") if file.parent.name != "good"),
        }.items():
            (folder / kind).mkdir(parents=True)
            for at, file in enumerate(files):
                shutil.copyfile(file, folder / kind / f"{at}{file.suffix}")
        export(f"timm:{MODEL}", bundle := folder / "a.bundle", resolutions=[64], fit="squash", fp16=False)
        fit_ood(bundle, folder / "good", method="birdm")
        found = evaluate(bundle, folder / "fresh", ood=folder / "faulty")["gears"][0]["ood"]
        report(f"{name} by BiRDM, from 60 good ones: AUROC; caught, false alarms", said(found))


if __name__ == "__main__":
    run_parts(faults, belt, *sized([more_parts, birdm], []))
