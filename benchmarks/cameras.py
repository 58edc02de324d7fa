"""The service against real servers on loopback. About ten minutes, and needs the programs in .ci/run.

Name parts to run only those: restarts, offline, stops, stall, blocked, motion, events.
"""

import json
import shutil
import signal
import socket
import sys
import time
from contextlib import closing
from itertools import cycle, islice, pairwise
from pathlib import Path

import cv2
import numpy as np
from common import CHECKOUT, WORK, data, report, resnet18_bundle, run_parts, sized

from gearshift.export.samples import sample_photos
from gearshift.runtime import Classifier, run

sys.path.append(str(CHECKOUT / "tests"))
from servers import Service, Subscriber, broker, mjpeg_camera, rtsp_camera, wait_for

CAT, COFFEE, _ = (cv2.resize(photo, (640, 480)) for photo in sample_photos())
RESTARTS = sized(20, 1)


def film(picture: np.ndarray, name: str = "view") -> Path:
    cv2.imwrite(str(partial := WORK / f"next-{name}.jpg"), picture)
    return partial.replace(WORK / f"{name}.jpg")


def held(service: Service) -> tuple[int, int, float]:
    """Threads, file handles, and resident megabytes."""
    return *service.threads_and_handles(), service.megabytes()


def status(service: Service) -> str:
    return next(iter(service.latest().values()))["status"]


def restarts() -> None:
    with (
        rtsp_camera("ball") as camera,
        broker(WORK) as mosquitto,
        Subscriber(mosquitto.port) as heard,
        Service(
            resnet18_bundle(),
            camera.url,
            "--gear=r96-int8",
            "--http=0",
            f"--mqtt=127.0.0.1:{mosquitto.port}/t",
        ) as service,
    ):
        wait_for(service.lines)
        counts = []
        for _ in range(RESTARTS):
            camera.kill()
            wait_for(lambda: status(service) == "offline")
            answered = len(service.lines())
            camera.start()
            wait_for(lambda answered=answered: len(service.lines()) > answered)
            mosquitto.kill()
            heard.messages.clear()
            mosquitto.start()
            wait_for(lambda: "online" in heard.on("t/availability"))
            time.sleep(0.5)
            counts.append(held(service))
    report("Camera and broker killed: times that answers and messages resumed", f"{len(counts)}", "20")
    for name, values in zip(("Threads", "File handles"), zip(*counts, strict=True), strict=False):
        figure = f"{values[0]}, {values[-1]}, {max(values)}"
        report(f"{name} after the first, after the last, and at most", figure, "flat")


def offline() -> None:
    for kind, camera in (("MJPEG", mjpeg_camera(film(CAT))), ("RTSP", rtsp_camera("ball")))[: sized(2, 0)]:
        with camera, Service(resnet18_bundle(), camera.url, "--gear=r96-int8", "--http=0") as service:
            wait_for(lambda: len(service.lines()) > 50)
            camera.process.send_signal(signal.SIGSTOP)
            frozen = time.monotonic()
            wait_for(lambda: status(service) == "offline")
            report(f"A silent {kind} camera is offline after", f"{time.monotonic() - frozen:.1f} s", "7 s")


def stops() -> None:
    """SIGTERM at moments spread over the start, with an empty cache, so that it also meets the timing."""
    waits = []
    with mjpeg_camera(film(CAT)) as camera, broker(WORK) as mosquitto:
        for delay in np.linspace(0.02, 4, sized(68, 1)):
            shutil.rmtree(cache := WORK / "empty-cache", ignore_errors=True)
            flags = "--fps=10", "--http=0", f"--mqtt=127.0.0.1:{mosquitto.port}", f"--cache={cache}"
            with Service(resnet18_bundle(), camera.url, *flags) as service:
                time.sleep(delay)
                asked = time.monotonic()
                service.stop()
                waits.append(time.monotonic() - asked)
    report(f"The slowest of {len(waits)} stops during the start", f"{max(waits):.2f} s", "3 s")


