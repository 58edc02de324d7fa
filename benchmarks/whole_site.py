"""A whole site under one budget, on the car park. About twenty minutes.

Name parts to run only those: bays, cameras, reloads, many-regions.
"""

import json
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import parking
from common import CHECKOUT, WORK, data, python, report, run_parts, sized

from gearshift.cli.busy_processes import BusyProcesses
from gearshift.runtime import build, inspect

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT, Service, mjpeg_camera, wait_for

PHASE_S, PHASES = sized(15, 2), sized(5, 3)  # idle, loaded, idle...
RELOADS = sized(50, 2)
BAYS = "--regions", data("parking") / "bays.csv"


class Answer(NamedTuple):
    at: float  # seconds since the first
    line: dict


def play(
    cameras: int, seconds: float, *flags: object, loads: bool = False, bundle: Path | None = None
) -> list[Answer]:
    """The real command, on the car park's later days in real time."""
    videos = [parking.video(parking.FPS * (PHASE_S * PHASES + 5))] * cameras
    bundle = bundle or parking.uncalibrated_bundle()
    command = [GEARSHIFT, "run", bundle, *videos, "--realtime", "--jsonl", "-", *flags]
    lines: list[tuple[float, bytes]] = []
    with (
        (WORK / "site.log").open("a") as log,
        subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=log) as process,
        closing(BusyProcesses()) as load,
    ):
        for line in process.stdout:
            lines.append((time.monotonic(), line))
            if (elapsed := lines[-1][0] - lines[0][0]) >= seconds:
                break
            load.switch(loads and int(elapsed / PHASE_S) % 2 == 1)
        process.terminate()
    return [Answer(at - lines[0][0], json.loads(line)) for at, line in lines[:-1]]


def frames_of(answers: list[Answer]) -> list[Answer]:
    return list({(each.line["source"], each.line["frame"]): each for each in answers}.values())


def commonest_gear(answers: list[Answer]) -> str:
    return statistics.mode(each.line["gear"] for each in answers)


def keeps_the_rate(what: str, cameras: int, *flags: object) -> list[Answer]:
    build(parking.uncalibrated_bundle())
    top = frames_of(play(cameras, PHASE_S, *flags))
    fps = 2 * len(top) / cameras / PHASE_S
    print(
        f"{what}: the top gear, {commonest_gear(top)}, does {fps / 2:.2f} frames a second; asking {fps:.2f}"
    )

    idle = play(cameras, 2 * PHASE_S, *flags, "--fps", fps)
    busy = play(cameras, PHASES * PHASE_S, *flags, "--fps", fps, loads=True)
    for name, answers, seconds, targets in (
        ("idle", idle, 2 * PHASE_S, ("95%", "3%")),
        ("busy processes come and go", busy, PHASES * PHASE_S, ("", "5%")),
    ):
        frames, gears = frames_of(answers), Counter(each.line["gear"] for each in answers)
        print("  " + ", ".join(f"{gear} {count / len(answers):.0%}" for gear, count in gears.most_common()))
        shares = Counter(each.line["source"] for each in frames).values()
        report(f"{what}, {name}: of the rate", f"{len(frames) / cameras / seconds / fps:.1%}", targets[0])
        late = statistics.fmean(each.line["late"] for each in frames)
        report(f"{what}, {name}: late frames", f"{late:.1%}", targets[1])
        if cameras > 1:
            report(f"{what}, {name}: spread of shares", f"{max(shares) / min(shares) - 1:.1%}", "10%")

    ranked = [gear["name"] for gear in inspect(parking.uncalibrated_bundle())["gears"]]
    as_good = ranked[: ranked.index(commonest_gear(idle)) + 1]
    waits = [
        min((at for at, line in busy if at >= end and line["gear"] in as_good), default=float("inf")) - end
        for end in range(2 * PHASE_S, PHASES * PHASE_S, 2 * PHASE_S)
    ]
    figure = ", ".join(f"{wait:.1f}" for wait in waits)
    report(f"{what}: seconds from the load's end to {as_good[-1]}", figure, "3")
    return idle


