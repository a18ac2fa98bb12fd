"""AnnData objects as users really have them, and mistakes as users really make them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import KEYS, QUERY, assert_untouched, cells, counts, dense, logged, markers, run, score

import ntsc
from ntsc._network.network import Network


@pytest.fixture(scope="module")
def expected():
    return run(counts())


def untidy(x):
    """The same matrix with repeated, unsorted and explicitly zero entries."""
    x = sp.csr_matrix(x)
    values = np.stack([x.data - 1, np.ones_like(x.data), np.zeros_like(x.data)], 1).ravel()
    return sp.csr_matrix((values, np.stack([x.indices, x.indices, 0 * x.indices], 1).ravel(), 3 * x.indptr), x.shape)


@pytest.mark.parametrize(
    ("container", "dtype"),
    [
        (np.asarray, np.float64),
        (np.asfortranarray, np.uint16),
        (sp.csc_matrix, np.int64),
        (sp.csr_array, np.int32),
        (sp.csc_array, np.float32),
        (untidy, np.float32),
    ],
)
def test_every_container_gives_the_same_result(container, dtype, expected):
    adata = counts()
    adata.X = container(dense(adata.X).astype(dtype))
    stored = adata.X.copy()
    np.testing.assert_array_equal(run(adata), expected)
    assert sp.issparse(adata.obsm["X_ntnet"]) == sp.issparse(stored)
    np.testing.assert_array_equal(*(x.data if sp.issparse(x) else x for x in (adata.X, stored)))


def test_a_layer_is_read_and_recorded(expected):
    adata = logged()
    adata.layers["counts"] = counts().X
    np.testing.assert_array_equal(run(adata, layer="counts"), expected)
    assert adata.uns["ntnet"]["params"]["layer"] == "counts"


@pytest.mark.filterwarnings("ignore:Trying to modify", "ignore:Setting element")
def test_a_view_leaves_its_parent_alone(expected):
    parent = counts()
    np.testing.assert_array_equal(run(parent[:, :]), expected)
    assert_untouched(parent, counts())


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_repeated_names_get_draws_of_their_own():
    adata = counts()
    adata = adata[np.r_[np.arange(adata.n_obs), [np.flatnonzero(cells(adata))[0]] * 2]].copy()
    adata.obs_names, adata.var_names = ["cell"] * adata.n_obs, [f"gene{i // 2}" for i in range(adata.n_vars)]
    predicted = run(adata)
    assert (predicted[-1] != predicted[-2]).any()
    assert ntsc.get.predicted(adata).obs_names.is_unique
    assert len(ntsc.get.response(adata)) == adata.n_vars
    assert score(adata, "change_error") < 0.5


@pytest.mark.parametrize(
    ("conditions", "types"),
    [
        ((0, 1), range(5)),
        ((False, True), [0.0, 1.0, 2.0, 3.0, 4.0]),
        (("témoin", "PMA/Iono"), ["NK/T", "Célula β", "a.b", "", "_index"]),
    ],
)
def test_labels_of_any_kind(conditions, types, tmp_path):
    adata = markers()
    adata.obs["condition"] = adata.obs["condition"].map(dict(zip(("control", "treated"), conditions, strict=True)))
    adata.obs["cell_type"] = adata.obs["cell_type"].map({f"type{i}": name for i, name in enumerate(types)})
    run(adata, types[1], control=conditions[0])
    adata.write_h5ad(tmp_path / "result.h5ad")
    reloaded = ad.read_h5ad(tmp_path / "result.h5ad")
    assert set(ntsc.get.predicted(reloaded).obs["condition"]) == {conditions[1]}
    assert ntsc.get.combined(reloaded).n_obs == 300
    assert score(reloaded, "change_error") < 0.1


def test_unlabelled_cells_and_unused_categories_are_ignored():
    adata, dropped = counts(), np.arange(1000) % 10 < 2
    for offset, key in enumerate(KEYS):
        adata.obs[key] = adata.obs[key].cat.add_categories("unused").mask(np.arange(1000) % 10 == offset)
    np.testing.assert_array_equal(run(adata), run(counts()[~dropped].copy()))


@pytest.mark.parametrize("make", [counts, logged, markers])
def test_constant_genes_and_empty_cells(make):
    adata = make()
    x, first = dense(adata.X), np.flatnonzero(cells(adata))[0]
    x[:, 5], x[:, 6] = 0, 2.5 if make is markers else 0
    if make is not markers:
        x[[first, 0, 1, 2]] = 0
    adata.X = x
    predicted = run(adata)
    assert np.isfinite(predicted).all()
    np.testing.assert_array_equal(predicted[:, 5:7], x[cells(adata), 5:7])
    assert predicted[0].any() == (make is markers)


@pytest.mark.parametrize("n_markers", [1, 2])
def test_a_single_source_and_hardly_any_features(n_markers):
    adata = markers(n_types=2, n_markers=n_markers)
    run(adata)
    assert score(adata, "change_error") < 0.2
    assert adata.uns["ntnet"]["weights"]["weight"].tolist() == [1]


def test_sources_with_one_arm_or_few_cells_are_skipped_and_listed():
    adata = markers(n_types=6)
    few = cells(adata, "type4", "treated") & (np.arange(adata.n_obs) % 50 > 0)
    adata = adata[~(cells(adata, "type2", "treated") | cells(adata, "type3") | few)].copy()
    run(adata)
    assert adata.uns["ntnet"]["skipped"].set_index("source")["reason"].to_dict() == {
        "type2": "no treated cells",
        "type3": "no control cells",
        "type4": "fewer than 5 cells in an arm",
    }
    assert set(adata.uns["ntnet"]["weights"]["source"]) == {"type0", "type5"}


def with_value(value, where):
    def change(adata):
        adata.X = dense(adata.X)
        adata.X[np.flatnonzero(cells(adata, *where))[-1], 7] = value

    return change


def relabel(key, where, label, spare=0):
    def change(adata):
        adata.obs[key] = adata.obs[key].astype(object)
        adata.obs.iloc[np.flatnonzero(where(adata))[spare:], adata.obs.columns.get_loc(key)] = label

    return change


def other_species(adata):
    adata.X = dense(adata.X) * ((adata.obs["cell_type"] == QUERY).to_numpy()[:, None] == (np.arange(250) < 125))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"condition_key": "conditon"}, "Did you mean 'condition'.*Valid: .*'donor'"),
        (None, {"celltype_key": "Cell_Type"}, "Did you mean 'cell_type'"),
        (None, {"celltype_key": "condition"}, "must differ"),
        (None, {"sample_key": "donors"}, "Did you mean 'donor'"),
        (None, {"control": "ctrl"}, "Did you mean 'control'.*'treated'"),
        (None, {"treated": "treat"}, "Did you mean 'treated'"),
        (None, {"treated": "control"}, "Unknown treatment"),
        (None, {"query": "Type1"}, "Did you mean 'type1'.*'type4'"),
        (None, {"query": {"donor": "d0"}}, "Valid: 'donor0'"),
        (None, {"query": []}, "query is empty"),
        (None, {"query": [f"type{i}" for i in range(5)]}, "No usable source"),
        (None, {"sources": ["type0", QUERY]}, "overlap"),
        (None, {"sources": "typ0"}, "Did you mean 'type0'"),
        (None, {"layer": "counts"}, "Unknown layer"),
        (None, {"mask_var": ["gene1"]}, "True or False for each"),
        (None, {"mask_var": np.zeros(250, dtype=bool)}, "no gene"),
        (None, {"scale": "log"}, "Did you mean 'log1p'"),
        (None, {"method": "Paper"}, "Did you mean 'paper'"),
        (None, {"device": "gpu"}, "Unknown device"),
        (None, {"device": "cuda:99"}, "not available"),
        (None, {"rng": -1}, "rng must be"),
        (None, {"key_added": "a/b"}, "slashes"),
        (None, {"dose": 1}, "dose_key"),
        (None, {"dose_key": "donor"}, "plain numbers"),
        (None, {"gene_map": {"a": "b"}}, "fitted model"),
        (None, {"gene_symbols": "symbol"}, "Unknown gene_symbols"),
        (None, {"time": 1}, "time_key"),
        (None, {"known": "donor"}, "known must hold True or False"),
        (None, {"use_raw": True}, "raw"),
        (None, {"model": "model.safetensors"}, "NTNet.load"),
        (with_value(np.nan, ("type0", "treated")), {}, "NaN or infinite.*gene"),
        (with_value(np.inf, (QUERY, "control")), {}, "NaN or infinite"),
        (with_value(np.nan, (QUERY, "treated")), {}, "NaN or infinite"),
        (with_value(-2, ("type0", "treated")), {"scale": "counts"}, "counts of at least 0.*-2"),
        (relabel("condition", cells, "treated"), {}, "no control cells"),
        (relabel("condition", cells, "treated", spare=3), {}, "too few control cells"),
        (relabel("condition", lambda a: a.obs["condition"] == "treated", "control"), {}, "only control cells"),
        (relabel("condition", lambda a: cells(a, "type0", "treated"), "other"), {}, "Choose one with treated="),
        (relabel("cell_type", lambda a: a.obs["condition"] == "treated", "lone"), {}, "No usable source"),
        (other_species, {}, "few detected genes.*orthologues"),
    ],
)
def test_mistakes_are_named_before_training(change, options, message, monkeypatch):
    monkeypatch.setattr(Network, "fit", None)
    adata = counts()
    if change:
        change(adata)
    before = adata.copy()
    with pytest.raises((KeyError, ValueError, TypeError), match=message):
        ntsc.tl.ntnet_predict(adata, **{"condition_key": KEYS[0], "celltype_key": KEYS[1], "query": QUERY, **options})
    assert_untouched(adata, before)


def test_what_is_no_anndata_or_empty_is_refused():
    with pytest.raises(TypeError, match="Expected an AnnData"):
        ntsc.tl.ntnet_predict(pd.DataFrame(), *KEYS)
    with pytest.raises(ValueError, match="0 cells"):
        ntsc.tl.ntnet_predict(counts()[:0], *KEYS)


def test_a_late_failure_writes_nothing(monkeypatch):
    adata = counts()
    monkeypatch.setattr("ntsc._model.tables._warn_if_poor", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(adata)
    assert_untouched(adata, counts())
