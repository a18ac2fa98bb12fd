from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import pytest
from matplotlib import pyplot as plt

import ntsc
from ntsc.report import write_report

LABEL = "<b>T & NK</b> $x_$ é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            self.images[attributes["alt"]] = plt.imread(BytesIO(b64decode(attributes["src"].split("base64,")[1])))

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
    mmd = result["scores"].query("metric == 'mmd'")["value"]
    assert {LABEL, "Predicted response to </title><i>IFN", result["trust"]["verdict"][0]} <= set(page.texts)
    assert {f"{value:.3f}" for value in mmd} <= set(page.texts)
    assert not page.tags & {"b", "i", "script", "link"}
    assert list(page.images) == ["Scores", "Trust", "Cells", "Response", "Sources"]
    assert all(image.std() > 0.05 for image in page.images.values())
    assert plt.get_fignums() == figures


def test_a_streamed_file_without_scores(adata, tmp_path):
    adata = adata[(adata.obs["cell_type"] != LABEL) | (adata.obs["condition"] == "control")].copy()
    ntsc.tl.ntnet_predict(adata, "condition", "cell_type", output=tmp_path / "cells.zarr")
    write_report(ntsc.open_backed(tmp_path / "cells.zarr"), tmp_path / "page.html", title="Mine")
    page = Page(tmp_path / "page.html")
    assert {"Mine", "No scores", LABEL} <= set(page.texts)
    assert list(page.images) == ["Trust", "Response", "Sources"]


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
