"""Labelled images settle how a model wants its pixels, and show when its labels are out of order."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import linear_sum_assignment

from ...calibration.card import Card
from ...calibration.dataset import Dataset
from ...core import GearshiftError, log, track
from ...devices.vision import resize, shrunk
from ..graphs.gear import class_probabilities
from ..pooling import Pooling
from .cards import as_flags, unknown_pixels
from .conventions import FRAMINGS, RANGES
from .variant import DOUBTS, Doubt, Variant

IMAGES = 200
MISREAD_BELOW = 0.5  # then even what the file says is tried
TIE = 0.02  # merits this close are a tie, which the commoner convention takes
HARMLESS = 0.05  # the share of right answers that the images may leave in doubt
LABELS_SHOWN = 40


class Outcome(NamedTuple):
    card: Card
    answers: np.ndarray
    right: np.ndarray
    merit: float  # accuracy alone is too coarse to tell two near conventions apart


def settled(
    variants: list[Variant], card: Card, images: Dataset | None, pooling: Pooling | None, given: set[Doubt]
) -> tuple[list[Variant], Card]:
    """Labelled `images` choose the first model's preprocessing. Its pixel range is never just guessed."""
    first = variants[0]
    doubts = set[Doubt](first.doubts or ()) - given
    if images and len({*images.classes.values()}) > 1:
        card = _Trial(first.with_card(card), images, pooling).settle(doubts, given)
        variants = [each.with_card(card) if each.card == first.card else each for each in variants]
    elif "range" in doubts:
        raise unknown_pixels(
            card, "Give --images DIR, with a folder for each of its labels, to have it found out."
        )
    if first.doubts is not None:
        log.info("Pixels: %s", as_flags(card))
    return variants, card