def stall() -> None:
    """The scene changes 0.25 s before the stall ends, so the label says whether a frame is fresh."""

    def stalled() -> None:
        time.sleep(1.75)
        film(COFFEE)
        time.sleep(0.25)

    options = {"gear": "r96-int8", "adapt": "off"}
    with mjpeg_camera(film(CAT)) as camera:
        with closing(Classifier(resnet18_bundle(), **options).stream(camera.url)) as results:
            cat = list(islice(results, 25))[-1].label
            stalled()
            after = next(results)
        figure = f"{'stale' if after.label == cat else 'fresh'}, {after.age_ms:.0f} ms old"
        report("The next answer after the caller stalls for 2 s", figure, "fresh")
        film(CAT)
        with Service(
            resnet18_bundle(), camera.url, *(f"--{key}={options[key]}" for key in options)
        ) as service:
            wait_for(lambda: len(service.lines()) > 25)
            service.process.send_signal(signal.SIGSTOP)
            stalled()
            resumed = time.time()
            service.process.send_signal(signal.SIGCONT)
            time.sleep(1)
            stale = [line for line in service.lines() if line["time"] > resumed and line["label"] == cat]
        report("Stale answers after the whole process is frozen for 2 s", f"{len(stale)} of 50", "0")


def blocked() -> None:
    """Sixteen regions change their labels eight times a second, which overfills the queue."""
    regions = [f"--region=r{number}=0,0,1,1" for number in range(16)]
    flags = "--gear=r96-int8", "--adapt=off", "--debounce=0", "--min-score=0", "--http=0", *regions
    with (
        mjpeg_camera(film(CAT)) as camera,
        broker(WORK) as mosquitto,
        Service(resnet18_bundle(), camera.url, *flags, f"--mqtt=127.0.0.1:{mosquitto.port}") as service,
        socket.socket() as viewer,
    ):

        def times_since(start: float) -> list[float]:
            lines = (line for line in service.lines() if line["region"] == "r0")
            return [line["time"] for line in lines if line["time"] > start]

        def watched(what: str) -> None:
            start = time.time()
            for picture in islice(cycle((COFFEE, CAT)), sized(240, 8)):
                film(picture)
                time.sleep(0.125)
            wait_for(lambda: times_since(start)[1:])
            times = times_since(start)
            gap_ms = 1000 * max(after - before for before, after in pairwise(times))
            dropped = json.loads(service.get("health")[1])["dropped_outputs"]["mqtt"]
            figure = f"{len(times)}, {gap_ms:.0f} ms, {held(service)[2]:.0f} MB, {dropped}"
            report(f"{what}: frames in 30 s, longest gap, memory, drops counted", figure)

        wait_for(service.lines)
        watched("Free")
        mosquitto.process.send_signal(signal.SIGSTOP)
        viewer.connect(("127.0.0.1", int(service.url().split(":")[2].strip("/"))))
        viewer.sendall(b"GET /picture HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500)  # and never reads
        watched("Broker and viewer stalled")
        watched("Still stalled")


def motion() -> None:
    random, scene = np.random.default_rng(0), cv2.resize(CAT, (1280, 720))
    noisy = [(scene + random.normal(0, 4, scene.shape)).clip(0, 255).astype(np.uint8) for _ in range(7)]
    writer = cv2.VideoWriter(
        str(video := WORK / "still.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (1280, 720)
    )
    for frame in islice(cycle(noisy), sized(900, 40)):
        writer.write(frame)
    writer.release()

    start, capture = time.process_time(), cv2.VideoCapture(str(video))
    while capture.read()[0]:
        pass
    decoding_s, seconds = time.process_time() - start, []
    for skips in (False, True):
        classifier = Classifier(resnet18_bundle(), gear="r224-int8", motion=skips)
        start = time.process_time()
        list(classifier.stream(video))
        seconds.append(time.process_time() - start - decoding_s)
    report(
        "CPU time of a noisy still scene with --motion, decoding aside",
        f"{seconds[1] / seconds[0]:.2f}",
        "0.2",
    )


def events() -> None:
    for name in ("cockatoo.mp4", "bottle-detection.mp4")[: sized(2, 1)]:
        run(
            resnet18_bundle(),
            data("videos") / name,
            gear="r224-int8",
            events=True,
            jsonl=WORK / "events.jsonl",
        )
        found = [json.loads(line) for line in (WORK / "events.jsonl").read_text().splitlines()]
        started = [event["label"] for event in found if event["event"] == "start"]
        report(f"Events in {name}: {', '.join(started)}", f"{len(started)}", "a handful")


if __name__ == "__main__":
    run_parts(restarts, offline, stops, stall, blocked, motion, events)
