"""A bundle's operating point: one class is the answer exactly when its own score reaches a threshold."""

Ranking = list[list[float]]  # the best few classes, best first: their indices, then their scores


def decided(raw: Ranking, adapted: Ranking, threshold: float) -> tuple[Ranking, Ranking]:
    """Each ranking ends with the watched class. The raw score decides, so the rate holds with any adapter."""
    is_answer = raw[1][-1] >= threshold
    return _reordered(raw, is_answer), _reordered(adapted, is_answer)


def _reordered(ranking: Ranking, is_answer: bool) -> Ranking:
    *best, watched = zip(*ranking, strict=True)
    first = watched if is_answer else next(each for each in best if each[0] != watched[0])
    order = [first, *(each for each in best if each[0] != first[0])][: len(best)]
    return [list(column) for column in zip(*order, strict=True)]
