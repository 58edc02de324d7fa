"""AnyDA on Office-31, amazon to webcam, beside its rivals. Takes over an hour on two cores, and resumes.

Name parts to run only those: anyda, frozen, source-only, cut-down, lopsided, latency.
"""

import logging
import random
import shutil
import time
from pathlib import Path

import torch
from common import MIDDLE, WORK, data, report, run_parts, sized

from gearshift.calibration.dataset import Dataset
from gearshift.devices.pixels import find_images
from gearshift.training import train
from gearshift.training.anyda.elastic import ElasticResNet, Grid
from gearshift.training.anyda.ladder import Ladder
from gearshift.training.anyda.recipe import Recipe
from gearshift.training.cluster import Cluster
from gearshift.training.net_file import Net, load_net, save_net

AMAZON, WEBCAM = data("office31/amazon"), data("office31/webcam")
SOURCE_STEPS = 240  # as many source images as the default run sees
SHORT_STEPS = 150
ENDS = sized((224, 128), (32,))
TINY_GRID = {"widths": [1], "depths": [1], "resolutions": ENDS}


def trained(name: str, **options: object) -> Path:
    net = WORK / f"{name}.safetensors"
    if not net.exists():
        start, cpu = time.perf_counter(), time.process_time()
        train(AMAZON, net, **options | ({} if "frozen" in options else sized({}, TINY_GRID | {"steps": 2})))
        minutes = f"{(time.perf_counter() - start) / 60:.0f}, {(time.process_time() - cpu) / 60:.0f}"
        report(f"{name}: minutes of training, and of CPU time", minutes)
    return net


def exported(net: Path, **options: object) -> Path:
    from gearshift.export import export

    if not (bundle := net.with_suffix(".bundle")).exists():
        export(net, bundle, **options)
    return bundle


def show(net: Path, gears: list[str], **options: object) -> None:
    from gearshift.calibration import evaluate

    bundle = exported(net, **options)
    for gear in gears:
        [row] = evaluate(bundle, WEBCAM, gear=f"{gear}-fp32")["gears"]
        report(
            f"{net.stem}, {gear}: accuracy and mean recall",
            f"{row['accuracy']:.1%}, {row['mean_recall']:.1%}",
        )


CORNERS = sized(
    ["w1.0-d1.0-r224", "w1.0-d0.5-r224", "w0.75-d1.0-r224", "w0.75-d0.5-r128"],
    ["w1.0-d1.0-r32"],
)


def anyda() -> None:
    """Targets: 85% for the largest gear, and the smallest within 6 points of it."""
    show(trained("anyda", target=WEBCAM), CORNERS)


def frozen_heads() -> Path:
    return trained("frozen", frozen=True, resolutions=[224, MIDDLE])


def frozen() -> None:
    show(frozen_heads(), ["r224"])


def source_only() -> None:
    show(trained("source-only", steps=SOURCE_STEPS), CORNERS, resolutions=ENDS)


def cut_down() -> None:
    """Adapt the full network alone, then cut it, giving each cut its own statistics on the target."""
    full = load_net(trained("full-size", target=WEBCAM, widths=[1], depths=[1], resolutions=[224], steps=100))
    cut = ElasticResNet(
        full.module.standalone(full.module.subnets[0]), sized(Recipe().grid, Grid(**TINY_GRID))
    )
    ladder = Ladder(full.card, Dataset.scan(AMAZON), None, Recipe(), 0, Cluster(torch.device("cpu")))
    ladder.recompute_statistics(cut, random.Random(0).sample(find_images(WEBCAM), sized(256, 16)))
    save_net(Net(cut, full.architecture, full.card), net := WORK / "cut-down.safetensors")
    show(net, CORNERS, resolutions=ENDS)


def lopsided() -> None:
    """Target: no worse than source-only when one class is 70% of the target's files."""
    folder, draw = WORK / "lopsided", random.Random(0)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    common = find_images(WEBCAM / sized("monitor", "bike"))
    rest = [path for path in find_images(WEBCAM) if path not in common]
    for number, path in enumerate(draw.choices(common, k=sized(700, 28)) + draw.sample(rest, sized(300, 12))):
        (folder / f"{number}.jpg").symlink_to(path)
    show(trained("lopsided", target=folder, steps=SHORT_STEPS), [CORNERS[0], CORNERS[-1]], resolutions=ENDS)


def latency() -> None:
    from gearshift.runtime import build

    times = build(exported(trained("anyda", target=WEBCAM)))
    largest, smallest = times[f"{CORNERS[0]}-fp32"], times[f"{CORNERS[-1]}-fp32"]
    report(
        f"Smallest gear ({smallest:.1f} ms) against largest ({largest:.1f} ms)",
        f"{largest / smallest:.1f}x",
        "5x",
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gearshift").setLevel(logging.INFO)
    run_parts(anyda, frozen, source_only, cut_down, lopsided, latency)
