"""From an AnnData and a split to what the methods may see, and what they are scored against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from ntsc._errors import check_choice
from ntsc._keys import DEFAULT_MASK
from ntsc.baselines import Fold
from ntsc.data.scale import decide_scale


@dataclass(frozen=True)
class Split:
    """Which cells of a data set are in sample, and which are to be predicted."""

    population_key: str
    """The column of ``obs`` that names the populations."""
    treated: str
    """The treatment's label in ``obs["condition"]``."""
    sources: Sequence[str]
    """The in-sample populations."""
    query: Sequence[str]
    """The out-of-sample populations, whose treated cells are held out."""
    control: str = "control"
    """The controls' label in ``obs["condition"]``."""

    @classmethod
    def of(cls, adata: AnnData) -> "Split":
        """Read the split that a loader of `ntsc.datasets` has recorded."""
        stored = adata.uns.get("dataset", {}).get("split")
        if not stored:
            raise ValueError(
                "This AnnData records no split in uns['dataset']['split']. Load it with ntsc.datasets, "
                "or pass (adata, ntsc.experiments.Split(...)) in its place."
            )
        return cls(stored["population_key"], stored["treated"], stored["sources"], stored["query"])


@dataclass(frozen=True)
class Task:
    """One column of a table."""

    name: str
    fold: Fold
    observed: np.ndarray
    """The query's treated cells."""
    truth: np.ndarray | None = None
    """In a simulation, each query control's true treated value."""
    unseen: np.ndarray | None = None
    """In a simulation, the query controls of a kind that the sources lack."""


def make_task(name: str, adata: AnnData, split: Split, *, n_genes: int | None, max_cells: int | None) -> Task:
    """Select cells, scale and genes. The held-out cells have no say in any of them."""
    *seen, held_out = (_at_most(rows, max_cells) for rows in _four_sets(adata, split))
    rows = np.sort(np.concatenate(seen))
    visible, observed = _values(adata, rows), _values(adata, held_out)
    modelled = adata.var[DEFAULT_MASK].to_numpy(bool) if DEFAULT_MASK in adata.var else np.ones(adata.n_vars, bool)
    scale = decide_scale(sp.csr_matrix(visible, dtype=np.float32), modelled, "auto", f"the X of {name!r}").kind
    if scale == "counts":
        depth = float(np.median(visible.sum(1)))
        visible, observed, scale = _log_normalised(visible, depth), _log_normalised(observed, depth), "log1p"

    genes = np.flatnonzero(modelled)
    variances = (visible.power(2).mean(0) - visible.mean(0) ** 2)[genes]
    genes = np.sort(genes[np.argsort(-variances, kind="stable")[:n_genes]])

    x = visible[:, genes].toarray().astype(np.float32)
    x.flags.writeable = False
    population = adata.obs[split.population_key].iloc[rows].to_numpy(str)
    fold = Fold(
        x,
        treated=np.isin(rows, seen[1]),
        population=population,
        query=np.isin(rows, seen[2]),
        genes=adata.var_names[genes].to_numpy(str),
        scale=scale,
    )
    return Task(name, fold, observed[:, genes].toarray().astype(np.float32))


def _four_sets(adata: AnnData, split: Split) -> list[np.ndarray]:
    """Give the rows of the sources' controls and treated cells, then those of the query."""
    for key in ("condition", split.population_key):
        check_choice("column of obs", key, adata.obs.columns)
    condition, population = (adata.obs[key].to_numpy(str) for key in ("condition", split.population_key))
    sources, query = (np.atleast_1d(labels).astype(str).tolist() for labels in (split.sources, split.query))
    if not sources or not query or set(sources) & set(query) or split.control == split.treated:
        raise ValueError(f"A split needs sources, a query apart from them, and two different conditions; got {split}.")
    for label in (split.control, split.treated):
        check_choice("condition", label, np.unique(condition).tolist())
    for label in sources + query:
        check_choice("population", label, np.unique(population).tolist())
        for arm in (split.control, split.treated):
            if np.sum((population == label) & (condition == arm)) < 2:
                raise ValueError(f"Population {label!r} has fewer than two {arm!r} cells. Leave it out of the split.")
    return [
        np.flatnonzero(np.isin(population, labels) & (condition == arm))
        for labels in (sources, query)
        for arm in (split.control, split.treated)
    ]


def _at_most(rows: np.ndarray, count: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _values(adata: AnnData, rows: np.ndarray) -> sp.csr_array:
    values = sp.csr_array(adata.X[rows], dtype=np.float64)
    if not np.isfinite(values.data).all():
        raise ValueError("X holds NaN or infinite values. Leave out those cells or genes.")
    return values


def _log_normalised(counts: sp.csr_array, depth: float) -> sp.csr_array:
    return (sp.diags_array(depth / counts.sum(1).clip(1)) @ counts).log1p()
