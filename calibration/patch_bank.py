"""A bounded bank of good parts' patches. A patch is as strange as it is far from the nearest of them.

That is PatchCore's method (Roth et al., CVPR 2022), and the worst 1% for a picture is AnomalyDINO's (Damm et
al., WACV 2025). Ours are two ways to forgive what good parts do anyway: distances count less in the
directions in which they differ from each other, and near patches that vary a lot.
"""

from typing import NamedTuple

import numpy as np

PARTS = 8  # whose patches the bank has room for, however many it learns from
WORST = 0.01  # of a picture's patches, whose mean is its score
SKETCH = 48  # random directions, in which the bank is thinned
RESIDUALS = 10_000
SHRINKAGE = 0.5  # of the mean variance, that every direction gets
NEIGHBOURS = 3
FORGIVING = 0.25  # the power of a patch's own spread that divides distances to it
FOLDS = 10
CHUNK = 2048
COPY = 0.25  # of the usual difference between two parts


class PatchBank(NamedTuple):
    """A patch's strangeness is the least of weight * |(patch - mean) @ whitening - row|^2."""

    mean: np.ndarray
    whitening: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def scores(self, parts: np.ndarray) -> np.ndarray:
        """Of [parts, patches, features]. These match the scores of `patch_scorer`."""

        def score(patches: np.ndarray) -> float:
            distances = _distances((patches - self.mean) @ self.whitening, self.rows)
            return np.sort((distances * self.weights).min(1))[-worst_of(len(patches)) :].mean()

        return np.array([*map(score, parts)])


def worst_of(patches: int) -> int:
    return max(round(WORST * patches), 1)


def distinct_parts(parts: np.ndarray) -> list[int]:
    """The places of those that are no second picture of an earlier one, as it lay."""
    sketches = (np.stack([each @ _directions(parts) for each in parts])).reshape(len(parts), -1)
    sketches -= sketches.mean(0)
    apart = _distances(sketches, sketches)
    is_copy = np.tril(apart <= COPY * np.median(apart[np.triu_indices(len(parts), 1)]), -1).any(1)
    return np.flatnonzero(~is_copy).tolist()


def fit_bank(parts: np.ndarray) -> tuple[PatchBank, np.ndarray]:
    """Also gives each part's score under a bank without its stretch of neighbours. Give them in order."""
    count, patches, _ = parts.shape
    mean = parts.mean((0, 1), np.float32)
    pool = parts.reshape(count * patches, -1)
    chosen = _thinned(np.concatenate([each @ _directions(parts) for each in parts]), PARTS * patches)
    rows = pool[chosen] - mean
    owners = chosen // patches

    drawn = np.random.default_rng(0).permutation(len(pool))[:RESIDUALS]
    samples = pool[drawn] - mean
    nearest, _ = _nearest_of_others(samples, drawn // patches, rows, owners)
    residuals = samples - rows[nearest]
    whitening = _whitening(residuals)
    _, spreads = _nearest_of_others(rows @ whitening, owners, rows @ whitening, owners)
    weights = spreads.clip(min=0.1 * spreads.mean() + 1e-9) ** -FORGIVING

    folds = np.arange(count) * min(FOLDS, count) // count
    held_back = []
    for fold in np.unique(folds):
        own = _whitening(residuals[(folds[drawn // patches] != fold) & (folds[owners[nearest]] != fold)])
        kept = folds[owners] != fold
        held_back.append(PatchBank(mean, own, rows[kept] @ own, weights[kept]).scores(parts[folds == fold]))
    return PatchBank(mean, whitening, rows @ whitening, weights), np.concatenate(held_back)


def _directions(parts: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((parts.shape[-1], SKETCH), np.float32)


def _thinned(sketches: np.ndarray, most: int) -> np.ndarray:
    """Each next one is the furthest from those chosen, so the commonplace goes and the rare stays."""
    if len(sketches) <= most:
        return np.arange(len(sketches))
    sketches = sketches - sketches.mean(0)
    squares = np.square(sketches).sum(1)
    distances = np.full(len(sketches), np.inf, np.float32)
    chosen = [0]
    while len(chosen) < most:
        last = chosen[-1]
        np.minimum(distances, squares - sketches @ (2 * sketches[last]) + squares[last], out=distances)
        distances[last] = -np.inf
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def _nearest_of_others(
    patches: np.ndarray, owners: np.ndarray, rows: np.ndarray, rows_owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Among other parts' rows: each patch's nearest, and its mean distance to the nearest few."""
    nearest, spreads = [], []
    for start in range(0, len(patches), CHUNK):
        distances = _distances(patches[start : start + CHUNK], rows)
        distances[owners[start : start + CHUNK, None] == rows_owners] = distances.max()
        nearest.append(distances.argmin(1))
        spreads.append(np.partition(distances, NEIGHBOURS, 1)[:, :NEIGHBOURS].mean(1))
    return np.concatenate(nearest), np.concatenate(spreads)


def _whitening(residuals: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(residuals.T @ residuals / max(len(residuals), 1))
    return directions / np.sqrt(variances.clip(min=0) + SHRINKAGE * variances.mean() + 1e-9)


def _distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Squared."""
    distances = these @ (-2 * those.T)
    distances += np.square(these).sum(1, keepdims=True)
    distances += np.square(those).sum(1)
    return distances
