from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pytest
from matplotlib import pyplot as plt
from support import KEYS, cells, markers, score

import ntsc
from ntsc._report.opening import opening
from ntsc.report import write_report

LABEL = "<b>T & NK</b> $x_$ é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.images = {}
        self.opening = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            self.images[attributes["alt"]] = plt.imread(BytesIO(b64decode(attributes["src"].split("base64,")[1])))

    def handle_endtag(self, tag):
        if tag == "header":
            self.opening = " ".join(self.texts[3:])

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def adata():
    adata = ntsc.datasets.toy(600, 120)
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"type0": LABEL})
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"treated": "</title><i>IFN"})
    return adata


def test_a_prediction_with_its_labels_as_text(adata, tmp_path):
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", query=LABEL)
    figures = plt.get_fignums()
    write_report(adata, tmp_path / "page.html")
    page, result = Page(tmp_path / "page.html"), adata.uns["ntnet"]
    mmd = result["scores"].query("metric == 'mmd' and method in ['ntnet', 'no_change']")["value"]
    assert {LABEL, "Predicted response to </title><i>IFN", result["trust"]["verdict"][0]} <= set(page.texts)
    assert {f"{value:.3f}" for value in mmd} <= set(page.texts)
    assert not page.tags & {"b", "i", "script", "link"}
    assert list(page.images) == ["Scores", "Response", "Agreement", "Cells", "Trust", "Sources"]
    assert all(image.std() > 0.05 for image in page.images.values())
    assert plt.get_fignums() == figures


def test_a_streamed_file_without_scores(adata, tmp_path):
    adata = adata[(adata.obs["cell_type"] != LABEL) | (adata.obs["condition"] == "control")].copy()
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", output=tmp_path / "cells.zarr")
    write_report(ntsc.open_backed(tmp_path / "cells.zarr"), tmp_path / "page.html", title="Mine")
    page = Page(tmp_path / "page.html")
    assert {"Mine", LABEL} <= set(page.texts)
    assert "this prediction is untested" in page.opening
    assert list(page.images) == ["Response", "Trust", "Sources"]


def test_an_evaluation_and_an_earlier_file(adata, tmp_path):
    path = tmp_path / "page.html"
    table = ntsc.tl.evaluate(adata, "condition", "cell_type", methods="pooled_shift", metrics="mmd")
    with pytest.raises(KeyError, match="no result"):
        write_report(adata, path)
    assert not list(tmp_path.iterdir())
    path.write_text("earlier")
    with pytest.raises(FileExistsError):
        write_report(adata, path, key="ntnet_evaluation")
    assert path.read_text() == "earlier"
    write_report(adata, path, key="ntnet_evaluation", overwrite=True)
    assert f"{table[table['method'] == 'pooled_shift']['value'].mean():.3f}" in Page(path).texts


def test_it_opens_with_what_how_far_and_against_what():
    adata = ntsc.datasets.toy(600, 120)
    ntsc.tl.ntnet_predict(adata, *KEYS, query="type1")
    what, trust, tested, _ = opening(adata)
    result = adata.uns["ntnet"]
    assert "120 genes in 60 control cells of type1" in what
    assert trust == f"Trust is {result['trust']['verdict'][0]}: {result['trust']['reason'][0]}."
    errors = result["scores"].query("metric == 'change_error'").set_index("method")["value"]
    assert f"beat no change ({errors['ntnet']:.3f} against 1.000)" in tested
    assert f"against {errors.drop(['ntnet', 'no_change']).min():.3f})" in tested.split("best simple baseline")[1]


def test_a_loss_is_said_plainly_also_where_the_mean_hides_it():
    adata = markers(n_types=8, n_cells=40)
    adata.X[cells(adata, "type1", "treated"), :3] -= 3
    ntsc.tl.ntnet_predict(adata, *KEYS, query="type1")
    assert f"NTNet lost to no change ({score(adata, 'change_error'):.3f} against 1.000)" in " ".join(opening(adata))
    ntsc.tl.ntnet_predict(adata, *KEYS, query=[f"type{number}" for number in range(6)])
    text = " ".join(opening(adata))
    assert "NTNet beat no change" in text
    assert "It lost to no change for type1." in text


def test_top_genes_by_symbol_and_what_was_noticed(tmp_path):
    adata = ntsc.datasets.toy(600, 120)
    adata.X = adata.X * 1.5
    adata.var["gene_name"] = [f"<u>SYM{number}" for number in range(adata.n_vars)]
    adata.var_names = [f"ENSG{number:011d}" for number in range(adata.n_vars)]
    ntsc.tl.ntnet_predict(adata, *KEYS, query="type1", scale="counts")
    write_report(adata, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert adata.uns["ntnet"]["noticed"]["detail"][0] in page.opening
    assert not any("ENSG" in text for text in page.texts)
    table = ntsc.get.response(adata, gene_symbols="gene_name")
    for row in table.loc[table["change"].abs().nlargest(15).index].itertuples():
        expected = [*(f"{value:.3f}" for value in (row.change, row.lower, row.upper)), "yes" if row.called else "no"]
        assert page.texts[page.texts.index(row.gene) + 1 :][:4] == expected


def test_a_screen(tmp_path):
    adata = ntsc.datasets.toy_screen(1200, 60)
    adata = adata[~cells(adata, "type1", "drug0")].copy()
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"type1": LABEL})
    screen = ntsc.tl.complete_screen(adata, *KEYS)
    write_report(screen, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    filled = screen[~screen.obs["measured"]]
    assert "14 were measured, and ntsc predicted 1." in page.opening
    assert f"trust is {filled.obs['verdict'].item()} for 1." in page.opening
    assert page.texts[page.texts.index("Top genes") + 1 :][:2] == [LABEL, "drug0"]
    assert any(text.startswith(f"{screen.var_names[np.abs(filled.X).argmax()]} ") for text in page.texts)
    assert page.texts[page.texts.index("Gain") + 1 :][:2] == [LABEL, "drug0"]
    assert list(page.images) == ["The grid"]
    assert "b" not in page.tags
