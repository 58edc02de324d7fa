"""Detectors of unknown frames on ResNet-18. About half an hour on two cores.

Name parts to run only those: on-features, false-alarms, birdm, soup, cost.
"""

import functools
import random
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from common import WORK, data, in_turns, report, resnet18_bundle, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.corruptions import spoilt
from gearshift.calibration.cross_validation import hold_back
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.heads import fit_head
from gearshift.calibration.ood import auroc, stand_ins, threshold
from gearshift.calibration.scores import run_on
from gearshift.devices.vision import find_images, read_image, resize
from gearshift.export import fit_ood
from gearshift.export.ood.candidates import Candidate, Features, candidates_for, compare, scores_of, winner
from gearshift.export.ood.fit import SPOILT_COPIES
from gearshift.runtime import Classifier
from gearshift.training import sed
from gearshift.training.birdm.fit import fit_birdm
from gearshift.training.head import layer_of
from gearshift.training.pretrained import BACKBONE

GEAR = "r224-fp32"
AMAZON, CALTECH = "office31/amazon", "caltech101_imagenet"
FAR = ("ood_flowers", "ood_dtd")
SETS = (AMAZON, CALTECH, *FAR, "ood_caltech101", "office31/webcam")
Scorer = Callable[[Sequence[Path]], np.ndarray]


@functools.cache
def paths(name: str) -> list[Path]:
    return find_images(data(name))


def on_gear(pictures: object, gear: str = GEAR) -> np.ndarray:
    bundle = Bundle(resnet18_bundle())
    graph = bundle.graph_file(gear, "cpu").path
    return run_on(graph, pictures, bundle.gear(gear).size, bundle.manifest.framing, "features")


@functools.cache
def _of_set(name: str, gear: str) -> dict[Path, np.ndarray]:
    file = WORK / f"features-{name.replace('/', '-')}-{gear}.npy"
    if not file.exists():
        np.save(file, on_gear(map(read_image, paths(name)), gear))
    return dict(zip(paths(name), np.load(file), strict=True))


def features(files: Sequence[Path], gear: str = GEAR) -> Features:
    rows = _of_set(next(name for name in SETS if files[0] in paths(name)), gear)
    labels = np.array([file.parent.name for file in files])
    return Features(np.stack([rows[file] for file in files]), labels, np.zeros(len(files), bool))


def with_spoilt(images: Dataset, gear: str = GEAR) -> tuple[Features, list[Path]]:
    """Followed by spoilt copies, as in `fit_ood`; and each row's file."""
    copies = images.sample(SPOILT_COPIES)
    more = features(copies.paths, gear)._replace(
        rows=on_gear(spoilt(copies.pictures()), gear), is_spoilt=np.ones(len(copies), bool)
    )
    joined = map(np.concatenate, zip(features(images.paths, gear), more, strict=True))
    return Features(*joined), images.paths + copies.paths


def trial(known: Dataset, gear: str = GEAR) -> tuple[Features, Candidate, Candidate]:
    """The steps of `fit_ood`, on cached features: what `auto` and `pds` choose."""
    (rows, files), other = with_spoilt(known, gear), hold_back(known, 4)[1]
    apart = np.array([file in other.paths for file in files])
    candidates = candidates_for("auto", True)[:: sized(1, 3)]
    aurocs = compare(
        candidates, rows.where(~apart), rows.where(apart), on_gear(stand_ins(other), gear), False
    )
    return rows, winner(aurocs), winner({each: value for each, value in aurocs.items() if each.heads})


