"""Beside other systems: a stand-in for Frigate, the real Home Assistant, and programs that send requests.

About a quarter of an hour. Name parts to run only those: frigate, restarts, home-assistant, clients, flood.
"""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import cv2
import numpy as np
import parking
from common import CHECKOUT, data, report, resnet18_bundle, run_parts, sized

from gearshift.runtime import Classifier, build

sys.path.append(str(CHECKOUT / "tests"))
from servers import HomeAssistant, Service, broker, mjpeg_camera, wait_for
from servers.frigate import Frigate

BIRDS = range(7, 25), range(80, 101), range(127, 147)  # among ImageNet's classes
PICTURES_A_TRACK, TRACKS_AT_ONCE = 4, 20
SECONDS = sized(20, 1)
BAYS = "--regions", data("parking") / "bays.csv"
SMALLEST = "r64-int8"


@contextmanager
def beside_frigate() -> Iterator[tuple[Frigate, Service]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        broker(Path(folder)) as mosquitto,
        Frigate(mosquitto.port, login=("admin", "password")) as frigate,
        Service(resnet18_bundle(), f"--mqtt=127.0.0.1:{mosquitto.port}", "--frigate", frigate.url) as service,
    ):
        frigate.broker = mosquitto
        frigate.see("first", np.zeros((50, 50, 3), np.uint8))
        wait_for(lambda: frigate.tell("first") or service.lines())
        yield frigate, service
        assert not frigate.complaints, frigate.complaints


def as_seen(path: Path) -> np.ndarray:
    """A photo as an object of 240 pixels."""
    photo = cv2.imread(str(path))
    scale = 240 / max(photo.shape)
    return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def clear_photos(folder: Path, birds_only: bool) -> list[tuple[np.ndarray, str]]:
    """With the model's own answer."""
    with Classifier(resnet18_bundle()) as classifier:
        answers = [(photo, classifier(photo)) for photo in map(as_seen, sorted(folder.glob("*/*")))]
    is_wanted = [not birds_only or any(result.index in each for each in BIRDS) for _, result in answers]
    pairs = zip(answers, is_wanted, strict=True)
    return [(photo, result.label) for (photo, result), wanted in pairs if wanted and result.score > 0.9]


def frigate() -> None:
    birds, waits = clear_photos(data("imagenet_val_wide"), birds_only=sized(True, False)), []
    with beside_frigate() as (frigate, service):
        for at, (bird, _) in enumerate(birds):
            frigate.see(name := f"bird-{at}", bird, tell=False)
            told = time.monotonic()
            frigate.tell(name, "new")
            waits.append(wait_for(lambda name=name: frigate.posts[name])[0][2] - told)
            frigate.end(name)
        figure = f"{statistics.median(waits):.3f} s, {max(waits):.3f} s"
        report(f"From the message to the sub label, {len(birds)} clear birds: median, longest", figure, "1 s")

        folder, tracks = data("caltech101_imagenet"), {}
        with Classifier(resnet18_bundle()) as classifier:
            for kind in sorted(folder.glob("*/")):
                photos = [as_seen(path) for path in sorted(kind.iterdir())]
                usual = statistics.mode(classifier(photo).label for photo in photos)
                for at in range(0, len(photos) - PICTURES_A_TRACK + 1, PICTURES_A_TRACK):
                    tracks[f"{kind.name}-{at}"] = usual, photos[at : at + PICTURES_A_TRACK]
        for name, (_, photos) in tracks.items():
            for photo in photos:
                printed = len(service.printed())
                frigate.see(name, photo)
                wait_for(lambda printed=printed: len(service.printed()) > printed)
            frigate.end(name)
        time.sleep(sized(3, 0.5))
        firsts = {line["track"]: line["raw_label"] for line in reversed(service.lines())}
    posts = Counter(len(frigate.posts[name]) for name in tracks)
    counts = ", ".join(f"{posts[count]} x {count}" for count in sorted(posts))
    report(f"Posts for {len(tracks)} tracks of {PICTURES_A_TRACK} photos of one class", counts, "at most 2")
    posted = {name: usual for name, (usual, _) in tracks.items() if frigate.posts[name]}
    last = statistics.fmean(frigate.labels(name)[-1] == usual for name, usual in posted.items())
    alone = statistics.fmean(firsts[name] == usual for name, usual in posted.items())
    report(
        "Of those with a post, the class's usual label: the last post; the first photo",
        f"{last:.1%}; {alone:.1%}",
    )


def restarts() -> None:
    clear = clear_photos(data("imagenet_val_wide"), birds_only=False)
    draw, right, memory, rounds = random.Random(0), 0, [], 30
    with beside_frigate() as (frigate, service):
        for number in range(rounds):
            tracks = {f"{number}-{at}": draw.choice(clear) for at in range(TRACKS_AT_ONCE)}
            for name, (photo, _) in tracks.items():
                frigate.see(name, photo, (draw.randrange(1000), draw.randrange(400)))
            time.sleep(draw.random() / 5)
            (frigate.stop, frigate.broker.kill)[number % 2]()
            time.sleep(0.5)
            (frigate.start, frigate.broker.start)[number % 2]()
            give_up = time.monotonic() + 20
            while (
                waiting := [name for name in tracks if not frigate.posts[name]]
            ) and time.monotonic() < give_up:
                for name in waiting:
                    frigate.tell(name)
                time.sleep(0.3)
            time.sleep(1.5 * (number % 2))  # until both are back on the broker
            for name, (_, label) in tracks.items():
                right += frigate.labels(name) == [label]
                frigate.end(name)
                frigate.objects[name].frame = None
            memory.append(service.megabytes())
    what = f"{TRACKS_AT_ONCE} tracks at once, through {rounds} restarts"
    report(f"{what}: with their own label, posted once", f"{right} of {rounds * TRACKS_AT_ONCE}", "all")
    report(f"{what}: MB after every fifth", ", ".join(f"{each:.0f}" for each in memory[4::5]), "flat")


