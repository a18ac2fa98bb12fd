"""The estimator on simulated screens, whose true changes are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ntsc._design.treatment import Treatment
from ntsc._effects.errors import HALF_WIDTH
from ntsc._effects.estimate import estimate
from ntsc._effects.synergy import synergy
from ntsc._effects.tables import Controls, Effects
from ntsc._effects.transfer import transfer
from ntsc._modalities.changes import ExpressionChanges, MarkerChanges
from ntsc._tuning.screens import ScreenTuning

GENES = 80
CELLS = 100
of = Treatment.of


def entries_of(keys, populations):
    table = pd.DataFrame(keys, columns=["population", "treatment"]).assign(sample="", size=CELLS)
    return table.assign(control=[populations.index(name) for name in table["population"]])


def measured(truth, hidden=(), levels=None, spread=1.0, seed=0):
    """The effects of `truth`, a change by population and treatment, with the noise of cells; and the hidden entries."""
    rng = np.random.default_rng(seed)
    populations = sorted({name for name, _ in truth})
    keys = [key for key in truth if key not in hidden]
    entries = entries_of(keys, populations)
    noise = rng.normal(0, spread / np.sqrt(CELLS), (len(populations) + len(keys), GENES))
    change = np.array([truth[key] for key in keys]) + noise[len(populations) :] - noise[entries["control"]]
    levels = np.full((len(populations), GENES), 5.0) if levels is None else levels
    mean = (levels + noise[: len(populations)]).astype(np.float32)
    controls = Controls(np.full(len(populations), CELLS), mean, np.full_like(mean, spread**2))
    change = change.astype(np.float32)
    effects = Effects(entries, change, np.full_like(change, spread**2), controls, MarkerChanges())
    return effects, entries_of(list(hidden), populations)


def true_changes(truth, wanted):
    return np.array([truth[key] for key in zip(wanted["population"], wanted["treatment"], strict=True)])


def error(truth, effects, wanted, features=None, **tuning):
    change = estimate(effects, wanted, features=features, screen_tuning=ScreenTuning(**tuning)).change
    expected = true_changes(truth, wanted)
    return np.square(change - expected).sum() / np.square(expected).sum()


def screen(n_populations=8, n_treatments=24):
    """Treatments mix three programs, which each population runs in its own way. A quarter of the entries is hidden."""
    rng = np.random.default_rng(0)
    programs = rng.normal(size=(3, GENES)) + rng.normal(size=(n_populations, 3, GENES))
    mixes = pd.DataFrame(rng.normal(size=(n_treatments, 3)), [f"t{number:02}" for number in range(n_treatments)])
    truth = {(f"p{p}", of(name)): mix @ programs[p] for p in range(n_populations) for name, mix in mixes.iterrows()}
    return truth, [key for key in truth if rng.random() < 0.25], mixes


def dose_series(populations=1, doses=(1, 3, 10, 30, 100)):
    rng = np.random.default_rng(0)
    full = rng.normal(size=GENES) + 0.2 * rng.normal(size=(populations, GENES))
    half = np.exp(rng.uniform(0.5, 3, GENES))
    return {(f"p{p}", of("a", dose)): full[p] * dose / (dose + half) for p in range(populations) for dose in doses}


def pairs(loading, populations=1):
    rng = np.random.default_rng(0)
    truth = {}
    usual = rng.normal(size=(5, GENES))
    for p in range(populations):
        singles = dict(zip("abcde", usual + 0.2 * rng.normal(size=usual.shape), strict=True))
        truth |= {(f"p{p}", of(name)): change for name, change in singles.items()}
        truth |= {(f"p{p}", of(f"{a}+{b}")): loading * (singles[a] + singles[b]) for a, b in ("ab", "cd", "ae", "bc")}
    return truth


def test_missing_pairs_are_learned_from_how_treatments_go_together_in_other_populations():
    truth, hidden, _ = screen()
    effects, wanted = measured(truth, hidden)
    assert error(truth, effects, wanted) < 0.05
    assert error(truth, effects, wanted, without=("others",)) > 0.1


def test_intervals_cover_what_a_repeat_observes():
    truth, hidden, _ = screen()
    effects, wanted = measured(truth, hidden, spread=5)
    found = estimate(effects, wanted)
    repeat = true_changes(truth, wanted) + np.random.default_rng(1).normal(
        0, 5 * np.sqrt(2 / CELLS), found.change.shape
    )
    covered = np.abs(repeat - found.change) < HALF_WIDTH * np.sqrt(found.error_variance + found.repeat_noise)
    assert 0.85 < covered.mean() < 0.96


def test_measured_entries_are_denoised_and_keep_a_lone_large_change():
    truth, _, _ = screen()
    truth["p0", of("t00")][7] += 20
    effects, _ = measured(truth, spread=8)
    found = estimate(effects, effects.entries)
    expected = true_changes(truth, effects.entries)
    assert found.evidence["measured"].all()
    assert np.square(found.change - expected).sum() < 0.7 * np.square(effects.change - expected).sum()
    assert found.change[0, 7] == pytest.approx(expected[0, 7], rel=0.2)


def test_without_repeats_only_other_populations_show_noise():
    truth, _, _ = screen()
    effects, _ = measured(truth, spread=15)
    effects = replace(
        effects, entries=effects.entries.assign(size=1), variance=effects.variance * np.nan, rows="samples"
    )
    expected = true_changes(truth, effects.entries)
    found = estimate(effects, effects.entries)
    assert np.square(found.change - expected).sum() < 0.8 * np.square(effects.change - expected).sum()
    lone = replace(effects, entries=effects.entries[:1], change=effects.change[:1], variance=effects.variance[:1])
    np.testing.assert_allclose(estimate(lone, lone.entries).change, lone.change, atol=1e-2)


def test_the_noise_of_shared_controls_is_no_effect():
    truth = dict.fromkeys(screen()[0], np.zeros(GENES))
    effects, _ = measured(truth)
    found = estimate(effects, effects.entries)
    assert np.square(found.change).mean() < 0.1 * np.square(effects.change).mean()


def test_an_entry_does_not_depend_on_which_others_are_wanted():
    truth, hidden, _ = screen()
    effects, wanted = measured(truth, hidden)
    others = entries_of([("p0", of("t00+t01")), ("p1", of("t03"))], ["p0", "p1"])
    together = estimate(effects, pd.concat([others, wanted]))
    alone = estimate(effects, wanted[:1])
    np.testing.assert_allclose(alone.change[0], together.change[2], atol=1e-2)
    np.testing.assert_allclose(alone.error_variance[0], together.error_variance[2], rtol=1e-2)


def test_a_population_with_no_other_treatment_gets_the_transfer():
    truth, _, _ = screen()
    effects, wanted = measured(truth, [key for key in truth if key[0] == "p0"])
    found = estimate(effects, wanted, answers=True)
    expected = transfer(effects, wanted, answers=True)
    np.testing.assert_array_equal(found.change, expected.change)
    assert found.answers.keys() == expected.answers.keys()


def test_where_no_treatment_was_given_twice_nothing_is_known_of_other_populations():
    truth, _, _ = screen(4, 8)
    effects, wanted = measured(truth, [key for key in truth if int(key[1].label[1:]) % 4 != int(key[0][1:])])
    assert set(estimate(effects, wanted).evidence["verdict"]) <= {"unknown", "poor"}


def test_controls_and_responses_each_say_whom_a_population_resembles():
    rng = np.random.default_rng(0)
    kinds = np.arange(8) % 2
    responses = rng.normal(size=(2, 12, GENES))
    truth = {(f"p{p}", of(f"t{t}")): responses[kind, t] for p, kind in enumerate(kinds) for t in range(12)}
    effects, wanted = measured(truth, list(truth)[:6], levels=rng.normal(5, 1, (2, GENES))[kinds])
    neither = error(truth, effects, wanted, without=("others", "controls"), mix_ridge=1e9)
    assert error(truth, effects, wanted, without=("others",), mix_ridge=1e9) < 0.2 * neither
    assert error(truth, effects, wanted, without=("others", "controls")) < 0.8 * neither


def test_a_treatment_that_nobody_received_is_predicted_from_its_features():
    truth, _, mixes = screen()
    effects, wanted = measured(truth, [key for key in truth if key[1].label < "t03"])
    assert error(truth, effects, wanted, mixes) < 0.05
    assert error(truth, effects, wanted, mixes, without=("features", "near")) > 0.7
    np.testing.assert_allclose(estimate(effects, wanted, features=mixes).weights.sum(1), 1, rtol=1e-4)
    with pytest.raises(ValueError, match=r"Unknown treatment 't00'.*treatment_features"):
        estimate(effects, wanted)
    with pytest.raises(ValueError, match="no row for 't01'"):
        estimate(effects, wanted, features=mixes.drop("t01"))


def test_a_new_dose_is_interpolated_from_its_neighbours():
    truth = dose_series()
    effects, wanted = measured(truth, [("p0", of("a", 10))], spread=0.3)
    assert error(truth, effects, wanted) < 0.01
    assert error(truth, effects, wanted, without=("name", "steep", "any")) > 0.02
    np.testing.assert_allclose(estimate(effects, wanted).weights.toarray()[0], [0, 0.48, 0.52, 0], atol=0.01)


def test_doses_run_smoothly_from_no_change_to_growing_errors():
    effects, _ = measured(dose_series(), spread=0.3)
    doses = [0, 1e-3, 9.99, 10, 100, 300, 3000]
    wanted = entries_of([("p0", of("a", dose)) for dose in doses], ["p0"])
    found = estimate(effects, wanted)
    assert not found.change[0].any()
    assert np.abs(found.change[1]).max() < 0.02
    assert np.square(found.change[2] - found.change[3]).mean() < 1e-3
    assert (np.diff(found.error_variance[4:], axis=0) > 0).all()
    assert list(found.evidence["verdict"][4:6]) == ["good", "fair"]
    assert list(found.evidence["measured"]) == [False, False, False, True, True, False, False]
    assert not np.diff(estimate(effects, wanted, screen_tuning=ScreenTuning(growth=0)).error_variance[4:], axis=0).any()


def test_a_new_time_follows_the_course():
    rng = np.random.default_rng(0)
    early, late = rng.normal(size=(2, 3, GENES))
    times = [1, 2, 4, 8, 16, 32]
    truth = {
        (f"p{p}", of("a", 0, t)): early[p] * np.exp(-t / 4) + late[p] * t / (t + 8) for p in range(3) for t in times
    }
    effects, wanted = measured(truth, [key for key in truth if key[1].time == 2], spread=0.3)
    assert error(truth, effects, wanted) < 0.03
    assert error(truth, effects, wanted, without=("drift", "wave")) > 0.1
    early = estimate(effects, entries_of([("p0", of("a", 0, t)) for t in (0, 0.25, 1)], ["p0"])).change
    np.testing.assert_allclose(early, np.outer([0, 0.5, 1], early[2]), atol=1e-6)


@pytest.mark.parametrize("loading", [0.6, 1.5])
def test_the_departure_from_independence_is_learned(loading):
    truth = pairs(loading)
    effects, wanted = measured(truth, [("p0", of("a+b"))])
    assert error(truth, effects, wanted) < 0.05 < error(truth, effects, wanted, loadings=(1.0,))


def test_without_measured_combinations_parts_act_independently_by_the_modalitys_rule():
    truth = {("p0", of(name)): np.full(GENES, -3.0) for name in "abc"}
    effects, _ = measured(truth, spread=0.1)
    found = estimate(replace(effects, changes=ExpressionChanges()), entries_of([("p0", of("a+b"))], ["p0"]))
    expected = ExpressionChanges().combine(np.full(GENES, 5.0), np.full((2, GENES), -3.0))
    assert found.change.mean() == pytest.approx(expected.mean(), abs=0.03)
    assert found.evidence["verdict"][0] == "fair"
    np.testing.assert_allclose(found.weights.toarray()[0], [1, 1, 0])


def test_a_combination_measured_without_its_parts_comes_back():
    truth = {key: change for key, change in pairs(1).items() if len(key[1].names) > 1}
    effects, _ = measured(truth)
    assert error(truth, effects, effects.entries) < 0.02


@pytest.mark.parametrize(("truth", "new"), [(dose_series(5), of("a", 10)), (pairs(1, 5), of("a+b"))])
def test_a_new_population_under_a_new_treatment_keeps_the_transfers_answers(truth, new):
    effects, wanted = measured(truth, [key for key in truth if key[0] == "p0" or key[1] == new])
    wanted = wanted[(wanted["population"] == "p0") & (wanted["treatment"] == new)]
    found = estimate(effects, wanted, answers=True)
    assert error(truth, effects, wanted) < 0.1
    assert found.evidence["n_sources"][0] == 4
    assert np.isfinite(found.answers["source_change"]).all()
    assert found.weights.sum() == pytest.approx(len(new.names), rel=1e-3)


def test_a_population_without_a_sample_is_its_mean_over_samples():
    effects, _ = measured(
        {(name, of(label)): np.full(GENES, value) for name, value in [("x", 1), ("y", 3)] for label in "ab"}
    )
    entries = effects.entries.assign(sample=effects.entries["population"], population="p0")
    found = estimate(replace(effects, entries=entries), entries_of([("p0", of("a"))], ["p0"]))
    assert found.change.mean() == pytest.approx(2, rel=0.03)
    np.testing.assert_allclose(found.weights.toarray()[0], [0.5, 0, 0.5, 0])


def test_features_that_an_entry_lacks_are_estimated_with_wider_errors():
    truth, _, _ = screen()
    effects, _ = measured(truth)
    effects.change[0, :20] = np.nan
    found = estimate(effects, effects.entries[:1])
    expected = truth["p0", of("t00")][:20]
    assert np.square(found.change[0, :20] - expected).sum() < 0.3 * np.square(expected).sum()
    assert found.error_variance[0, :20].mean() > 1.2 * found.error_variance[0, 20:].mean()


def test_a_screen_solved_in_blocks_is_nearly_as_good():
    truth, hidden, mixes = screen(n_treatments=40)
    effects, wanted = measured(truth, hidden)
    assert error(truth, effects, wanted, block=20) < 0.06
    assert error(truth, effects, wanted, mixes, block=20) < 0.06


@pytest.mark.parametrize("loading", [1.0, 1.5])
def test_the_interval_of_synergy_covers_the_truth(loading):
    truth = pairs(loading, populations=100)
    table = synergy(measured(truth, spread=5)[0], [of("a"), of("b")], of("a+b"))
    assert 0.82 < ((table["lower"] < loading - 1) & (loading - 1 < table["upper"])).mean() < 0.98


def test_synergy_of_treatments_that_do_nothing_is_not_told():
    truth = dict.fromkeys(pairs(1), np.zeros(GENES))
    row = synergy(measured(truth)[0], [of("a"), of("b")], of("a+b")).iloc[0]
    assert np.isnan(row["synergy"])
    assert "too little" in row["reason"]
