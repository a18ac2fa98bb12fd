"""Many treatments, doses, combinations and reversal, each against the obvious baseline."""

import numpy as np
import pytest
from support import KEYS, QUERY, cells, counts, dense, log_normalised, run, score

import ntsc


def logged_screen(*sizes, **options):
    adata = ntsc.datasets.toy_screen(*sizes, n_types=3, n_donors=1, **options)
    adata.X = log_normalised(adata.X)
    return adata


def mean(adata, condition, dose=None, population=QUERY):
    return adata.X[cells(adata, population, condition) & (dose is None or adata.obs["dose"] == dose)].mean(0)


def error(predicted, observed):
    return np.square(predicted - observed).sum()


def test_one_fit_serves_each_treatment_with_its_own_sources():
    adata = logged_screen(2400, 200)
    lacking = cells(adata, "type0", "drug1") | (
        (adata.obs["cell_type"] == QUERY) & (adata.obs["condition"] != "control")
    )
    model = ntsc.NTNet().fit(adata[~lacking], *KEYS)
    assert model.treatments == ["drug0", "drug1", "drug2"]
    for treatment, sources in (("drug0", {"type0", "type2"}), ("drug1", {"type2"})):
        run(adata, treated=treatment, model=model, use_other_treatments=False)
        assert set(adata.uns["ntnet"]["weights"]["source"]) == sources
        shared = score(adata, "change_error")
        run(adata, treated=treatment, sources=sorted(sources), use_other_treatments=False)
        assert shared < 1.1 * score(adata, "change_error") < 0.8
    with pytest.raises(ValueError, match="3 treatments"):
        model.predict(adata)


@pytest.fixture(scope="module")
def doses():
    adata = logged_screen(7200, 200, n_treatments=1, doses=[0.1, 0.3, 1, 3, 10])
    return adata, ntsc.NTNet().fit(adata[adata.obs["dose"] != 1], *KEYS, dose_key="dose")


def test_a_dose_between_those_seen_beats_the_nearest_dose(doses):
    adata, model = doses
    predicted = model.predict(adata[cells(adata)], dose=1)
    observed = mean(adata, "drug0", 1)
    assert set(predicted.obs["dose"]) == {1}
    assert error(predicted.X.mean(0), observed) < 0.5 * min(error(mean(adata, "drug0", d), observed) for d in (0.3, 3))


def test_doses_at_and_beyond_the_ends(doses):
    adata, model = doses
    controls = adata[cells(adata)]
    with pytest.warns(UserWarning, match="beyond the highest"):
        beyond = model.predict(controls, dose=100)
    np.testing.assert_array_equal(beyond.X, model.predict(controls, dose=10).X)
    start = mean(adata, "control")
    assert error(model.predict(controls, dose=0).X.mean(0), start) < 0.01 * error(beyond.X.mean(0), start)
    for dose, message in ((None, "Pass dose="), (-1, "at least 0"), ({"drug": 1}, "Did you mean 'drug0'")):
        with pytest.raises(ValueError, match=message):
            model.predict(controls, dose=dose)


def test_the_main_job_scores_against_the_dose_asked_for(doses):
    adata = doses[0].copy()
    run(adata, dose_key="dose", dose=3)
    together = ntsc.get.combined(adata)
    assert (
        set(adata.uns["ntnet"]["scores"]["dose"])
        == set(together.obs["dose"][together.obs["origin"] != "control"])
        == {3}
    )
    assert score(adata, "change_error") < 0.5


def test_a_combination_beats_the_sum_of_single_shifts():
    adata = logged_screen(4800, 200, n_treatments=2, combinations=[(0, 1)])
    model = ntsc.NTNet().fit(adata, *KEYS, treated=["drug0", "drug1"])
    controls, observed = adata[cells(adata)], adata.X[cells(adata, condition="drug0+drug1")]
    predicted = model.predict(controls, ["drug0", "drug1"])
    summed = (controls.X + mean(adata, "drug0") + mean(adata, "drug1") - 2 * mean(adata, "control")).clip(min=0)
    assert set(predicted.obs["condition"]) == {"drug0+drug1"}
    assert ntsc.metrics.mmd(predicted.X, observed) < 0.9 * ntsc.metrics.mmd(summed, observed)
    assert error(predicted.X.mean(0), observed.mean(0)) < 0.85 * error(summed.mean(0), observed.mean(0))

    run(adata, treated=["drug1", "drug0"])
    assert score(adata, "change_error") < 0.6


def test_synergy_is_found_where_it_was_simulated():
    def interaction(synergy):
        adata = logged_screen(4800, 200, n_treatments=2, combinations=[(0, 1)], synergy=synergy)
        return ntsc.NTNet(steps=5).fit(adata, *KEYS).synergy(["drug1", "drug0"])

    additive, synergistic = interaction(0), interaction(1)
    assert list(additive["population"]) == ["type0", "type1", "type2"]
    assert additive["synergy"].abs().max() < 0.2
    assert synergistic["interaction"].min() > 2 * additive["interaction"].max()


def test_reversal_beats_a_mean_shift():
    adata = counts(3000, n_types=3)
    x = log_normalised(adata.X)
    restored = ntsc.NTNet().fit(adata, *KEYS).reverse(adata)
    assert set(restored.obs["condition"]) == {"control"}
    assert restored.n_obs == (adata.obs["condition"] == "treated").sum()
    controls, treated = x[cells(adata)], x[cells(adata, condition="treated")]
    shifted = (treated + controls.mean(0) - treated.mean(0)).clip(min=0)
    ours = log_normalised(dense(restored[restored.obs["cell_type"] == QUERY].X))
    assert ntsc.metrics.mmd(ours, controls) < min(
        ntsc.metrics.mmd(shifted, controls), 0.05 * ntsc.metrics.mmd(treated, controls)
    )


def test_reversal_takes_the_cells_of_one_dose(doses):
    adata, model = doses
    unseen = adata[adata.obs["dose"] == 1]
    restored = model.reverse(unseen)
    assert list(restored.obs["source_cell"]) == list(unseen.obs_names)
    np.testing.assert_array_equal(restored.X, model.reverse(adata, dose=1).X)
    with pytest.raises(ValueError, match="0 cells labelled 'drug0' at the dose 2"):
        model.reverse(adata, dose=2)


def test_a_combination_without_labels_is_held_out_and_reported_for_all_cells():
    adata = logged_screen(4800, 200, n_treatments=2, combinations=[(0, 1)])
    ntsc.tl.ntnet_predict(adata, "condition", None, treated=["drug0", "drug1"])
    assert 0 < score(adata, "change_error") < 0.6
    synergy = ntsc.NTNet(steps=5).fit(adata, "condition", None).synergy(["drug0", "drug1"])
    assert set(synergy["population"]) == set(adata.uns["ntnet"]["trust"]["population"])
    assert synergy["state"].is_unique
