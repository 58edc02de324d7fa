"""An operating point: the score from which a class is the answer, so that few of its images are missed."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from ..bundle import Manifest, Recall
from ..core import GearshiftError
from .dataset import ClassNames

RISK = 0.05  # that a threshold from this many images misses more than was asked
ROUNDING = 1e-4  # engines differ a little, and the image that sets the threshold must still pass it
HIGHEST = 0.9999
OFF = "off"


def recall_of(asked: str | Mapping[str, float], manifest: Manifest) -> Recall | None:
    """From `LABEL=0.99`, `{LABEL: 0.99}` or `off`."""
    if asked == OFF:
        return None
    if manifest.multi_label:
        raise GearshiftError(
            "--recall chooses between classes. For a multi-label model, use `run --min-score`."
        )
    try:
        [(label, rate)] = asked.items() if isinstance(asked, Mapping) else [asked.rsplit("=", 1)]
        share = float(rate)
    except (ValueError, TypeError, AttributeError):
        raise GearshiftError(
            f"--recall takes one label and the share of it to find, such as defect=0.99, not {asked!r}."
        ) from None
    checked_share(share)
    indices = ClassNames(manifest.labels, manifest.class_ids).matching(str(label))
    if len(indices) != 1:
        raise GearshiftError(
            f"--recall names '{label}', which is {'several classes' if indices else 'no class'}. "
            "`inspect --json` lists the model's labels."
        )
    return Recall(min(indices), share)


def checked_share(share: float) -> float:
    if not 0.5 <= share <= HIGHEST:
        raise GearshiftError(f"--recall is a share from 0.5 to {HIGHEST}, not {share:g}. Write 0.99 for 99%.")
    return share


def fewest_images(share: float) -> int:
    return math.ceil(math.log(RISK) / math.log(share))


def threshold(scores: np.ndarray, share: float) -> float:
    """From a class's own images: the highest score that, with 95% confidence, `share` of fresh ones reach.

    The k-th lowest is too high only if fewer than k of them fell among the class's lowest 1 - `share`.
    """
    count = len(scores)
    chances = (
        math.exp(
            math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
            + k * math.log(1 - share) + (count - k) * math.log(share)
        )
        for k in range(count)
    )  # fmt: skip
    passed_over = sum(risk <= RISK for risk in accumulate(chances)) - 1
    return float(np.sort(np.nan_to_num(scores))[max(passed_over, 0)]) * (1 - ROUNDING)
