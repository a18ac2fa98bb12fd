"""Each way to a prediction gives figures, and a report."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pl.plotted import draw, legend, texts
from support import KEYS, counts, frame, markers

import ntsc
from ntsc import get, pl
from ntsc.report import write_report

PROTEINS = "Antibody Capture"


def genes():
    adata = counts(500, 60)
    adata.var["symbol"] = adata.var_names.str.upper()
    return adata


def proteins(adata):
    x = np.random.default_rng(0).poisson(30, (adata.n_obs, 6)).astype(np.float32)
    x[adata.obs["condition"] == "treated", 0] *= 5
    var = pd.DataFrame({"symbol": [f"GENE{number}" for number in range(6)]}, [f"adt{number}" for number in range(6)])
    return ad.AnnData(sp.csr_matrix(x), adata.obs[[]], var)


def predicted(adata, celltype_key="cell_type", **options):
    ntsc.tl.ntnet_predict(adata, "condition", celltype_key, **{"query": "type1", **options})
    return adata


def from_raw():
    adata = genes()
    adata.raw = adata
    return predicted(adata[:, 50:].copy(), use_raw=True, gene_symbols="symbol")


def from_mudata():
    adata = genes()
    return predicted(pytest.importorskip("mudata").MuData({"rna": adata, "prot": proteins(adata)}))


def without_labels():
    return predicted(genes(), None, query={"donor": "donor0"})


def of_markers():
    return predicted(markers())


def from_model():
    return ntsc.NTNet(steps=20).fit(genes(), *KEYS).predict(genes(), gene_symbols="symbol")


def reversed_by_model():
    return ntsc.NTNet(steps=20).fit(genes(), *KEYS).reverse(genes()[genes().obs["cell_type"] == "type1"])


def of_format1():
    return ad.read_h5ad(Path(__file__).parents[1] / "fixtures" / "format1" / "result.h5ad")


@pytest.mark.parametrize(
    "make", [from_raw, from_mudata, without_labels, of_markers, from_model, reversed_by_model, of_format1]
)
def test_the_largest_change_is_named_everywhere(make, tmp_path):
    adata = make()
    table = get.response(adata)
    table = table[~table["gene"].astype(str).str.startswith("adt")]
    top = (table["change"] ** 2).groupby(table["gene"].astype(str)).sum().idxmax()
    for plot in (pl.response, pl.heatmap):
        assert texts(draw(plot, adata, n_genes=1)[0].get_yticklabels()) == [top]
    assert top in " ".join(texts(draw(pl.ranking, adata)[0].texts))
    if make not in (from_model, reversed_by_model):
        assert "Held out" in legend(draw(pl.response, adata))
        assert draw(pl.distributions, adata, top)[0].get_title() == top
        assert len(draw(pl.agreement, adata)[0].collections[0].get_offsets()) == table["gene"].nunique()
    write_report(adata, tmp_path / "page.html")
    assert f">{top}<" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_genes_and_proteins_do_not_share_an_axis():
    adata = genes()
    parts = {"Gene Expression": adata, PROTEINS: proteins(adata)}
    both = ad.concat(parts, axis=1, label="feature_types", merge="first")
    predicted(both, gene_symbols="symbol")
    assert len(draw(pl.agreement, both)[0].collections[0].get_offsets()) == 60
    assert len(draw(pl.agreement, both, "mean", modality=PROTEINS)[0].collections[0].get_offsets()) == 6
    (panel,) = draw(pl.response, both, n_genes=1, modality=PROTEINS)
    assert texts(panel.get_yticklabels()) == ["GENE0 (2)"]
    assert panel.lines[1].get_xdata()[0] == get.response(both)["change"][60]
    (panel,) = draw(pl.distributions, both, "adt0")
    cells = get.combined(both, normalise=True)
    assert panel.lines[0].get_ydata()[0] == pytest.approx(frame(cells)["adt0"][cells.obs["origin"] == "control"].mean())
    scores = both.uns["ntnet"]["scores"].query(f"modality == '{PROTEINS}' and method == 'ntnet' and metric == 'mmd'")
    assert draw(pl.scores, both, "mmd", modality=PROTEINS)[0].patches[0].get_width() == scores["value"].item()
