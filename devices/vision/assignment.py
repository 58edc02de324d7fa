"""The best pairing of rows with columns, by the Hungarian method. A device has no SciPy."""

import numpy as np


def best_pairs(gains: np.ndarray) -> list[tuple[int, int]]:
    """Rows and columns, each at most once, whose gains add up to the most. A gain of zero makes no pair."""
    if gains.shape[0] > gains.shape[1]:
        return [(row, column) for column, row in best_pairs(gains.T)]
    row_prices = gains.max(1, initial=0).astype(float)
    column_prices = np.zeros(gains.shape[1])
    owners = np.full(gains.shape[1], -1)  # each column's row
    for start in np.flatnonzero(row_prices > 0).tolist():
        # Dijkstra's search for the free column that costs least to reach, through pairs that give way.
        distances = np.full(gains.shape[1], np.inf)
        previous = np.full(gains.shape[1], -1)
        is_reached = np.zeros(gains.shape[1], bool)
        row, column, distance = start, -1, 0.0
        while row >= 0:
            through = distance + row_prices[row] + column_prices - gains[row]
            is_nearer = (through < distances) & ~is_reached
            distances[is_nearer] = through[is_nearer]
            previous[is_nearer] = column
            column = int(np.where(is_reached, np.inf, distances).argmin())
            is_reached[column] = True
            distance = distances[column]
            row = owners[column]
        is_reached[column] = False
        rises = distance - distances[is_reached]
        column_prices[is_reached] += rises
        row_prices[owners[is_reached]] -= rises
        row_prices[start] -= distance
        while column >= 0:
            owners[column] = start if previous[column] < 0 else owners[previous[column]]
            column = previous[column]
    return [
        (row, column) for column, row in enumerate(owners.tolist()) if row >= 0 and gains[row, column] > 0
    ]