def home_assistant() -> None:
    if "GEARSHIFT_HOME_ASSISTANT_PYTHON" not in os.environ or sized(False, True):
        return print("Left out Home Assistant: it needs GEARSHIFT_HOME_ASSISTANT_PYTHON, and the full size.")

    def differences(home: HomeAssistant) -> int:
        last = {line["region"]: line for line in service.lines()}
        labels = {bay: line["label"] if line["event"] == "start" else "none" for bay, line in last.items()}
        wanted = {f"park {bay}": label for bay, label in labels.items()}
        wanted |= {f"park {label} count": str([*labels.values()].count(label)) for label in kinds}
        return len(wanted.items() - home.states().items()) + len(parking.bays()) - len(labels)

    kinds = Classifier(parking.bundle()).labels
    photos, wrong = parking.photos(later=True)[::20], []
    with tempfile.TemporaryDirectory() as name, broker(folder := Path(name)) as mosquitto:
        (view := folder / "view.jpg").symlink_to(photos[0])
        with mjpeg_camera(view) as camera:
            (config := folder / "site.toml").write_text(f"[cameras.park]\nsource = '{camera.url}'")
            flags = f"--mqtt=127.0.0.1:{mosquitto.port}", "--fps=4", "--events", *BAYS
            with Service(parking.bundle(), "--config", config, *flags) as service:
                for some in (photos[::2], photos[1::2]):
                    with HomeAssistant(folder / "home", mosquitto.port) as home:
                        wait_for(lambda: not differences(home), 120)
                        for photo in some:
                            (folder / "next").symlink_to(photo)
                            (folder / "next").replace(view)
                            time.sleep(3)
                            wrong.append(differences(home))
                events = sum(line["event"] == "start" for line in service.lines())
    what = f"40 bays in Home Assistant, {len(photos)} scenes, {events} events, one restart"
    report(f"{what}: states that differ", str(sum(wrong)), "0")


def send(url: str, body: bytes, clients: int, seconds: float) -> Counter[int]:
    """Each client asks again as soon as it has a reply, whatever that is."""
    statuses, end = Counter[int](), time.monotonic() + seconds

    async def ask(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < end:
            async with session.post(f"{url}classify", data=body) as reply:
                await reply.read()
            statuses[reply.status] += time.monotonic() < end

    async def together() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(ask(session) for _ in range(clients)))

    asyncio.run(together())
    return statuses


def jpeg(size: tuple[int, int]) -> bytes:
    return cv2.imencode(".jpg", cv2.resize(cv2.imread(str(parking.photos(later=True)[0])), size))[1].tobytes()


def clients() -> None:
    turn_s = sized(SECONDS / 10, 2)
    for gear in sized(["r64-fp32", SMALLEST], [SMALLEST]):
        with Service(parking.bundle(), "--gear", gear, "--http=0") as service:
            wait_for(lambda: service.get("health")[0] == 200)
            for size in sized([(64, 64), (1280, 720)], [(64, 64)]):
                turns = [
                    [send(service.url(), jpeg(size), count, turn_s)[200] for count in (1, 16)]
                    for _ in range(sized(5, 1))
                ]
                one, many = (statistics.median(each) / turn_s for each in zip(*turns, strict=True))
                what = f"{gear}, JPEGs of {size[0]}x{size[1]}: requests a second from 1 and 16 clients"
                report(what, f"{one:.0f}, {many:.0f}: {many / one:.2f}x", "1.5x")


def flood() -> None:
    build(parking.bundle())
    video = parking.video(parking.FPS * 360)
    cases = {
        "one picture at 30 fps": ("--fps=30",),
        "40 bays at 2 fps": ("--fps=2", *BAYS),
        "40 bays as fast as the top gear can": BAYS,
    }
    for name, flags in cases.items():
        with Service(parking.bundle(), video, "--realtime", "--http=0", *flags) as service:

            def rate_beside(body: bytes, count: int) -> tuple[float, Counter[int]]:
                first, started = service.printed().count("\n"), time.monotonic()
                statuses = send(service.url(), body, count, SECONDS / 2)
                time.sleep(max(started + SECONDS / 2 - time.monotonic(), 0))
                return (service.printed().count("\n") - first) / (time.monotonic() - started), statuses

            wait_for(service.printed)
            time.sleep(SECONDS / 4)
            idle_mb = service.megabytes()
            for size, count in (((1280, 720), 200), ((64, 64), 16)):
                # In turns, since the machine's speed drifts.
                turns = [[rate_beside(jpeg(size), each) for each in (0, count)] for _ in range(3)]
                share = statistics.median(flooded / alone for (alone, _), (flooded, _) in turns)
                what = f"{name}, beside {count} clients with {size[0]}x{size[1]}"
                report(f"{what}: of its rate", f"{share:.1%}", "90%")
                print(f"  replies by status, in the last {SECONDS / 2:g} s: {dict(turns[-1][1][1])}")
            status = Path(f"/proc/{service.process.pid}/status").read_text()
            peak_mb = int(status.split("VmHWM:")[1].split()[0]) / 1000
            report(f"{name}: MB before, and at the peak", f"{idle_mb:.0f}, {peak_mb:.0f}", "bounded")


if __name__ == "__main__":
    run_parts(frigate, home_assistant, clients, *sized([restarts, flood], []))
