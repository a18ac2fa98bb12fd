import numpy as np
import pytest
from support import QUERY, cells, counts, dense, log_normalised, logged, markers, run

import ntsc


def trust(adata):
    return adata.uns["ntnet"]["trust"].iloc[0]


def energy(adata):
    return np.square(ntsc.get.response(adata)["change"]).sum()


@pytest.mark.parametrize("make", [counts, markers])
def test_no_effect_gives_next_to_no_change_and_a_poor_verdict(make):
    real, null = make(), make(effect=0)
    run(real)
    with pytest.warns(UserWarning, match="poor for 'type1'.*no change") as caught:
        run(null)
    assert caught[0].filename.endswith("support.py")
    assert energy(null) < 0.06 * energy(real)
    assert (trust(null)["verdict"], trust(real)["verdict"] in ("good", "fair")) == ("poor", True)


def test_a_change_of_proportions_is_reported_and_not_predicted():
    real, adata = counts(3000), counts(3000, effect=0)
    dying = (cells(adata, "type0", "treated") | cells(adata, "type3")) & (np.arange(3000) % 5 > 0)
    adata = adata[~dying].copy()
    run(adata), run(real)
    assert energy(adata) < 0.03 * energy(real)
    folds = adata.uns["ntnet"]["abundance"].set_index("source")["log2_fold_change"]
    np.testing.assert_allclose(folds[["type0", "type2", "type3", "type4"]], [-2.3, 0, 2.3, 0], atol=0.5)


@pytest.mark.parametrize("make", [logged, markers])
def test_a_query_unlike_all_sources_is_flagged_and_gets_wider_intervals(make):
    usual, odd = make(), make()
    odd.X = dense(odd.X)
    odd.X[cells(odd)] = odd.X[cells(odd)][:, ::-1] + (2 if make is markers else 0)
    run(usual)
    with pytest.warns(UserWarning, match="unlike those of every source"):
        run(odd)
    assert trust(odd)["verdict"] == "poor"
    assert trust(odd)["novelty"] > 1.3 > trust(usual)["novelty"]
    assert trust(odd)["expected_error"] > trust(usual)["expected_error"]


def test_two_sources_are_too_few_to_tell():
    adata = markers()
    run(adata, sources=["type0", "type2"])
    assert trust(adata)["verdict"] == "unknown"
    assert "too few sources" in trust(adata)["reason"]
    assert np.isnan(trust(adata)["expected_error"])


def test_intervals_cover_what_is_observed():
    adata = counts(2000, 400)
    run(adata, None)
    x, covered = log_normalised(adata.X, adata.uns["ntnet"]["params"]["normalised_total"]), []
    for population, table in ntsc.get.response(adata).groupby("population", observed=True):
        controls = x[cells(adata, population)]
        observed = x[cells(adata, population, "treated")].mean(0) - controls.mean(0)
        covered += ((table["lower"] <= observed) & (observed <= table["upper"]))[
            (controls > 0).mean(0) >= 0.05
        ].tolist()
    assert 0.85 < np.mean(covered) < 0.96


def test_the_response_follows_the_predicted_cells_and_narrows_with_more_cells():
    adata = logged()
    change = run(adata).mean(0) - dense(adata.X[cells(adata)]).mean(0)
    few, many = (ntsc.get.response(adata, n_treated=n) for n in (10, 1000))
    assert list(few)[:5] == ["population", "gene", "change", "lower", "upper"]
    assert set(few["population"]) == {QUERY}
    assert np.corrcoef(few["change"], change)[0, 1] > 0.9
    assert (few["upper"] >= many["upper"]).all()
    assert few["upper"].sum() > many["upper"].sum()
    with pytest.raises(ValueError, match="n_treated"):
        ntsc.get.response(adata, n_treated=0)
