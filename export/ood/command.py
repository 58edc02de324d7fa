"""`fit-ood`: add an OOD scorer of unknown frames to a bundle, with a threshold for each gear."""

from typing import Any

from msgspec.structs import asdict, replace

from ...bundle import Bundle
from ...calibration.cross_validation import hold_back
from ...calibration.dataset import Dataset
from ...calibration.ood import FEWEST_WITHOUT_COLOUR, STAND_INS, check_false_alarms, fewest_for_threshold
from ...core import GearshiftError, StrPath, log, needs_extra
from ...devices.vision import lacks_colour
from ..writer import write_bundle

METHODS = ("auto", "pds", "birdm", "knn")
MOST_IMAGES = 6000
MOST_EXAMPLES = 5 * STAND_INS
FEWEST_IMAGES = 20
STEADY_FROM = 5  # false alarms expected among the held-back images


def fit_ood(
    bundle: StrPath,
    images: StrPath,
    *,
    method: str = "auto",
    false_alarms: float = 0.05,
    ood: StrPath | None = None,
    auxiliary: StrPath | None = None,
    backbone: str | None = None,
) -> dict[str, Any]:
    """Fit an OOD scorer on `images` of known things, replacing any earlier one.

    Thresholds flag the share `false_alarms` of fresh known images. `ood` holds examples of unknowns, which
    then guide the choice of method and settings. `auxiliary` and `backbone` belong to BiRDM.
    Returns the `method`, the `comparison` that chose it, and each gear's `thresholds`.
    """
    if method not in METHODS:
        raise GearshiftError(f"There is no method '{method}'. Choose {', '.join(METHODS)}.")
    check_false_alarms(false_alarms)
    if method != "birdm" and (auxiliary or backbone):
        raise GearshiftError("--auxiliary and --backbone belong to BiRDM. Add --method birdm.")
    # A mistyped path is refused before the writer could make a folder of it.
    Bundle(bundle).check_is_classifier("fit-ood")
    with needs_extra("export"):
        from .fit import Fit

    with write_bundle(bundle) as writer:
        opened = Bundle(bundle)
        opened.verify()
        dataset = Dataset.scan(images).without_flagged_snapshots().sample(MOST_IMAGES)
        known, held = _split(dataset, false_alarms)
        examples = None if ood is None else Dataset.scan(ood).sample(MOST_EXAMPLES)
        fit = Fit(writer, opened, known, held, examples, false_alarms)
        if method == "birdm":
            others = None if auxiliary is None else Dataset.scan(auxiliary).sample(MOST_IMAGES // 3)
            scorer = fit.birdm(backbone, others)
        else:
            scorer = fit.on_features(method)
        if sum(map(lacks_colour, known.sample(MOST_EXAMPLES).pictures())) < FEWEST_WITHOUT_COLOUR:
            scorer = replace(scorer, colour_only=[*range(len(opened.manifest.labels))])
        graphs = [graph for graph in opened.manifest.graphs if graph.role != "detector"] + fit.graphs
        gears = [fit.gears[gear.name] for gear in opened.manifest.gears]
        writer.commit(**asdict(opened.manifest) | {"gears": gears, "graphs": graphs, "ood_scorer": scorer})
    return {
        "method": scorer.method,
        "unknowns": "stand-ins" if examples is None else "examples",
        "comparison": fit.comparison,
        "held_back": len(held),
        "thresholds": {gear.name: gear.thresholds for gear in gears},
    }


def _split(images: Dataset, false_alarms: float) -> tuple[Dataset, Dataset]:
    """A quarter is kept for the thresholds or, where that is too few, a third or a half."""
    needed = fewest_for_threshold(false_alarms)
    fewest = max(2 * needed, FEWEST_IMAGES)
    rough = "Only %d images set the thresholds, so the false-alarm rate is rough. Give %d or more."
    for one_in in (4, 3, 2):
        known, held = hold_back(images, one_in)
        if len(held) >= needed - 1 and len(images) >= fewest:
            if len(held) < STEADY_FROM * needed:
                log.warning(rough, len(held), 4 * STEADY_FROM * needed)
            return known, held
    raise GearshiftError(
        f"{images.root} has {len(images)} usable images, and --false-alarms {false_alarms:g} needs at least "
        f"{fewest}. Add images, or allow more false alarms."
    )
