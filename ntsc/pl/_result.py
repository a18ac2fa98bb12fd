"""A stored prediction, arranged by query for plotting."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_rgb

from ntsc import get
from ntsc._design.labels import as_labels, check_labels, column, text_labels
from ntsc._errors import listed, unknown
from ntsc._keys import ORIGIN, PredictionKeys
from ntsc._reading.multimodal import with_results
from ntsc._results.prediction import Prediction
from ntsc._settings import warn
from ntsc.pl._figure import BLUE, GREEN, GREY, ORANGE, RED, stored_colours

ORIGIN_NAMES = {"control": "Control", "predicted": "Predicted", "held_out": "Held out"}
MOST_QUERIES = 24


def query_names(table: pd.DataFrame) -> np.ndarray:
    """Each row's query: its population, followed by its sample where whole samples were predicted."""
    names = table["population"].to_numpy(str)
    if "sample" in table:
        samples = table["sample"].to_numpy(str)
        names = np.where(samples == "", names, names + ", " + samples)
    return names


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


def unit(scale: str) -> str:
    """What the plotted values are. Counts are always drawn log-normalised."""
    return "value" if scale == "continuous" else "log expression"


def gene_labels(adata: AnnData, gene_symbols: str | None) -> np.ndarray:
    names = np.asarray(adata.var_names, dtype=object)
    if gene_symbols is None:
        return names
    symbols = column(adata.var, gene_symbols, "gene_symbols").astype(object)
    return np.where(symbols.isna(), names, symbols.map(str))


def find_genes(genes: str | Iterable[str], labels: np.ndarray) -> np.ndarray:
    """The position of each gene's first occurrence in `labels`."""
    wanted = as_labels(genes)
    if not wanted:
        raise ValueError("genes is empty. Name at least one, or leave it out for those that respond most.")
    check_labels("gene", wanted, labels)
    return np.array([np.flatnonzero(labels == gene)[0] for gene in wanted])


def largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-np.abs(values), kind="stable")[:count]


@dataclass(frozen=True)
class Result:
    adata: AnnData
    key: str
    entry: dict[str, Any]
    queries: list[str]

    @classmethod
    def of(cls, adata: AnnData, key: str, query: object, *, most: int | None = MOST_QUERIES) -> "Result":
        """Select queries by population, by full name or as ``{column: labels}``. By default, the first `most`."""
        adata = with_results(adata)
        entry = vars(Prediction.read(adata, key))
        trust, params = entry["trust"], entry["params"]
        names = query_names(trust)
        if query is None:
            if most is not None and len(names) > most:
                warn(f"Only the first {most} of {len(names)} queries are drawn. Choose others with query=.")
            return cls(adata, key, entry, names[:most].tolist())
        labels = trust["population"].to_numpy(str)
        if isinstance(query, Mapping):
            meaning = {params["celltype_key"]: "population"}
            meaning |= {params["sample_key"]: "sample"} if "sample" in trust else {}
            if len(query) != 1 or not set(query) <= set(meaning):
                raise KeyError(unknown("column in query", ", ".join(map(str, query)), meaning))
            ((by, query),) = query.items()
            labels = trust[meaning[by]].to_numpy(str)
        if not (wanted := as_labels(query)):
            raise ValueError(f"query is empty. Name one of {listed(names)}.")
        check_labels("query", wanted, [*names, *labels])
        chosen = (str(name) for each in wanted for name in names[(names == each) | (labels == each)])
        return cls(adata, key, entry, list(dict.fromkeys(chosen)))

    @property
    def params(self) -> dict[str, Any]:
        return self.entry["params"]

    @property
    def unit(self) -> str:
        return unit(self.params["scale"])

    @property
    def modelled(self) -> np.ndarray:
        return column(self.adata.var, PredictionKeys(self.key).modelled, "column").to_numpy(bool)

    @property
    def has_cells(self) -> bool:
        """Whether the controls and their predictions are at hand, which in a streamed file they are not."""
        keys, obs = PredictionKeys(self.key), self.adata.obs
        return keys.matrix in self.adata.obsm and bool(column(obs, keys.predicted, "column").any())

    def table(self, name: str) -> pd.DataFrame:
        """The chosen queries' rows of a stored table, with their names as ``query``."""
        table = self.entry[name]
        table = table.assign(query=query_names(table))
        return table[table["query"].isin(self.queries)]

    def colours(self) -> dict[str, str]:
        """The user's colours for the two conditions if there are any, and for predictions one far from both."""
        own = stored_colours(self.adata, self.params["condition_key"])
        if self.params["control"] not in own or self.params["treated"] not in own:
            return {"control": GREY, "predicted": RED, "held_out": BLUE}
        taken = {"control": own[self.params["control"]], "held_out": own[self.params["treated"]]}

        def distance(colour: str) -> float:
            return min(float(np.linalg.norm(np.subtract(to_rgb(colour), to_rgb(each)))) for each in taken.values())

        return {**taken, "predicted": max((RED, GREEN, ORANGE, BLUE, "#333333"), key=distance)}

    def cells(self, max_cells: int | None) -> dict[str, dict[str, Any]]:
        """For each query that still has predicted cells, a matrix for each origin that it has."""
        if max_cells is not None:
            check_count("max_cells", max_cells, 2)
        cells = get.combined(self.adata, key=self.key, max_cells=max_cells, normalise=True)
        columns = {"population": self.params["celltype_key"]}
        columns |= {"sample": self.params["sample_key"]} if len(self.params["query_samples"]) else {}
        names = query_names(pd.DataFrame({name: text_labels(cells.obs[key]) for name, key in columns.items()}))
        rows = cells.obs.groupby([names, cells.obs[ORIGIN].to_numpy(str)]).indices
        found = {
            name: {origin: cells.X[rows[name, origin]] for origin in ORIGIN_NAMES if (name, origin) in rows}
            for name in self.queries
            if (name, "predicted") in rows
        }
        if not found:
            raise ValueError(f"No predicted cell of {listed(self.queries)} is left in adata. Choose another query=.")
        return found
