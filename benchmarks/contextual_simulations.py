"""Simulations in which the contextual parameters are known. The tests share them."""

import numpy as np
import pandas as pd
from anndata import AnnData


def smooth_effect(
    n_cells: int = 2000, *, noise: float = 0.25, varies: bool = True, n_idle: int = 0, rng: int = 0
) -> AnnData:
    """One gene, whose baseline and effect vary smoothly with ``obs["context"]``, or else do not depend on it.

    The true effect is ``obs["truth"]``. `n_idle` further columns, ``context0`` and so on, are noise.
    """
    random = np.random.default_rng(rng)
    context, treated = random.uniform(-1, 1, n_cells), random.random(n_cells) < 0.5
    truth = 1 + varies * np.sin(np.pi * context)
    outcome = varies * context**2 + treated * truth + random.normal(0, noise, n_cells)
    obs = {"condition": pd.Categorical(np.where(treated, "treated", "control")), "context": context, "truth": truth}
    obs |= {f"context{i}": random.uniform(-1, 1, n_cells) for i in range(n_idle)}
    return _cells(outcome[:, None], obs)


def network_subtypes(
    n_cells: int = 3000, n_genes: int = 15, *, n_subtypes: int = 3, n_markers: int = 30, rng: int = 0
) -> AnnData:
    """Gaussian cells whose first `n_genes` have mean 0 in all subtypes, but a network of each subtype's own.

    The other genes are noisy markers of ``obs["subtype"]``. The true partial correlations are ``uns["truth"]``.
    """
    random = np.random.default_rng(rng)
    subtype = random.integers(n_subtypes, size=n_cells)
    x, truth = np.empty((n_cells, n_genes)), np.zeros((n_subtypes, n_genes, n_genes))
    for number, network in enumerate(truth):
        chain = random.permutation(n_genes)
        network[chain[:-1], chain[1:]] = random.choice([-0.4, 0.4], n_genes - 1)
        network += network.T
        covariance = np.linalg.inv(np.eye(n_genes) - network)
        size = (subtype == number).sum()
        x[subtype == number] = random.multivariate_normal(np.zeros(n_genes), covariance, size, method="cholesky")
    markers = random.normal(size=(n_subtypes, n_markers))[subtype] + random.normal(size=(n_cells, n_markers))
    adata = _cells(np.hstack([x, markers]), {"subtype": pd.Categorical(subtype.astype(str))})
    adata.uns["truth"] = truth
    return adata


def _cells(x: np.ndarray, obs: dict) -> AnnData:
    var = pd.DataFrame(index=[f"gene{i}" for i in range(x.shape[1])])
    return AnnData(x.astype(np.float32), pd.DataFrame(obs, index=[f"cell{i}" for i in range(len(x))]), var)
