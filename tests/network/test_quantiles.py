from functools import partial

import numpy as np
import ot
import pytest

from ntsc._quantiles import PERCENTILES, QuantileMap, bin_means, pool_quantiles, quantiles

assert_close = partial(np.testing.assert_allclose, atol=1e-4)


def mapping(source, target):
    return QuantileMap.between(*(quantiles(x, PERCENTILES) for x in (source, target)))


@pytest.fixture
def arms():
    rng = np.random.default_rng(0)
    return rng.normal(size=(101, 4)), rng.gamma(2, size=(101, 4)) + 4 * rng.integers(2, size=(101, 4))


def test_quantiles_are_numpys(arms):
    x = arms[1][:37]
    assert_close(quantiles(x, PERCENTILES), np.quantile(x, PERCENTILES, axis=0))


def test_the_map_is_the_optimal_transport_of_each_neuron(arms):
    source, target = arms
    moved = mapping(source, target)(source)
    for neuron in range(4):
        plan = ot.emd_1d(source[:, neuron], target[:, neuron])
        assert_close(moved[:, neuron], len(source) * plan @ target[:, neuron])


def test_between_percentiles_it_is_equation_2(arms):
    source, target = (np.sort(x, axis=0) for x in arms)
    x = np.random.default_rng(1).uniform(source[0], source[-1], (500, 4))
    expected = np.stack([np.interp(x[:, j], source[:, j], target[:, j]) for j in range(4)], 1)
    assert_close(mapping(source, target)(x), expected)


def test_beyond_the_range_the_nearest_shift_holds(arms):
    source, target = arms
    shifts = mapping(source, target).shift(np.array([[-50.0] * 4, [50.0] * 4]))
    assert_close(shifts, [target.min(0) - source.min(0), target.max(0) - source.max(0)])


def test_a_dead_neuron_moves_by_the_mean_difference(arms):
    target = np.stack([arms[1][:, 0], np.zeros(101)], 1)
    shifts = mapping(np.zeros((101, 2)), target).shift(np.array([[-1.0, -1], [0, 0], [3, 3]]))
    assert_close(shifts, np.tile(target.mean(0), (3, 1)))


@pytest.mark.parametrize("seed", range(5))
def test_with_ties_it_is_monotone_and_keeps_the_targets_mean(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.poisson(1, (101, 3)).astype(float), rng.normal(2, 1, (101, 3))
    transform = mapping(source, target)
    assert (np.diff(transform(np.linspace([-2] * 3, 8, 999)), axis=0) > -1e-5).all()
    assert_close(transform(source).mean(0), target.mean(0))


def test_pooled_percentiles_are_those_of_the_pooled_cells():
    rng = np.random.default_rng(0)
    groups = [rng.normal(0, 1, (3000, 2)), rng.normal(2, 0.5, (1000, 2))]
    tables = np.stack([quantiles(x, PERCENTILES) for x in groups])
    pooled = pool_quantiles(tables, np.array([0.75, 0.25]), PERCENTILES)
    assert_close(pooled[2:-2], np.quantile(np.concatenate(groups), PERCENTILES[2:-2], axis=0), atol=0.05)


@pytest.mark.parametrize("n_cells", [1, 5, 64, 1001])
def test_bin_means_keep_the_mean(n_cells):
    x = np.random.default_rng(0).lognormal(0, 2, (n_cells, 3))
    assert_close(bin_means(x).mean(0), x.mean(0))
    assert (np.diff(bin_means(x), axis=0) >= 0).all()
