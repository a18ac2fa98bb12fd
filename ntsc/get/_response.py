"""Each gene's predicted change, with its interval."""

from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import gene_names
from ntsc._reading.multimodal import with_results
from ntsc._results.prediction import Prediction

HALF_WIDTH = NormalDist().inv_cdf(0.95)


def response(adata: AnnData, *, key: str = "ntnet", n_treated: float | None = None) -> pd.DataFrame:
    """The predicted change of each modelled gene's mean, with a 90% interval for what an experiment would observe."""
    if n_treated is not None and not (isinstance(n_treated, Real) and n_treated >= 1):
        raise ValueError(f"n_treated must be a number of cells, at least 1, not {n_treated!r}.")
    adata = with_results(adata)
    result = Prediction.read(adata, key)
    var, columns = result.genes(adata, key)
    genes = pd.DataFrame({"column": columns, "gene": gene_names(var)})
    query = result.query_columns
    table = result.trust[[*query, "n_cells"]].merge(genes, how="cross").merge(result.response, on=[*query, "column"])
    noise = table["cell_variance"] / (table["n_cells"] if n_treated is None else n_treated)
    reach = HALF_WIDTH * np.sqrt(table["error_variance"] + noise)
    table = table.assign(lower=table["change"] - reach, upper=table["change"] + reach)
    context = [name for name in ("treatment", "sample", "dose", "time") if name in table]
    return table[["population", "gene", "change", "lower", "upper", *context]]
