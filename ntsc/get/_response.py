"""Each gene's predicted change, with its interval."""

from numbers import Real

import pandas as pd
from anndata import AnnData

from ntsc._docs import documented
from ntsc._effects.answers import called, false_sign_probability
from ntsc._effects.errors import TINY
from ntsc.get._answers import GENE_SETS, StoredAnswers, by_gene_set, observed_variance, with_interval

INTERVAL = ["change", "lower", "upper", "called"]
OF_GENES = ["control_mean", "log2_fold_change", "control_expressing", "predicted_expressing", "observed", "sign_skill"]


@documented(gene_sets=GENE_SETS)
def response(
    adata: AnnData,
    *,
    key: str = "ntnet",
    n_treated: float | None = None,
    gene_symbols: str | None = None,
    gene_sets: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The predicted change of each modelled gene's mean, with a 90% interval for what an experiment would observe.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict`, or is the file that it streamed to.
    {key}
    n_treated
        The treated cells in that experiment; by default as many as the query has controls. ``float("inf")`` leaves
        out their sampling noise.
    {gene_symbols}
    {gene_sets}

    Returns
    -------
    A row for each query and ``gene``, as the query was predicted, whichever of its cells have been removed since.

    ``population``, ``treatment``
        With ``sample``, ``dose`` and ``time`` where they apply.
    ``change``, ``lower``, ``upper``
        The effect of the treatment alone. For counts it is on the log-normalised scale.
    ``called``, ``sign_skill``
        Whether the sign holds, at a false sign rate of 5%; and the share of such calls in left-out sources that had
        the observed sign, which is itself noisy.
    ``control_mean``, ``log2_fold_change``, ``control_expressing``, ``predicted_expressing``
        The last two are shares of the cells.
    ``observed``
        The change of the held-out cells, and NaN without any.

    With `gene_sets`, the rows have ``gene_set``, ``n_genes`` and the query's ``expected_error`` instead of the columns
    that describe single genes.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query="type1")
    >>> table = ntsc.get.response(adata)
    >>> risen = table.nlargest(5, "change")["gene"]
    >>> sets = risen.to_frame("target").assign(source="risen")
    >>> ntsc.get.response(adata, gene_sets=sets)[["gene_set", "n_genes"]]
      gene_set  n_genes
    0    risen        5
    """
    if n_treated is not None and not (isinstance(n_treated, Real) and n_treated >= 1):
        raise ValueError(f"n_treated must be a number of cells, at least 1, not {n_treated!r}.")
    answers = StoredAnswers(adata, key, gene_symbols)
    parts = []
    for query, stored in answers.queries():
        variance = observed_variance(stored, query["n_cells"], n_treated)
        table = answers.named(stored.assign(variance=variance, called=_called_genes(stored, query["n_cells"])))
        if gene_sets is not None:
            table = by_gene_set(table, gene_sets, "change")
            table["called"] = called(false_sign_probability(table["change"].to_numpy(), table["variance"].to_numpy()))
        parts.append(table.assign(**query[["population", "sign_skill", "expected_error", *answers.context]]))
    table = with_interval(answers.joined(parts), "change")
    if gene_sets is None:
        return table[["population", "gene", *INTERVAL, *OF_GENES, *answers.context]]
    return table[["population", "gene_set", "n_genes", *INTERVAL, "observed", "expected_error", *answers.context]]


def _called_genes(table: pd.DataFrame, n_cells: float) -> pd.Series:
    variance = table["fitted_variance"] + table["fitted_cell_variance"] / n_cells
    variance = variance.fillna(observed_variance(table, n_cells))
    # Without the noise of the sources' own measurement, the whole error stands in for it.
    chi_square = (table["measured_change"] ** 2 / (table["measured_variance"] + TINY)).fillna(
        table["change"] ** 2 / (variance + TINY)
    )
    false_sign = false_sign_probability(table["change"].to_numpy(), variance.to_numpy(), chi_square.to_numpy())
    return pd.Series(called(false_sign), table.index)
