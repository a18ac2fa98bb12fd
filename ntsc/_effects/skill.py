"""How well each kind of answer held for the sources that were left out."""

import numpy as np
from scipy.stats import rankdata

from ntsc._effects.answers import called, false_sign_probability, response_size
from ntsc._effects.errors import HALF_WIDTH, TINY, shrunk
from ntsc._effects.trials import Trials

SKILLS = ["n_left_out", "coverage", "sign_skill", "contrast_skill", "ranking_skill"]


def source_means(trials: Trials, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean change of the sources that each row of `allowed` marks, shrunk as predictions are; and its noise."""
    sources = trials.sources
    weights = allowed.astype(np.float32)
    count = np.maximum(weights @ sources.has_change.astype(np.float32), 1)
    noise = weights @ sources.noise / count**2
    return shrunk(weights @ sources.change / count, trials.tuning.shrinkage * noise), noise


def measured_skills(trials: Trials) -> dict[str, float]:
    """The `SKILLS`, which the `Estimate` describes. They are NaN with too few sources."""
    tried = trials.usable.any(1)
    if tried.sum() < trials.tuning.fewest_groups:
        return dict.fromkeys(SKILLS, np.nan) | {"n_left_out": tried.sum()}
    observed = trials.left_out.change * trials.usable
    noise = trials.left_out.noise * trials.usable
    predicted = trials.change * trials.usable
    variance = trials.error_variance + noise
    covered = trials.residuals**2 <= HALF_WIDTH**2 * variance * trials.widening(predicted, variance)

    near = trials.neighbourhood
    calls = called(false_sign_probability(predicted, variance, near.raw_change**2 / (near.raw_noise + TINY)))
    right = (predicted * observed)[calls] > 0

    special = (observed - source_means(trials, trials.allowed)[0]) * trials.usable
    explained = (special**2 - trials.residuals**2).sum(1)
    present = np.maximum((special**2 - noise).sum(1), 0.5 * noise.sum(1)) + TINY

    sizes = [response_size(predicted), (observed**2 - noise).mean(1)]
    ranks = rankdata(np.compress(tried, sizes, 1), axis=1)
    return {
        "n_left_out": tried.sum(),
        "coverage": covered[trials.usable].mean(),
        "sign_skill": right.mean() if len(right) else np.nan,
        "contrast_skill": min(explained.sum() / present.sum(), np.median((explained / present)[tried]), 1),
        "ranking_skill": np.corrcoef(ranks)[0, 1] if ranks.std(1).all() else np.nan,
    }
