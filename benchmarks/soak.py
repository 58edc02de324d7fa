"""Eight cameras, a broker and a viewer under faults drawn from a seed: soak.py [SEED [MINUTES, or 30]].

Each round sets off up to three faults at once, mends them, and waits until every camera answers again.
"""

import fcntl
import json
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import cv2
import parking
from common import CHECKOUT, WORK, report, sized

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT, Server, broker, free_port, mjpeg_camera, rtsp_camera, wait_for

MINUTES, WARM_UP, LONGEST_FAULT_S = sized((30, 1 / 6, 12), (1 / 30, 0, 1))
MJPEG, RTSP, BAYS = sized((6, 2, 5), (2, 0, 2))
FOLDER = WORK / "soak"


class Soak:
    def __init__(self, stack: ExitStack, seed: int) -> None:
        self.draw, self.port = random.Random(seed), free_port()
        self.scenes, self.spoilt = cycle(parking.photos(later=True)), {}
        self.film()
        servers = [mjpeg_camera(FOLDER / f"{n}.jpg") for n in range(MJPEG)]
        servers += [rtsp_camera("ball", size=(416, 416)) for _ in range(RTSP)]
        self.cameras = {str(n): stack.enter_context(server) for n, server in enumerate(servers)}
        self.broker = stack.enter_context(broker(FOLDER))
        shutil.copytree(parking.bundle(), FOLDER / "bundle")
        self.configure()
        self.log, self.log_end = os.pipe()
        os.set_blocking(self.log, False)
        command = [GEARSHIFT, "run", "--config", FOLDER / "site.toml", "--cache", FOLDER / "cache"]
        self.process = stack.enter_context(subprocess.Popen(command, stderr=self.log_end))
        stack.callback(self.process.kill)
        self.answered: dict[str, float] = {}
        self.excused = dict.fromkeys(self.cameras, 0.0)  # until each one's first answer after this time
        self.silence = self.recovery = 0.0
        self.reads_log, self.rotated = True, 0

    def configure(self, extra: str = "", without: str = "", shift: int = 0) -> None:
        text = f"bundle = 'bundle'\nfps = 5\nevents = true\njsonl = 'events.jsonl'\n{extra}\n"
        text += f"http = {self.port}\nmqtt = '127.0.0.1:{self.broker.port}'\n"
        text += "snapshots = 'shots'\nsnapshots_mb = 1\nhistory = 'history.sqlite'\nhistory_mb = 2\n"
        bays = iter(parking.bays().items())
        for name, camera in self.cameras.items():
            if name != without:
                text += f"[cameras.{name}]\nsource = '{camera.url}'\n"
                for _, (bay, (x, *rest)) in zip(range(BAYS), bays, strict=False):
                    text += f"regions.{bay} = {[x + shift, *rest]}\n"
        write(FOLDER / "site.toml", text.encode())

    def film(self) -> None:
        scene = cv2.imread(str(next(self.scenes)))
        for name in map(str, range(MJPEG)):
            write(FOLDER / f"{name}.jpg", self.spoilt.get(name, jpeg)(scene))

    def get(self, path: str) -> bytes:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}/{path}", timeout=10) as reply:
                return reply.read()
        except urllib.error.HTTPError as reply:  # /health says 503 until all is mended
            return reply.read()

    def view(self) -> None:
        """The viewer. It misses some answers, so the silences that it sees are upper bounds."""
        for tick in cycle(range(10)):
            if self.process.poll() is not None:
                return
            time.sleep(0.1)
            with suppress(OSError):
                for name, camera in json.loads(self.get("latest")).items():
                    self.note(name, max((result["time"] for result in camera["results"]), default=0))
                self.get(("metrics", "picture")[tick % 2])
            with suppress(BlockingIOError), (FOLDER / "log").open("ab") as log:
                log.write(os.read(self.log, 1 << 16).replace(b"\0", b"") if self.reads_log else b"")
            if not tick:
                self.film()

    def note(self, name: str, answered: float) -> None:
        if name not in self.excused:
            self.silence = max(self.silence, max(answered, time.time() - 0.1) - self.answered[name])
        elif answered > (mended := self.excused[name]):
            self.recovery = max(self.recovery, answered - (mended or answered))
            del self.excused[name]
        self.answered[name] = max(answered, self.answered.get(name, 0))

    @contextmanager
    def victim(self, among: int = MJPEG + RTSP) -> Iterator[str]:
        name = self.draw.choice([name for name in map(str, range(among)) if name not in self.excused])
        self.excused[name] = float("inf")
        yield name
        self.excused[name] = time.time()

    def held(self) -> tuple[int, int, float]:
        """Threads, file handles and resident megabytes: the least of a few looks, as requests come and go."""
        proc, looks = Path(f"/proc/{self.process.pid}"), []
        for _ in range(5):
            time.sleep(0.07)
            pages = int((proc / "statm").read_text().split()[1])
            looks.append(
                (*(len(list((proc / name).iterdir())) for name in ("task", "fd")), pages * 4096 / 1e6)
            )
        return tuple(map(min, zip(*looks, strict=True)))


def write(path: Path, data: bytes) -> None:
    (coming := path.with_suffix(".next")).write_bytes(data)
    coming.replace(path)


