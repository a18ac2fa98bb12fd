from math import perm

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

from ntsc import metrics
from ntsc.metrics import DEFAULT_METRICS, LOWER_IS_BETTER, METRICS, Comparison, _cells, _distances, _kernels, _spaces

pytestmark = pytest.mark.filterwarnings("error")
WITH_CONTROLS = ("change_error", "change_correlation", "covariance_error")


def simulate(n_genes, sizes=(70, 60, 50)):
    """Predicted, control and observed cells, with common, rare and absent genes."""
    rng = np.random.default_rng(n_genes)
    rates, change = rng.lognormal(-1, 2, n_genes), rng.normal(0, 0.7, n_genes)
    rates[:2] = 0
    return [
        np.log1p(rng.poisson(rates * np.exp(share * change * strength) * depth) / depth).astype(np.float32)
        for n, share in zip(sizes, (0.6, 0, 1), strict=True)
        for depth, strength in [rng.lognormal(0, 0.3, (2, n, 1))]
    ]


def off_diagonal(matrix):
    return matrix[~np.eye(len(matrix), dtype=bool)]


def sklearn_mmd(x, y):
    gammas = 1 / np.median(pdist(y, "sqeuclidean")) / np.array([0.25, 0.5, 1, 2, 4])
    within = [off_diagonal(rbf_kernel(cells, gamma=gamma)).mean() for cells in (x, y) for gamma in gammas]
    return 2 * np.mean(within) - 2 * np.mean([rbf_kernel(x, y, gamma=gamma) for gamma in gammas])


def biased_mmd(x, y, kernel):
    return kernel(cdist(x, x)).mean() + kernel(cdist(y, y)).mean() - 2 * kernel(cdist(x, y)).mean()


def covariance_noise(cells):
    """The sample covariance's sum of squares, less the mean of ((a - b)·(c - d))² / 4 over four distinct cells."""
    n = len(cells)
    gram = cells @ cells.T * (1 - np.eye(n))
    two = np.square(gram).sum()
    three = np.square(gram.sum(1)).sum() - two
    four = gram.sum() ** 2 - 4 * three - 2 * two
    return np.square(np.cov(cells.T)).sum() - (two / perm(n, 2) - 2 * three / perm(n, 3) + four / perm(n, 4))


def expected_covariance_error(x, controls, y):
    pooled = np.vstack([controls.repeat(len(y), 0), y.repeat(len(controls), 0)])
    x, controls, y = (cells[:, np.argsort(-pooled.var(0))[:100]] for cells in (x, controls, y))
    floor = sum(2 * np.square(np.cov(cells.T)).sum() / len(cells) for cells in (controls, y))
    error, size = (
        np.square(np.cov(cells.T) - np.cov(y.T)).sum() - covariance_noise(cells) - covariance_noise(y)
        for cells in (x, controls)
    )
    return max(error, floor) / max(size, floor)


def expected_scores(x, controls, y):
    x, controls, y = (cells.astype(float) for cells in (x, controls, y))
    third = x.shape[1] // 3
    pca = PCA(min(30, third), svd_solver="full").fit(np.vstack([controls, y]))
    change = y.mean(0) - controls.mean(0)
    errors = np.hypot(stats.sem(y, ddof=0), stats.sem(controls, ddof=0))
    degs = np.argsort(-np.abs(change) / np.hypot(errors, 1e-4))[: min(100, third)]
    variable = [gene for gene in np.argsort(-y.var(0))[:100] if y[:, gene].any()]
    with np.errstate(invalid="ignore"):
        pairs = [np.nan_to_num(1 - pdist(cells[:, variable].T, "correlation")) for cells in (x, y)]
    return {
        "mmd": sklearn_mmd(x, y),
        "mmd_pcs": sklearn_mmd(pca.transform(x), pca.transform(y)),
        "mmd_degs": sklearn_mmd(x[:, degs], y[:, degs]),
        "energy_distance": 2 * cdist(x, y).mean() - pdist(x).mean() - pdist(y).mean(),
        "change_error": (np.linalg.norm(x.mean(0) - y.mean(0)) / np.linalg.norm(change)) ** 2,
        "change_correlation": stats.pearsonr(x.mean(0) - controls.mean(0), change).statistic,
        "r2_means": stats.linregress(x.mean(0), y.mean(0)).rvalue ** 2,
        "r2_variances": stats.linregress(x.var(0), y.var(0)).rvalue ** 2,
        "zero_gap": abs(np.mean(x == 0) - np.mean(y == 0)),
        "gene_correlation": stats.pearsonr(*pairs).statistic,
        "covariance_error": expected_covariance_error(x, controls, y),
        "mmd_ntnet": sum(biased_mmd(x, y, lambda d, s=s: np.exp(-d / s**2)) for s in (0.01, 0.1, 1, 10)),
        "mmd_cellot": np.mean([biased_mmd(x, y, lambda d, g=g: np.exp(-g * d**2)) for g in np.geomspace(10, 1e-3)]),
    }


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=2e-6)


