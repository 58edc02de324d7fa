"""`eval` of an inspector: on good parts and on each kind of fault, as MVTec AD lays them out."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ...bundle import ANOMALY, Bundle, Gear
from ...core import Box, GearshiftError, StrPath, plain, printable, track
from ...devices.backends import Backend
from ...devices.vision import Picture, cropped, read_image
from ...runtime.inference.chain import Answer, Batch
from ..dataset import Dataset
from ..ood import auroc
from ..parts import judge_of
from .summary import OodFigures, ood_figures

GOOD = {"good", "ok", "normal", "pass"}  # names for the folder of good parts, beside the inspector's own
MASKS = "ground_truth"
WORST = 8


class Part(NamedTuple):
    images: Dataset
    path: Path
    fault: str | None  # its kind

    def read(self) -> Picture:
        return self.images.read(self.path)

    @property
    def mask(self) -> Path:
        return self.images.root.parent / MASKS / self.path.parent.name / f"{self.path.stem}_mask.png"


class Judged(NamedTuple):
    part: Part
    answer: Answer
    latency_ms: float

    @property
    def score(self) -> float:
        return self.answer.ood_score or 0

    @property
    def is_right(self) -> bool:
        return self.answer.ood == (self.part.fault is not None)


class FaultFigures(TypedDict):
    name: str
    images: int
    missed: int
    miss_rate: float
    auroc: float | None


class WrongVerdict(TypedDict):
    file: str
    fault: str | None  # None for a false alarm
    score: float


class PartFigures(TypedDict):
    name: str  # of the gear
    is_used: bool  # the governor may shift to it
    accuracy: float
    auroc: float | None
    miss_rate: float | None
    false_alarm_rate: float | None
    spot_hits: float | None  # among the faults that were caught, and have a mask
    agreement: float  # of its verdicts with the first gear's
    latency_ms: float
    faults: list[FaultFigures]
    worst: list[WrongVerdict]
    ood: OodFigures | None


class PartSummary(TypedDict):
    model: str
    backend: str
    images: int
    good: int
    passed: bool
    gears: list[PartFigures]


def parts_in(folder: StrPath, faulty: StrPath | None, label: str) -> list[Part]:
    """Every folder but that of the good parts is a kind of fault. Loose pictures are of good parts."""
    images = Dataset.listed(folder, of_classes=True).readable()
    folders = images.folders()
    good = [each for each in folders if plain(each) in (*GOOD, plain(label), "")]
    if folders[1:] and (not good or "" in good):
        raise GearshiftError(
            f"Put the good parts of {images.root} in a folder '{label}', beside the faults'."
        )
    kinds = {each: None if each in good else each for each in folders}
    parts = [Part(images, path, kinds[images.folder_of(path)]) for path in images.paths]
    more = None if faulty is None else Dataset.scan(faulty)
    return parts + (
        [Part(more, path, more.folder_of(path) or ANOMALY) for path in more.paths] if more else []
    )


def judge_all(bundle: Bundle, gear: Gear, backend: Backend, parts: Sequence[Part]) -> list[Judged]:
    judge: Callable[[Picture], Batch] = judge_of(bundle, gear, backend)
    batches = ((part, judge(part.read())) for part in track(parts, f"Judging on {gear.name}"))
    return [Judged(part, batch.answers[0], batch.host_ms + batch.graphs_ms) for part, batch in batches]


def part_figures(gear: Gear, judged: Sequence[Judged], first: Sequence[Judged]) -> PartFigures:
    good = [each for each in judged if each.part.fault is None]
    faulty = [each for each in judged if each.part.fault is not None]
    of_good, of_faulty = ([(each.score, each.answer.ood) for each in side] for side in (good, faulty))
    ood = ood_figures(of_good, of_faulty, 1.0) if good and faulty else None
    masked = (each for each in faulty if each.is_right and each.part.mask.is_file())
    same = [own.answer.ood == other.answer.ood for own, other in zip(judged, first, strict=True)]
    return PartFigures(
        name=gear.name,
        is_used=not gear.misses_too_much,
        accuracy=statistics.fmean(each.is_right for each in judged),
        auroc=ood and ood["auroc"],
        miss_rate=_share([not each.is_right for each in faulty]),
        false_alarm_rate=_share([not each.is_right for each in good]),
        spot_hits=_share([*map(_touches_its_mask, masked)]),
        agreement=statistics.fmean(same),
        latency_ms=round(statistics.median(each.latency_ms for each in judged), 3),
        faults=[_of_fault(name, faulty, good) for name in sorted({each.part.fault or "" for each in faulty})],
        worst=[
            WrongVerdict(
                file=printable(str(each.part.path)), fault=each.part.fault, score=round(each.score, 4)
            )
            for each in worst_of(judged)
        ],
        ood=ood,
    )


def worst_of(judged: Sequence[Judged]) -> list[Judged]:
    """The misses, and then the false alarms, that lie furthest from the threshold."""
    wrong = sorted((each for each in judged if not each.is_right), key=lambda each: -abs(each.score - 1))
    return [
        each
        for is_miss in (True, False)
        for each in [e for e in wrong if bool(e.part.fault) == is_miss][:WORST]
    ]


def _of_fault(name: str, faulty: Sequence[Judged], good: Sequence[Judged]) -> FaultFigures:
    own = [each for each in faulty if each.part.fault == name]
    missed = sum(not each.is_right for each in own)
    area = auroc(*(np.array([each.score for each in side]) for side in (good, own))) if good else None
    return FaultFigures(name=name, images=len(own), missed=missed, miss_rate=missed / len(own), auroc=area)


def _touches_its_mask(judged: Judged) -> bool:
    mask = read_image(judged.part.mask)
    spot = Box(*judged.answer.spot or ()).in_pixels(mask.shape, judged.part.read().shape)
    return bool(cropped(mask, spot).any())


def _share(hits: Sequence[bool]) -> float | None:
    return statistics.fmean(hits) if hits else None
