from dataclasses import replace

import numpy as np
import pytest

from ntsc.baselines import BASELINES, SIMPLE_BASELINES, Fold

SHIFTS = SIMPLE_BASELINES[1:]


def fold_of(*groups):
    """Each group is (population, sample, role, cells, value); all of its cells have that value."""
    population, sample, role, sizes, values = zip(*groups, strict=True)
    x = np.repeat(np.array(values, dtype=np.float32)[:, None], sizes, axis=0)
    x.flags.writeable = False
    role = np.repeat(role, sizes)
    return Fold(x, role == "treated", np.repeat(population, sizes), role == "query", np.repeat(sample, sizes))


TWO_SOURCES = [
    ("a", "s", "control", 3, 1),
    ("a", "s", "treated", 1, 3),
    ("b", "s", "control", 1, 4),
    ("b", "s", "treated", 3, 12),
]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("no_change", 0),
        ("pooled_shift", 39 / 4 - 7 / 4),
        ("balanced_shift", (2 + 8) / 2),
        ("nearest_shift", 2),
        ("weighted_shift", (2 + 8 / 16) / (1 + 1 / 16)),
    ],
)
def test_arithmetic(name, change):
    fold = fold_of(*TWO_SOURCES, ("q", "s", "query", 2, 2))
    for predicted in (BASELINES[name](fold), BASELINES[name](replace(fold, sample=None))):
        assert predicted.dtype == np.float32
        np.testing.assert_allclose(predicted, np.full((2, 1), 2 + change), rtol=1e-6)


@pytest.mark.parametrize("name", ["nearest_shift", "weighted_shift"])
def test_each_query_population_finds_its_own_source(name):
    fold = fold_of(*TWO_SOURCES, ("b", "new", "query", 1, 4), ("a", "new", "query", 1, 1))
    np.testing.assert_allclose(BASELINES[name](fold).ravel(), [12, 3], rtol=1e-5)


@pytest.mark.parametrize("name", SHIFTS)
def test_a_difference_between_samples_is_not_taken_for_a_response(name):
    fold = fold_of(
        ("a", "low", "control", 9, 0),
        ("a", "low", "treated", 1, 1),
        ("a", "high", "control", 1, 10),
        ("a", "high", "treated", 9, 11),
        ("a", "unpaired", "treated", 5, 50),
        ("q", "low", "query", 1, 5),
    )
    assert BASELINES[name](fold).item() == pytest.approx(6)


@pytest.mark.parametrize("name", SHIFTS)
def test_samples_are_pooled_where_none_has_both_arms(name):
    fold = fold_of(("a", "m1", "control", 2, 1), ("a", "m2", "treated", 2, 4), ("q", "m1", "query", 1, 5))
    assert BASELINES[name](fold).item() == pytest.approx(8)


@pytest.mark.parametrize("name", SHIFTS)
@pytest.mark.parametrize(("treated", "expected"), [(0, 0), (-1, -5)])
def test_only_data_without_negative_values_is_cut_at_zero(name, treated, expected):
    fold = fold_of(("a", "s", "control", 2, 5), ("a", "s", "treated", 2, treated), ("q", "s", "query", 1, 1))
    assert BASELINES[name](fold).item() == expected


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "no_change"])
def test_a_fold_without_a_source_is_refused(name):
    with pytest.raises(ValueError, match="both control and treated"):
        BASELINES[name](fold_of(("a", "s", "control", 2, 5), ("q", "s", "query", 1, 1)))
