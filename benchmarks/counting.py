"""Finding, following and counting people, with YOLOX-nano and default flags. About 25 minutes.

Name parts to run only those: boxes, counts, stays, live, speed, still, hour, motion.
`speed` needs supervision 0.26, which has ByteTrack.
"""

import csv
import json
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import median

import av
import cv2
import motmetrics
import numpy as np
from common import CHECKOUT, TINY, WORK, data, report, run_parts, sized

from gearshift.calibration import evaluate
from gearshift.cli.busy_processes import BusyProcesses
from gearshift.devices.sources.files import read_video
from gearshift.devices.vision import overlaps
from gearshift.export import calibrate, export
from gearshift.runtime import Classifier, build, run

sys.path.append(str(CHECKOUT / "tests"))
from plain_yolox import PlainYolox
from servers import GEARSHIFT, Service

YOLOX = data("detectors") / "yolox_nano.onnx"
PETS, STADTMITTE = (data("tracking") / f"{name}.mp4" for name in ("PETS09-S2L1", "TUD-Stadtmitte"))
ONE_BY_ONE = data("videos") / "one-by-one-person-detection.mp4"
LINES = {f"x{tenths}": (tenths / 10, 0, tenths / 10, 1) for tenths in range(3, 8)}
FLAGS = ["--detect-labels", "person", *(f"--line={name}={x},0,{x},1" for name, (x, *_) in LINES.items())]
PHASE_S = 15

Crossings = Counter[tuple[str, str]]


@cache
def bundle() -> Path:
    """INT8's ranges come from Stadtmitte."""
    if not (out := WORK / "yolox.bundle").exists():
        export(YOLOX, partial_out := out.with_suffix(".partial"), resolutions=sized(None, [416]))
        if not TINY:
            calibrate(partial_out, STADTMITTE)
        partial_out.rename(out)
    return out


def pictures(video: Path) -> Iterator[np.ndarray]:
    return (frame.picture for frame in read_video(video, ""))


def true_crossings(video: Path) -> Crossings:
    """Each change of side, by 5 pixels or more."""
    width = next(pictures(video)).shape[1]
    sides: dict[tuple[str, str], bool] = {}
    crossings = Crossings()
    for row in csv.DictReader(video.with_suffix(".csv").open()):
        for line, (x, *_) in LINES.items():
            offset = float(row["x"]) + float(row["w"]) / 2 - x * width
            if abs(offset) >= 5:
                crossings[line, "in" if offset < 0 else "out"] += sides.get((row["track"], line)) == (
                    offset > 0
                )
                sides[row["track"], line] = offset < 0
    return crossings


def error_of(crossings: Crossings, video: Path) -> str:
    true = true_crossings(video)
    return f"{(true - crossings).total() + (crossings - true).total()} of {true.total()}"


def lines_of(model: Path | None, video: Path, **options: object) -> list[dict]:
    (file := WORK / "counting.jsonl").unlink(missing_ok=True)
    run(model, video, jsonl=str(file), **options)
    return [json.loads(line) for line in file.open()]


def crossings_in(events: list[dict]) -> Crossings:
    return Counter((each["line"], each["direction"]) for each in events if each["event"] == "cross")


def counted(video: Path, **options: object) -> Crossings:
    return crossings_in(
        lines_of(bundle(), video, events=True, lines=LINES, detect_labels="person", **options)
    )


def boxes() -> None:
    plain = PlainYolox(YOLOX)
    classifier = Classifier(bundle(), gear="r416-fp32")
    furthest = unmatched = total = 0
    for video in (PETS, STADTMITTE, ONE_BY_ONE)[: sized(3, 1)]:
        for picture in islice(pictures(video), 0, sized(None, 20), 15):
            theirs, _, classes = plain(picture, 0.5)
            ours = classifier.classify(picture)
            total += len(theirs)
            unmatched += abs(len(theirs) - len(ours))
            for result in ours:
                x, y, width, height = result.box
                apart = np.abs(theirs[classes == result.index] - (x, y, x + width, y + height)).max(1)
                furthest = max(furthest, apart.min())
    report(
        f"{total} boxes against a plain reference: unmatched; furthest edge",
        f"{unmatched}; {furthest:.2f} px",
        "0; 1",
    )


