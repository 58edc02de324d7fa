"""Answers that a threshold decides, whichever class scores highest."""

import math

Ranking = list[list[float]]  # the best few classes, best first: their indices, then their scores


def decided(raw: Ranking, adapted: Ranking, threshold: float) -> tuple[Ranking, Ranking]:
    """An operating point: the watched class is the answer exactly when its score reaches the threshold.

    Each ranking ends with that class. The raw score decides, so the rate holds with any adapter.
    """
    is_answer = raw[1][-1] >= threshold
    return _reordered(raw, is_answer), _reordered(adapted, is_answer)


def flagged(strangeness: float, threshold: float) -> Ranking:
    """The answer of a model with one class, for what differs from it. It scores 0.5 at the threshold."""
    score = 1 - threshold / (2 * strangeness) if 0 < strangeness < math.inf else 1.0
    score = min(max(score, 0.5), 1)
    return [[1, 0], [score, 1 - score]]


def _reordered(ranking: Ranking, is_answer: bool) -> Ranking:
    *best, watched = zip(*ranking, strict=True)
    first = watched if is_answer else next(each for each in best if each[0] != watched[0])
    order = [first, *(each for each in best if each[0] != first[0])][: len(best)]
    return [list(column) for column in zip(*order, strict=True)]