class _Trial:
    def __init__(self, variant: Variant, images: Dataset, pooling: Pooling | None) -> None:
        self._variant = variant
        self._pooling = pooling
        images = images.sample(IMAGES)
        self._truth = np.array(images.truth())
        self._pictures = [shrunk(picture, 4 * max(variant.size)) for picture in images.pictures()]
        self.best = self._run(variant.card)

    def settle(self, guessed: set[Doubt], given: set[Doubt]) -> Card:
        """Try the usual conventions for what is `guessed` or, if most answers are wrong, is not `given`."""
        first = self.best
        doubts = set[Doubt](DOUBTS) - given if first.right.mean() < MISREAD_BELOW else guessed
        outcomes = self._try_colourings(doubts)
        if "framing" in doubts:
            card = self.best.card
            others = [replace(card, framing=each) for each in FRAMINGS if each != card.framing]
            self._choose(list(map(self._run, others)))
            if self.best.card.framing != card.framing:
                outcomes = self._try_colourings(doubts)
        self._check_labels(first.card.labels)
        if "range" in guessed:
            self._prove(outcomes)
        if self.best is not first:
            log.info(
                "%s works best with %s, so that is used: %.0f%% of %d images are right, against %.0f%%.",
                *(first.card.name, as_flags(self.best.card), 100 * self.best.right.mean()),
                *(len(self._truth), 100 * first.right.mean()),
            )
        return self.best.card

    def _try_colourings(self, doubts: set[Doubt]) -> list[Outcome]:
        cards = track(self._colourings(self.best.card, doubts), "Trying conventions")
        outcomes = [self.best, *map(self._run, cards)]
        self._choose(outcomes)
        return outcomes

    def _prove(self, outcomes: list[Outcome]) -> None:
        """With no guess to fall back on, the best must work, and no other range may be much better."""
        best = self.best = _first_near_best([self.best, *outcomes])
        count = len(self._truth)
        chance = np.bincount(self._truth).max() / count
        if best.right.mean() < chance + 2 * math.sqrt(chance * (1 - chance) / count):
            cause = f"At best {best.right.sum()} of the {count} images are right, which may be chance."
            raise unknown_pixels(best.card, f"{cause} Check the labels, or give more --images.")
        for rival in outcomes:
            has_other_range = (rival.card.mean, rival.card.std) != (best.card.mean, best.card.std)
            if has_other_range and sum(_sign_test(rival.right, best.right)) > HARMLESS * count:
                cause = f"{count} images cannot tell {as_flags(best.card)} from {as_flags(rival.card)}."
                raise unknown_pixels(best.card, f"{cause} Give more --images.")

    def _check_labels(self, labels: list[str]) -> None:
        order = self._best_order(self.best)
        right = order[self.best.answers] == self._truth
        if self._pooling or not _clearly_better(right, self.best.right):
            return
        shift = order[0] if order[0] == 1 else order[0] - len(order)
        if len(order) > LABELS_SHOWN and (order == np.roll(np.arange(len(order)), -shift)).all():
            fits = f"each label stood one line {'earlier' if shift > 0 else 'later'}"
            fits += " (is a background class misplaced?)"
        elif len(order) > LABELS_SHOWN:
            moved = [f"output {at} were '{labels[to]}'" for at, to in enumerate(order) if at != to]
            fits = ", ".join(moved[:5]) + ", and so on" * (len(moved) > 5)
        else:
            fits = "the order were: " + ", ".join(labels[at] for at in order)
        raise GearshiftError(
            f"The labels seem out of order. {self.best.right.mean():.0%} of {len(right)} images are right, "
            f"and {right.mean():.0%} would be if {fits}. Mend --labels, or the folders' names."
        )

    def _colourings(self, card: Card, doubts: set[Doubt]) -> list[Card]:
        grey = self._variant.grey
        ranges = [each for each in RANGES if not grey or len({*each.mean}) == 1] if "range" in doubts else []
        orders = (card.bgr, not card.bgr)[: 1 + ("order" in doubts and not grey)]
        cards = [replace(each, bgr=bgr) for bgr in orders for each in [r.on(card) for r in ranges] or [card]]
        return [each for each in cards if each != card]

    def _choose(self, outcomes: list[Outcome]) -> None:
        """Swapped channels can undo swapped labels in part, so a winner must beat the best order too."""
        reordered = self._best_order(self.best)[self.best.answers] == self._truth
        winners = [
            each
            for each in outcomes
            if _clearly_better(each.right, self.best.right) and not _clearly_better(reordered, each.right)
        ]
        self.best = _first_near_best(winners or [self.best])

    def _best_order(self, outcome: Outcome) -> np.ndarray:
        """The class that each output seems to mean. The simpler explanation wins a near tie."""
        orders = list(self._orders(outcome.answers))
        fits = [np.mean(order[outcome.answers] == self._truth) for order in orders]
        return next(order for order, fit in zip(orders, fits, strict=True) if fit >= max(fits) - 2.5 * TIE)

    def _orders(self, answers: np.ndarray) -> Iterator[np.ndarray]:
        labels = self._pooling.labels if self._pooling else self._variant.card.labels
        same = np.arange(len(labels))
        yield from (same.copy(), np.roll(same, 1), np.roll(same, -1), np.argsort(labels))
        seen, places = np.unique([answers, self._truth], return_inverse=True)
        counts = np.zeros((len(seen), len(seen)))
        np.add.at(counts, tuple(places.reshape(2, -1)), 1)
        counts[counts < 2] = 0  # one image fits any order
        same[seen] = seen[linear_sum_assignment(counts + np.eye(len(seen)) / 2, maximize=True)[1]]
        yield same

    def _run(self, card: Card) -> Outcome:
        resized = (resize(each, self._variant.size, card.framing) for each in self._pictures)
        rows = [self._variant.scores(card.normalise(each[None])) for each in resized]
        scores = np.nan_to_num(np.concatenate(rows).astype(float))
        probs = class_probabilities(scores, scores.min() >= 0 and scores.max() <= 1)
        probs = self._pooling.summed(probs) if self._pooling else probs
        answers = probs.argmax(1)
        own = probs[np.arange(len(probs)), self._truth]
        right = answers == self._truth
        return Outcome(card, answers, right, float(right.mean() + own.mean()) / 2)


def _first_near_best(outcomes: list[Outcome]) -> Outcome:
    most = max(each.merit for each in outcomes)
    return next(each for each in outcomes if each.merit >= most - TIE)


def _clearly_better(right: np.ndarray, other: np.ndarray) -> bool:
    lead, margin = _sign_test(right, other)
    return lead >= max(margin, 1)


def _sign_test(right: np.ndarray, other: np.ndarray) -> tuple[int, float]:
    """By how many images `right` leads, and about two standard deviations of that lead."""
    return int(right.sum() - other.sum()), 2 * math.sqrt((right != other).sum())
