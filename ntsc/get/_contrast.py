"""What is special about one population's response."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._docs import documented
from ntsc._effects.answers import FACTOR_KEYS, LEAST_CONTRAST_SKILL, called, false_sign_probability
from ntsc._errors import listed
from ntsc.get._answers import GENE_SETS, StoredAnswers, by_gene_set, observed_variance, with_interval

SOURCES = "sources"


@documented(gene_sets=GENE_SETS)
def contrast(
    adata: AnnData,
    population: str,
    reference: str = SOURCES,
    *,
    key: str = "ntnet",
    gene_symbols: str | None = None,
    gene_sets: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """How a population's predicted response differs from that of the sources, or of another query.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict`.
    population
        One of its queries.
    reference
        ``"sources"`` for their mean response, or another query. Samples are compared with the same sample.
    {key}
    {gene_symbols}
    {gene_sets}

    Returns
    -------
    A row for each ``gene``, or each ``gene_set``, with ``population``, ``reference`` and ``treatment``.

    ``difference``, ``lower``, ``upper``
        The population's change less the reference's, with a 90% interval for what an experiment would observe.
    ``skill``
        The share of a left-out source's difference from the others that was predicted: 1 is all, and 0 or less is
        none. NaN with fewer than three sources.
    ``called``
        Whether the sign holds, at a false sign rate of 5%. Nothing is called unless the skill is at least 0.1.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type1")
    >>> list(ntsc.get.contrast(adata, "type1").columns[:8])
    ['population', 'reference', 'gene', 'difference', 'lower', 'upper', 'called', 'skill']
    """
    answers = StoredAnswers(adata, key, gene_symbols)
    population = str(population)
    reference = str(reference)
    known = list(answers.trust["population"].unique())
    for name in [population] if reference == SOURCES else [population, reference]:
        if name not in known:
            raise ValueError(f"{name!r} is not a query of this result, which has {listed(known)}. Add it to query=.")
    if reference == population:
        raise ValueError(f"{population!r} cannot be its own reference. Pass another query, or {SOURCES!r}.")

    references = {query.get("sample"): (query, table) for query, table in answers.queries(reference)}
    parts = []
    for query, table in answers.queries(population):
        if reference == SOURCES:
            table, skill = _against_sources(query, table)
        elif query.get("sample") in references:
            table, skill = _against_query(query, table, *references[query.get("sample")])
        else:
            continue
        table = answers.named(_with_calls(table, skill))
        if gene_sets is not None:
            table = _with_calls(by_gene_set(table, gene_sets, "difference"), skill)
        parts.append(table.assign(reference=reference, skill=skill, **query[["population", *answers.context]]))
    if not parts:
        raise ValueError(f"{population!r} and {reference!r} were predicted in no common sample.")
    names = ["gene"] if gene_sets is None else ["gene_set", "n_genes"]
    columns = ["population", "reference", *names, "difference", "lower", "upper", "called", "skill", *answers.context]
    return with_interval(answers.joined(parts), "difference")[columns]


def _against_sources(query: pd.Series, table: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    if table["source_change"].isna().all():
        raise ValueError(
            "This result does not hold the sources' mean response: it is from an earlier ntsc, or was learned from the"
            " query's other treatments. Run the tool again, with use_other_treatments=False, or name another query."
        )
    variance = observed_variance(table, query["n_cells"]) + table["source_variance"]
    return table.assign(difference=table["change"] - table["source_change"], variance=variance), query["contrast_skill"]


def _against_query(
    query: pd.Series, table: pd.DataFrame, other: pd.Series, other_table: pd.DataFrame
) -> tuple[pd.DataFrame, float]:
    table = table.assign(
        difference=table["change"] - other_table["change"],
        variance=observed_variance(table, query["n_cells"]) + observed_variance(other_table, other["n_cells"]),
    )
    table = table.join(other_table[FACTOR_KEYS].add_suffix("_of_reference"), how="inner")
    return table, np.minimum(query["contrast_skill"], other["contrast_skill"])


def _with_calls(table: pd.DataFrame, skill: float) -> pd.DataFrame:
    false_sign = false_sign_probability(table["difference"].to_numpy(), table["variance"].to_numpy())
    return table.assign(called=called(false_sign) & (skill >= LEAST_CONTRAST_SKILL))
