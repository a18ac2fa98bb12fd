"""One fit for all treatments against a fit for each, on the two data sets that have several."""

import anndata as ad
import pandas as pd
from tasks import OVERLAPPING, STIMULI, arguments

import ntsc

if __name__ == "__main__":
    given = arguments(__doc__)
    rows = []
    for file, control in ((STIMULI, "reference"), ("hdstim_chi11", "U")):
        adata = ad.read_h5ad(given.data / f"{file}.h5ad")
        smallest = pd.crosstab(adata.obs["cell_type"], adata.obs["condition"]).min(axis=1)
        adata = adata[adata.obs["cell_type"].isin(smallest.index[smallest >= 90].difference(OVERLAPPING))].copy()
        for query in adata.obs["cell_type"].unique():
            visible = adata[(adata.obs["cell_type"] != query) | (adata.obs["condition"] == control)]
            shared = ntsc.NTNet().fit(visible, "condition", "cell_type", control=control)
            for treated in shared.treatments:
                for fit, model in (("shared", shared), ("separate", None)):
                    options = {"control": control, "treated": treated, "query": query, "model": model}
                    options["use_other_treatments"] = False
                    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", **options)
                    rows.append(adata.uns["ntnet"]["scores"].query("method == 'ntnet'").assign(file=file, fit=fit))
    table = pd.concat(rows).pivot_table("value", ["file", "fit"], "metric", observed=True)
    print(table[["mmd", "mmd_degs", "change_error"]].round(4).to_string())
