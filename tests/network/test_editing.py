import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
from network.drawn import Fitted, as_cells, from_counts

from ntsc._modalities.draws import short_keys, uniform
from ntsc._modalities.editing import MarkerEditing, MoleculeEditing, PeakEditing
from ntsc._tuning.drawing import DrawingTuning

RATES = np.random.default_rng(0).gamma(0.5, 1.5, 400) + 0.01
RATES[:20] = 0.02
PLAIN = DrawingTuning(noise_removal=0)


def counts(seed, responders=0.0, size=400, depth=1.0):
    """The first twenty genes are induced together in a share of the cells, and the next twenty fall in all."""
    rng = np.random.default_rng(seed)
    rates = np.tile(RATES, (size, 1))
    if responders:
        rates[rng.random(size) < responders, :20] = 4
        rates[:, 20:40] /= 4
    return rng.poisson(depth * rates * rng.lognormal(0, 0.3, (size, 1)))


def molecules(tuning=PLAIN, total=1e3, responders=0.5, depth=1.0):
    arms = [from_counts(counts(seed, share, depth=depth), total, seed) for seed, share in enumerate([0, responders, 0])]
    fitted = Fitted.on(arms[:2], MoleculeEditing(total), tuning)
    return fitted, arms[2], arms[1].x.toarray()


def mean_correlation(x):
    return np.corrcoef(x.T)[np.triu_indices(x.shape[1], 1)].mean()


@pytest.mark.parametrize(("total", "depth"), [(1e2, 1), (1e4, 1), (1e6, 1), (1e6, 300)])
def test_means_change_as_asked_at_any_total(total, depth):
    fitted, query, _ = molecules(DrawingTuning(noise_removal=0, keep_depth=False), total, depth=depth)
    request = fitted.request(query)
    missed = fitted.predict(query).mean(0) - request.mean - request.change
    assert np.square(missed).sum() < 0.005 * np.square(request.change).sum()


def test_cells_keep_whole_molecules():
    fitted, query, _ = molecules()
    predicted = np.expm1(fitted.predict(query)) / query.unit[:, None]
    np.testing.assert_allclose(predicted, np.rint(predicted), atol=1e-2)


def test_cells_keep_their_depth_even_if_the_change_would_not():
    def worst_totals(tuning):
        fitted, query, _ = molecules(tuning)
        totals = np.expm1(fitted.predict(query, change=fitted.request(query).change.clip(min=0))).sum(1)
        return np.quantile(np.abs(totals / 1e3 - 1), 0.9)

    assert worst_totals(PLAIN) < 0.15
    assert worst_totals(DrawingTuning(keep_depth=False)) > 0.4


def test_fractional_counts_that_do_not_change_stay_as_they_are():
    fitted, query, _ = molecules()
    query = from_counts(counts(5) * np.random.default_rng(0).uniform(0.3, 1, (400, 400)))
    np.testing.assert_array_equal(fitted.predict(query, change=np.zeros(400)), query.x.toarray())


def test_genes_rise_together_in_the_share_of_cells_that_respond():
    fitted, query, treated = molecules()
    induced = fitted.predict(query)[:, :20]
    assert (induced > 0).mean() == pytest.approx((treated[:, :20] > 0).mean(), abs=0.1)
    assert mean_correlation(induced) > 0.7 * mean_correlation(treated[:, :20])
    fitted, query, _ = molecules(DrawingTuning(network=False))
    assert mean_correlation(fitted.predict(query)[:, :20]) < 0.1


def test_the_controls_noise_is_taken_out_of_the_cells_but_not_reported():
    arms = [from_counts(counts(seed), seed=seed) for seed in range(4)]
    truth = from_counts(counts(9, size=4000)).x.toarray().mean(0)
    query = from_counts(counts(5, size=30))
    errors = []
    for tuning in (DrawingTuning(), PLAIN):
        fitted = Fitted.on(arms, MoleculeEditing(1e3), tuning)
        assert not fitted.plan(fitted.request(query, change=np.zeros(400))).change.any()
        errors.append(np.square(fitted.predict(query, change=np.zeros(400)).mean(0) - truth).sum())
    assert errors[0] < 0.3 * errors[1]


def test_peaks_stay_binary_and_open_as_asked():
    rng = np.random.default_rng(0)
    before, after = rng.beta(0.5, 2, (2, 300))
    arms = [as_cells(sp.csr_matrix(rng.random((300, 300)) < share)) for share in (before, after, before)]
    predicted = Fitted.on(arms[:2], PeakEditing()).predict(arms[2])
    assert set(np.unique(predicted)) == {0, 1}
    assert np.abs(predicted.mean(0) - after).mean() < 0.03


