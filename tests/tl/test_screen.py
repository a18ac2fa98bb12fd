"""Completing screens from an AnnData, and suggesting what to measure."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import ntsc

KEYS = ("condition", "cell_type")


@pytest.fixture(scope="module")
def cells():
    return ntsc.datasets.toy_screen(4000, 100, n_types=4, n_donors=2)


@pytest.fixture(scope="module")
def hidden(cells):
    return ((cells.obs["cell_type"] == "type0") & (cells.obs["condition"] == "drug1")).to_numpy()


@pytest.fixture(scope="module")
def completed(cells, hidden):
    return ntsc.tl.complete_screen(cells[~hidden], *KEYS)


def table_of_changes(seed=0):
    """Two families of nearly equal treatments, whose effects differ between populations."""
    rng = np.random.default_rng(seed)
    obs = pd.DataFrame([(f"p{p}", f"{kind}{n}") for p in range(8) for kind in "ab" for n in range(4)])
    obs = obs.set_axis(KEYS[::-1], axis=1).rename(index=str)
    values = rng.normal(size=(16, 60)).repeat(4, 0) + rng.normal(0, 0.1, (64, 60))
    return ad.AnnData(values.astype(np.float32), obs=obs)


def asking(population="type0", treatment="drug1", **more):
    return pd.DataFrame({"population": population, "treatment": treatment, **more}, index=[0])


def test_a_hidden_entry_is_completed_in_the_order_of_the_genes(cells, hidden, completed):
    counts = cells.to_df()
    values = np.log1p(counts.div(counts.sum(axis=1), axis=0) * completed.uns["screen"]["params"]["normalised_total"])
    is_control = (cells.obs["cell_type"] == "type0") & (cells.obs["condition"] == "control")
    observed = (values[hidden].mean() - values[is_control].mean()).to_numpy()
    row = completed[~completed.obs["measured"]]
    assert completed.shape == (12, 100)
    assert row.obs[["population", "treatment", "n_rows"]].to_numpy().tolist() == [["type0", "drug1", 0]]
    assert np.square(row.X[0] - observed).sum() < 0.5 * np.square(observed).sum()
    assert ((row.layers["lower"] < observed) & (observed < row.layers["upper"])).mean() > 0.8


def test_rows_follow_the_query(cells, hidden, completed):
    query = completed.obs[["population", "treatment"]].iloc[[5, 1, 5]]
    asked = ntsc.tl.complete_screen(cells[~hidden], *KEYS, query=query)
    np.testing.assert_allclose(asked.X, completed.X[[5, 1, 5]], atol=1e-4)


def test_single_samples_and_their_mean_can_be_asked_for(cells, hidden):
    donors = list(cells.obs["donor"].unique())
    query = pd.DataFrame({"population": "type0", "treatment": "drug0", "sample": [*donors, None]})
    screen = ntsc.tl.complete_screen(cells[~hidden], *KEYS, sample_key="donor", query=query)
    assert screen.obs["n_rows"].iloc[:2].sum() == screen.obs["n_rows"].iloc[2]
    assert np.corrcoef(screen.X[:2].mean(0), screen.X[2])[0, 1] > 0.95


def test_abundance_is_completed_with_an_interval():
    cells = ntsc.datasets.toy_screen(6000, 100, n_treatments=6)
    obs = cells.obs
    depleted = (obs["cell_type"] == "type1") & (obs["condition"] != "control") & (np.arange(len(obs)) % 5 > 0)
    missing = (obs["cell_type"] == "type1") & (obs["condition"] == "drug2")
    table = ntsc.tl.complete_screen(cells[~depleted & ~missing], *KEYS).obs.set_index(["population", "treatment"])
    assert table.loc[("type1", "drug0"), "abundance_upper"] < -1
    assert table.loc[("type1", "drug2"), "abundance_change"] == pytest.approx(np.log2(0.2 / 0.84), abs=0.4)
    assert (table["abundance_lower"] < table["abundance_change"]).all()


def test_one_population_gets_new_doses_and_combinations():
    cells = ntsc.datasets.toy_screen(1500, 100, n_types=1, n_treatments=2, doses=[1, 100])
    query = pd.DataFrame(
        {"population": "type0", "treatment": ["drug0"] * 4 + ["drug1+drug0"], "dose": [0, 1, 10, 100, 100]}
    )
    screen = ntsc.tl.complete_screen(cells, *KEYS, dose_key="dose", query=query)
    assert (np.diff(np.linalg.norm(screen.X, axis=1)) > 0).all()
    assert "abundance_change" not in screen.obs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": asking(treatment="drug9")}, "Unknown treatment 'drug9'.*treatment_features"),
        ({"query": asking(population="type9")}, "Unknown population.*'type9'"),
        ({"query": asking(dose=1)}, "dose_key"),
        ({"query": asking()[["population"]]}, "lacks the column 'treatment'"),
        ({"treatment_features": pd.DataFrame({"x": [1, 2]}, ["drug0", "drug1"])}, "no row for 'drug2'"),
        ({"rows": "changes"}, "do not seem to be changes"),
        ({"rows": "samples"}, "do not seem to be samples"),
    ],
)
def test_mistakes_are_refused_before_reading(cells, options, message, monkeypatch):
    monkeypatch.setattr("ntsc._model.training.read_inputs", pytest.fail)
    with pytest.raises(ValueError, match=message):
        ntsc.tl.complete_screen(cells, *KEYS, **options)


def test_suggestions_are_not_redundant_and_survive_a_file(tmp_path):
    changes = table_of_changes()
    query = changes.obs.set_axis(["population", "treatment"], axis=1)
    with pytest.warns(UserWarning, match="no row of 'p0'"):
        screen = ntsc.tl.complete_screen(changes[8:], *KEYS, rows="changes", query=query)
    picks = ntsc.tl.suggest(screen, n=3)
    assert sorted(name[0] for name in picks["treatment"][:2]) == ["a", "b"]
    assert picks["gain"].iloc[:2].sum() > 0.8 > 10 * picks["gain"].iloc[2]
    screen.write_h5ad(tmp_path / "screen.h5ad")
    assert list(ntsc.tl.suggest(ad.read_h5ad(tmp_path / "screen.h5ad"), n=3).index) == list(picks.index)
    assert len(ntsc.tl.suggest(screen, n=100)) == 8
    assert ntsc.tl.suggest(screen[8:]).empty


def test_suggest_wants_a_completed_screen(cells):
    with pytest.raises(ValueError, match="no completed screen"):
        ntsc.tl.suggest(cells)


def test_a_held_out_dose_of_real_cells_beats_its_neighbours(real):
    cells = real("fra_monocyte_ifna_dose")
    means = cells.to_df().groupby(cells.obs["dose"].to_numpy()).mean()
    changes = means - means.loc[0]
    query = asking(cells.obs["cell_type"].iloc[0], "IFN-a2a", dose=2500)
    visible = cells[cells.obs["dose"] != 2500]
    screen = ntsc.tl.complete_screen(visible, *KEYS, control="unstimulated", dose_key="dose", query=query)
    between = (changes.loc[250] + changes.loc[25000]) / 2
    assert np.square(screen.X[0] - changes.loc[2500]).sum() < np.square(between - changes.loc[2500]).sum()
