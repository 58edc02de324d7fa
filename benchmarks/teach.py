"""Teaching at the camera. Settings were chosen within the car park's earlier days. About 25 minutes.

Name parts to run only those: rounds, starters, speed, one-class, silence, page, screenshot.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from itertools import cycle, pairwise
from pathlib import Path

import cv2
import numpy as np
import parking
from common import CHECKOUT, DOCS, WORK, data, report, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.scores import session_of
from gearshift.cli import drawn_car_park
from gearshift.console.starter import BEST, DEPTHS, WITHOUT_TRANSFORMERS
from gearshift.core.cache import Cache
from gearshift.devices.backends import open_backend
from gearshift.export import export
from gearshift.runtime import Classifier
from gearshift.teaching import collect, teach
from gearshift.teaching.features import outputs_of

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT, mjpeg_camera, wait_for
from servers.console import DESKTOP, PHONE, Console, browser, drag

STARTERS = sized(
    {"ResNet-18": WITHOUT_TRANSFORMERS, "DINOv2": BEST}, {"ResNet-18": (WITHOUT_TRANSFORMERS[0], [64])}
)
DOCUMENTED = [*STARTERS][-1]
Regions = dict[str, list[int]]
DRAWS = sized(5, 1)  # of random labels
TESTED_EVERY = 3  # of the later days' crops


def starter(name: str) -> Path:
    if not (bundle := WORK / f"start-{name}.bundle").exists():
        model, sides = STARTERS[name]
        depths = sized(DEPTHS, [0.5, 1])
        export(
            model,
            bundle,
            resolutions=sides,
            depths=depths,
            fit="squash",
            fp16=sized(True, False),
            inspection=False,
        )
    return bundle


def fresh(name: str) -> Path:
    shutil.rmtree(folder := WORK / "teach" / name, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@cache
def bays(later: bool) -> list[tuple[str, str, np.ndarray]]:
    """Each crop whose state is known, with a file name and its label."""
    return [
        (f"{path.stem}-{bay}.png", label, picture[y : y + height, x : x + width].copy())
        for path in parking.photos(later)[:: sized(1, 100)]
        for picture in [cv2.imread(str(path))]
        for bay, (x, y, width, height) in parking.bays().items()
        if (label := parking.table("truth.csv")[path.name][bay])
    ]


def random_labels(count: int, seed: int = 0, folder: Path | None = None) -> Path:
    folder = folder or fresh("random")
    for name, label, crop in random.Random(seed).sample(bays(later=False), count):
        (folder / label).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / label / name), crop)
    return folder


@cache
def later_features(name: str, gear: str) -> np.ndarray:
    """Every bundle that is taught from one starter has these."""
    bundle = Bundle(starter(name))
    if not (kept := WORK / f"later-{bundle.digest(gear, 'cpu')}.npy").exists():
        crops = (crop for *_, crop in bays(later=True)[::TESTED_EVERY])
        with closing(open_backend("cpu", Cache())) as backend:
            np.save(kept, outputs_of(bundle, bundle.gear(gear), backend, crops).features)
    return np.load(kept)


def on_later_days(name: str, taught: Path, gear: str) -> tuple[float, float]:
    """The shares that are right, and that are called unknown."""
    bundle, features = Bundle(taught), {"features": later_features(name, gear)}
    entry = bundle.gear(gear)
    probs, scores = (
        np.asarray(session_of(bundle.graph_file(graph or "", "cpu").path).run(None, features)[0])
        for graph in (entry.head, entry.ood_scorer)
    )
    truth = [label for _, label, _ in bays(later=True)[::TESTED_EVERY]]
    right = np.array(bundle.manifest.labels)[probs.argmax(1)] == truth
    return float(right.mean()), float(np.mean(scores > entry.thresholds["cpu"]))


def rounds() -> None:
    frames, taught = parking.photos(later=False)[:: sized(1, 100)], WORK / "teach/taught.bundle"
    for name in STARTERS:
        folder, bundle = fresh("rounds"), starter(name)
        for _ in range(sized(3, 2)):
            for each in collect(bundle, *frames, out=folder, regions=data("parking") / "bays.csv"):
                if label := parking.table("truth.csv")[Path(each["source"]).name][each["region"] or ""]:
                    (folder / label).mkdir(exist_ok=True)
                    (folder / each["file"]).rename(folder / label / Path(each["file"]).name)
            said, bundle = teach(bundle, folder, taught), taught
        for gear in said["gears"]:
            right, unknown = on_later_days(name, taught, gear["name"])
            what = f"{name}, {gear['name']}, {sum(said['examples'].values())} picked labels: right; unknown"
            report(what, f"{right:.1%}; {unknown:.1%}", "97.5%" * (gear["name"] == said["gear"]))
            report("  what `teach` said", gear["in_words"], "holds it, within 20 points")
        rights, holding, widths = [], 0, []
        for seed in range(DRAWS):
            said = teach(starter(name), random_labels(60, seed), taught)
            rights.append(on_later_days(name, taught, said["gear"])[0])
            low, high = said["range"] or (1, 0)
            holding, widths = holding + (low <= rights[-1] <= high), [*widths, high - low]
        figure = f"{statistics.mean(rights):.1%}; {max(rights):.1%}"
        report(f"{name}, {DRAWS} draws of 60 random labels: mean; best", figure, "below the picked")
        report("  ranges that hold it; the widest", f"{holding}; {100 * max(widths):.0f} points", "all; 20")


def starters() -> None:
    """Six labels for each class of CIFAR-10, with the rest of the pictures as the test."""
    train, test = cifar("train"), cifar("test")
    folder, count = fresh("starters"), 1000
    for label in range(10):
        write_all(folder / str(label), train[0][train[1] == label][:6])
    for name in STARTERS:
        for gear in teach(starter(name), folder, taught := WORK / "teach/taught.bundle")["gears"]:
            with Classifier(taught, gear=gear["name"]) as classifier:
                results = [classifier(picture) for picture in test[0][:count]]
            right = np.mean([int(each.label) for each in results] == test[1][:count])
            alone_ms = statistics.median(each.latency_ms for each in results)
            report(
                f"{name}, {gear['name']}, CIFAR-10 from 60 labels: right; time",
                f"{right:.1%}; {alone_ms:.1f} ms",
            )


def speed() -> None:
    """The median of three runs for the smallest, each with an empty cache."""

    def timed(examples: Path, cache: Path) -> tuple[float, float]:
        command = [
            GEARSHIFT,
            "teach",
            starter(DOCUMENTED),
            examples,
            "--cache",
            cache,
            "--out",
            fresh("out"),
        ]
        start, peak = time.monotonic(), 0.0
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:  # its own high-water mark, where rusage would give this process's
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) / 1000 for line in lines if "VmHWM" in line)])
            time.sleep(0.05)
        assert not process.returncode
        return time.monotonic() - start, peak

    for count, runs in sized({100: 3, 1000: 1}, {20: 1}).items():
        examples = random_labels(count)
        seconds, peak = statistics.median_low(timed(examples, fresh("cache")) for _ in range(runs))
        figure = f"{seconds:.1f} s, {peak:.0f} MB; {timed(examples, WORK / 'teach/cache')[0]:.1f} s"
        report(f"The command `teach` on {count:,} examples; again", figure, "5 s for 100; 500 MB")


@cache
def cifar(part: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(data(f"cifar10/{part}.npz")) as stored:
        return np.ascontiguousarray(stored["images"][..., ::-1]), stored["labels"]


def write_all(folder: Path, pictures: np.ndarray) -> None:
    folder.mkdir(parents=True)
    for at, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{at:05}.png"), picture)


@contextmanager
def watching(scenes: Iterable[np.ndarray], regions: Regions, settings: str = "") -> Iterator[Console]:
    """A console on the folder "site", whose camera shows a scene a second."""
    site, stop = WORK / "teach/site", threading.Event()
    shutil.copytree(starter(DOCUMENTED), site / "start.bundle")

    def film() -> None:
        for scene in scenes:
            cv2.imwrite(str(site / "next.jpg"), scene)
            (site / "next.jpg").replace(site / "view.jpg")
            if stop.wait(1):
                return

    threading.Thread(target=film, daemon=True).start()
    wait_for((site / "view.jpg").exists)
    with mjpeg_camera(site / "view.jpg") as camera:
        text = f"fps = 2\n{settings}\n[models.bays]\nbundle = 'start.bundle'\n"
        text += f"[cameras.'car park']\nsource = '{camera.url}'\n"
        text += "".join(f"regions.'{name}' = {box}\n" for name, box in regions.items())
        (site / "site.toml").write_text(text)
        with Console(site) as console:
            wait_for(lambda: console.labels("car park"), 300)
            yield console
    stop.set()


def car_park(regions: Regions, examples: int, settings: str) -> AbstractContextManager[Console]:
    random_labels(examples, folder=fresh("site") / "models/bays/examples")
    return watching(
        (cv2.imread(str(photo)) for photo in cycle(parking.photos(later=True))), regions, settings
    )


def silence() -> None:
    with car_park(parking.bays(), 500, "jsonl = 'answers.jsonl'") as console:
        start = time.time()
        version = console.teach("bays")["report"]["gear"]
        taught = time.time()
        console.post("use", model="bays", version=1)
        wait_for(lambda: set(console.labels("car park").values()) <= {"empty", "occupied"}, 300)
        console.post("collect", model="bays")
        ends = (("teaching", start, taught), (f"switching to {version} and picking", taught, time.time()))
    lines = map(json.loads, (WORK / "teach/site/answers.jsonl").read_text().splitlines()[:-1])
    answered = sorted({line["time"] + line["age_ms"] / 1000 for line in lines})
    for what, first, last in ends:
        gap = max(after - before for before, after in pairwise(answered) if after > first and before < last)
        report(
            f"40 bays at 2 fps: the longest silence in {last - first:.0f} s of {what}", f"{gap:.2f} s", "1 s"
        )


def page() -> None:
    """From a tap to the frame that shows its effect. The phone's processor is slowed to a quarter."""
    side = 16
    regions = {f"r{n}": [n % side * 26, n // side * 26, 24, 24] for n in range(side**2)}
    with car_park(regions, 5000, "macs = '400M'") as console:
        for name, screen in {"desktop": DESKTOP, "phone": PHONE}.items():
            with browser(f"{console.url()}#token={console.token}", screen) as tab:
                slowing = {"rate": 4 if name == "phone" else 1}
                tab.context.new_cdp_session(tab).send("Emulation.setCPUThrottlingRate", slowing)
                tab.locator(".editor .box").last.wait_for()
                drag(tab, (0.03, 0.03), (0.04, 0.03))
                steps = {
                    "choosing a region": (".region:last-child", ".drawn .box.chosen:last-child"),
                    "opening Label": ("[href='#label']", ".title .row button:nth-child(3)"),
                    "opening a class": (".title .row button:nth-child(2)", ".grid .tile"),
                    "selecting one": (".grid .tile", ".grid [aria-pressed=true]"),
                    "labelling it": (
                        ".classes button:last-of-type",
                        ".bar > :first-child > :last-child:enabled",
                    ),
                    "selecting all": (".bar button", ".grid :last-child[aria-pressed=true]"),
                    "opening Watch": ("[href='#watch']", ".camera .region .tag"),
                }
                for what, selectors in steps.items():
                    report(f"{name}: {what}", f"{tab.evaluate(TIMED_TAP, selectors):.0f} ms", "at once")


TIMED_TAP = """async ([tapped, awaited]) => {
  const frame = () => new Promise(requestAnimationFrame), start = performance.now();
  document.querySelector(tapped).click();
  while (!document.querySelector(awaited) && performance.now() < start + 30000) await frame();
  await frame();
  return document.querySelector(awaited).isConnected && performance.now() - start;
}"""


def screenshot() -> None:
    """Draws docs/console.png. The scene is drawn too, so that the picture holds nobody's photo."""
    fresh("site")
    with watching((each.picture for each in drawn_car_park.scenes(1)), drawn_car_park.BAYS) as console:
        time.sleep(30)
        for file in console.post("collect", model="bays", count=40):
            crop = cv2.imread(str(WORK / "teach/site/models/bays/examples" / file))
            console.post("label", model="bays", labels={file: "occupied" if crop.std() > 15 else "free"})
        console.teach("bays")
        console.post("use", model="bays", version=1)
        time.sleep(45)
        screen = {"viewport": {"width": 1100, "height": 700}}
        with browser(f"{console.url()}#token={console.token}", screen) as tab:
            tab.wait_for_timeout(3000)
            tab.screenshot(path=DOCS / "console.png")


if __name__ == "__main__":
    run_parts(rounds, speed, *sized((page, starters, silence, screenshot), ()))
