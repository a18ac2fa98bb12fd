import anndata as ad
import numpy as np
import pandas as pd
import pytest

from ntsc import read_fcs
from ntsc.datasets._channels import channel_kinds, marker_names

PANEL = {"Time": "", "Pr141Di": "141Pr_CD3", "Nd142Di": "pS6", "Ir191Di": "191Ir_DNA1", "Pd102Di": "102Pd"}
SHEET = "file,condition,patient id,dose\na.fcs,control,007,0\nb.fcs,IFN-β,010,0.5\n"
LABELS = [["a.fcs", "control", "007", 0], ["b.fcs", "IFN-β", "010", 0.5]]


@pytest.fixture
def folder(tmp_path, write_fcs):
    write_fcs(tmp_path / "a.fcs", PANEL)
    write_fcs(tmp_path / "b.fcs", dict(reversed(PANEL.items())), np.arange(15).reshape(3, 5)[:, ::-1])
    return tmp_path


def with_sheet(folder, text, **options):
    (folder / "sheet.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_fcs(folder, sample_sheet=folder / "sheet.csv", **options)


def labels(adata):
    return adata.obs[["file", "condition", "patient_id", "dose"]].drop_duplicates().to_numpy().tolist()


def test_channels_are_named_aligned_masked_and_scaled(folder):
    linear, scaled = read_fcs(folder / "*.fcs"), read_fcs(folder, cofactor=5, markers=["pS6"])
    assert list(linear.var_names) == ["Time", "CD3", "pS6", "DNA1", "102Pd"]
    assert linear.var["use_for_model"].tolist() == [False, True, True, False, False]
    assert scaled.var["use_for_model"].tolist() == [False, False, True, False, False]
    np.testing.assert_array_equal(linear.X, np.tile(np.arange(15).reshape(3, 5), (2, 1)))
    np.testing.assert_allclose(scaled.X, np.c_[linear.X[:, 0], np.arcsinh(linear.X[:, 1:] / 5)])
    assert (linear.uns["fcs"]["scale"], scaled.uns["fcs"]["scale"]) == ("linear", "arcsinh")


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("marker", ["CD114", "BCL2", "BCMA", "DNAM-1", "pDNA-PK", "TIM-3", "PD1", "Ki67", "IL-17", "4EBP1", "FITC-A"]),
        ("event", ["Event_length", "Cell_length", "Center", "Residual", "FileNum"]),
        ("barcode", ["BC1", "BC_102", "barcode", "102Pd_BC"]),
        ("dna", ["DNA-1", "DNA2", "DNA1(Ir191)Dd"]),
        ("viability", ["Live/Dead", "195Pt_cisplatin", "viability"]),
        ("scatter", ["FSC-A", "SSC-H"]),
        ("empty", ["Ce140Di", "I127", "131Xe"]),
    ],
)
def test_kinds_of_channel(kind, names):
    assert channel_kinds(marker_names(names, names), names) == [kind] * len(names)


def test_a_panel_without_names_keeps_its_metals():
    names = ["Nd142Di", "Ir191Di"]
    assert channel_kinds(names, names) == ["marker", "empty"]


def test_different_panels(folder, write_fcs):
    write_fcs(folder / "c.fcs", PANEL | {"Nd142Di": "pERK"})
    with pytest.raises(ValueError, match="'pERK', 'pS6'"):
        read_fcs(folder)
    assert list(read_fcs(folder, channels="shared").var_names) == ["Time", "CD3", "DNA1", "102Pd"]


def test_compensation(tmp_path, write_fcs, folder):
    truth = np.array([[100, 0], [10, 50]])
    mixed = truth @ [[1, 0.2], [0.1, 1]]
    path = write_fcs(tmp_path / "c.fcs", {"B1": "CD3", "R1": "CD3"}, mixed, {"spillover": "2,B1,R1,1,0.2,0.1,1"})
    adata = read_fcs(path, compensate=True)
    np.testing.assert_allclose(adata.X, truth, atol=1e-4)
    assert list(adata.var_names) == ["CD3 (B1)", "CD3 (R1)"]
    with pytest.raises(ValueError, match="no spillover"):
        read_fcs(folder / "a.fcs", compensate=True)


@pytest.mark.parametrize("kept", [0, 30, -8])
def test_a_cut_off_file_is_named(folder, kept):
    (folder / "b.fcs").write_bytes((folder / "b.fcs").read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"'b\.fcs' is cut off"):
        read_fcs(folder)


