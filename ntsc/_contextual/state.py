"""The default context: a cell's state without the treatment's signal."""

from functools import partial

import numpy as np
import torch

from ntsc._cells import Cells, Matrix
from ntsc._contextual.context import ContextPart
from ntsc._contextual.depth import ThinnedFeatures
from ntsc._network.components import column_means, principal_axes, project
from ntsc._network.states import Displacement, Mixture
from ntsc._settings import warn
from ntsc._tuning.contextual import ContextualTuning


def read_state(
    source: ThinnedFeatures, chosen: np.ndarray, arm: np.ndarray, training: np.ndarray, tuning: ContextualTuning
) -> ContextPart:
    """Place the cells on the principal axes of the controls, and undo what each treatment did there."""
    generator = torch.Generator().manual_seed(0)
    # The chosen genes stay out of the state where they can, or they would help to predict themselves.
    modelled = source.reader.modelled[source.features.columns]
    others = modelled & ~np.isin(source.features.columns, chosen)
    apart = others.sum() >= tuning.fewest_state_genes
    places = np.flatnonzero(others if apart else modelled)
    control, *treated = (training[arm[training] == each][: tuning.state.most_cells] for each in range(arm.max() + 1))
    x = source.map(partial(_values, places), control)
    centre = torch.from_numpy(column_means(x))
    axes = principal_axes(x, centre, tuning.state.components, generator)
    state = np.full((len(arm), axes.shape[1]), np.nan, dtype=np.float32)
    state[arm >= 0] = source.map(partial(_scores, places, centre, axes), np.flatnonzero(arm >= 0))

    scores = torch.from_numpy(state).double()
    clusters = Mixture.fit(scores[control], generator, tuning.state)
    for number, cells in enumerate(treated, 1):
        rows = np.flatnonzero(arm == number)
        state[rows] = Displacement.fit(clusters, scores[cells], tuning.state).undo(scores[rows]).numpy()
    return ContextPart(state) if apart else _memberships(state, training[: tuning.state.most_cells], tuning)


def _values(places: np.ndarray, cells: Cells) -> Matrix:
    return cells.genes(places).x


def _scores(places: np.ndarray, centre: torch.Tensor, axes: torch.Tensor, cells: Cells) -> np.ndarray:
    return project(cells.genes(places).x, centre, axes).numpy()


def _memberships(state: np.ndarray, training: np.ndarray, tuning: ContextualTuning) -> ContextPart:
    """Only each cell's share in Gaussian clusters. A state made of the outcomes would otherwise give them away."""
    from sklearn.mixture import GaussianMixture

    cells = state[training].astype(np.float64)
    settings = {"reg_covar": 0.01 * cells.var(0).mean() + 1e-12, "max_iter": 500, "random_state": 0}
    most = min(tuning.most_clusters, len(np.unique(cells, axis=0)) // tuning.fewest_cells)
    best = GaussianMixture(1, **settings).fit(cells)
    for count in range(2, most + 1):
        richer = GaussianMixture(count, n_init=2, **settings).fit(cells)
        if richer.bic(cells) >= best.bic(cells):
            break
        best = richer
    warn(
        f"Too few other genes are left to describe the cell's state, so it is one of {best.n_components} clusters of"
        " the chosen genes themselves, and held-out errors are too low. Pass context=, or choose fewer genes."
    )
    return ContextPart(best.predict_proba(np.nan_to_num(state).astype(np.float64)), is_label=True)