def bays() -> None:
    answers, truth = keeps_the_rate("40 bays", 1, *BAYS), parking.truth()
    pairs = [(line["label"], truth[line["frame"] % len(truth)][line["region"]]) for _, line in answers]
    report("40 bays, idle: right answers", f"{statistics.fmean(a == b for a, b in pairs if b):.1%}")


def cameras() -> None:
    keeps_the_rate("16 cameras", 16)


FRAME_SCRIPT = """
import json, statistics, sys, time
from itertools import pairwise
from gearshift.runtime import Classifier
bundle, video, gear, regions = sys.argv[1:]
classifier = Classifier(bundle, gear=gear, backend="cpu", adapt="stream", regions=json.loads(regions))
ends = {result.frame: time.perf_counter() for result in classifier.stream(video)}
print(1000 * statistics.median(after - before for before, after in pairwise(ends.values())))
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000)
"""


def frames_in_turns(gear: str, frames: int, *runs: tuple[Path, dict]) -> list[list[float]]:
    """For each bundle and regions: median milliseconds a frame, and peak megabytes."""
    video = parking.video(sized(frames, 3))
    turns = [
        [python(FRAME_SCRIPT, bundle, video, gear, json.dumps(regions)) for bundle, regions in runs]
        for _ in range(sized(9, 1))
    ]
    return [
        [statistics.median(map(float, figures)) for figures in zip(*run, strict=True)]
        for run in zip(*turns, strict=True)
    ]


def many_regions() -> None:
    boxes = list(parking.bays().values())
    runs = [(parking.bundle(), {str(at): boxes[at % 40] for at in range(count)}) for count in (25, 256)]
    (few_ms, few_mb), (many_ms, many_mb) = frames_in_turns("r64-int8", 20, *runs)
    report(f"256 regions against 25 ({few_ms:.1f} ms): time", f"{many_ms / few_ms:.1f}x", "10.2x")
    report(f"256 regions against 25 ({few_mb:.0f} MB): memory", f"{many_mb - few_mb:+.0f} MB", "under 50")


def reloads() -> None:
    """Each reload names the other of two copies of the bundle, so all its engines are loaded anew."""
    bundles = parking.bundle(), shutil.copytree(parking.bundle(), WORK / "copy.bundle", dirs_exist_ok=True)
    build(bundles[0])
    with mjpeg_camera(parking.photos(later=True)[0]) as camera:

        def configure(bundle: Path) -> Path:
            text = f"bundle = '{bundle}'\nfps = 10\nregions = '{BAYS[1]}'\ncameras.a.source = '{camera.url}'"
            (WORK / "reloaded.toml").write_text(text)
            return WORK / "reloaded.toml"

        with Service("--config", configure(bundles[0])) as service:
            wait_for(service.lines)
            connections, megabytes = service.connections_to(camera.url), []
            for done in range(1, RELOADS + 1):
                configure(bundles[done % 2])
                service.process.send_signal(signal.SIGHUP)
                wait_for(lambda done=done: service.log().count("Reloaded.") == done)
                time.sleep(0.5)
                megabytes.append(service.megabytes())
            kept = service.connections_to(camera.url) == connections
            answered = sorted({line["time"] + line["age_ms"] / 1000 for line in service.lines()})
    gap_s = max(after - before for before, after in pairwise(answered))
    report(f"{RELOADS} reloads at 10 frames a second: the longest gap", f"{gap_s:.2f} s", "0.5")
    report("The camera's connection", "the same" if kept else "another", "the same")
    tens = [f"{statistics.median(megabytes[at : at + 10]):.0f}" for at in range(0, RELOADS, 10)]
    report("Megabytes, ten reloads at a time", " ".join(tens), "flat")


if __name__ == "__main__":
    run_parts(bays, reloads, many_regions, *sized([cameras], []))