def score(x, controls, y, **options):
    return Comparison(controls, y, **options).score(x, METRICS)


CONTAINERS = {
    "array": np.asarray,
    "float64": lambda x: np.asfortranarray(x, dtype=float),
    "csr_matrix": sp.csr_matrix,
    "csc_array": sp.csc_array,
    "tensor": lambda x: torch.tensor(x, requires_grad=True),
    "sparse_tensor": lambda x: torch.tensor(x).to_sparse(),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("n_genes", [20, 400])
def test_every_metric_matches_scipy_and_sklearn(container, n_genes):
    cells = simulate(n_genes)
    assert score(*map(container, cells)) == close(expected_scores(*cells))


@pytest.mark.parametrize("sparse", [(0, 0, 0), (1, 1, 1), (0, 1, 1), (1, 0, 1)])
def test_small_blocks_and_the_wide_route_to_the_axes_change_nothing(monkeypatch, sparse):
    monkeypatch.setattr(_distances, "STRIP_CELLS", 23)
    monkeypatch.setattr(_distances, "FEW_CELLS", 5)
    monkeypatch.setattr(_cells, "BLOCK_VALUES", 3000)
    monkeypatch.setattr(_spaces, "SMALL_MATRIX", 40)
    cells = simulate(400)
    given = [sp.csr_array(x) if is_sparse else x for x, is_sparse in zip(cells, sparse, strict=True)]
    assert score(*given) == close(expected_scores(*cells))


def test_functions_agree_with_the_comparison():
    x, controls, y = simulate(40)
    values = {name: getattr(metrics, name)(x, y, controls=controls) for name in WITH_CONTROLS}
    values |= {f"mmd_{name}": metrics.mmd(x, y, estimator=name) for name in ("ntnet", "cellot")}
    for name in ("mmd", "energy_distance", "r2_means", "r2_variances", "zero_gap", "gene_correlation"):
        values[name] = getattr(metrics, name)(x, y)
    assert values == Comparison(controls, y).score(x, list(values))


def test_every_metric_prefers_the_truth_in_its_stated_direction():
    _, controls, treated = simulate(200, sizes=(1, 300, 400))
    comparison = Comparison(controls[:100], treated[:200])
    good, bad = comparison.score(treated[200:], METRICS), comparison.score(controls[100:], METRICS)
    assert {name: good[name] < bad[name] for name in METRICS}.items() <= LOWER_IS_BETTER.items()
    assert tuple(comparison.score(controls)) == DEFAULT_METRICS
    assert comparison.score(controls[:100], "change_error") == {"change_error": 1}


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 2**14), (np.float64, 2**30)])
def test_a_large_offset_changes_no_distance(container, dtype, offset):
    cells = [np.round(x * 256).astype(dtype) / 256 for x in simulate(400)]
    plain, moved = score(*cells), score(*(container(x + offset) for x in cells))
    for name in set(METRICS) - {"zero_gap"}:
        assert moved[name] == close(plain[name]), name


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_mmd_does_not_depend_on_the_unit(factor):
    x, _, y = simulate(400)
    assert metrics.mmd(x * factor, y * factor) == close(metrics.mmd(x, y))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_subsets_of_many_cells_do_not_depend_on_order(monkeypatch, container):
    cells = simulate(400, sizes=(100, 300, 500))
    exact = score(*cells)
    monkeypatch.setattr(_kernels, "BANDWIDTH_CELLS", 100)
    monkeypatch.setattr(_spaces, "FITTED_CELLS", 150)
    monkeypatch.setattr(_spaces, "FITTED_VALUES", 0)
    rng = np.random.default_rng(0)
    genes = rng.permutation(400)
    approximate = score(*map(container, cells))
    assert score(*(container(rng.permutation(x)[:, genes]) for x in cells)) == close(approximate)
    assert approximate["mmd"] != exact["mmd"]
    assert approximate["mmd"] == pytest.approx(exact["mmd"], rel=0.02)
    assert approximate["energy_distance"] == close(exact["energy_distance"])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("estimator", ["ntnet", "cellot"])
def test_biased_estimators_put_a_set_at_zero_from_itself(container, estimator):
    x = container(simulate(3000)[0])
    assert metrics.mmd(x, x, estimator=estimator) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [0, 0.1])
def test_undefined_metrics_are_nan(container, value):
    def defined(*cells):
        return {name for name, result in score(*map(container, cells)).items() if not np.isnan(result)}

    x, controls, y = simulate(20)
    flat = np.full((7, 20), value)
    assert defined(flat, flat[:3], flat) == {"energy_distance", "zero_gap", "mmd_ntnet", "mmd_cellot"}
    assert defined(x[:0], controls, y) == defined(x, controls, y[:0]) == set()
    assert set(METRICS) - defined(x, controls[:0], y) == {"mmd_pcs", "mmd_degs", *WITH_CONTROLS}
    of_means = {"change_error", "change_correlation", "r2_means", "zero_gap", "mmd_ntnet", "mmd_cellot"}
    assert defined(x[:1], controls, y) == defined(x, controls, y[:1]) == of_means
    assert set(METRICS) - defined(controls[::-1], controls, y) == {"change_correlation"}