def jpeg(scene: cv2.typing.MatLike) -> bytes:
    return cv2.imencode(".jpg", scene)[1].tobytes()


def _stopped(server: Server, draw: random.Random) -> Iterator[None]:
    if draw.random() < 0.5:
        server.kill()
        yield
        server.start()
    else:
        server.process.send_signal(signal.SIGSTOP)
        yield
        server.process.send_signal(signal.SIGCONT)


def camera_killed_or_frozen(soak: Soak) -> Iterator[None]:
    with soak.victim() as name:
        yield from _stopped(soak.cameras[name], soak.draw)


def broker_killed_or_frozen(soak: Soak) -> Iterator[None]:
    yield from _stopped(soak.broker, soak.draw)


def frames_torn_or_covered(soak: Soak) -> Iterator[None]:
    with soak.victim(MJPEG) as name:
        spoilers = [lambda scene: jpeg(scene)[:20_000], lambda scene: jpeg(scene // 64)]
        soak.spoilt[name] = soak.draw.choice(spoilers)
        yield
        del soak.spoilt[name]


def reload(soak: Soak) -> Iterator[None]:
    """With moved regions, another adapter, a mistake, or a camera less."""
    with ExitStack() as stack:
        changes = [{"shift": 2}, {"extra": "adapt = 'off'"}, {"extra": "fsp = 5"}, {}]
        soak.configure(**soak.draw.choice(changes) or {"without": stack.enter_context(soak.victim())})
        soak.process.send_signal(signal.SIGHUP)
        yield
        soak.configure()
        soak.process.send_signal(signal.SIGHUP)


def results_rotated(soak: Soak) -> Iterator[None]:
    soak.rotated += 1
    (FOLDER / "events.jsonl").rename(FOLDER / f"events-{soak.rotated:04}.jsonl")
    soak.process.send_signal(signal.SIGHUP)
    yield
    wait_for((FOLDER / "events.jsonl").exists)


def bundle_copied_over(soak: Soak) -> Iterator[None]:
    shutil.copytree(parking.bundle(), FOLDER / "bundle", dirs_exist_ok=True)
    yield


def viewer_stalled(soak: Soak) -> Iterator[None]:
    with socket.create_connection(("127.0.0.1", soak.port)) as viewer:
        viewer.sendall(b"GET /picture HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        yield


def log_unread(soak: Soak) -> Iterator[None]:
    soak.reads_log, filling = False, bytes(fcntl.fcntl(soak.log_end, fcntl.F_GETPIPE_SZ))
    threading.Thread(target=os.write, args=[soak.log_end, filling], daemon=True).start()
    yield
    soak.reads_log = True


FAULTS = [
    *(camera_killed_or_frozen, broker_killed_or_frozen, frames_torn_or_covered, reload),
    *(results_rotated, bundle_copied_over, viewer_stalled, log_unread),
]


def unpaired_events() -> tuple[int, int]:
    """How many started, and how many starts and ends lack their partner."""
    files = [*sorted(FOLDER.glob("events-*.jsonl")), FOLDER / "events.jsonl"]
    holding, started, unpaired = {}, 0, 0
    for event in (json.loads(line) for file in files for line in file.read_text().splitlines()):
        before = holding.pop(where := (event["source"], event["region"]), None)
        if event["event"] == "start":
            holding[where], started = event["label"], started + 1
        unpaired += before != (None if event["event"] == "start" else event["label"])
    return started, unpaired + len(holding)


def main(seed: int = 0, minutes: float = MINUTES) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with ExitStack() as stack:
        soak, faults, samples = Soak(stack, seed), Counter(), []
        threading.Thread(target=soak.view, daemon=True).start()
        wait_for(lambda: not soak.excused, 300)
        start = time.monotonic()
        while time.monotonic() - start < 60 * minutes:
            with ExitStack() as mend:
                for fault in soak.draw.sample(FAULTS, soak.draw.randint(1, min(3, MJPEG))):
                    mend.enter_context(contextmanager(fault)(soak))
                    faults[fault.__name__] += 1
                time.sleep(soak.draw.uniform(1, LONGEST_FAULT_S))
            wait_for(lambda: not soak.excused and not json.loads(soak.get("health"))["failing_outputs"])
            time.sleep(sized(1, 0))
            samples += [soak.held()] * (time.monotonic() - start > 60 * minutes * WARM_UP)
        asked = time.monotonic()
        soak.process.terminate()
        status, stopping_s = soak.process.wait(), time.monotonic() - asked

    print(", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in faults.items()))
    report("Exit status; seconds to stop", f"{status}; {stopping_s:.1f}", "0; 3")
    fifth = max(1, len(samples) // 5)
    for name, values in zip(("Threads", "Handles", "Megabytes"), zip(*samples, strict=True), strict=True):
        first, last = statistics.median(values[:fifth]), statistics.median(values[-fifth:])
        figure = f"{first:.0f}, {last:.0f} ({last / first - 1:+.1%}), {max(values):.0f}"
        report(f"{name}: first and last fifth after the warm-up; most", figure, "flat; memory within 2%")
    report("The longest silence of a healthy camera", f"{soak.silence:.2f} s", "under 2 s")
    report("The longest wait for a mended camera", f"{soak.recovery:.1f} s")
    report("Events that started; starts or ends without a partner", "{}; {}".format(*unpaired_events()), "0")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
