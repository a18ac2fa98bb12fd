"""Who responds most."""

import pandas as pd
from anndata import AnnData

from ntsc._docs import documented
from ntsc._effects.answers import response_size
from ntsc.get._answers import StoredAnswers


@documented()
def ranking(adata: AnnData, *, key: str = "ntnet") -> pd.DataFrame:
    """The queries by the size of their predicted response, with how well left-out sources were ranked.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict`.
    {key}

    Returns
    -------
    A row for each query, the largest response first, with its ``population``, ``verdict`` and ``treatment``.

    ``rank``, ``size``
        From 1, by the root mean square of the genes' changes.
    ``skill``
        The Spearman correlation of the predicted and the observed sizes, over sources left out in turn. Near 0 or
        below, the order means nothing. NaN with fewer than three sources.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query=["type0", "type1"])
    >>> ntsc.get.ranking(adata)["rank"].tolist()
    [1, 2]
    """
    answers = StoredAnswers(adata, key)
    sizes = [response_size(table["change"].to_numpy()) for _, table in answers.queries()]
    table = answers.trust.assign(size=sizes, skill=answers.trust["ranking_skill"].mean())
    table = table.sort_values("size", ascending=False, kind="stable", ignore_index=True)
    table["rank"] = table.index + 1
    return table[["population", "rank", "size", "skill", "verdict", *answers.context]]
