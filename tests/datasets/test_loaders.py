import gzip
import hashlib
import io
import re
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ntsc
from ntsc import datasets
from ntsc.datasets import _manifest
from ntsc.datasets._manifest import Manifest

KANG_TYPES = ["B cells", "CD4 T cells", "Dendritic cells", "Megakaryocytes", "NK cells"]
PANEL = {"Time": "", "CD3(110:114)Dd": "", "BC1(La139)Dd": "", "pS6(Yb172)Dd": ""}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server, to which copies of all manifests point. An address without a reply gets a 404."""
    replies, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            reply = replies.get(f"http://{self.headers['Host']}{self.path}", (404, b"", {}))
            status, body, headers = (200, reply, {"Content-Length": len(reply)}) if isinstance(reply, bytes) else reply
            if status:
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    http = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    folder = Path(shutil.copytree(_manifest.FOLDER, tmp_path / "manifests"))

    def rewrite(name, pattern, replacement):
        file = folder / f"{name}.toml"
        file.write_text(re.sub(pattern, replacement, file.read_text()))

    for file in folder.glob("*.toml"):
        rewrite(file.stem, r"https?://", f"http://127.0.0.1:{http.server_port}/")
    monkeypatch.setattr(_manifest, "FOLDER", folder)
    monkeypatch.setenv("NTSC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield SimpleNamespace(replies=replies, asked=asked, rewrite=rewrite, cache=tmp_path / "cache")
    http.shutdown()
    http.server_close()


def urls(name, download="data", **fields):
    return [mirror.url for mirror in Manifest.of(name).mirrors(download, **fields)]


def h5ad(tmp_path, container, **columns):
    obs = pd.MultiIndex.from_product(columns.values(), names=list(columns)).to_frame(index=False).rename(index=str)
    ad.AnnData(container(np.arange(len(obs) * 3.0).reshape(-1, 3)), obs=obs).write_h5ad(tmp_path / "data.h5ad")
    return (tmp_path / "data.h5ad").read_bytes()


@pytest.fixture
def kang(server, tmp_path):
    body = h5ad(tmp_path, sp.csc_matrix, label=["ctrl", "stim"], cell_type=KANG_TYPES, replicate=["patient_101"])
    server.rewrite("kang_lupus", "[0-9a-f]{64}", hashlib.sha256(body).hexdigest())
    return body


def split_of(adata, tmp_path):
    """The split, after checking that everything survives both formats."""
    adata.write_h5ad(tmp_path / "saved.h5ad")
    adata.write_zarr(tmp_path / "saved.zarr")
    for saved in ad.read_h5ad(tmp_path / "saved.h5ad"), ad.read_zarr(tmp_path / "saved.zarr"):
        np.testing.assert_equal(saved.uns["dataset"], adata.uns["dataset"])
    assert "control" in adata.obs["condition"].cat.categories
    return list(adata.uns["dataset"]["split"].values())


def test_kang_is_downloaded_once_and_again_if_damaged(server, kang, tmp_path):
    first, *_, last = urls("kang_lupus")
    server.replies.update({first: (302, b"", {"Location": last}), last: kang})
    adata = datasets.kang_lupus()
    assert split_of(adata, tmp_path) == ["cell_type", "stimulated", ["CD4 T cells", "NK cells"], KANG_TYPES[:3:2]]
    assert adata.X.format == "csr" and set(adata.obs["sample"]) == {"patient_101"}
    datasets.kang_lupus()
    assert len(server.asked) == 2
    (server.cache / "kang_2018.h5ad").write_bytes(kang[:100])
    assert datasets.kang_lupus().shape == (10, 3) and len(server.asked) == 4


FAULTS = {
    "empty": lambda body: b"",
    "accepted": lambda body: (202, body, {}),
    "forbidden": lambda body: (403, b"", {}),
    "error page": lambda body: b"<html>Please enable JavaScript</html>",
    "cut off": lambda body: (200, body[:-900], {"Content-Length": len(body)}),
    "cut off without a length": lambda body: (200, body[:-900], {}),
    "hung up": lambda body: (None, b"", {}),
}


@pytest.mark.parametrize("hashed", [True, False])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_failed_mirror_leaves_nothing_and_the_next_is_tried(server, kang, fault, hashed):
    if not hashed:
        server.rewrite("kang_lupus", "sha256.*", "")
    addresses = urls("kang_lupus")
    server.replies.update(dict.fromkeys(addresses, fault(kang)))
    with pytest.raises(ConnectionError, match=r"kang_lupus\(path=") as failure:
        datasets.kang_lupus()
    assert all(address in str(failure.value) for address in addresses)
    assert not list(server.cache.iterdir())
    server.replies[addresses[1]] = kang
    assert datasets.kang_lupus().shape == (10, 3)
    assert [file.name for file in server.cache.iterdir()] == ["kang_2018.h5ad"]


def test_a_readable_file_with_the_wrong_hash_is_refused(server, kang):
    server.replies[urls("kang_lupus")[0]] = kang + b"\0"
    with pytest.raises(ConnectionError, match="SHA-256"):
        datasets.kang_lupus()


def test_progress_follows_the_setting(server, kang, monkeypatch, capsys):
    server.replies[urls("kang_lupus")[0]] = kang
    monkeypatch.setattr(ntsc.settings, "progress", True)
    datasets.kang_lupus()
    assert "100%" in capsys.readouterr().err


def test_haber_checks_the_shape_and_selects_an_infection(server, tmp_path):
    conditions = ["Control", "Hpoly.Day3", "Hpoly.Day10", "Salmonella"]
    body = h5ad(tmp_path, np.asarray, condition=conditions, cell_label=["Stem", "TA"], batch=["B1"])
    server.replies[urls("haber_mouse")[0]] = body
    with pytest.raises(ConnectionError, match=r"shape \(8, 3\)"):
        datasets.haber_mouse()
    server.rewrite("haber_mouse", "9842, 15215", "8, 3")
    assert split_of(datasets.haber_mouse(), tmp_path) == ["cell_type", "Hpoly.Day10", ["Stem"], ["TA"]]
    salmonella = datasets.haber_mouse("Salmonella")
    assert set(salmonella.obs["condition"].cat.categories) == {"control", "Salmonella"}
    assert salmonella.uns["dataset"]["split"]["treated"] == "Salmonella"
    assert datasets.haber_mouse("all").n_obs == 8
    with pytest.raises(ValueError, match="Did you mean 'Salmonella'"):
        datasets.haber_mouse("salmonela")


@pytest.mark.parametrize("corner", ["", "\t", "gene\t"])
def test_haber_falls_back_to_geo(server, corner):
    table = f"{corner}B1_AAC_Control_TA.Early\tB7_GGT_Hpoly.Day10_Stem\nLgr5\t0\t4\nNA\t2\t1\n"
    server.replies[urls("haber_mouse")[-1]] = gzip.compress(table.encode())
    adata = datasets.haber_mouse()
    assert adata.to_df().to_dict("list") == {"Lgr5": [0, 4], "NA": [2, 1]}
    assert adata.obs[["condition", "cell_type", "sample"]].iloc[0].tolist() == ["control", "TA.Early", "B1"]


def test_hagai_is_left_on_its_scale(server, tmp_path):
    body = h5ad(tmp_path, lambda x: sp.csr_matrix(x / 4), condition=["unst", "LPS6"], species=["mouse", "rat"])
    server.replies[urls("hagai_species")[0]] = body
    adata = datasets.hagai_species()
    assert split_of(adata, tmp_path) == ["species", "LPS6", ["mouse"], ["rat"]]
    assert adata.X[0, 1] == 0.25


def test_sciplex_is_left_on_disk(server, tmp_path):
    labels = {
        "cell_line": ["A549", "K562", "MCF7", None],
        "perturbation": ["control", "(+)-JQ1 "],
        "replicate": ["rep1"],
    }
    body = h5ad(tmp_path, sp.csr_matrix, **labels, dose_value=[10.0], time=[24.0])
    server.replies[urls("srivatsan_sciplex3")[1]] = body
    with pytest.raises(ConnectionError, match="SHA-256"):
        datasets.srivatsan_sciplex3()
    server.rewrite("srivatsan_sciplex3", "[0-9a-f]{64}", hashlib.sha256(body).hexdigest())
    for adata in datasets.srivatsan_sciplex3(), datasets.srivatsan_sciplex3(path=tmp_path / "data.h5ad"):
        assert list(adata.uns["dataset"]["split"].values()) == ["cell_line", "(+)-JQ1", ["A549", "K562"], ["MCF7"]]
        assert adata.obs[["condition", "dose", "time"]][:2].to_numpy().tolist() == [
            ["control", 0, 24],
            ["(+)-JQ1", 10, 24],
        ]
        assert isinstance(adata.X, ad.abc.CSRDataset)
        assert adata.X[1:2].toarray().tolist() == [[3, 4, 5]]


@pytest.mark.parametrize("route", ["samples", "archive", "path"])
def test_szabo(server, tmp_path, route):
    with tarfile.open(tmp_path / "raw.tar", "w") as tar:
        for library in Manifest.of("szabo_tcell").libraries:
            rows = [f"ENSG2.1\tCD3E\t{int(library['library'][2:])}\t0\t\n", "ENSG1.5\tCD3E\t1\t1\t\n"]
            rows += ["ENSG3.1\tIL2\t9\t9\t\n"] * (library["library"] == "PP002")
            body = gzip.compress("".join(["Accession\tGene\tAAA\tCCC\t\n", *rows]).encode())
            (address,) = urls("szabo_tcell", **library)
            member = tarfile.TarInfo(address.rsplit("/")[-1])
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
            if route == "samples":
                server.replies[address] = body
    if route == "archive":
        server.replies[urls("szabo_tcell", "archive")[0]] = (tmp_path / "raw.tar").read_bytes()
    adata = datasets.szabo_tcell(path=tmp_path / "raw.tar" if route == "path" else None)
    assert split_of(adata, tmp_path) == ["patient", "activated", ["A"], ["B"]]
    assert adata.shape == (32, 3) and adata.var_names.is_unique
    cell = adata["PP017_AAA"]
    assert dict(zip(adata.var["gene_id"], cell.X.toarray()[0], strict=True)) == {"ENSG1": 1, "ENSG2": 17, "ENSG3": 0}
    assert cell.obs[["condition", "tissue", "sample"]].iloc[0].tolist() == ["activated", "blood", "A"]
    assert datasets.szabo_tcell(path=tmp_path / "saved.h5ad").shape == (32, 3)


def test_bodenmiller(server, tmp_path, write_fcs):
    (tmp_path / "populations").mkdir()
    for stem in (f"PBMC8_30min_patient{n}_{arm}" for n in (1, 5) for arm in ("Reference", "BCR-XL")):
        write_fcs(tmp_path / "data" / "inner" / f"{stem}.fcs", PANEL)
        (tmp_path / "populations" / f"{stem}.csv").write_text(f"population\nB-cells\nNK cells\n{stem}\n")
    for part in ("data", "populations"):
        archive = Path(shutil.make_archive(tmp_path / part, "zip", tmp_path / part))
        server.replies[urls("bodenmiller_bcrxl", part)[0]] = archive.read_bytes()
    adata = datasets.bodenmiller_bcrxl()
    assert split_of(adata, tmp_path) == ["patient", "BCR-XL", ["patient1"], ["patient5"]]
    assert adata.var["use_for_model"].to_dict() == {"Time": False, "CD3": True, "BC1": False, "pS6": True}
    assert adata.X[0, 3] == pytest.approx(np.arcsinh(3 / 5))
    assert [f"{label}.fcs" for label in adata.obs["cell_type"].iloc[2::3]] == list(adata.obs["file"].iloc[2::3])
    (tmp_path / "populations" / "PBMC8_30min_patient1_BCR-XL.csv").write_text("population\nB-cells\n")
    with pytest.raises(ValueError, match="2 rows, but"):
        datasets.bodenmiller_bcrxl(path=tmp_path / "data.zip", populations=tmp_path / "populations")


@pytest.mark.parametrize("form", ["drugs", "drugs.csv"])
def test_anchang(tmp_path, write_fcs, form):
    drugs = ["Basal", "Bez", "Bez+Das", "Bez+Tof", "Das"]
    for label in drugs:
        write_fcs(tmp_path / "drugs" / f"UPN7_{label}.fcs", PANEL)
    pd.DataFrame({"pS6": 1.5, "I127": 0, "beadDist": 2, "Condition": drugs}).to_csv(tmp_path / "drugs.csv")
    adata = datasets.anchang_all(path=tmp_path / form)
    assert split_of(adata, tmp_path) == ["background", "Das", ["Basal"], ["Bez"]]
    labels = adata.obs.drop_duplicates("drugs").set_index("drugs")[["background", "condition"]]
    assert labels.loc[["Bez", "Bez+Das"]].to_numpy().tolist() == [["Bez", "control"], ["Bez", "Das"]]
    assert set(adata.var_names[adata.var["use_for_model"]]) - {"CD3"} == {"pS6"}


def test_dengue(tmp_path, write_fcs):
    for name in "abcd":
        write_fcs(tmp_path / f"{name}.fcs", PANEL)
    sheet = pd.DataFrame({"file": list("abcd"), "Patient": [7, 7, 9, 9], "Condition": ["Mock", "DENV"] * 2})
    adata = datasets.saucie_dengue(path=tmp_path, sample_sheet=sheet)
    assert split_of(adata, tmp_path) == ["patient", "dengue", ["7"], ["9"]]
    with pytest.raises(ValueError, match="sample_sheet"):
        datasets.saucie_dengue(path=tmp_path)


@pytest.mark.parametrize("loader", [datasets.anchang_all, datasets.saucie_dengue])
def test_private_data_says_where_to_get_it(loader):
    with pytest.raises(ValueError, match=r"no public address.*doi:"):
        loader()


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        datasets.kang_lupus(path=tmp_path / "absent.h5ad")
    h5ad(tmp_path, np.asarray, condition=["Control", "Salmonella"], cell_type=["TA"])
    with pytest.raises(ValueError, match="not kang_lupus data"):
        datasets.kang_lupus(path=tmp_path / "data.h5ad")


@pytest.mark.parametrize(
    ("loader", "file", "n_controls", "n_sources", "query"),
    [
        (datasets.kang_lupus, "kang_scgen", 936, 5, ["B cells", "Dendritic cells"]),
        (datasets.kang_lupus, "kang_scgen_original", 936, 5, ["B cells", "Dendritic cells"]),
        (datasets.haber_mouse, "haber_hpoly", 504, 4, ["Enterocyte", "TA"]),
        (datasets.haber_mouse, "haber_salmonella", 475, 4, ["Enterocyte", "TA"]),
        (datasets.bodenmiller_bcrxl, "bodenmiller_bcrxl_patients", 11111, 4, [f"patient{n}" for n in range(5, 9)]),
    ],
)
def test_real_files(data_dir, loader, file, n_controls, n_sources, query):
    adata = loader(path=data_dir / f"{file}.h5ad")
    split = adata.uns["dataset"]["split"]
    assert adata.obs["condition"].value_counts().to_dict() == {
        "control": n_controls,
        split["treated"]: adata.n_obs - n_controls,
    }
    assert (len(split["sources"]), split["query"]) == (n_sources, query)


@pytest.mark.network
@pytest.mark.parametrize(
    "name", ["kang_lupus", "haber_mouse", "szabo_tcell", "hagai_species", "bodenmiller_bcrxl", "srivatsan_sciplex3"]
)
def test_real_addresses(name, tmp_path, monkeypatch):
    monkeypatch.setenv("NTSC_CACHE", str(tmp_path))
    split = getattr(datasets, name)().uns["dataset"]["split"]
    assert split["sources"] and split["query"]