def public_idf1(video: Path, results: list[dict]) -> float:
    true, found = defaultdict(dict), defaultdict(dict)
    for row in csv.DictReader(video.with_suffix(".csv").open()):
        true[int(row["frame"])][int(row["track"])] = [float(row[key]) for key in "xywh"]
    for result in results:
        found[result["frame"]][result["track"]] = result["box"]
    frames = motmetrics.MOTAccumulator(auto_id=True)
    for number in range(max(true) + 1):
        shared = overlaps([*true[number].values()], [*found[number].values()])
        frames.update([*true[number]], [*found[number]], np.where(shared >= 0.5, 1 - shared, np.nan))
    return motmetrics.metrics.create().compute(frames, metrics=["idf1"])["idf1"].item()


def counts() -> None:
    for video, target in ((STADTMITTE, "2; 70"), (PETS, "3%; 78")):
        idf1 = public_idf1(video, lines_of(bundle(), video, detect_labels="person"))
        report(
            f"{video.stem}: count error; IDF1 by motmetrics",
            f"{error_of(counted(video), video)}; {idf1:.1%}",
            target,
        )
        truth = video.with_suffix(".csv")
        for gear in evaluate(bundle(), video, truth=truth, lines=LINES, detect_labels="person")["gears"]:
            figure = f"{gear['crossing_error']} of {gear['crossings']}; {gear['idf1']:.1%}"
            report(f"  {gear['name']} in {gear['latency_ms']:.1f} ms, by `eval`", figure)


def stays() -> None:
    (config := WORK / "stays.toml").write_text(
        "zones.room = [0, 0.3, 1, 0.3, 1, 1, 0, 1]\n"
        "[rules.lingers]\nzone = 'room'\nlabel = 'person'\nfor = '5s'\n"
    )
    events = lines_of(bundle(), ONE_BY_ONE, config=config, events=True)
    starts = [
        each for each in events if each["event"] == "start" and "zone" in each and each["label"] == "person"
    ]
    alerts = sum("rule" in each for each in starts)
    report("Six people, one by one: stays; alerts", f"{len(starts) - alerts}; {alerts}", "6; 6")


def live() -> None:
    """The deadline is twice what the best gear takes on an idle machine."""
    deadline = round(2 * build(bundle())["r416-fp32"])
    for budget in (["--fps", "7"], ["--deadline-ms", str(deadline)]):
        file = WORK / "live.sqlite"
        file.unlink(missing_ok=True)
        command = [
            GEARSHIFT,
            "run",
            bundle(),
            PETS,
            "--realtime",
            *FLAGS,
            *budget,
            "--jsonl",
            "-",
            "--history",
            file,
        ]
        frames = {}
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
            closing(BusyProcesses()) as load,
        ):
            for result in map(json.loads, process.stdout):
                frames[result["frame"]] = result
                load.switch(int(result["time"] / PHASE_S) % 2 == 1)
        events = json.loads(subprocess.check_output([GEARSHIFT, "history", file, "--json"]))
        crossings = Counter((each["line"], each["direction"]) for each in events if "line" in each)
        late = (795 - sum(not each["late"] for each in frames.values())) / 795
        print(f"  {dict(Counter(each['gear'] for each in frames.values()))}")
        what = f"PETS09 live under load, {' '.join(budget)}: count error; late or dropped"
        report(what, f"{error_of(crossings, PETS)}; {late:.1%}", "8%; 5%")


