import numpy as np
import pandas as pd
import pytest

from ntsc.datasets import saucie_dengue
from ntsc.datasets._tables import read_table

FORMS = {
    "clean": lambda text: text,
    "spaces": lambda text: text.replace(",", " , "),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal comma": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title and notes": lambda text: f"Plate 1, March\n\n{text}\nExported today\n",
    "empty rows and columns": lambda text: "," + text.replace("\n", ",,\n,,,\n,"),
    "total": lambda text: text + "Total,,1,2\n",
    "header twice": lambda text: text + text.partition("\n")[0],
}


def cells(n):
    conditions = np.resize(["mock", "DENV"], n)
    return pd.DataFrame({"condition": conditions, "patient": "007", "CD3": np.arange(n) / 8, "pS6": np.arange(n) - 2})


def saved(tmp_path, text):
    (tmp_path / "cells.csv").write_bytes(text.encode())
    return tmp_path / "cells.csv"


@pytest.mark.parametrize("n", [6, 300])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_tables_as_people_save_them(tmp_path, form, n):
    path = saved(tmp_path, form(cells(n).to_csv(index=False, lineterminator="\n")))
    assert read_table(path).to_dict("list") == cells(n).to_dict("list")
    adata = saucie_dengue(path=path)
    np.testing.assert_array_equal(adata.X, cells(n)[["CD3", "pS6"]])
    assert adata.obs[["condition", "patient"]].iloc[1].tolist() == ["dengue", "007"]


def test_further_text_becomes_labels(tmp_path):
    adata = saucie_dengue(path=saved(tmp_path, cells(4).assign(Remarks="checked").to_csv()))
    assert list(adata.var_names) == ["CD3", "pS6"]
    assert set(adata.obs["Remarks"]) == {"checked"}


def test_row_names_workbooks_and_single_columns(tmp_path):
    table = pd.DataFrame([[0.5, 1], [2, 3]], index=["a", "b"])
    table.to_excel(tmp_path / "features.xlsx")
    for path in tmp_path / "features.xlsx", saved(tmp_path, table.to_csv()):
        assert read_table(path).to_dict("list") == {"index": ["a", "b"], "0": [0.5, 2], "1": [1, 3]}
    assert read_table(saved(tmp_path, "gene\nMARCH1\n1E5\n")).to_dict("list") == {"gene": ["MARCH1", "1E5"]}


@pytest.mark.parametrize("n", [6, 300])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(".", ","), "Row 2 .* decimal comma"),
        (lambda text: text.replace(",0.25,", ",<0.3,"), "Row 4 .* '<0.3' for 'CD3'"),
        (lambda text: text.replace(",0.25,", ",,"), "Row 4 .* no number for 'CD3'"),
        (lambda text: text.replace("pS6", "CD3"), "several columns called 'CD3'"),
        (lambda text: text.replace("mock", "Mock", 1), "both 'Mock' and 'mock'"),
        (lambda text: text + 'mock,"007,1,2\n', "open quote"),
        (lambda text: "", "empty"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, spoil, message, n):
    with pytest.raises(ValueError, match=message):
        saucie_dengue(path=saved(tmp_path, spoil(cells(n).to_csv(index=False, lineterminator="\n"))))
