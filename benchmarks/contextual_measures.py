"""Scores of the contextual tools against the truth and against simpler models. The tests share them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import ndtri
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import ntsc

INTERFERON_GENES = "ISG15 ISG20 IFI6 IFIT1 IFIT2 IFIT3 IFITM3 OASL RSAD2 CXCL10 CXCL11 APOBEC3A".split()  # noqa: SIM905
MONOCYTES = ["CD14+ Monocytes", "FCGR3A+ Monocytes"]
LYMPHOCYTES = ["B cells", "CD4 T cells", "CD8 T cells", "NK cells"]


def effect_scores(adata: AnnData, seed: int) -> dict[str, float]:
    """Mean squared errors of each cell's effect in `smooth_effect`, and the coverage of the 90% intervals."""
    names = [name for name in adata.obs if name.startswith("context")]
    ntsc.tl.contextual_effects(adata, "condition", genes="gene0", context=names, rng=seed)
    found, truth = ntsc.get.contextual_effects(adata), adata.obs["truth"].to_numpy()
    outcome, treated = adata.X[:, 0], (adata.obs["condition"] == "treated").to_numpy()

    def error_by(groups: np.ndarray) -> float:
        members = groups == np.arange(groups.max() + 1)[:, None]
        effects = np.array([outcome[cells & treated].mean() - outcome[cells & ~treated].mean() for cells in members])
        return np.mean((effects[groups] - truth) ** 2)

    return {
        "contextual": np.mean((found["effect"] - truth) ** 2),
        "population": error_by(np.zeros(adata.n_obs, dtype=int)),
        "four clusters": error_by(KMeans(4, n_init=3, random_state=seed).fit_predict(adata.obs[names])),
        "coverage": np.mean((found["lower"] <= truth) & (truth <= found["upper"])),
    }


def network_scores(adata: AnnData, seed: int) -> dict[str, float]:
    """Cluster the weights of `network_subtypes`, and compare each cluster's network with its main subtype's."""
    truth, subtype = adata.uns["truth"], adata.obs["subtype"].cat.codes.to_numpy()
    ntsc.tl.contextual_networks(adata, genes=adata.var_names[: truth.shape[1]], rng=seed)
    clusters = KMeans(len(truth), n_init=3, random_state=seed).fit_predict(adata.obsm["contextual_networks"])
    adata.obs["cluster"] = clusters
    upper = np.triu_indices(truth.shape[1], 1)
    true = np.concatenate([truth[np.bincount(subtype[clusters == i]).argmax()][upper] for i in range(len(truth))])
    found = np.concatenate(
        [ntsc.get.contextual_network(adata, "cluster", i, long=True)["estimate"] for i in range(len(truth))]
    )
    pooled = np.tile(np.linalg.inv(np.corrcoef(adata.X[:, : truth.shape[1]].T))[upper], len(truth))
    return {
        "adjusted Rand index": adjusted_rand_score(subtype, clusters),
        "edge AUROC": roc_auc_score(true != 0, np.abs(found)),
        "edge AUROC, one network": roc_auc_score(true != 0, np.abs(pooled)),
        "largest edge error": np.abs(found - true).max(),
    }


def interferon_scores(adata: AnnData, seed: int) -> dict[str, float]:
    """Learn from three quarters of the log-normalised cells, without their types, and score on the others."""
    unseen = np.random.default_rng(seed).random(adata.n_obs) < 0.25
    ntsc.tl.contextual_effects(adata, "condition", genes=INTERFERON_GENES, learn_from=~unseen, rng=seed)
    effects, types = adata.obsm["contextual_effects"], adata.obs["cell_type"].to_numpy()
    y, treated = adata[:, INTERFERON_GENES].to_df().to_numpy(), (adata.obs["condition"] != "control").to_numpy()
    baseline = adata.obsm["contextual_effects_weights"] @ adata.uns["contextual_effects"]["baselines"]

    def error(predicted: np.ndarray) -> float:
        return np.mean((predicted - y)[unseen] ** 2)

    def means_by(groups: np.ndarray) -> np.ndarray:
        names, codes = np.unique(groups, return_inverse=True)
        return np.stack([y[~unseen & (groups == name)].mean(0) for name in names])[codes]

    compared = unseen & np.isin(types, MONOCYTES + LYMPHOCYTES)
    return {
        "contextual": error(baseline + treated[:, None] * effects),
        "population": error(means_by(treated)),
        "known cell types": error(means_by(2 * np.unique(types, return_inverse=True)[1] + treated)),
        "monocyte AUROC": roc_auc_score(np.isin(types[compared], MONOCYTES), effects[compared].mean(1)),
        "leakage": adata.uns["contextual_effects"]["params"]["leakage"],
    }


def group_scores(adata: AnnData, seed: int) -> dict[str, float]:
    """Each cell type's effect against its plain difference: in all cells, and from one half of them to the other."""
    genes = [*INTERFERON_GENES, "CCL2", "CCL8"]
    y = pd.DataFrame(adata[:, genes].X.toarray(), adata.obs_names, genes)
    arms = [adata.obs["condition"] != "control", adata.obs["cell_type"].astype(str)]

    def compared(learned: np.ndarray, scored: np.ndarray) -> pd.DataFrame:
        ntsc.tl.contextual_effects(adata, "condition", genes=genes, learn_from=learned, rng=seed)
        groups = y[scored].groupby([each[scored] for each in arms])
        table = ntsc.get.contextual_effects(adata, "cell_type").set_index(["group", "gene"])
        table["plain"] = (groups.mean().loc[True] - groups.mean().loc[False]).stack()
        table["variance"] = (groups.sem().loc[True] ** 2 + groups.sem().loc[False] ** 2).stack()
        return table

    half = np.random.default_rng(seed).random(adata.n_obs) < 0.5
    whole = compared(half | ~half, half | ~half)
    split = compared(half, ~half)
    reach = np.sqrt((split["upper"] - split["effect"]) ** 2 + ndtri(0.95) ** 2 * split["variance"])
    return {
        "largest gap": (whole["effect"] - whole["plain"]).abs().max(),
        "largest gap, modelled": (whole["modelled"] - whole["plain"]).abs().max(),
        "root mean square gap, modelled": np.sqrt(((whole["modelled"] - whole["plain"]) ** 2).mean()),
        "coverage of the other half": ((split["effect"] - split["plain"]).abs() <= reach).mean(),
    }
