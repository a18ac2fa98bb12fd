"""Joining clusters of cells into states."""

import numpy as np

from ntsc._tuning.drawing import StateTuning


def merge_clusters(cells: np.ndarray, cluster: np.ndarray, count: int, tuning: StateTuning) -> np.ndarray:
    """The state of each of `count` clusters. Those that are small, or that no gap divides, are joined."""
    state = np.arange(count)
    ones_first = np.column_stack([np.ones(len(cells)), cells - cells.mean(0, dtype=np.float64)])
    products = np.stack([ones_first[cluster == each].T @ ones_first[cluster == each] for each in state])
    alive = np.flatnonzero(products[:, 0, 0])
    state[products[:, 0, 0] == 0] = products[:, 0, 0].argmax()
    while len(alive) > 1:
        sizes = products[alive, 0, 0]
        # The outliers of a large state pass for a small one, so that needs a wider gap.
        gaps = _gaps(products[alive]) / (1 + tuning.rare_share * len(cells) / np.minimum.outer(sizes, sizes))
        if sizes.min() < tuning.least_cells:
            gaps[np.arange(len(alive)) != sizes.argmin()] = np.inf
        elif gaps.min() >= tuning.separation:
            break
        leaving, staying = alive[list(np.unravel_index(gaps.argmin(), gaps.shape))]
        products[staying] += products[leaving]
        state[state == leaving] = staying
        alive = alive[alive != leaving]
    return np.unique(state, return_inverse=True)[1]


def _gaps(products: np.ndarray) -> np.ndarray:
    """The distance between each two clusters, in their deviations along the line that joins them."""
    moments = products / products[:, :1, :1]
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
    lines = means[:, None] - means
    lengths = np.square(lines).sum(2)
    totals = np.trace(covariances, axis1=1, axis2=2).clip(min=0)[:, None]
    # Clustering chose the line on which these very cells look narrow and apart, so it is doubted on both counts.
    along = np.maximum(((lines @ covariances) * lines).sum(2) / (lengths + 1e-30), totals / means.shape[1])
    noise = totals / products[:, :1, 0]
    gaps = np.sqrt(2 * (lengths - noise - noise.T).clip(min=0) / (along + along.T + 1e-30))
    np.fill_diagonal(gaps, np.inf)
    return gaps
