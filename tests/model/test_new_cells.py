import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import (
    KEYS,
    QUERY,
    cells,
    counts,
    dense,
    gap,
    log_normalised,
    logged,
    markers,
    run,
    score,
    without_held_out,
)

import ntsc


def fitted_without_query(adata, **options):
    return ntsc.NTNet().fit(adata[adata.obs["cell_type"] != QUERY], *KEYS, **options)


def controls(adata):
    return adata[cells(adata)].copy()


@pytest.fixture(scope="module")
def model():
    return fitted_without_query(counts())


@pytest.fixture(scope="module")
def expected(model):
    return dense(model.predict(controls(counts())).X)


def test_fit_then_predict_is_the_main_job():
    visible = without_held_out(counts())
    np.testing.assert_array_equal(dense(ntsc.NTNet().fit(visible, *KEYS).predict(controls(visible)).X), run(visible))


def test_a_population_that_training_never_saw(model, expected):
    adata = counts()
    np.testing.assert_array_equal(run(adata, model=model), expected)
    assert score(adata, "change_error") < 0.5
    assert adata.uns["ntnet"]["params"]["query_in_training"] is False


def test_a_model_remembers_its_columns_and_its_cells_carry_the_tables():
    adata = counts(2000)
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"control": "DMSO"})
    model = fitted_without_query(adata, control="DMSO", sample_key="donor")
    new = adata[cells(adata, condition="DMSO")].copy()
    predicted = model.predict(new)
    ntsc.tl.ntnet_predict(new, None, None, model=model)
    np.testing.assert_array_equal(dense(predicted.X), dense(ntsc.get.predicted(new).X))
    pd.testing.assert_frame_equal(ntsc.get.response(predicted), ntsc.get.response(new))
    assert set(predicted.obs["ntnet_verdict"]) == set(new.uns["ntnet"]["trust"]["verdict"])


def test_an_unfitted_model_gives_its_settings_and_stays_unfitted():
    adata = markers()
    model = ntsc.NTNet(steps=7, rng=3)
    run(adata, model=model)
    assert (len(adata.uns["ntnet"]["loss"]), adata.uns["ntnet"]["params"]["seed"], model.is_fitted) == (7, 3, False)


def test_only_controls_are_predicted_whatever_their_companions(model, expected):
    adata = counts()
    everyone = model.predict(adata)
    assert everyone.n_obs == (adata.obs["condition"] == "control").sum()
    np.testing.assert_array_equal(dense(everyone[everyone.obs["cell_type"] == QUERY].X), expected)
    with pytest.raises(ValueError, match="No cell is labelled 'control'"):
        model.predict(adata[adata.obs["condition"] == "treated"])


def test_cells_without_labels_are_one_population_of_controls(model, expected):
    bare = controls(counts())
    bare.obs = bare.obs[[]]
    with pytest.warns(UserWarning, match="one population"):
        predicted = model.predict(bare)
    assert np.corrcoef(dense(predicted.X).mean(0), expected.mean(0))[0, 1] > 0.99
    assert set(predicted.obs["condition"]) == {"treated"}


def test_genes_are_matched_by_name_and_others_pass_through(model, expected):
    adata = controls(counts())
    extra = ad.AnnData(sp.csr_matrix(np.full((adata.n_obs, 1), 900, dtype="f")), obs=adata.obs)
    predicted = dense(model.predict(ad.concat([extra, adata[:, ::-1]], axis=1, merge="same")).X)
    np.testing.assert_array_equal(predicted[:, :0:-1], expected)
    assert (predicted[:, 0] == 900).all()


@pytest.mark.parametrize("make", [counts, logged, markers])
def test_a_few_missing_genes_are_reported(make):
    adata = make()
    model, fewer = fitted_without_query(adata), adata[:, np.arange(adata.n_vars) % 20 != 5].copy()
    with pytest.warns(UserWarning, match="missing.*5'"):
        run(fewer, model=model)
    run(adata, model=model)
    assert score(fewer, "change_error") < score(adata, "change_error") + 0.05
    assert sorted(fewer.uns["ntnet"]["params"]["missing_genes"]) == sorted(adata.var_names[5::20])


def test_too_many_missing_genes_or_other_names_are_refused(model):
    adata = controls(counts())
    with pytest.raises(ValueError, match="100 of the model's 250 genes are missing"):
        model.predict(adata[:, 100:])
    adata.var_names = [f"ENSG{i:011}" for i in range(adata.n_vars)]
    with pytest.raises(ValueError, match="another naming scheme"):
        model.predict(adata)


@pytest.mark.parametrize("total", [100, 1e4])
def test_log_data_is_converted_for_a_model_of_counts(model, expected, total):
    adata = controls(counts())
    sizes = dense(adata.X).sum(1, keepdims=True)
    adata.X = log_normalised(adata.X, total)
    molecules = np.expm1(model.predict(adata).X) / total * sizes
    assert np.isclose(molecules, expected, atol=0.01).mean() > 0.995