def test_covariance_error_sees_what_means_cannot():
    controls, first, second = np.random.default_rng(0).normal(size=(3, 400, 30))
    observed, right = (cells + 0.7 * cells[:, :1] + 2 for cells in (first, second))
    unrelated = np.random.default_rng(1).permuted(right, axis=0)
    assert metrics.covariance_error(controls + 2, observed, controls=controls) == pytest.approx(1)
    assert metrics.covariance_error(right, observed, controls=controls) < 0.05
    assert metrics.covariance_error(unrelated, observed, controls=controls) > 0.8


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_response_error_is_free_of_sampling_noise(container):
    rng = np.random.default_rng(0)
    change = rng.uniform(0, 0.1, 4000)
    reference, observed = (container(rng.poisson(0.3 + shift, (100, 4000))) for shift in (0, change))
    errors = [metrics.response_error(share * change, observed, reference) for share in (0, 0.5, 1, 3)]
    assert errors == pytest.approx([1, 0.25, 0, 4], rel=0.15, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_response_within_noise_scores_about_one_unless_much_is_claimed(seed):
    observed, reference = np.random.default_rng(seed).normal(size=(2, 100, 200))
    assert metrics.response_error(np.zeros(200), observed, reference) == 1
    assert metrics.response_error(np.full(200, 0.01), observed, reference) == pytest.approx(1, abs=0.3)
    assert 5 < metrics.response_error(np.full(200, 0.5), observed, reference) < 500
    assert np.isnan(metrics.response_error(np.zeros(200), observed[:1], reference))


def test_discrimination_ranks_directions():
    observed = np.random.default_rng(0).normal(size=(6, 50)) + 1
    assert metrics.discrimination(observed * np.arange(1, 7)[:, None], observed) == 1
    assert metrics.discrimination(-observed, observed) == 0
    for collapsed in (0 * observed, np.tile(observed.mean(0), (6, 1))):
        assert metrics.discrimination(collapsed, observed) == pytest.approx(0.5)
    assert np.isnan(metrics.discrimination(observed[:1], observed[:1]))
    with pytest.raises(ValueError, match="5 predicted and 6 observed"):
        metrics.discrimination(observed[1:], observed)


def test_mmd_survives_mostly_equal_cells():
    y = np.repeat([[0.0], [1.0]], [90, 10], axis=0)
    assert metrics.mmd(y + 1, y) > 0.5 > abs(metrics.mmd(y, y))


def test_stored_zeros_and_repeated_entries_are_read_but_left_alone():
    x = sp.csr_matrix(([1, 2, 0, 5], [1, 1, 0, 2], [0, 3, 4]), shape=(2, 3), dtype=np.float32)
    assert metrics.zero_gap(x, np.ones((2, 3), dtype=int)) == pytest.approx(4 / 6)
    assert x.data.tolist() == [1, 2, 0, 5]


def test_observed_pairs_are_computed_once_and_shared(monkeypatch):
    calls = []
    monkeypatch.setattr(
        _kernels,
        "pair_distances",
        lambda a, b, device: calls.append((a.n_cells, b.n_cells)) or _distances.pair_distances(a, b, device),
    )
    x, controls, y = simulate(20)
    comparison = Comparison(controls, y)
    comparison.score(x, ["mmd", "energy_distance"])
    comparison.score(controls, ["mmd", "mmd_cellot"])
    assert calls == [(50, 50), (70, 70), (70, 50), (60, 60), (60, 50)]


def test_bad_input_is_named():
    x, controls, y = simulate(20)
    with pytest.raises(ValueError, match="`y` has 19 genes"):
        metrics.mmd(x, y[:, 1:])
    with pytest.raises(ValueError, match="cells in rows"):
        metrics.mmd(x[0], y)
    with pytest.raises(ValueError, match="`predicted` holds NaN"):
        Comparison(controls, y).score(np.where(x > 1, np.nan, x))
    with pytest.raises(ValueError, match="Did you mean 'mmd_pcs'"):
        Comparison(controls, y).score(x, ["mmd_pca"])
    with pytest.raises(ValueError, match="Did you mean 'cellot'"):
        metrics.mmd(x, y, estimator="CellOT")
    with pytest.raises(TypeError, match=r"pass its \.X"):
        metrics.mmd(ad.AnnData(x), y)


@pytest.mark.gpu
@pytest.mark.parametrize("container", [sp.csr_array, lambda x: torch.tensor(x, device="cuda")])
@pytest.mark.parametrize("n_genes", [20, 3000])
def test_cuda_matches_the_cpu(container, n_genes):
    cells = simulate(n_genes)
    assert score(*map(container, cells), device="cuda") == close(score(*cells, device="cpu"))
