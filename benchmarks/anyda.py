"""AnyDA on Office-31 and on the car park, beside its rivals. Takes hours on two cores, and resumes.

Name parts to run only those: anyda, reverse, untaught, dark-days, frozen, source-only, cut-down, lopsided
and latency.
"""

import logging
import random
import shutil
import time
from pathlib import Path

import parking
import torch
from common import MIDDLE, WORK, data, report, run_parts, sized

from gearshift.calibration import evaluate
from gearshift.calibration.dataset import Dataset
from gearshift.devices.vision import find_images
from gearshift.training import train
from gearshift.training.anyda.elastic import ElasticResNet, Grid
from gearshift.training.anyda.ladder import Ladder
from gearshift.training.anyda.recipe import Recipe
from gearshift.training.cluster import Cluster
from gearshift.training.net_file import Net, load_net, save_net

AMAZON, WEBCAM = data("office31/amazon"), data("office31/webcam")
SOURCE_STEPS = 240  # as many source images as the default run sees
SHORT_STEPS = 150
DAYS = 5  # of the car park's 23, at each end
ENDS = sized((224, 128), (32,))
TINY_GRID = {"widths": [1], "depths": [1], "resolutions": ENDS}
TINY_RUN = TINY_GRID | {"steps": 2, "teacher": "none"}


def trained(name: str, source: Path = AMAZON, **options: object) -> Path:
    net = WORK / f"{name}.safetensors"
    if not net.exists():
        start, cpu = time.perf_counter(), time.process_time()
        train(source, net, **options | ({} if "frozen" in options else sized({}, TINY_RUN)))
        minutes = f"{(time.perf_counter() - start) / 60:.0f}, {(time.process_time() - cpu) / 60:.0f}"
        report(f"{name}: minutes of training, and of CPU time", minutes)
    return net


def exported(net: Path, **options: object) -> Path:
    from gearshift.export import export

    if not (bundle := net.with_suffix(".bundle")).exists():
        export(net, bundle, **options)
    return bundle


def show(net: Path, gears: list[str], images: Path = WEBCAM, target: str = "", **options: object) -> None:
    bundle = exported(net, **options)
    for gear in gears:
        [row] = evaluate(bundle, images, gear=f"{gear}-fp32")["gears"]
        report(
            f"{net.stem}, {gear}: accuracy and mean recall",
            f"{row['accuracy']:.1%}, {row['mean_recall']:.1%}",
            target,
        )


CORNERS = sized(
    ["w1.0-d1.0-r224", "w1.0-d0.5-r224", "w0.75-d1.0-r224", "w0.75-d0.5-r128"],
    ["w1.0-d1.0-r32"],
)


def anyda() -> None:
    show(trained("anyda", target=WEBCAM), CORNERS, WEBCAM, "91; the smallest within 2", resolutions=ENDS)


def reverse() -> None:
    ends = [CORNERS[0], CORNERS[-1]]
    show(
        trained("reverse", WEBCAM, target=AMAZON), ends, AMAZON, "72; the smallest within 4", resolutions=ENDS
    )


def untaught() -> None:
    show(trained("untaught", target=WEBCAM, teacher="none"), CORNERS, resolutions=ENDS)


def dark_days() -> None:
    """Labels from the car park's sunniest days. Frames of the darkest are the target, others the test."""
    days = parking.days_by_brightness()
    dark, sunny = ([path for day in chosen for path in day] for chosen in (days[:DAYS], days[-DAYS:]))
    source, target, test = (
        parking.crops(f"parking-{name}", frames[::step])
        for name, frames, step in (("sunny", sunny, 6), ("dark", dark, 8), ("dark-test", dark[4:], 8))
    )
    options = {"resolutions": [96, 64], "steps": SHORT_STEPS}
    alone, adapted = (
        {row["name"]: 100 * row["accuracy"] for row in evaluate(exported(net, fp16=False), test)["gears"]}
        for net in (trained("sunny", source, **options), trained("dark", source, target=target, **options))
    )
    for gear, accuracy in sorted(alone.items()):
        report(
            f"Dark days, {gear}: without --target, and with",
            f"{accuracy:.1f}, {adapted[gear]:.1f}",
            "no worse",
        )


def frozen_heads() -> Path:
    return trained("frozen", frozen=True, resolutions=[224, MIDDLE], depths=[1])


def frozen() -> None:
    show(frozen_heads(), ["r224"])


def source_only() -> None:
    show(trained("source-only", steps=SOURCE_STEPS), CORNERS, resolutions=ENDS)


def cut_down() -> None:
    """Adapt the full network alone, then cut it, giving each cut its own statistics on the target."""
    full = load_net(
        trained(
            "full-size", target=WEBCAM, widths=[1], depths=[1], resolutions=[224], steps=100, teacher="none"
        )
    )
    cut = ElasticResNet(
        full.module.standalone(full.module.subnets[0]), sized(Recipe().grid, Grid(**TINY_GRID))
    )
    ladder = Ladder(
        full.card, Dataset.scan(AMAZON), None, Recipe(), 0, Cluster(torch.device("cpu")), flip=False
    )
    ladder.recompute_statistics(cut, random.Random(0).sample(find_images(WEBCAM), sized(256, 16)))
    save_net(Net(cut, full.architecture, full.card), net := WORK / "cut-down.safetensors")
    show(net, CORNERS, resolutions=ENDS)


def lopsided() -> None:
    """Target: no worse than source-only when one class is 70% of the target's files."""
    folder, draw = WORK / "lopsided", random.Random(0)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    common = find_images(WEBCAM / "monitor")
    rest = [path for path in find_images(WEBCAM) if path not in common]
    for number, path in enumerate(draw.choices(common, k=700) + draw.sample(rest, 300)):
        (folder / f"{number}.jpg").symlink_to(path)
    show(
        trained("lopsided", target=folder, steps=SHORT_STEPS, teacher="none"),
        [CORNERS[0], CORNERS[-1]],
        resolutions=ENDS,
    )


def latency() -> None:
    from gearshift.runtime import build

    times = build(exported(trained("anyda", target=WEBCAM), resolutions=ENDS))
    largest, smallest = times[f"{CORNERS[0]}-fp32"], times[f"{CORNERS[-1]}-fp32"]
    report(
        f"Smallest gear ({smallest:.1f} ms) against largest ({largest:.1f} ms)",
        f"{largest / smallest:.1f}x",
        "5x",
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gearshift").setLevel(logging.INFO)
    run_parts(
        anyda, cut_down, latency, *sized((reverse, untaught, dark_days, frozen, source_only, lopsided), ())
    )
