"""The mixtures of Gaussians behind Table 2 of the NTNet paper."""

import anndata as ad
import numpy as np
import pandas as pd

from ntsc._errors import check_integer

# For each data set: the Gaussians in both populations, and those that only the out-of-sample one has.
GAUSSIANS = {1: (2, 1), 2: (3, 1), 3: (4, 1), 4: (5, 1), 5: (5, 2), 6: (5, 3), 7: (5, 4), 8: (5, 5)}
FEATURES = 100

# The paper leaves these open. They were fixed before any method was scored: do not tune them.
DIMENSIONS = 5
CELLS = 200
SPREAD = 0.25
SHIFT = 0.5
# With nothing in common between Gaussians, no method could say anything about an unseen one.
COMMON_SHARE = 0.8


def artificial(n: int, *, rng: int | np.random.Generator | None = 0) -> ad.AnnData:
    """Simulate one of the eight artificial data sets of the NTNet paper.

    Each Gaussian lives in 5 dimensions, with a standard normal centre and a standard deviation of 0.25. The treatment
    moves it by its own shift (normal, deviation 0.5 in each dimension), and its own matrix (normal, variance 1/5)
    projects both arms into 100 features. Of the variance of shifts and matrices, 80% is common to all Gaussians.
    Each Gaussian has 200 cells in each arm of each population, all drawn independently.

    Parameters
    ----------
    n
        From 1 to 8. Sets 1 to 4 have two to five Gaussians in both populations, and one more out of sample.
        Sets 5 to 8 have five in both, and two to five more out of sample.
    rng
        Seed or generator.

    Returns
    -------
    Cells by 100 features, with

    ``obs["condition"]``
        ``control`` or ``treated``.
    ``obs["population"]``
        ``in_sample`` or ``out_of_sample``. The treated cells of the latter are there to be scored against.
    ``obs["gaussian"]``, ``obs["unseen"]``
        The cell's Gaussian, and whether the in-sample population lacks it.
    ``layers["truth"]``
        Each control cell's value under treatment. A treated cell repeats its own value.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.datasets.artificial(1).shape
    (2000, 100)
    """
    n = check_integer("n", n, 1, len(GAUSSIANS))
    rng = np.random.default_rng(rng)
    seen, unseen = GAUSSIANS[n]
    total = seen + unseen
    centres = rng.normal(size=(total, DIMENSIONS))
    shifts = SHIFT * _related_normals(total, (DIMENSIONS,), rng)
    projections = _related_normals(total, (DIMENSIONS, FEATURES), rng) / np.sqrt(DIMENSIONS)

    groups = [
        (condition, population, gaussian)
        for population, count in (("in_sample", seen), ("out_of_sample", total))
        for condition in ("control", "treated")
        for gaussian in range(count)
    ]
    values = []
    truth = []
    for condition, _, gaussian in groups:
        before = rng.normal(centres[gaussian], SPREAD, (CELLS, DIMENSIONS))
        after = before + shifts[gaussian]
        values.append((after if condition == "treated" else before) @ projections[gaussian])
        truth.append(after @ projections[gaussian])

    labels = pd.DataFrame(groups, columns=["condition", "population", "gaussian"])
    cells = labels.loc[labels.index.repeat(CELLS)].set_axis([f"cell{i}" for i in range(len(groups) * CELLS)])
    return ad.AnnData(
        np.concatenate(values, dtype=np.float32),
        obs=cells.astype(str).astype("category").assign(unseen=cells["gaussian"] >= seen),
        var=pd.DataFrame(index=[f"feature{i}" for i in range(FEATURES)]),
        layers={"truth": np.concatenate(truth, dtype=np.float32)},
    )


def _related_normals(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw `count` standard normal arrays, any two of which have a correlation of `COMMON_SHARE`."""
    common = rng.normal(size=shape)
    own = rng.normal(size=(count, *shape))
    return np.sqrt(COMMON_SHARE) * common + np.sqrt(1 - COMMON_SHARE) * own
