import numpy as np
import pytest
from network.drawn import Fitted, as_cells, from_counts

import ntsc
from ntsc._modalities.editing import MarkerEditing, MoleculeEditing
from ntsc._network.recognition import recognise_populations
from ntsc._network.states import fit_states
from ntsc._tuning.drawing import AS_POPULATIONS, DrawingTuning, StateTuning

MARKERS = MarkerEditing(-np.inf)
CENTRES = 7 * np.eye(10)[:4]
SHIFTS = np.array([2, 0, 0, 0])[:, None] * (np.arange(10) >= 7)


def mixture(sizes, seed, treated=False):
    rng = np.random.default_rng(seed)
    state = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return as_cells(rng.normal(CENTRES[state] + treated * SHIFTS[state]), seed=seed), state


@pytest.mark.parametrize("shape", [(900, 20), (300, 5), (100, 500)])
@pytest.mark.parametrize("tuning", [StateTuning(), AS_POPULATIONS])
def test_one_cloud_is_one_state(shape, tuning):
    assert fit_states(as_cells(np.random.default_rng(0).normal(size=shape)), [], 0, tuning).count == 1


def test_states_are_followed_through_a_shift_and_a_change_of_proportions():
    controls, before = mixture([300, 300, 300], 0)
    treated, after = mixture([600, 200, 100], 1, treated=True)
    treated = as_cells(treated.x + 1)
    states = fit_states(controls, [treated], 0)
    labels = np.concatenate([states.assign(controls, np.zeros(900, int)), states.assign(treated, np.ones(900, int))])
    assert states.count == 3
    assert np.sort(np.bincount(3 * labels + np.concatenate([before, after])))[-3:].sum() > 0.99 * 1800


def within_state_error(tuning):
    fitted = Fitted.on([mixture([300, 300, 300], 0)[0], mixture([500, 300, 100], 1, True)[0]], MARKERS, tuning)
    query, state = mixture([100, 300, 300], 2)
    change = fitted.predict(query) - query.x
    return max(np.abs(change[state == each].mean(0) - SHIFTS[each]).max() for each in range(3))


def test_each_state_responds_as_it_did_in_the_sources():
    assert within_state_error(DrawingTuning()) < 0.4
    assert within_state_error(DrawingTuning(statewise=False)) > 1


def test_a_change_of_proportions_is_no_response():
    fitted = Fitted.on([mixture([450, 450], 0)[0], mixture([800, 100], 1)[0]], MARKERS)
    request = fitted.request(mixture([300, 300], 2)[0])
    assert np.abs(request.change).max() > 2
    assert np.abs(fitted.plan(request).change).max() < 0.3


def test_only_the_responding_type_gains_molecules():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.6, 1.5, (2, 300))
    rates[:, :20] = 0.02
    induced = rates.copy()
    induced[0, :20] = 3
    state = np.arange(400) % 2
    before, after, query = (from_counts(rng.poisson(each[state])) for each in (rates, induced, rates))
    detected = Fitted.on([before, after], MoleculeEditing(1e3)).predict(query)[:, :20] > 0
    assert detected[state == 0].mean() > 0.85
    assert detected[state == 1].mean() < 0.1


def test_cells_unlike_all_sources_are_flagged():
    fitted = Fitted.on([mixture([300, 300], 0)[0], mixture([300, 300], 1, True)[0]], MARKERS)
    query, state = mixture([200, 200, 100], 2)
    _, unfamiliar = fitted.drawing.apply({0: fitted.plan(fitted.request(query))}, query, np.zeros(500, int))
    assert unfamiliar[state == 2].mean() > 0.95
    assert unfamiliar[state < 2].mean() < 0.01


@pytest.mark.parametrize(("number", "best_rival"), [(4, 0.019), (6, 0.072)])
def test_it_beats_the_rivals_on_the_papers_gaussians(number, best_rival):
    adata = ntsc.datasets.artificial(number)
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)]
    arms = adata.obs.groupby(["population", "condition"], observed=True).indices
    sources = [as_cells(adata.X[arms["in_sample", condition]]) for condition in ("control", "treated")]
    query = adata[arms["out_of_sample", "control"]]
    predicted = Fitted.on(sources, MARKERS).predict(as_cells(np.array(query.X)))
    assert np.square(predicted - query.layers["truth"]).mean() < best_rival


def test_known_populations_are_recognised_and_others_are_not():
    controls, before = mixture([300, 200, 100], 0)
    treated, after = mixture([100, 300, 200], 1, treated=True)
    means = np.float32([CENTRES[0], CENTRES[1], CENTRES[3]])
    own = fit_states(controls, [treated], 0)
    found = recognise_populations(own, controls, [treated], means, np.zeros(3), StateTuning())
    for arm, (cells, state) in enumerate([(controls, before), (treated, after)]):
        assert (found.assign(cells, np.full(600, arm)).clip(max=3) == np.array([0, 1, 3])[state]).mean() > 0.99


def test_populations_as_alike_as_donors_are_not_told_apart():
    controls, _ = mixture([400], 0)
    means = np.float32([CENTRES[0] + 0.1, CENTRES[0] - 0.1])
    found = recognise_populations(fit_states(controls, [], 0), controls, [], means, np.zeros(2), StateTuning())
    assert (found.assign(controls, np.zeros(400, int)) >= 2).all()


@pytest.mark.parametrize(("sizes", "from_common"), [([480, 120], 0.8), ([120, 480], 1)])
def test_a_rare_state_that_swells_holds_the_responding_cells_of_another(sizes, from_common):
    controls, _ = mixture([570, 30], 0)
    treated, _ = mixture(sizes, 1)
    states = fit_states(controls, [treated], 0)
    common = np.bincount(states.assign(controls, np.zeros(600, int))).argmax()
    assert (states.assign(treated, np.ones(600, int)) == common).mean() == pytest.approx(from_common)
