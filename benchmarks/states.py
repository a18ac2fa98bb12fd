"""What missing labels cost a held-out sample, judged within its true cell types, and the share of responding cells.

Each data set is split at random into a training sample and a held-out one, with other proportions of the cell types.
"""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from tasks import MAIN, parser_for

import ntsc

MIXTURES = ["Kang, log", "Kang, counts", "H. polygyrus", "PMA", "HDStIM A"]
COMPARED = {
    "celltype_key=None": "labelled",
    "celltype_key=None, one call": "labelled, one call",
    "labelled model, unlabelled sample": "labelled",
}
MOST_CELLS = 8000
FEWEST_CELLS = 8
"""A cell type is judged if the held-out sample has this many cells of it in each arm."""


def on_log_scale(adata: ad.AnnData) -> ad.AnnData:
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)[:MOST_CELLS]].copy()
    if sp.issparse(adata.X) and not (adata.X.data % 1).any():
        totals = np.asarray(adata.X.sum(1)).ravel()
        adata.X = (sp.diags(np.median(totals) / totals.clip(min=1)) @ adata.X).log1p().astype(np.float32)
    return adata


def split(adata: ad.AnnData, seed: int) -> tuple[ad.AnnData, ad.AnnData, ad.AnnData]:
    """The training sample, and the held-out one's control and treated cells."""
    rng = np.random.default_rng(seed)
    codes, names = pd.factorize(adata.obs["population"], sort=True)
    held_out = rng.random(adata.n_obs) < rng.uniform(0.3, 0.6, len(names))[codes]
    treated = (adata.obs["condition"] == "treated").to_numpy()
    return adata[~held_out].copy(), adata[held_out & ~treated].copy(), adata[held_out & treated].copy()


def error(predicted: ad.AnnData, controls: ad.AnnData, treated: ad.AnnData) -> float:
    """The squared error of each cell type's mean over that of no change, averaged over the types."""
    types = controls.obs["population"].astype(str)
    observed = treated.to_df().groupby(treated.obs["population"].astype(str))
    errors = [
        (cells.to_df().groupby(types.to_numpy()).mean() - observed.mean()) ** 2 for cells in (predicted, controls)
    ]
    judged = pd.concat([types.value_counts(), observed.size()], axis=1).min(axis=1, skipna=False) >= FEWEST_CELLS
    return float((errors[0].sum(axis=1) / errors[1].sum(axis=1))[judged].mean())


def errors_by_labels(adata: ad.AnnData, seed: int) -> dict[str, float]:
    training, controls, treated = split(adata, seed)
    unlabelled = ad.AnnData(controls.X, obs=controls.obs[["condition"]], var=controls.var)
    model = ntsc.NTNet().fit(training, "condition", "population")
    predictions = {
        "labelled": model.predict(controls),
        "celltype_key=None": ntsc.NTNet().fit(training, "condition", None).predict(unlabelled),
        "labelled model, unlabelled sample": model.predict(unlabelled),
    }
    both = ad.concat({"training": training, "held out": controls}, label="sample")
    for name, key in {"labelled, one call": "population", "celltype_key=None, one call": None}.items():
        ntsc.tl.ntnet_predict(both, "condition", key, sample_key="sample", query={"sample": "held out"})
        predictions[name] = ntsc.get.predicted(both)
    return {name: error(cells, controls, treated) for name, cells in predictions.items()}


def expressing(adata: ad.AnnData, gene: str) -> pd.DataFrame:
    """The share of each cell type's treated cells that express `gene`, with that type held out."""
    shares = {}
    for name, rows in adata.obs.groupby("population", observed=True).indices.items():
        ntsc.tl.ntnet_predict(adata, "condition", "population", query=name)
        own = adata[rows]
        cells = {"predicted": ntsc.get.predicted(adata), "observed": own[own.obs["condition"] == "treated"]}
        shares[name] = {kind: (each[:, gene].to_df()[gene] > 0).mean() for kind, each in cells.items()}
    return pd.DataFrame(shares).T


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.set_defaults(seeds=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "obs has no column")
    means = {}
    for task in MIXTURES:
        data = on_log_scale(MAIN[task].load(options.data))
        means[task] = pd.DataFrame([errors_by_labels(data, seed) for seed in range(options.seeds)]).mean()
    table = pd.DataFrame(means).T
    print("Error over that with labels")
    print(pd.DataFrame({name: table[name] / table[other] for name, other in COMPARED.items()}).round(2).to_string())
    print("\nShare of treated cells with CCL8")
    print(expressing(MAIN["Kang, log"].load(options.data), "CCL8").round(2).to_string())
