"""Which model finds a camera's objects, and whether another classifies them."""

from collections.abc import Container
from dataclasses import replace
from itertools import count

from ..bundle import Bundle
from ..core import GearshiftError, log, plain
from ..devices.camera_config import JUDGE, CameraConfig
from ..devices.tracking import MOTION, Tracking

LISTED = 12

Bundles = dict[str | None, Bundle]  # by model


def with_detector(
    config: CameraConfig, bundles: Bundles, untaught: Container[str | None] = ()
) -> CameraConfig:
    """With its `tracking` settled. A detector that was given by its path joins the `bundles`."""
    own = bundles.get(config.model)
    tracking = config.tracking or Tracking()
    if config.tracking and config.model and not (own or config.model in untaught):
        raise GearshiftError(f"A camera picks the model '{config.model}', which the config does not name.")
    if own and own.manifest.is_detector:
        if tracking.detector is not None:
            raise GearshiftError(f"{own.name} is a detector itself. Drop --detect, or run a classifier.")
        tracking = replace(tracking, detector=config.model)
    elif tracking.detector is not None:
        is_taught = own and not (own.manifest.is_untaught or config.model in untaught)
        tracking = replace(
            tracking, detector=_model_of(tracking.detector, bundles), classifies=bool(is_taught)
        )
    elif any(tracking.shapes):
        raise GearshiftError("Lines and zones count objects. Add --detect motion, or --detect a detector.")
    else:
        if config.tracking:
            log.warning("--detect-labels, --detect-score and --detect-fps do nothing without a detector.")
        return replace(config, tracking=None)
    if config.regions:
        raise GearshiftError(
            "A camera has regions or a detector, not both. Use a --zone, or two cameras with one source."
        )
    if own and own.manifest.inspector and (any(tracking.shapes) or config.judge != JUDGE[0]):
        raise GearshiftError("An inspector counts each track by itself. Drop --line, --zone and --judge.")
    known = [MOTION] if tracking.detector == MOTION else bundles[tracking.detector].manifest.labels
    labels = (label for given in tracking.labels for label in _spelt(given, known))
    return replace(config, tracking=replace(tracking, labels=tuple(dict.fromkeys(labels))))


def _model_of(detector: str, bundles: Bundles) -> str:
    if detector == MOTION:
        return MOTION
    name = detector if detector in bundles else None
    name = name or next((name for name, each in bundles.items() if name and each.name == detector), None)
    bundle = bundles[name] if name else Bundle(detector)
    if not bundle.manifest.is_detector:
        raise GearshiftError(f"--detect takes motion or a detector, and {bundle.name} is a classifier.")
    names = (bundle.short_name + f" ({number})" * (number > 1) for number in count(1))
    name = name or next(each for each in names if each not in (*bundles, MOTION))
    bundles[name] = bundle
    return name


def _spelt(given: str, known: list[str]) -> list[str]:
    """One label, or several with commas between them."""
    if alike := [label for label in known if plain(label) == plain(given)]:
        return alike
    parts = [part for part in given.split(",") if part.strip()]
    if parts and parts != [given]:
        return [label for part in parts for label in _spelt(part, known)]
    more = ", and more, which `inspect --json` lists" * (len(known) > LISTED)
    raise GearshiftError(
        f"The detector has no label '{given.strip()}'. It has {', '.join(known[:LISTED])}{more}."
    )
