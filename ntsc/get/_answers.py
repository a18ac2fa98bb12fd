"""What the accessors of a response share: the stored table, its names, and its sums over gene sets."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ntsc._design.labels import gene_names
from ntsc._effects.answers import FACTOR_KEYS, set_change
from ntsc._effects.errors import HALF_WIDTH
from ntsc._effects.skill import SKILLS
from ntsc._effects.transfer import ANSWERS
from ntsc._errors import listed
from ntsc._reading.multimodal import with_results
from ntsc._results.prediction import Prediction

CONTEXT = ["treatment", "sample", "dose", "time"]
GENE_SETS = """Gene sets as decoupler's long table: the set in ``source``, the gene in ``target``, and optionally a
``weight``. A row is then a set, whose change is the weighted mean over those of its genes that the data has. Its
interval allows for their errors moving together, as they did in left-out sources."""


class StoredAnswers:
    """A result's tables. Columns that older results, or entries of screens, do not have are NaN."""

    def __init__(self, adata: AnnData, key: str, gene_symbols: str | None = None) -> None:
        self.adata = with_results(adata)
        self.key = key
        self.result = Prediction.read(self.adata, key)
        self.gene_symbols = gene_symbols or self.result.params.get("gene_symbols")
        self.trust = _with_columns(self.result.trust, SKILLS)
        self.context = [name for name in CONTEXT if name in self.trust]

    @cached_property
    def _genes(self) -> pd.DataFrame:
        var, columns = self.result.genes(self.adata, self.key)
        return pd.DataFrame({"gene": gene_names(var, self.gene_symbols)}, index=columns)

    def queries(self, population: str | None = None) -> Iterator[tuple[pd.Series, pd.DataFrame]]:
        """Each query's row of ``trust``, and its rows of ``response``, indexed by the column of the gene."""
        labels = self.result.query_columns
        groups = _with_columns(self.result.response, ANSWERS).groupby(labels, observed=True)
        for _, query in self.trust.iterrows():
            if population in (None, query["population"]):
                yield query, groups.get_group(tuple(query[labels])).set_index("column")

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of the genes that the data still has, in its order and with their names."""
        return self._genes.join(table, how="inner")

    def joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        """The queries' tables as one, with labels of the stored types."""
        return pd.concat(tables, ignore_index=True).astype(self.trust.dtypes[["population", *self.context]].to_dict())


def _with_columns(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table.assign(**{name: np.float32("nan") for name in names if name not in table})


def observed_variance(table: pd.DataFrame, n_controls: float, n_treated: float | None = None) -> pd.Series:
    """Of what an experiment would observe, about the predicted change."""
    of_controls = table["control_variance"].fillna(0)
    of_treated = (table["cell_variance"] - of_controls).clip(lower=0)
    return table["error_variance"] + of_controls / n_controls + of_treated / (n_treated or n_controls)


def with_interval(table: pd.DataFrame, centre: str) -> pd.DataFrame:
    reach = HALF_WIDTH * np.sqrt(table["variance"])
    return table.assign(lower=table[centre] - reach, upper=table[centre] + reach)


def by_gene_set(table: pd.DataFrame, gene_sets: pd.DataFrame, centre: str) -> pd.DataFrame:
    """From genes to sets: the `centre`, its ``variance``, and the ``observed`` change."""
    members = _checked_sets(gene_sets).merge(pd.DataFrame({"target": table["gene"], "row": np.arange(len(table))}))
    if members.empty:
        raise ValueError(
            f"No gene of gene_sets['target'], such as {listed(gene_sets['target'][:3])}, is among the data's, such as"
            f" {listed(table['gene'][:3])}. Pass gene_symbols= to match them by a column of var."
        )
    codes, names = pd.factorize(members["source"])
    sets = sp.csr_array((members["weight"], (codes, members["row"])), shape=(len(names), len(table)))
    factors = table.filter(regex="|".join(FACTOR_KEYS)).to_numpy().T
    variance = table["variance"].to_numpy()
    change, set_variance = set_change(sets, table[centre].to_numpy(), variance, factors)
    observed, _ = set_change(sets, table["observed"].to_numpy(), variance, factors)
    columns = {"n_genes": np.bincount(codes), centre: change, "variance": set_variance, "observed": observed}
    return pd.DataFrame({"gene_set": names, **columns})


def _checked_sets(gene_sets: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(gene_sets, pd.DataFrame) or not {"source", "target"} <= set(gene_sets.columns):
        raise ValueError("gene_sets must be a table with the columns 'source' (the set) and 'target' (the gene).")
    sets = gene_sets.dropna(subset=["source", "target"]).drop_duplicates(["source", "target"])
    weight = pd.to_numeric(sets["weight"], errors="coerce").astype(float) if "weight" in sets else 1.0
    if not np.isfinite(weight).all():
        raise ValueError("gene_sets['weight'] must hold a finite number in every row. Drop it to weigh genes alike.")
    return sets[["source", "target"]].astype(str).assign(weight=weight)
