"""A stored prediction, arranged by query for plotting."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_rgb

from ntsc import get
from ntsc._cells import Matrix, moments
from ntsc._design.labels import as_labels, check_labels, column, gene_names
from ntsc._errors import check_choice, check_integer, listed, unknown
from ntsc._keys import ORIGIN, PredictionKeys
from ntsc._reading.features import feature_types
from ntsc._reading.multimodal import with_results
from ntsc._report.summary import query_names
from ntsc._results.cells import query_of_cells
from ntsc._results.prediction import Prediction
from ntsc._settings import warn
from ntsc.pl._figure import BLUE, GREEN, GREY, ORANGE, RED, stored_colours

type Genes = str | Iterable[str] | None

ORIGIN_NAMES = {"control": "Control", "predicted": "Predicted", "held_out": "Held out"}
MOST_QUERIES = 24
MOST_ROWS = 60
"""For plots that give each query a row, and not a panel."""


def unit(scale: str) -> str:
    """What the plotted values are. Counts are always drawn log-normalised."""
    return {"continuous": "value", "binary": "accessibility"}.get(scale, "log expression")


def largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-np.abs(values), kind="stable")[:count]


def strongest(changes: pd.DataFrame, count: int) -> pd.Index:
    """Of genes by queries, the `count` genes that change most over all queries, from the highest rise down."""
    top = changes.iloc[largest(np.square(changes).mean(axis=1).to_numpy(), count)]
    return top.mean(axis=1).sort_values(ascending=False).index


@dataclass(frozen=True)
class Result:
    adata: AnnData
    key: str
    prediction: Prediction
    queries: list[str]
    gene_symbols: str | None

    @classmethod
    def of(
        cls,
        adata: AnnData,
        key: str,
        query: object,
        gene_symbols: str | None = None,
        *,
        most: int | None = MOST_QUERIES,
    ) -> Result:
        """Select queries by population, by full name or as ``{column: labels}``. By default, the first `most`."""
        adata = with_results(adata)
        prediction = Prediction.read(adata, key)
        queries = query_names(prediction.trust).tolist() if query is None else _selected(prediction, query)
        if query is None and most is not None and len(queries) > most:
            warn(f"Only the first {most} of {len(queries)} queries are drawn. Choose others with query=.")
            queries = queries[:most]
        return cls(adata, key, prediction, queries, gene_symbols or prediction.params["gene_symbols"])

    @cached_property
    def genes(self) -> pd.DataFrame:
        """By a name of its own, each gene's ``position``, ``id``, ``modality`` and whether it was ``modelled``."""
        var, columns = self.prediction.genes(self.adata, self.key)
        modalities = self.prediction.modalities["modality"]
        genes = pd.DataFrame(
            {
                "position": np.arange(len(var)),
                "id": gene_names(var),
                "name": gene_names(var, self.gene_symbols),
                "modality": feature_types(var) if len(modalities) > 1 else modalities.iloc[0],
                "modelled": np.isin(columns, self.prediction.response["column"]),
            }
        )
        genes = genes.sort_values("modelled", ascending=False, kind="stable")
        return genes.set_axis(_numbered(genes["name"], [])).sort_values("position")

    def modelled(self, modality: str | None) -> pd.DataFrame:
        """The modelled `genes` of one feature type, by default the first. Types do not share an axis."""
        genes = self.genes[self.genes["modelled"]]
        present = [name for name in self.prediction.modalities["modality"] if (genes["modality"] == name).any()]
        if not present:
            raise ValueError("None of these genes was modelled. Keep some that were.")
        check_choice("modality", modality or present[0], present)
        return genes[genes["modality"] == (modality or present[0])]

    def named(self, genes: str | Iterable[str], *, only_modelled: bool = True) -> pd.DataFrame:
        """The `genes` that the user names, by symbol or as in ``var_names``."""
        wanted = as_labels(genes)
        if not wanted:
            raise ValueError("genes is empty. Name at least one, or leave it out for those that respond most.")
        known = self.genes[self.genes["modelled"]] if only_modelled else self.genes
        names = dict(zip(known["id"], known.index, strict=True)) | {name: name for name in known.index}
        check_labels("modelled gene" if only_modelled else "gene", wanted, names)
        return known.loc[list(dict.fromkeys(names[each] for each in wanted))]

    def shown(
        self, changes: pd.DataFrame, genes: Genes, n_genes: int, modality: str | None, *, sets: bool
    ) -> tuple[pd.Index, str]:
        """The rows of `changes` to draw, which are genes or gene sets, and the unit of their values."""
        check_integer("n_genes", n_genes, 1)
        if not sets:
            chosen = self.modelled(modality) if genes is None else self.named(genes)
            rows = chosen.index[chosen.index.isin(changes.index)]
            return strongest(changes.loc[rows], n_genes) if genes is None else rows, self.unit(chosen)
        rows = strongest(changes, n_genes) if genes is None else pd.Index(as_labels(genes))
        check_labels("gene set", rows, changes.index)
        return rows, self.unit(self.modelled(modality))

    def unit(self, genes: pd.DataFrame) -> str:
        modalities = self.prediction.modalities
        units = {unit(scale) for scale in modalities["scale"][modalities["modality"].isin(genes["modality"])]}
        return units.pop() if len(units) == 1 else "value"

    @property
    def has_cells(self) -> bool:
        """Whether the controls and their predictions are at hand, which in a streamed file they are not."""
        keys = PredictionKeys(self.key)
        return keys.matrix in self.adata.obsm and bool(column(self.adata.obs, keys.predicted, "column").any())

    @property
    def trust(self) -> pd.DataFrame:
        return self.of_queries(self.prediction.trust).set_index("query").loc[self.queries]

    def of_queries(self, table: pd.DataFrame) -> pd.DataFrame:
        """The chosen queries' rows of a table, with their names as ``query``."""
        table = table.assign(query=query_names(table))
        return table[table["query"].isin(self.queries)]

    def by_gene(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table from `get`, with a row for each gene or gene set, and columns by value and query."""
        table = self.of_queries(table).rename(columns={"gene_set": "gene"})
        table = table.assign(gene=_numbered(table["gene"], [table["query"]]))
        values = table.set_index(["gene", "query"]).select_dtypes(["number", bool]).astype(float)
        return values.unstack().reindex(self.queries, axis=1, level=1)

    def response(self, max_cells: int | None = None, **options: Any) -> pd.DataFrame:
        """`get.response`, `by_gene`."""
        table = self.by_gene(get.response(self.adata, key=self.key, gene_symbols=self.gene_symbols, **options))
        unrecorded = self.prediction.params["format_version"] == 1 and options.get("gene_sets") is None
        if unrecorded and self.has_cells and len(self.prediction.scores):
            for name, cells in self.cells(max_cells).items():
                if "held_out" in cells:
                    change = moments(cells["held_out"])[0] - moments(cells["control"])[0]
                    table["observed", name] = pd.Series(change, self.genes.index)
        return table

    def colours(self) -> dict[str, str]:
        """The user's colours for the two conditions if there are any, and for predictions one far from both."""
        params = self.prediction.params
        own = stored_colours(self.adata, params["condition_key"])
        if params["control"] not in own or params["treated"] not in own:
            return {"control": GREY, "predicted": RED, "held_out": BLUE}
        taken = {"control": own[params["control"]], "held_out": own[params["treated"]]}

        def distance(colour: str) -> float:
            return min(float(np.linalg.norm(np.subtract(to_rgb(colour), to_rgb(each)))) for each in taken.values())

        return {**taken, "predicted": max((RED, GREEN, ORANGE, BLUE, "#333333"), key=distance)}

    def cells(self, max_cells: int | None) -> dict[str, dict[str, Matrix]]:
        """For each query that still has predicted cells, a matrix for each origin that it has."""
        if max_cells is not None:
            check_integer("max_cells", max_cells, 2)
        cells = get.combined(self.adata, key=self.key, max_cells=max_cells, normalise=True)
        names = np.append(query_names(self.prediction.trust), "")[query_of_cells(cells.obs, self.prediction)]
        rows = cells.obs.groupby([names, cells.obs[ORIGIN].to_numpy(str)]).indices
        found = {
            name: {origin: cells.X[rows[name, origin]] for origin in ORIGIN_NAMES if (name, origin) in rows}
            for name in self.queries
            if (name, "predicted") in rows
        }
        if not found:
            raise ValueError(f"No predicted cell of {listed(self.queries)} is left in adata. Choose another query=.")
        return found


def _selected(prediction: Prediction, query: object) -> list[str]:
    trust = prediction.trust
    names = query_names(trust)
    labels = trust["population"].to_numpy(str)
    if isinstance(query, Mapping):
        meaning = {prediction.params["celltype_key"]: "population"}
        meaning |= {prediction.params["sample_key"]: "sample"} if "sample" in trust else {}
        if len(query) != 1 or not set(query) <= set(meaning):
            raise KeyError(unknown("column in query", ", ".join(map(str, query)), filter(None, meaning)))
        ((by, query),) = query.items()
        labels = trust[meaning[by]].to_numpy(str)
    wanted = as_labels(query)
    if not wanted:
        raise ValueError(f"query is empty. Name one of {listed(names)}.")
    check_labels("query", wanted, [*names, *labels])
    return list(dict.fromkeys(str(name) for each in wanted for name in names[(names == each) | (labels == each)]))


def _numbered(names: pd.Series, within: list[pd.Series]) -> np.ndarray:
    """Symbols may repeat. The second ``CD4`` becomes ``CD4 (2)``."""
    names = names.astype(str)
    repeat = names.groupby([*within, names]).cumcount()
    names[repeat > 0] += " (" + (repeat[repeat > 0] + 1).astype(str) + ")"
    return names.to_numpy(object)
