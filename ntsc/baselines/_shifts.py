"""The simple baselines: one constant change, added to every control cell of a query population."""

from collections.abc import Callable

import numpy as np

from ntsc._cells import moments
from ntsc.baselines._protocol import Fold

_SMALLEST_DISTANCE = 1e-3


def source_weights(distances: np.ndarray) -> dict[str, np.ndarray]:
    """How each shift weighs the sources, whose control means lie at these squared `distances` from the query's."""
    distances = distances.clip(_SMALLEST_DISTANCE)
    return {
        "balanced_shift": np.ones(len(distances)),
        "nearest_shift": np.arange(len(distances)) == distances.argmin(),
        "weighted_shift": distances**-2.0,
    }


def no_change(fold: Fold) -> np.ndarray:
    """Predict that the treatment does nothing."""
    return fold.x[fold.query]


def pooled_shift(fold: Fold) -> np.ndarray:
    """Add the difference between all of the sources' treated cells and all of their controls."""
    change = mean_change(fold.x, fold, np.any(sources(fold), axis=0))
    return _shifted(fold, lambda _: change)


def balanced_shift(fold: Fold) -> np.ndarray:
    """Add the mean of the sources' changes, each source counting once."""
    return _shifted_by_sources(fold, "balanced_shift")


def nearest_shift(fold: Fold) -> np.ndarray:
    """Add the change of the source whose controls are most like the query population's."""
    return _shifted_by_sources(fold, "nearest_shift")


def weighted_shift(fold: Fold) -> np.ndarray:
    """Add the sources' changes, weighted by the inverse fourth power of the distance between control means."""
    return _shifted_by_sources(fold, "weighted_shift")


def within_range(predicted: np.ndarray, fold: Fold) -> np.ndarray:
    """Cut a prediction off at zero if the data has no negative value."""
    return (np.maximum(predicted, 0) if fold.x.min() >= 0 else predicted).astype(np.float32, copy=False)


def sources(fold: Fold) -> list[np.ndarray]:
    """Give a mask of cells for each population that has both arms outside the query."""
    masks = ((fold.population == name) & ~fold.query for name in np.unique(fold.population))
    found = [mask for mask in masks if _has_both_arms(fold, mask)]
    if not found:
        raise ValueError("No population outside the query has both control and treated cells to learn from.")
    return found


def _has_both_arms(fold: Fold, cells: np.ndarray) -> bool:
    return bool((cells & fold.treated).any() and (cells & ~fold.treated).any())


def mean_change(x: np.ndarray, fold: Fold, cells: np.ndarray) -> np.ndarray:
    """Subtract the control mean of ``x[cells]`` from the treated mean, within each sample that has both arms."""
    by_sample = [] if fold.sample is None else [cells & (fold.sample == name) for name in np.unique(fold.sample[cells])]
    changes = []
    precisions = []
    for group in [group for group in by_sample if _has_both_arms(fold, group)] or [cells]:
        before = x[group & ~fold.treated]
        after = x[group & fold.treated]
        changes.append(after.mean(0, dtype=np.float64) - before.mean(0, dtype=np.float64))
        precisions.append(1 / (1 / len(before) + 1 / len(after)))
    return np.average(changes, axis=0, weights=precisions)


def _centre(cells: np.ndarray) -> tuple[np.ndarray, float]:
    """Give the mean of `cells`, and the squared error that sampling leaves in it."""
    means, variances = moments(cells)
    return means, float(variances.sum() / len(cells))


def _shifted_by_sources(fold: Fold, name: str) -> np.ndarray:
    masks = sources(fold)
    changes = np.stack([mean_change(fold.x, fold, source) for source in masks])
    centres = [_centre(fold.x[source & ~fold.treated]) for source in masks]

    def change_for(controls: np.ndarray) -> np.ndarray:
        own, own_noise = _centre(controls)
        distances = np.array([np.square(own - centre).sum() - own_noise - noise for centre, noise in centres])
        return np.average(changes, axis=0, weights=source_weights(distances)[name])

    return _shifted(fold, change_for)


def _shifted(fold: Fold, change_for: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    predicted = fold.x[fold.query]
    population = fold.population[fold.query]
    for name in np.unique(population):
        rows = population == name
        np.add(predicted, change_for(predicted if rows.all() else predicted[rows]), out=predicted, where=rows[:, None])
    return within_range(predicted, fold)