def with_supervision(video: Path) -> Crossings:
    import supervision as sv

    detector = PlainYolox(YOLOX)
    capture = cv2.VideoCapture(str(video))
    width, height = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
    tracker = sv.ByteTrack(frame_rate=round(capture.get(cv2.CAP_PROP_FPS)))
    zones = {
        name: sv.LineZone(sv.Point(x * width, height), sv.Point(x * width, 0), [sv.Position.BOTTOM_CENTER])
        for name, (x, *_) in LINES.items()
    }
    while (read := capture.read())[0]:
        edges, scores, classes = detector(read[1], 0.1)
        tracked = tracker.update_with_detections(
            sv.Detections(edges, confidence=scores, class_id=classes)[classes == 0]
        )
        for zone in zones.values():
            zone.trigger(tracked)
    return Counter(
        {(name, way): getattr(zone, f"{way}_count") for name, zone in zones.items() for way in ("in", "out")}
    )


def speed() -> None:
    """Each loads its model, and decodes the video."""
    calls = {
        "supervision": partial(with_supervision, PETS),
        "ours": partial(counted, PETS),
        "ours with --detect-fps 3.5": partial(counted, PETS, detect_fps=3.5),
        "ours in INT8 with --detect-fps 3.5": partial(counted, PETS, detect_fps=3.5, gear="r416-int8"),
    }
    seconds = defaultdict(list)
    errors = {}
    for _ in range(2):
        for name, call in calls.items():
            start = time.perf_counter()
            errors[name] = error_of(call(), PETS)
            seconds[name].append(time.perf_counter() - start)
    for name, target in zip(calls, ("", "1.5x", "", "3x"), strict=True):
        lead = min(seconds["supervision"]) / min(seconds[name])
        report(
            f"PETS09, {name}, {1000 * min(seconds[name]) / 795:.1f} ms a frame: speed; error",
            f"{lead:.2f}x; {errors[name]}",
            target,
        )


def still() -> None:
    """One frame of PETS09 with its people and a sensor's noise, against the video."""
    busy = [*islice(pictures(PETS), sized(280, 10))]
    noise = np.random.default_rng(0)
    calm = [cv2.add(busy[0], noise.normal(0, 3, busy[0].shape), dtype=cv2.CV_8U) for _ in range(7)]
    seconds = []
    for frames in (busy, calm * (len(busy) // 7)):
        with Classifier(bundle(), detect_labels="person") as classifier:
            for number, picture in enumerate(frames[:14]):
                classifier.classify(picture, camera="a", time=number / 7 - 2)
            start = time.process_time()
            for number, picture in enumerate(frames):
                classifier.classify(picture, camera="a", time=number / 7)
            seconds.append(time.process_time() - start)
    report("A still scene's processor time, beside a busy one's", f"{seconds[1] / seconds[0]:.1%}", "10%")


def hour() -> None:
    """PETS09 32 times over, as fast as it goes."""
    video = WORK / "hour.mp4"
    with av.open(str(video), "w") as out:
        for turn in range(32):
            with av.open(str(PETS)) as source:
                stream = out.streams[0] if turn else out.add_stream_from_template(source.streams.video[0])
                length = source.streams.video[0].duration
                for packet in (each for each in source.demux(video=0) if each.size):
                    packet.pts += turn * length
                    packet.dts += turn * length
                    packet.stream = stream
                    out.mux(packet)
    shutil.rmtree(folder := WORK / "hour", ignore_errors=True)
    flags = (
        *FLAGS,
        "--zone=a=.2,.2,.8,.2,.8,.8,.2,.8",
        "--detect-fps=3.5",
        "--events",
        "--history",
        folder / "h.sqlite",
    )
    sizes = []
    with Service(bundle(), video, *flags) as service:
        while service.process.poll() is None:
            sizes.append(service.megabytes())
            time.sleep(2)
        events = len(service.lines())
    fifth = len(sizes) // 5
    figure = f"{median(sizes[fifth : 2 * fifth]):.0f}; {median(sizes[-fifth:]):.0f} MB"
    report(f"An hour with {events:,} events: memory in its second fifth; its last", figure, "flat")


def motion() -> None:
    events = lines_of(None, PETS, detect="motion", events=True, lines=LINES)
    report("PETS09 by motion alone: count error", error_of(crossings_in(events), PETS))


if __name__ == "__main__":
    run_parts(boxes, still, *sized([counts, stays, motion, live, speed, hour], []))
