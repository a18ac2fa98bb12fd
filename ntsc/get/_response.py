"""Each gene's predicted change, with its interval."""

from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._keys import PredictionKeys
from ntsc.get._stored import stored, stored_column

HALF_WIDTH = NormalDist().inv_cdf(0.95)


def response(adata: AnnData, *, key: str = "ntnet", n_treated: float | None = None) -> pd.DataFrame:
    """The predicted change of each modelled gene's mean, with a 90% interval for what an experiment would observe.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict` under `key`, or is the file that it streamed to.
    n_treated
        The treated cells in that experiment; by default as many as the query has controls. ``float("inf")`` leaves
        out their sampling noise.

    Returns
    -------
    The columns ``population``, ``gene``, ``change``, ``lower``, ``upper`` and ``treatment``, with ``sample`` and
    ``dose`` where they apply. For counts the change is on the log-normalised scale. It describes each query as it
    was predicted, whichever of its cells have been removed since.
    """
    if n_treated is not None and not (isinstance(n_treated, Real) and n_treated >= 1):
        raise ValueError(f"n_treated must be a number of cells, at least 1, not {n_treated!r}.")
    result = stored(adata, key)
    genes = pd.DataFrame({"column": stored_column(adata.var, PredictionKeys(key).column), "gene": adata.var_names})
    query = [name for name in ("population", "sample") if name in result["trust"]]
    table = (
        result["trust"][[*query, "n_cells"]].merge(genes, how="cross").merge(result["response"], on=[*query, "column"])
    )
    noise = table["cell_variance"] / (table["n_cells"] if n_treated is None else n_treated)
    reach = HALF_WIDTH * np.sqrt(table["error_variance"] + noise)
    table = table.assign(lower=table["change"] - reach, upper=table["change"] + reach)
    context = [name for name in ("treatment", "sample", "dose") if name in table]
    return table[["population", "gene", "change", "lower", "upper", *context]]
