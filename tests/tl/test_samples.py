import numpy as np
import pytest
from support import QUERY, cells, counts, markers, run, score

import ntsc


def with_donors(effect, donor_response=0.0, seed=0):
    """Four donors, each with an offset of its own, of whom the later ones give more of the treated cells."""
    adata, rng = markers(n_cells=240, effect=effect, rng=seed), np.random.default_rng(seed)
    treated = (adata.obs["condition"] == "treated").to_numpy()
    donor = np.where(treated, *(rng.choice(4, adata.n_obs, p=p) for p in ([0.1, 0.1, 0.4, 0.4], [0.4, 0.4, 0.1, 0.1])))
    adata.X += rng.normal(0, 1, (4, 12))[donor] + treated[:, None] * rng.normal(0, donor_response, (4, 12))[donor]
    adata.obs["donor"] = [f"donor{number}" for number in donor]
    return adata


def size_of_change(adata, **options):
    run(adata, **options)
    return np.abs(ntsc.get.response(adata)["change"]).mean()


@pytest.mark.parametrize("query", [QUERY, {"donor": "donor0"}])
def test_differences_between_donors_are_no_response(query):
    adata = with_donors(0)
    assert np.abs(adata.X[cells(adata, condition="treated")].mean(0) - adata.X[cells(adata)].mean(0)).mean() > 0.3
    assert size_of_change(adata, query=query, sample_key="donor") < 0.05


def test_a_new_donor_is_predicted_for_each_cell_type():
    adata = counts(2400)
    new = (adata.obs["donor"] == "donor2").to_numpy()
    predicted, result = run(adata, {"donor": "donor2"}), adata.uns["ntnet"]
    np.testing.assert_array_equal(adata.obs["ntnet_predicted"], new & (adata.obs["condition"] == "control"))
    assert result["trust"][["population", "sample"]].to_numpy().tolist() == [[f"type{i}", "donor2"] for i in range(5)]
    assert set(result["weights"]["source_sample"]) == {"donor0", "donor1"}
    strongest = result["weights"].sort_values("weight").groupby("population", observed=True).last()
    assert list(strongest["source"]) == list(strongest.index)
    assert score(adata, "change_error") < 0.5

    unseen = counts(2400)[~(new & (adata.obs["condition"] == "treated"))].copy()
    np.testing.assert_array_equal(run(unseen, None, sample_key="donor"), predicted)


def test_intervals_widen_with_variation_between_donors():
    def width(donor_response):
        adata = with_donors(1.5, donor_response)
        run(adata, {"donor": "donor1"})
        return ntsc.get.response(adata).eval("upper - lower").mean()

    assert width(0.7) > 2.5 * width(0)


def test_animals_with_one_arm_each_are_pooled_and_widen_the_intervals():
    adata, rng = markers(), np.random.default_rng(0)
    mouse = rng.integers(3, size=adata.n_obs) + 3 * (adata.obs["condition"] == "treated").to_numpy()
    adata.X += rng.normal(0, 0.5, (6, 12))[mouse]
    adata.obs["mouse"], widths = mouse, []
    for options in ({}, {"sample_key": "mouse"}):
        assert len(run(adata, **options)) == cells(adata).sum()
        widths.append(ntsc.get.response(adata).eval("upper - lower").mean())
    assert widths[1] > 2 * widths[0]
    assert len(adata.uns["ntnet"]["weights"]) == 4


def test_a_rare_cell_type_of_a_new_donor_is_still_predicted():
    adata = with_donors(1.5)
    rare = np.flatnonzero(cells(adata) & (adata.obs["donor"] == "donor0"))
    adata = adata[~np.isin(np.arange(adata.n_obs), rare[1:])].copy()
    run(adata, {"donor": "donor0"})
    change = ntsc.get.response(adata).query("population == @QUERY")["change"]
    np.testing.assert_allclose(change, [1.5] * 3 + [0] * 9, atol=0.6)


def test_the_donors_of_a_single_population_are_held_out_in_turn():
    adata = with_donors(1.5)
    adata = adata[adata.obs["cell_type"] == QUERY].copy()
    predicted = run(adata, query=None, sample_key="donor")
    assert list(adata.uns["ntnet"]["trust"]["sample"]) == [f"donor{number}" for number in range(4)]
    assert adata.uns["ntnet"]["skipped"].empty
    assert score(adata, "change_error") < 0.2
    first = (adata.obs["donor"][cells(adata)] == "donor0").to_numpy()
    np.testing.assert_array_equal(predicted[first], run(adata, query={"donor": "donor0"}))
