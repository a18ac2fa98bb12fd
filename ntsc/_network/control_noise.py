"""The sampling noise in a query's control means, which its treated cells would not share."""

import numpy as np

from ntsc._network.requests import ArmMoments, EditRequest
from ntsc._tuning.drawing import DrawingTuning

FEATURES_PER_BAND = 200
MOST_BANDS = 12
FEWEST_CELLS = 5
TINY = 1e-20


def control_noise(request: EditRequest, moments: ArmMoments, tuning: DrawingTuning) -> np.ndarray:
    """The expected error of each mean of the query, given what other arms say that it should be."""
    arms = _references(request, moments, tuning)
    if not len(arms) or request.size < FEWEST_CELLS:
        return np.zeros_like(request.mean)
    means = moments.mean[arms]
    variances = moments.variance[arms]
    sizes = moments.size[arms]
    shares = _blend(request, means, variances, sizes)
    gap = request.mean - shares @ means
    own_noise = (request.variance + np.abs(shares) @ variances) / (2 * request.size) + TINY
    noise = own_noise + (np.square(shares) / sizes) @ variances

    # How far gaps exceed their noise is judged among features of like noise, and then for each by its own gap.
    squared = np.square(gap) / noise
    bands = min(len(gap) // FEATURES_PER_BAND + 1, MOST_BANDS)
    band = np.searchsorted(np.sort(noise)[len(gap) * np.arange(1, bands) // bands], noise)
    counts = np.bincount(band).clip(min=1)
    excess = np.ones_like(gap)
    for _ in range(4):
        usual = (np.bincount(band, squared / excess) / counts)[band] + TINY
        excess = (tuning.noise_tails + squared / usual) / (tuning.noise_tails + 1)
    return (gap * own_noise / noise / np.maximum(usual * excess, 1)).astype(np.float32)


def _references(request: EditRequest, moments: ArmMoments, tuning: DrawingTuning) -> np.ndarray:
    """The heaviest sources' arms and the largest controls, but not the query's own cells."""
    if not len(request.before):
        return request.before
    arms = request.before[request.heaviest(tuning.most_sources)]
    controls = np.flatnonzero(moments.is_control)
    arms = np.union1d(arms, controls[np.argsort(-moments.size[controls], kind="stable")[: tuning.most_sources]])
    distances = np.square(moments.mean[arms] - request.mean).sum(1)
    noise = moments.variance[arms].sum(1) / moments.size[arms] + request.variance.sum() / request.size
    return arms[(distances > 0.3 * noise) & (moments.size[arms] >= FEWEST_CELLS)]


def _blend(request: EditRequest, means: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The mix of arms that is most like the query: a weighted ridge regression, with features as samples."""
    prior = sizes / sizes.sum()
    spread = request.variance / 2 + prior @ variances / 2
    weighted = means / (spread + 0.1 * spread.mean() + TINY)
    if means.shape[1] < 10 * len(means):
        return prior.astype(np.float32)
    products = weighted.astype(np.float64) @ means.T
    ridge = (1e-6 * np.trace(products) + TINY) * np.eye(len(means))
    return np.linalg.solve(products + ridge, weighted @ request.mean + ridge @ prior).astype(np.float32)
