"""Run pyLemur with its defaults, and without the alignment, which fails for a population that lacks one arm."""

import numpy as np
from _runner import main
from anndata import AnnData
from pylemur.tl import LEMUR


def fit_predict(adata: AnnData, query: str, _epochs: int) -> tuple[np.ndarray, int]:
    model = LEMUR(adata, design="~ condition").fit(verbose=False)
    embedding = model.embedding[(adata.obs["population"] == query).to_numpy()]
    return model.predict(embedding, new_condition=model.cond(condition="treated")), 0


if __name__ == "__main__":
    main(fit_predict)