@pytest.mark.parametrize("total", [20, 1e4, 1e6])
def test_the_response_is_on_the_scale_of_the_new_log_data(model, total):
    adata = counts()
    adata.X = log_normalised(adata.X, total) / np.float32(np.log(2))
    predicted = run(adata, model=model)
    table = ntsc.get.response(adata)
    start = adata.X[cells(adata)].mean(0)
    assert gap(table["control_mean"], start) < 0.02
    assert gap(table["observed"], adata.X[cells(adata, condition="treated")].mean(0) - start) < 0.1
    assert gap(table["change"], predicted.mean(0) - start) < 0.3


def test_counts_are_converted_for_a_model_of_log_data():
    adata = counts()
    predicted = run(adata, model=fitted_without_query(logged()))
    np.testing.assert_array_equal(predicted, np.rint(predicted))
    assert score(adata, "change_error") < 0.5


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (counts, lambda x: (x - x.mean(0)) / (x.std(0) + 1e-9)),
        (counts, lambda x: 3 * log_normalised(x) * np.linspace(0.5, 1, x.shape[1])),
        (logged, np.expm1),
        (logged, lambda x: x - x.mean(0)),
        (markers, lambda x: 5 * np.sinh(x)),
        (markers, lambda x: (x - x.mean(0)) / x.std(0)),
    ],
)
def test_a_scale_that_cannot_be_converted_is_refused(make, change):
    adata = controls(make())
    adata.X = change(dense(adata.X))
    with pytest.raises(ValueError, match=r"not on the model's scale|not logged"):
        fitted_without_query(make()).predict(adata)


@pytest.mark.filterwarnings("ignore:.*genes are missing")
@pytest.mark.parametrize("make", [counts, markers])
def test_trained_cells_are_known_by_their_content(make):
    adata = make()
    model = ntsc.NTNet().fit(adata, *KEYS)
    disguised = adata[::-2, :0:-1].copy()
    disguised.obs_names = [f"new{i}" for i in range(disguised.n_obs)]
    disguised.obs["cell_type"] = disguised.obs["cell_type"].astype(str) + "b"
    if make is counts:
        disguised.X = log_normalised(disguised.X, 1e4)
    for data, query in ((adata, QUERY), (disguised, f"{QUERY}b")):
        with pytest.raises(ValueError, match="trained on the treated cells"):
            run(data, query, model=model)


@pytest.mark.parametrize("make", [counts, markers])
def test_new_cells_with_the_same_labels_and_names_are_scored(make):
    adata = make()
    first, second = adata[::2].copy(), adata[1::2].copy()
    second.obs_names = first.obs_names
    run(second, None, model=ntsc.NTNet().fit(first, *KEYS))
    assert score(second, "change_error") < 0.6
    assert set(second.uns["ntnet"]["trust"]["verdict"]) == {"unknown"}


def test_the_layer_is_remembered(expected):
    adata = logged()
    adata.layers["counts"] = counts().X
    np.testing.assert_array_equal(
        dense(fitted_without_query(adata, layer="counts").predict(controls(adata)).X), expected
    )


def test_decode_undoes_encode_in_the_order_of_the_genes():
    adata = markers()
    model = ntsc.NTNet().fit(adata, *KEYS)
    codes = model.encode(adata)
    assert codes.shape == (adata.n_obs, model.options.hidden[-1])
    assert list(model.genes) == list(adata.var_names)
    assert np.square(model.decode(codes) - adata.X).mean() < 0.05 * adata.X.var()
    np.testing.assert_array_equal(model.encode(adata[::-3, ::-1]), codes[::-3])
    with pytest.raises(ValueError, match=r"cells by \d+ neurons"):
        model.decode(codes[:, :5])


def test_treated_cells_far_from_the_controls_are_on_the_models_scale():
    adata = markers(n_markers=20)
    adata.X[adata.obs["condition"] == "treated"] -= 4
    restored = ntsc.NTNet().fit(adata, *KEYS).reverse(adata[adata.obs["cell_type"] == QUERY])
    np.testing.assert_allclose(restored.X.mean(0), adata.X[cells(adata)].mean(0), atol=0.3)


@pytest.mark.parametrize("setting", [{"steps": 0}, {"hidden": ()}, {"learning_rate": -1}, {"batch_size": 1.5}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ntsc.NTNet(**setting)


def test_plain_and_normalised_logarithms_of_one_typical_total_are_both_normalised():
    raw, plain, normalised = counts(), counts(), counts()
    total = np.median(dense(raw.X[cells(raw)]).sum(1))
    plain.X, normalised.X = np.log1p(dense(raw.X)), log_normalised(raw.X, total)
    model = fitted_without_query(normalised)
    of_plain = fitted_without_query(plain).predict(controls(normalised)).X
    assert gap(of_plain.mean(0), model.predict(controls(normalised)).X.mean(0)) < 1e-3
    converted, from_counts = np.expm1(model.predict(controls(plain)).X), dense(model.predict(controls(raw)).X)
    assert np.isclose(converted, from_counts, atol=0.01).mean() > 0.999


def test_too_few_cells_to_predict_are_counted(model):
    with pytest.raises(ValueError, match=r"only 2 cells labelled 'control'.*at least 5"):
        model.predict(controls(counts())[:2])