def split(name: str, seed: int = 1, classes: int | None = None) -> tuple[Dataset, list[Path]]:
    """Images for `fit-ood`, at most 1,500, and fresh ones."""
    kept = sorted({file.parent for file in paths(name)})[:classes]
    files = [file for file in paths(name) if file.parent in kept]
    random.Random(seed).shuffle(files)
    count = min(1500, 2 * len(files) // 3)
    return Dataset(data(name), sorted(files[:count])), files[count:]


def tasks() -> dict[str, tuple[Dataset, list[Path], dict[str, list[Path]]]]:
    far = {name: paths(name) for name in FAR}
    first_20 = split(AMAZON, classes=sized(20, 3))
    last_11 = sorted(set(paths(AMAZON)) - {*first_20[0].paths, *first_20[1]})
    return {
        "amazon": (*split(AMAZON), far),
        "caltech": (*split(CALTECH), far | {"ood_caltech101": paths("ood_caltech101")}),
        "amazon's first 20": (*first_20, {"the last 11": last_11}),
    }


def show(task: str, method: str, score: Scorer, fresh: list[Path], unknown: dict[str, list[Path]]) -> None:
    usual = score(fresh)
    figures = " ".join(f"{100 * auroc(usual, score(files)):.1f}" for files in unknown.values())
    report(f"{task} against {', '.join(unknown)}: {method}", figures)


def on_features() -> None:
    for task, (images, fresh, unknown) in tasks().items():
        rows, auto, pds = trial(hold_back(images, 4)[0])
        chosen = {
            f"auto ({auto.method} {auto.settings})": auto,
            "knn": Candidate(),
            f"pds ({pds.heads})": pds,
        }
        for weight in (0, 0.5):
            chosen[f"pds, lambda {weight}"] = Candidate(sed.Settings(pds.heads.hidden, weight))
        for name, candidate in chosen.items():
            graph = candidate.fit(rows)
            show(
                task,
                name,
                lambda files, graph=graph: scores_of(graph, features(files).rows)[0],
                fresh,
                unknown,
            )

        rows = rows.clean()
        classes, labels = np.unique(rows.labels, return_inverse=True)
        head = layer_of(fit_head(rows.rows, labels, len(classes))).requires_grad_(False)
        for name, sureness in (
            ("top probability", lambda x: x.softmax(1).amax(1)),
            ("energy", lambda x: x.logsumexp(1)),
        ):

            def score(
                files: Sequence[Path], sureness: Callable = sureness, head: Callable = head
            ) -> np.ndarray:
                return -sureness(head(torch.from_numpy(features(files).rows))).numpy()

            show(task, f"{name} of a fitted head", score, fresh, unknown)


def false_alarms() -> None:
    def rate(
        name: str, gear: str, candidate: Candidate, seed: int, others: list[Path] | None = None
    ) -> float:
        images, fresh = split(name, seed)
        known, held = hold_back(images, 4)
        graph = candidate.fit(features(known.paths, gear.replace("int8", "fp32")))
        usual, scores = scores_of(
            graph, features(held.paths, gear).rows, features(others or fresh, gear).rows
        )
        return float((scores > threshold(usual, 0.05)).mean())

    gears = [gear.name for gear in Bundle(resnet18_bundle()).manifest.gears]
    for name, names in ((CALTECH, gears), (AMAZON, [GEAR, "r96-fp32", "r96-int8"])):
        for candidate in (Candidate(), Candidate(sed.Settings(128))):
            rates = [
                np.mean([rate(name, gear, candidate, seed) for seed in range(sized(5, 1))]) for gear in names
            ]
            figure = f"{min(rates):.1%} to {max(rates):.1%}"
            report(
                f"False alarms of {candidate.method} on {name}, {len(names)} gears, five splits",
                figure,
                "2 to 8%",
            )
    report(
        "Fitted on amazon, flagged on webcam: knn",
        f"{rate(AMAZON, GEAR, Candidate(), 0, paths('office31/webcam')):.1%}",
    )


def birdm_scorer(images: Dataset, modulation: bool = True) -> tuple[Scorer, np.ndarray]:
    """As `fit_ood` fits it, and its scores on the held-back images."""
    rest, held = hold_back(images, 4)
    known, other = hold_back(rest, 8)
    scorer, card, _ = fit_birdm(BACKBONE, known, other, stand_ins(other), None, modulation)

    @torch.no_grad()
    def score(files: Sequence[Path]) -> np.ndarray:
        pictures = np.stack([resize(read_image(file), card.size, card.framing) for file in files])
        return torch.cat(
            [scorer(batch) for batch in torch.from_numpy(card.normalise(pictures)).split(32)]
        ).numpy()

    return score, score(held.paths)


def birdm() -> None:
    for task, (images, fresh, unknown) in tasks().items():
        for modulation in (True, False)[: 1 + (FAR[0] in unknown)]:
            score, held = birdm_scorer(images, modulation)
            show(task, "birdm" + " without modulation" * (not modulation), score, fresh[:400], unknown)
            if modulation:
                report(
                    f"{task}: birdm's false alarms, one split",
                    f"{(score(fresh[:400]) > threshold(held, 0.05)).mean():.1%}",
                )


def soup() -> None:
    source, target = features(paths(AMAZON)), features(paths("office31/webcam"))
    classes, labels = np.unique(source.labels, return_inverse=True)
    fits = {"the default head": fit_head, "--soup": sed.soup} | {
        f"a soup at lambda {weight}": functools.partial(sed.soup, settings=sed.Settings(0, weight, 1, 0.1))
        for weight in (0, 0.5)
    }
    for name, fit in fits.items():
        head = fit(source.rows, labels, len(classes))
        answers = classes[head.logits(target.rows).argmax(1)]
        report(f"Amazon to webcam, {name}", f"{(answers == target.labels).mean():.1%}")


def cost() -> None:
    """The real command on 1,500 images, then what its detector adds to a frame."""
    images, folder = split(AMAZON)[0], WORK / "amazon-1500"
    shutil.rmtree(folder, ignore_errors=True)
    for file in images.paths:
        (link := folder / file.relative_to(images.root)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    frame = resize(read_image(images.paths[0]), (224, 224), Bundle(resnet18_bundle()).manifest.framing)
    for method in ("knn", "pds", "birdm"):
        bundle = WORK / f"{method}.bundle"
        if not (bundle / "timed").exists():
            shutil.rmtree(bundle, ignore_errors=True)
            start = time.perf_counter()
            fit_ood(
                shutil.copytree(resnet18_bundle(), bundle),
                folder,
                method=method,
                false_alarms=0.05,
            )
            (bundle / "timed").write_text(f"{(time.perf_counter() - start) / 60:.1f} minutes")
        report(f"fit-ood --method {method}, 1,500 images, 8 gears", (bundle / "timed").read_text())
        report(
            f"What {method} adds to r224-int8",
            f"{added_share(bundle, frame):.1%}",
            "5%" * (method != "birdm"),
        )


def added_share(bundle: Path, frame: np.ndarray) -> float:
    plain, guarded = (
        Classifier(each, gear="r224-int8", backend="cpu") for each in (resnet18_bundle(), bundle)
    )
    ms = in_turns({"plain": lambda: plain(frame), "guarded": lambda: guarded(frame)}, turns=40, runs=5)
    return ms["guarded"] / ms["plain"] - 1


if __name__ == "__main__":
    run_parts(on_features, false_alarms, *sized([birdm, soup, cost], []))
