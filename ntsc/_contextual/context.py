"""A cell's context, from columns of `obs`, entries of `obsm` and its own expression."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from anndata import AnnData

from ntsc._cells import Matrix, to_dense
from ntsc._errors import unknown
from ntsc._settings import warn
from ntsc.core.contextual_state import Displacement, Mixture
from ntsc.core.network import multiply, principal_axes
from ntsc.data.labels import column, text_labels
from ntsc.data.reader import Reader

STATE = "state"
"""The name that stands for the cell's state, unless `obs` or `obsm` has it."""
STATE_COMPONENTS, STATE_CELLS, TILE = 16, 5000, 256
MOST_COLUMNS, MOST_CLUSTERS = 2000, 8


@dataclass(frozen=True)
class Source:
    """One part of the context, with a row for every cell."""

    values: Any
    known: np.ndarray
    is_label: bool = False

    def scaling(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre and factor among `rows`. The columns keep their proportions, as an embedding needs."""
        values = to_dense(self.values[rows]).astype(np.float64)
        variances = values.var(0) * (np.ptp(values, axis=0) > 0)
        spread = 0.5 if self.is_label else np.sqrt(variances.max()) or 1
        return values.mean(0), (variances > 0) / spread


def context_names(context: object) -> list[str]:
    if context is None:
        return [STATE]
    names = list(context) if isinstance(context, Iterable) and not isinstance(context, str) else [context]
    if not names or isinstance(context, pd.DataFrame | pd.Series) or not all(isinstance(name, str) for name in names):
        raise TypeError(
            "context must be one or more names of obs columns or obsm entries. Store values there first, or leave"
            " context out to use the cell's state."
        )
    return sorted(set(map(str, names)))


def is_state(adata: AnnData, name: str) -> bool:
    return name == STATE and name not in adata.obs.columns and name not in adata.obsm


def read_sources(adata: AnnData, name: str) -> list[Source]:
    if name in adata.obs.columns and name in adata.obsm:
        raise ValueError(f"The context {name!r} is both a column of obs and an entry of obsm. Rename one of them.")
    if name in adata.obs.columns:
        return [_from_column(column(adata.obs, name, "context"), f"obs[{name!r}]")]
    if name not in adata.obsm:
        raise KeyError(unknown("context", name, [*adata.obs.columns, *adata.obsm, STATE]))
    values = adata.obsm[name]
    if hasattr(values, "columns"):
        return [_from_column(column(values, key, "context"), f"obsm[{name!r}][{key!r}]") for key in values.columns]
    if values.ndim > 2 or np.dtype(values.dtype).kind not in "biuf":
        raise ValueError(f"obsm[{name!r}] must be a matrix of numbers to serve as context. Put labels in obs.")
    values = values.tocsr() if sp.issparse(values) else np.asarray(values).reshape(adata.n_obs, -1)
    return [_from_numbers(values, f"obsm[{name!r}]")]


def _from_column(values: pd.Series, name: str) -> Source:
    if values.dtype == object:
        values = values.infer_objects()
    if pd.api.types.is_numeric_dtype(values):
        return _from_numbers(values.to_numpy(np.float64, na_value=np.nan)[:, None], name)
    labels = text_labels(values)
    known, count = labels.codes >= 0, len(labels.categories)
    if count > min(MOST_COLUMNS, known.sum() / 2):
        raise ValueError(
            f"{name} has {count} different labels, too many to learn from. If they are numbers, convert them with"
            " pandas.to_numeric; otherwise merge them, or leave the column out of context."
        )
    indicators = sp.csr_matrix(
        (np.ones(known.sum()), (np.flatnonzero(known), labels.codes[known])), (len(known), count)
    )
    return Source(indicators, known, is_label=True)


def _from_numbers(values: Any, name: str) -> Source:
    if not 0 < values.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} has {values.shape[1]} columns, and a context takes 1 to {MOST_COLUMNS}. Use a PCA.")
    if np.isinf(values.data if sp.issparse(values) else values).any():
        raise ValueError(f"{name} holds infinite values. Replace them, or set them to NaN to leave those cells out.")
    return Source(values, ~np.isnan(np.asarray(values.sum(1, dtype=np.float64)).ravel()))


@dataclass(frozen=True)
class Context:
    """The sources side by side, centred and scaled as the training cells call for."""

    sources: list[Source]
    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, sources: list[Source], training: np.ndarray) -> "Context":
        centres, factors = zip(*(source.scaling(training) for source in sources), strict=True)
        return cls(sources, np.concatenate(centres), np.concatenate(factors))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = np.hstack([to_dense(source.values[rows]) for source in self.sources])
        return ((values - self.centre) * self.factor).astype(np.float32)


def read_state(
    reader: Reader, rows: np.ndarray, training: np.ndarray, arm: np.ndarray, seed: int, device: torch.device
) -> Source:
    """Place `rows` on the principal axes of the controls, and undo what each treatment did there.

    `arm` is 0 for controls, and numbers the treatments. `training` is in the order of its cells' keys.
    """
    generator, controls = torch.Generator().manual_seed(seed), training[arm[training] == 0][:STATE_CELLS]
    x = take_in_order(reader, controls)
    centre = torch.as_tensor(np.asarray(x.mean(0)).ravel(), dtype=torch.float32, device=device)
    axes = principal_axes(x, centre, STATE_COMPONENTS, generator).cpu()

    task, dense = partial(_project, reader.conversion.observed, axes), not reader.scale.molecules
    state = np.zeros((len(arm), axes.shape[1]), dtype=np.float32)
    blocks = reader.matrix.map(task, rows, reader.keys[rows], dense=dense, description="Reading cell states")
    state[rows] = np.concatenate(list(blocks)) - (centre.cpu() @ axes).numpy()

    def placed(cells: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(state[cells], dtype=torch.float64, device=device)

    if treatments := sorted(set(arm[training]) - {0}):
        clusters = Mixture.fit(placed(controls), generator)
    for treatment in treatments:
        displacement = Displacement.fit(clusters, placed(training[arm[training] == treatment][:STATE_CELLS]))
        treated = rows[arm[rows] == treatment]
        state[treated] = displacement.undo(placed(treated)).cpu().numpy()
    return Source(state, np.isin(np.arange(len(arm)), rows))


def coarsened(state: Source, training: np.ndarray, seed: int) -> Source:
    """Only each cell's membership of Gaussian clusters. A state made of the outcomes would otherwise give them away."""
    from sklearn.mixture import GaussianMixture

    cells = state.values[training[:STATE_CELLS]].astype(np.float64)
    options = {"reg_covar": 0.01 * cells.var(0).mean() + 1e-12, "max_iter": 500, "random_state": seed % 2**32}
    best = GaussianMixture(1, **options).fit(cells)
    for count in range(2, min(MOST_CLUSTERS, len(np.unique(cells, axis=0)) // 10) + 1):
        richer = GaussianMixture(count, n_init=2, **options).fit(cells)
        if richer.bic(cells) >= best.bic(cells):
            break
        best = richer
    warn(
        f"Too few other genes are left to describe the cell's state, so it is one of {best.n_components} clusters of"
        " the chosen genes themselves, and held-out errors are too low. Pass context=, or choose fewer genes."
    )
    return Source(best.predict_proba(state.values.astype(np.float64)), state.known, is_label=True)


def take_in_order(reader: Reader, rows: np.ndarray) -> Matrix:
    """The reader's genes for `rows`, which need not be sorted."""
    ascending = np.sort(rows)
    return reader.take(ascending).x[np.searchsorted(ascending, rows)]


def _project(convert: Any, axes: torch.Tensor, block: Matrix, keys: np.ndarray) -> np.ndarray:
    return torch.cat([multiply(tile.x, axes) for tile in convert(block, keys).tiles(TILE)])[: len(keys)].numpy()