def markers(seed, responders=0.0):
    """The first three markers are mostly zero, and jump together in the cells that respond."""
    rng = np.random.default_rng(seed)
    x = rng.normal(2, 0.5, (1000, 8))
    x[:, :3] = rng.normal(-0.4, 0.3, (1000, 3))
    x[rng.random(1000) < responders, :3] += 3.5
    return as_cells(x.clip(min=0), seed=seed)


def marker_prediction(tuning, responders=0.5):
    return Fitted.on([markers(0), markers(1, responders)], MarkerEditing(0.0), tuning).predict(markers(2))


@pytest.mark.parametrize("network", [True, False])
def test_markers_that_are_mostly_zero_rise_fully(network):
    predicted = marker_prediction(DrawingTuning(network=network), responders=0.7)[:, :3]
    treated = markers(1, 0.7).x[:, :3]
    np.testing.assert_allclose(predicted.mean(0), treated.mean(0), atol=0.03)
    np.testing.assert_allclose((predicted == 0).mean(0), (treated == 0).mean(0), atol=0.06)


def test_a_marker_becomes_bimodal():
    def between_modes(tuning):
        return (np.abs(marker_prediction(tuning)[:, 0] - 1.5) < 0.7).mean()

    assert between_modes(DrawingTuning()) < 0.1
    assert between_modes(DrawingTuning(marker_shapes=False)) > 0.5


def test_markers_respond_in_the_same_cells():
    assert mean_correlation(marker_prediction(DrawingTuning())[:, :3]) > 0.8
    assert mean_correlation(marker_prediction(DrawingTuning(network=False))[:, :3]) < 0.2


def test_the_neuron_maps_make_a_cell_respond_wholly_or_not_at_all():
    def half_responding(tuning):
        return ((marker_prediction(tuning)[:, :3] > 1.5).std(1) > 0).mean()

    assert half_responding(DrawingTuning()) < 0.7 * half_responding(DrawingTuning(neuron_maps=0))


def correlated(seed, spread, treated=0.0):
    """The first two markers share a variation of this `spread`, and the response of the last follows the third."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1500, 6))
    x[:, :2] += spread * rng.normal(size=(1500, 1))
    x[:, -1] += treated * (3 + x[:, 2])
    return as_cells(x, seed=seed)


@pytest.mark.parametrize(("part", "before", "after"), [("covariation", 0, 1.5), ("contraction", 1.5, 0)])
def test_markers_gain_and_lose_covariance_as_the_sources_did(part, before, after):
    def error(tuning):
        arms = [correlated(0, before), correlated(1, after)]
        predicted = Fitted.on(arms, MarkerEditing(-np.inf), tuning).predict(correlated(2, before))
        return abs(mean_correlation(predicted[:, :2]) - mean_correlation(arms[1].x[:, :2]))

    assert error(DrawingTuning()) < 0.12
    assert error(DrawingTuning(neuron_maps=0, **{part: 0})) > 0.2


def test_a_cells_response_follows_its_place_within_a_state():
    def error(tuning):
        query = correlated(2, 0)
        fitted = Fitted.on([correlated(0, 0), correlated(1, 0, 1)], MarkerEditing(-np.inf), tuning)
        return np.square(fitted.predict(query) - correlated(2, 0, 1).x).sum(1).mean()

    assert error(DrawingTuning()) < 0.1
    assert error(DrawingTuning(gradient=0)) > 0.5


def test_a_query_that_does_not_respond_keeps_its_shape():
    def moved(tuning):
        fitted = Fitted.on([markers(0), markers(1, 0.5)], MarkerEditing(-np.inf), tuning)
        return np.abs(fitted.predict(markers(2), change=np.zeros(8)) - markers(2).x).mean()

    assert moved(DrawingTuning()) < 0.3 * moved(DrawingTuning(weak_response=1e-9))


def test_hashed_draws_are_uniform_and_independent():
    cells, genes = short_keys(np.arange(400), 0)[:, None], short_keys(np.arange(400), 9)
    first, second = uniform(cells, genes), uniform(short_keys(np.arange(400), 1)[:, None], genes)
    assert 0 < first.min() < first.max() < 1
    assert scipy.stats.kstest(first.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.01
    assert np.abs(np.corrcoef(first) - np.eye(400)).max() < 0.3