def test_bad_arguments(folder):
    with pytest.raises(FileNotFoundError, match="nothing"):
        read_fcs(folder / "nothing*.fcs")
    with pytest.raises(ValueError, match="cofactor"):
        read_fcs(folder, cofactor=0)
    with pytest.raises(ValueError, match="Did you mean 'CD3'"):
        read_fcs(folder, markers=["cd3"])


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace(",", "\t"),
        SHEET.replace(",", ";").replace("0.5", "0,5"),
        "Plate 1, March\n\n" + SHEET.replace("\n", ",,\n,,,\n") + "Exported today\n",
        SHEET.replace("file,condition", "File Name , CONDITION").replace("a.fcs", "C:\\data\\A.FCS"),
        SHEET.replace(".fcs", "") + "c,control,1,1\nb,IFN-β,010,0.5\n",
    ],
)
def test_sheets_as_people_save_them(folder, text):
    assert labels(with_sheet(folder, text)) == LABELS


def test_excel_frames_and_other_column_names(folder):
    table = pd.DataFrame(LABELS, columns=["file", "condition", "patient id", "dose"])
    with pd.ExcelWriter(folder / "sheet.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Samples", startrow=2)
    for sheet in folder / "sheet.xlsx", table, table.set_index("file"):
        assert labels(read_fcs(folder, sample_sheet=sheet)) == LABELS
    assert labels(with_sheet(folder, SHEET.replace("file", "Tube"), file_column="Tube")) == LABELS


@pytest.mark.parametrize("text", ["1250.5", "1250,5", "1,250.5", "1.250,5", "1\u00a0250,5", "\uff11250.5", "1.2505e+3"])
def test_numbers_in_any_clear_spelling(folder, text):
    assert with_sheet(folder, f"file;dose\na;0\nb;{text}\n").obs["dose"].unique().tolist() == [0, 1250.5]


def test_missing_labels_survive_writing(folder):
    with_sheet(folder, "file,ng/ml,note\na,1,NA\nb,,odd\n").write_h5ad(folder / "saved.h5ad")
    obs = ad.read_h5ad(folder / "saved.h5ad").obs
    assert obs[["ng_ml", "note"]].iloc[[0, -1]].isna().to_numpy().tolist() == [[False, True], [True, False]]


def test_equal_names_in_two_folders(tmp_path, write_fcs):
    files = [write_fcs(tmp_path / plate / "a.fcs", PANEL) for plate in ("one", "two")]
    adata = read_fcs(files, sample_sheet=pd.DataFrame({"file": ["two/a.fcs", "one/a.fcs"], "plate": [2, 1]}))
    assert adata.obs_names.is_unique and adata.obs["plate"].tolist() == [1, 1, 1, 2, 2, 2]
    with pytest.raises(ValueError, match="put the folder"):
        read_fcs(files, sample_sheet=pd.DataFrame({"file": ["a.fcs"], "plate": [1]}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHEET.replace("b.fcs", "x.fcs"), "no row for 'b.fcs'"),
        (SHEET + "a.fcs,IFN-β,007,0\n", "Rows 2 and 4"),
        (SHEET.replace("file", "tube"), "file_column"),
        (SHEET.replace("dose", "Condition"), "several columns"),
        (SHEET.replace("0.5", "0,5"), "Row 3 .* under no column"),
        (SHEET.replace("0.5", '"1,000"'), "thousands or decimals"),
        (SHEET.replace("IFN-β", "Control"), "both 'control' and 'Control'"),
        (SHEET.encode("utf-16"), "not UTF-8"),
    ],
)
def test_unclear_sheets_name_the_cause(folder, text, message):
    with pytest.raises(ValueError, match=message):
        with_sheet(folder, text)


@pytest.mark.filterwarnings("error")
def test_real_files_match_their_published_table(data_dir, real):
    adata = read_fcs(data_dir / "fcs", cofactor=5)
    assert adata.obs["file"].value_counts(sort=False).tolist() == [58, 232, 330]
    assert (adata.n_vars, adata.var["use_for_model"].sum()) == (35, 24)
    table = real("bodenmiller_stimuli_celltypes")
    table = table[(table.obs["cell_type"] == "igm-") & (table.obs["condition"] == "reference")]
    ours = adata[adata.obs["file"] == "Staurosporine_igm-_H05.fcs"]
    np.testing.assert_allclose(ours[:, ["CD20", "pS6"]].X, table[:, ["CD20", "pS6"]].X, atol=1e-4)
