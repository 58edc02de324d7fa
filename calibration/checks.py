"""`calibrate`'s images: which set the INT8 ranges, which check the gears, and what they fit for each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..bundle import Manifest, Recall
from ..core import GearshiftError, log
from .dataset import Dataset, fingerprint
from .recall import fewest_images, threshold
from .temperature import fit_temperature

MIN_IMAGES = 10
RANGE_IMAGES = 128  # at most, and never more than a quarter of the folder
GATE_IMAGES = 2000  # at most


class Checks:
    """Its methods take a gear's probabilities for each of `images`."""

    def __init__(self, found: Dataset, manifest: Manifest, recall: Recall | None) -> None:
        self._names = manifest.labels
        self.recall = recall
        if not (manifest.multi_label or manifest.is_one_class):
            found = found.labelled_if_possible(manifest.labels, manifest.class_ids)
        if len(found) < MIN_IMAGES:
            raise GearshiftError(
                f"{found.root} has {len(found)} usable images. Calibration needs at least {MIN_IMAGES}, "
                "and a few hundred for a reliable check."
            )
        rest, self.for_ranges = found.split_off(found.sample(min(RANGE_IMAGES, len(found) // 4)).paths)
        for_gate = set(rest.sample(GATE_IMAGES).paths)
        self.images = replace(found, paths=sorted({*for_gate, *self._watched(found).paths}))
        self.in_gate = np.array([path in for_gate for path in self.images.paths])
        self._labels = np.array(self.images.truth())
        self.truth = self._labels[self.in_gate] if found.classes else None
        learnt = {*manifest.trained_on}
        self.are_fresh = not learnt or learnt.isdisjoint(map(fingerprint, found.paths))
        if recall and not self.are_fresh:
            raise GearshiftError(
                f"The model was trained on images in {found.root}, so a threshold from them would find less "
                "than --recall asks. Give other images, or --recall off."
            )
        if not self.are_fresh:
            log.info("The model was trained on images in %s, so its scores stay as they are.", found.root)

    def temperature(self, probs: np.ndarray, earlier: float | None) -> float | None:
        """The earlier one stays with a folder of one class, which cannot show that a gear is too sure."""
        if self.truth is None or not self.are_fresh or len(set(self.truth)) < 2:
            return earlier
        return fit_temperature(probs[self.in_gate], self.truth)

    def threshold(self, what: str, framed: Sequence[np.ndarray]) -> float | None:
        """The threshold reaches the recall for each way in which the images are `framed`."""
        if not (recall := self.recall):
            return None
        is_watched = self._labels == recall.index
        found = min(threshold(probs[is_watched, recall.index], recall.share) for probs in framed)
        scores = framed[0][:, recall.index]
        others = scores[~is_watched]
        log.info(
            "%s says '%s' from a score of %.3g: it finds %.1f%% of %d, with %.1f%% false alarms on %d others",
            *(what, self._names[recall.index], found),
            *(100 * np.mean(scores[is_watched] >= found), is_watched.sum()),
            *(100 * np.mean(others >= found), len(others)),
        )
        return found

    def _watched(self, found: Dataset) -> Dataset:
        """The images of the class that has an operating point."""
        if not (recall := self.recall):
            return replace(found, paths=[])
        watched = replace(found, paths=[path for path in found.paths if found.label_of(path) == recall.index])
        label = self._names[recall.index]
        needed = fewest_images(recall.share)
        if len(watched) < needed:
            raise GearshiftError(
                f"To be sure of finding {100 * recall.share:g}% of '{label}' takes at least {needed:,} "
                f"images of it, and {found.root} has {len(watched):,} in a folder of that name. "
                "Add images, or give a lower --recall, or --recall off."
            )
        if len(found) - len(watched) < MIN_IMAGES:
            raise GearshiftError(
                f"--recall needs {MIN_IMAGES} or more images that are not '{label}', to count false alarms."
            )
        return watched.sample(max(GATE_IMAGES, 2 * needed))
