"""Effects with intervals: the model's for cells, and for a group what its own two arms show."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ntsc._contextual.result import ContextualResult
from ntsc._design.labels import as_label
from ntsc._tuning.contextual import TUNING, ContextualTuning


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does, not {level!r}.")


def balance(is_treated: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Weights under which each sample counts as much in both arms. They are even if no sample has both."""
    share = (np.bincount(samples, is_treated) / np.bincount(samples).clip(min=1))[samples]
    importance = np.where(is_treated, 1 - share, share)
    return importance if importance.any() else np.ones(len(samples))


def units_of_resampling(
    is_treated: np.ndarray, samples: np.ndarray, counted: np.ndarray
) -> tuple[np.ndarray | None, int]:
    """A number for each cell's sample, or None if an arm has only one, and the degrees of freedom."""
    treated, control = (set(samples[counted & arm]) for arm in (is_treated, ~is_treated))
    if min(len(treated), len(control)) < 2:
        return None, int(counted.sum()) - 2
    present = sorted(treated | control)
    # Samples that do not count join any unit, where they weigh nothing.
    return np.searchsorted(present, samples) % len(present), len(present) - (1 if treated & control else 2)


def modelled_effects(
    result: ContextualResult, grouping: pd.Series | None, genes: np.ndarray, level: float
) -> pd.DataFrame:
    """A row for each cell that has a result, or each group of them, and each of the columns `genes`."""
    assert result.refits is not None and result.refit_weights is not None and result.deviations is not None
    check_level(level)
    known = result.known
    weights = np.hstack([result.weights, result.refit_weights])[known]
    labels = {}
    if grouping is not None:
        groups = pd.DataFrame(weights, dtype=np.float64).groupby(pd.Categorical(grouping)[known], observed=True)
        weights = groups.mean().to_numpy()
        labels["group"] = np.repeat([as_label(label) for label in groups.size().index], len(genes))
        labels["n_cells"] = groups.size().to_numpy().repeat(len(genes))
    weights, *refit_weights = np.hsplit(weights, 1 + len(result.refits))
    effect = weights @ result.archetypes[:, genes]
    sampling = sum(np.square(weights @ deviation[:, genes]) for deviation in result.deviations)
    refits = zip(refit_weights, result.refits, strict=True)
    encoding = sum(np.square(own @ archetypes[:, genes] - effect) for own, archetypes in refits) / len(refit_weights)
    quantiles = stdtrit(np.array([result.params["degrees_of_freedom"], len(refit_weights)]), (1 + level) / 2)
    reach = np.sqrt(quantiles[0] ** 2 * sampling + quantiles[1] ** 2 * encoding / 2).ravel()
    table = pd.DataFrame(labels | {"effect": effect.ravel()})
    table["lower"] = table["effect"] - reach
    table["upper"] = table["effect"] + reach
    table["population"] = np.tile(result.population[genes], len(effect))
    return table.assign(treatment=result.params["treated"])


def group_effects(
    result: ContextualResult, grouping: pd.Series, genes: np.ndarray, level: float, tuning: ContextualTuning = TUNING
) -> pd.DataFrame:
    """As `modelled_effects`, but measured in each group that has enough cells of both arms."""
    table = modelled_effects(result, grouping, genes, level)
    table = table.assign(modelled=table["effect"], measured=False)
    if result.observed is None or result.design is None:
        return table
    estimates = table[["effect", "lower", "upper"]].to_numpy(copy=True).reshape(-1, len(genes), 3)
    measured = np.zeros(len(estimates), dtype=bool)
    usable = np.isfinite(result.observed).all(1)
    groups = pd.Series(np.flatnonzero(result.known)).groupby(pd.Categorical(grouping)[result.known], observed=True)
    for number, (_, members) in enumerate(groups):
        rows = members.to_numpy()[usable[members]]
        arm, samples = result.design[rows].T
        importance = balance(arm == 1, samples)
        if np.bincount(arm[importance > 0], minlength=2).min() >= tuning.fewest_cells:
            estimates[number] = _difference(result.observed[np.ix_(rows, genes)], arm, samples, importance, level)
            measured[number] = True
    table[["effect", "lower", "upper"]] = estimates.reshape(-1, 3)
    return table.assign(measured=measured.repeat(len(genes)))


def _difference(
    y: np.ndarray, arm: np.ndarray, samples: np.ndarray, importance: np.ndarray, level: float
) -> np.ndarray:
    """The difference of the arms' weighted means and its bounds, from a sandwich variance over samples or cells."""
    share = importance / np.bincount(arm, importance)[arm]
    means = np.stack([(share * (arm == each)) @ y for each in (0, 1)])
    units, freedom = units_of_resampling(arm == 1, samples, importance > 0)
    units = np.arange(len(y)) if units is None else units
    # A unit pulls its arm's mean towards itself, the more the larger it is.
    leverage = np.bincount(2 * units + arm, share)[2 * units + arm]
    influence = ((2 * arm - 1) * share / np.sqrt(1 - leverage))[:, None] * (y - means[arm])
    variance = np.square(pd.DataFrame(influence).groupby(units).sum().to_numpy()).sum(0)
    reach = stdtrit(freedom, (1 + level) / 2) * np.sqrt(variance)
    return (means[1] - means[0])[:, None] + reach[:, None] * [0, -1, 1]
