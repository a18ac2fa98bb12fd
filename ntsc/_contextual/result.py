"""What the contextual tools store."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import as_labels, gene_names, in_memory
from ntsc._keys import ContextualKeys
from ntsc._results.stored import stored

EFFECTS = "contextual_effects"
NETWORKS = "contextual_networks"


@dataclass(frozen=True)
class ContextualResult:
    """A result of either tool. Format 1 lacks `var_names`, `observed`, `expected` and `design`."""

    params: dict[str, Any]
    genes: np.ndarray
    population: np.ndarray
    """The effects, or the slopes as predictors by genes, without context."""
    archetypes: np.ndarray
    scores: pd.DataFrame
    loss: pd.DataFrame
    weights: np.ndarray
    """Cells by archetypes, with NaN for cells without a result."""
    var_names: np.ndarray | None = None
    observed: np.ndarray | None = None
    """Cells by genes, at equal depth: the values that a group is measured on."""
    expected: np.ndarray | None = None
    """For networks, the part of those values that the context explains."""
    design: np.ndarray | None = None
    """For effects, each cell's arm and the number of its sample."""
    baselines: np.ndarray | None = None
    deviations: np.ndarray | None = None
    refits: np.ndarray | None = None
    refit_weights: np.ndarray | None = None

    @staticmethod
    def _in_obsm(key: str, tool: str) -> dict[str, str]:
        keys = ContextualKeys(key)
        if tool == NETWORKS:
            return {"weights": key, "observed": keys.observed, "expected": keys.expected}
        return {"weights": keys.weights, "refit_weights": keys.refits, "observed": keys.observed, "design": keys.design}

    def write(self, adata: AnnData, key: str) -> None:
        entry = {name: value for name, value in vars(self).items() if value is not None}
        if self.params["tool"] == EFFECTS:
            adata.obsm[key] = self.weights @ self.archetypes
        for field, name in self._in_obsm(key, self.params["tool"]).items():
            adata.obsm[name] = entry.pop(field)
        adata.uns[key] = entry

    @classmethod
    def read(cls, adata: AnnData, key: str, tool: str) -> ContextualResult:
        entry = stored(adata, key, tool)
        for field, name in cls._in_obsm(key, tool).items():
            if "var_names" in entry or field.endswith("weights"):
                if name not in adata.obsm:
                    raise KeyError(f"obsm[{name!r}], which the result needs, was removed. Run the tool again.")
                entry[field] = np.asarray(adata.obsm[name])
        result = cls(**{field.name: entry[field.name] for field in fields(cls) if field.name in entry})
        if not result.known.any():
            raise ValueError(f"None of these cells has a result under {key!r}. Keep some that the tool has modelled.")
        return result

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.weights).all(1)

    def gene_labels(self, adata: AnnData, gene_symbols: str | None) -> pd.Index:
        """The names that the tool was given, or those in a column of `var` for the genes that are still there."""
        names = as_labels(self.genes)
        if gene_symbols is None:
            return pd.Index(names)
        from_raw = self.params.get("use_raw") and adata.raw is not None and gene_symbols in adata.raw.var
        var = in_memory(adata.raw.var if from_raw else adata.var)
        symbols = dict(zip(gene_names(var), gene_names(var, gene_symbols), strict=True))
        known_as = names if self.var_names is None else self.var_names
        labels = pd.Index([symbols.get(key, name) for key, name in zip(known_as, names, strict=True)])
        return labels.where(~labels.duplicated(keep=False), names)
