"""The transfer on simulated tables. Each part is shown to matter by switching it off."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ntsc._design.treatment import Treatment
from ntsc._effects.tables import Controls, Effects
from ntsc._effects.transfer import transfer
from ntsc._modalities.changes import ExpressionChanges, MarkerChanges, PeakChanges
from ntsc._tuning.transfer import BlendPrior, TransferTuning

DEFAULTS = TransferTuning()
DRUG = Treatment.of("drug")
MARKERS = MarkerChanges()


def experiment(level, change, *, size=400, variance=1.0, rules=MARKERS, populations=None, samples=""):
    """Noisy measurements of the true `level` and `change`, populations by genes."""
    rng = np.random.default_rng(1)
    variance = np.full(level.shape, variance, np.float32)
    size = np.full(len(level), size)
    control_noise, treated_noise = rng.normal(0, np.sqrt(variance / size[:, None]), (2, *level.shape))
    rows = np.arange(len(level))
    names = rows.astype(str) if populations is None else populations
    entries = pd.DataFrame({"population": names, "sample": samples, "treatment": DRUG, "control": rows, "size": size})
    controls = Controls(size, np.float32(level + control_noise), variance)
    return Effects(entries, np.float32(change + treated_noise - control_noise), variance, controls, rules)


def only(effects, rows):
    return replace(
        effects, entries=effects.entries.iloc[rows], change=effects.change[rows], variance=effects.variance[rows]
    )


def held_out(effects, tuning=DEFAULTS, count=1, **columns):
    """The estimate of the first entries from the others."""
    wanted = effects.entries.iloc[:count].assign(**columns)
    return transfer(only(effects, slice(count, None)), wanted, tuning, answers=True)


def without(predictor):
    return replace(DEFAULTS, blend=BlendPrior(**{predictor: (0, 0)}))


def error(estimate, change):
    return np.square(estimate.change - change[: len(estimate.change)]).mean()


def half_width(estimate):
    return 1.645 * np.sqrt(estimate.error_variance + estimate.repeat_noise)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shared_response(rng, count=8, genes=300, own=0.1):
    level = rng.normal(3, 0.5, (count, genes))
    return level, rng.normal(0, 1, genes) + rng.normal(0, own, level.shape)


def lineages(rng):
    level, change = shared_response(rng, 12)
    lineage = np.arange(12) % 3
    return level[lineage] + rng.normal(0, 0.1, level.shape), change + rng.normal(0, 1, (3, 300))[lineage]


def odd_source(rng):
    level, change = shared_response(rng)
    change[-1] = rng.normal(0, 3, 300)
    return level, change


def gradient(rng):
    """The query lies beyond the sources."""
    level, change = shared_response(rng)
    position = np.linspace(2, -1, 8)[:, None]
    return level / 5 + position * rng.normal(0, 1, 300), change + position * rng.normal(0, 1, 300)


def switches(rng):
    """A gene responds only where it is on."""
    on = rng.random((9, 300)) < 0.5
    return 3.0 * on, on * rng.normal(0, 1, 300)


def common_end(rng):
    level, change = shared_response(rng)
    return level, 3 + change - level


def growing(rng):
    level, change = shared_response(rng)
    strength = np.linspace(1.6, 0.4, 8)[:, None]
    responds = np.arange(300) < 20
    return level * np.where(responds, strength, 4), 3 * np.abs(change) * strength * responds


@pytest.mark.parametrize(
    ("predictor", "simulate"),
    [
        ("typical", odd_source),
        ("kriged", gradient),
        ("same_level", switches),
        ("convergence", common_end),
        ("gain", growing),
    ],
)
def test_each_predictor_lowers_the_error_where_it_applies(predictor, simulate, rng):
    level, change = simulate(rng)
    effects = experiment(level, change)
    assert error(held_out(effects), change) < 0.85 * error(held_out(effects, without(predictor)), change)


def test_genes_fall_in_proportion_to_their_level(rng):
    level = rng.gamma(2, 1, (2, 500))
    effects = experiment(level, -0.6 * level, variance=0.1, rules=ExpressionChanges())
    assert error(held_out(effects), -0.6 * level) < 0.8 * error(held_out(effects, without("fold")), -0.6 * level)


def test_a_change_follows_the_spread_of_the_cells(rng):
    level, change = shared_response(rng)
    deviation = rng.uniform(0.5, 1.5, level.shape)
    change *= deviation
    effects = experiment(level, change, variance=deviation**2)
    assert error(held_out(effects), change) < 0.6 * error(held_out(effects, without("spread")), change)


def test_likeness_is_used_only_where_it_predicts(rng):
    level, change = lineages(rng)
    assert error(held_out(experiment(level, change)), change) < 0.05
    _, change = shared_response(rng, 12, own=1)
    effects = experiment(level, change)
    unlearned = replace(DEFAULTS, trial_count=0)
    assert error(held_out(effects), change) < 0.9 * error(held_out(effects, unlearned), change)


def test_a_small_panel_gains_from_leaving_out_more_of_many_sources(rng):
    few_trials = replace(DEFAULTS, panel_trials=0)
    errors = np.zeros(2)
    for _ in range(20):
        level, shared = shared_response(rng, count=90, genes=3, own=0)
        effects = experiment(level, shared + rng.normal(0, 1, level.shape))
        errors += [error(held_out(effects, tuning, count=30), shared) for tuning in (DEFAULTS, few_trials)]
    assert errors[0] < 0.8 * errors[1]


def test_a_sham_gives_no_change_and_a_poor_verdict(rng):
    level, change = shared_response(rng, genes=2000)
    effects = experiment(level, 0 * change, size=30)
    found = held_out(effects)
    assert error(found, 0 * change) < 0.5 * error(held_out(effects, replace(DEFAULTS, shrinkage=0)), 0 * change)
    assert (np.abs(found.change) > half_width(found)).mean() < 0.002
    assert found.evidence["verdict"][0] == "poor"
    assert "may well respond" in found.evidence["reason"][0]


def test_silent_sources_leave_a_distant_query_uncertain_and_not_a_like_one(rng):
    level, change = shared_response(rng, genes=30)
    distant = experiment(level, 0 * change)
    alike = experiment(0 * level, 0 * change)
    assert np.median(half_width(held_out(distant))) > 0.8
    assert half_width(held_out(distant, replace(DEFAULTS, ignorance=0))).max() < 0.3
    assert np.median(half_width(held_out(alike))) < 0.3


def test_intervals_hold_overall_and_for_the_largest_observed_changes(rng):
    level = rng.gamma(0.5, 1, 3000) + np.zeros((12, 1))
    change = 0.1 * level * (rng.normal(0, 1, 3000) + 0.3 * rng.standard_t(3, level.shape))
    effects = experiment(level, change, size=20, variance=level + 0.01)
    observed = effects.change[:4]
    largest = np.argsort(-np.abs(observed))[:, :100]

    def coverage(tuning):
        found = held_out(effects, tuning, 4)
        covered = np.abs(observed - found.change) <= half_width(found)
        return covered.mean(), np.take_along_axis(covered, largest, 1).mean()

    overall, of_largest = coverage(DEFAULTS)
    assert 0.87 < overall < 0.96
    assert of_largest > 0.75 > coverage(replace(DEFAULTS, widest=0))[1]


def test_a_remote_query_is_poor_and_has_wider_intervals(rng):
    level, change = shared_response(rng, own=0.3)
    level[0] += rng.normal(0, 2, 300)
    effects = experiment(level, change)
    found = held_out(effects)
    assert "unlike" in found.evidence["reason"][0]
    assert half_width(found).mean() > 1.3 * half_width(held_out(effects, replace(DEFAULTS, remoteness_power=0))).mean()


def test_treated_controls_are_never_good(rng):
    level, change = shared_response(rng)
    level[0] += 0.3 * change[0]
    assert held_out(experiment(level, change)).evidence["verdict"][0] != "poor"
    level[0] += 0.7 * change[0]
    assert "look treated" in held_out(experiment(level, change)).evidence["reason"][0]
    unchecked = replace(DEFAULTS, treated_share=np.inf)
    assert "look treated" not in held_out(experiment(level, change), unchecked).evidence["reason"][0]


@pytest.mark.parametrize("n_donors", [2, 3, 5])
def test_a_new_label_is_judged_as_the_population_that_it_resembles(n_donors, rng):
    level, change = shared_response(rng, 5)
    types = np.tile(np.arange(5), n_donors)
    donors = np.repeat(np.arange(n_donors), 5).astype(str)
    level = level[types] + rng.normal(0, 0.1, (len(types), 300))
    effects = experiment(level, change[types], populations=types.astype(str), samples=donors)
    known = held_out(effects, count=5)
    renamed = held_out(effects, count=5, population=list("abcde"))
    np.testing.assert_array_equal(renamed.change, known.change)
    assert set(renamed.evidence["verdict"]) == set(known.evidence["verdict"]) == {"good" if n_donors > 3 else "unknown"}
    naive = held_out(effects, replace(DEFAULTS, same_population=0, unmistakable=0), 5, population=list("abcde"))
    assert set(naive.evidence["verdict"]) == {"good"}


def test_labels_choose_the_sources_where_there_are_no_controls(rng):
    types = np.tile(np.arange(5), 4)
    change = rng.normal(0, 1, (5, 200))[types]
    effects = experiment(change, change, populations=types.astype(str), samples=np.repeat(list("abcd"), 5))
    effects = replace(effects, controls=None, variance=np.nan * effects.variance, rows="changes")
    effects.entries["control"] = -1
    assert error(held_out(effects, count=5), change) < 0.2 * error(
        held_out(effects, replace(DEFAULTS, other_label=1), 5), change
    )


def test_own_cells_beat_both_the_sources_and_their_plain_mean(rng):
    level, change = shared_response(rng, genes=1000, own=0.4)
    change[0, 0] += 30
    effects = experiment(level, change, size=[12] + [400] * 7)
    found = transfer(effects, effects.entries.iloc[:1])
    assert found.evidence["measured"][0]
    assert error(found, change) < 0.7 * min(np.square(effects.change - change)[0].mean(), 0.4**2)
    assert found.change[0, 0] == pytest.approx(change[0, 0], abs=1.5)
    assert 0.85 < (np.abs(found.change - change[0]) < 1.645 * np.sqrt(found.error_variance)).mean() < 0.96
    assert 0 < found.weights[0, 0] < 1
    assert found.weights.sum() == pytest.approx(1, abs=1e-5)


def test_unmeasured_genes_are_left_out(rng):
    level, change = shared_response(rng)
    effects = experiment(level, change)
    effects.change[1:5, :100] = np.nan
    effects.change[:, 0] = np.nan
    effects.controls.mean[0, 200:] = np.nan
    found = held_out(effects)
    assert np.square(found.change - change[0])[0, 1:200].mean() < 0.03
    assert not found.change[0, [0, *range(200, 300)]].any()
    assert half_width(found)[0, 0] > 1
    assert found.evidence["novelty"][0] < 1.1


def test_missing_genes_and_shared_noise_widen_the_intervals(rng):
    effects = experiment(*shared_response(rng))
    usual = held_out(effects).error_variance.mean()
    assert held_out(effects, missing_share=0.3).error_variance.mean() > 1.2 * usual
    assert held_out(replace(effects, shared_noise=np.full(300, 0.5, np.float32))).error_variance.mean() > usual + 0.45


@pytest.mark.parametrize("rules", [MARKERS, ExpressionChanges(), PeakChanges()])
@pytest.mark.parametrize("count", [1, 2, 3, 70])
@pytest.mark.parametrize("genes", [1, 40])
@pytest.mark.parametrize("size", [1, 50])
def test_any_number_of_sources_gives_a_possible_estimate(rules, count, genes, size, rng):
    level = rng.uniform(0.3, 0.7, (count, genes))
    effects = experiment(level, 0 * level + 0.2, size=size, variance=1e-4, rules=rules)
    if size == 1:
        effects.variance[:] = np.nan
    for found in (held_out(effects), transfer(effects, effects.entries, answers=True)):
        for table in (found.change, found.error_variance, found.repeat_noise, *found.answers.values()):
            assert np.isfinite(table).all()
        assert found.weights.nnz <= (DEFAULTS.neighbours + 1) * len(found.change)
    np.testing.assert_allclose(found.change, 0.2, atol=0.08)
    assert (held_out(effects).evidence["verdict"][0] == "unknown") <= (count <= DEFAULTS.fewest_groups)


def test_the_unit_of_the_values_does_not_matter(rng):
    level, change = lineages(rng)
    found = held_out(experiment(level, change))
    scaled = held_out(experiment(100 * level, 100 * change, variance=1e4))
    np.testing.assert_allclose(scaled.change / 100, found.change, atol=1e-2)
    np.testing.assert_allclose(half_width(scaled) / 100, half_width(found), rtol=2e-2)


def test_independent_treatments_combine_within_bounds():
    start = np.array([2.0, 0.5])
    levels = np.log1p([40.0, 10.0])
    twice = ExpressionChanges().combine(levels, [np.log1p([20.0, 30.0]) - levels] * 2)
    np.testing.assert_allclose(np.expm1(levels + twice), [10, 90], rtol=0.05)
    np.testing.assert_allclose(MarkerChanges(0).combine(start, [np.array([0.5, -0.4])] * 2), [1, -0.5])
    np.testing.assert_allclose(PeakChanges().combine(np.full(2, 0.5), [np.array([0.25, -0.25])] * 2), [0.375, -0.375])
    assert ExpressionChanges().log2_fold_change(np.log1p([100.0]), np.log([201 / 101])) == pytest.approx(1, abs=0.02)
