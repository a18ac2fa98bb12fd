import numpy as np
import pytest
import scipy.sparse as sp
from support import cells, counts, dense, log_normalised, logged, markers, run, score


def scale_of(adata):
    return adata.uns["ntnet"]["params"]["scale"]


def test_counts_give_counts():
    adata = counts()
    predicted = run(adata)
    assert scale_of(adata) == "counts"
    np.testing.assert_array_equal(predicted, np.abs(np.rint(predicted)))
    assert np.corrcoef(predicted.sum(1), dense(adata.X[cells(adata)]).sum(1))[0, 1] > 0.9


def test_log_data_stays_whole_molecules_on_the_log_scale():
    adata = logged()
    predicted = run(adata)
    molecules = np.expm1(predicted) / 1000 * dense(counts().X[cells(adata)]).sum(1, keepdims=True)
    assert scale_of(adata) == "log1p"
    np.testing.assert_allclose(molecules, np.abs(np.rint(molecules)), atol=0.01)
    assert score(adata, "zero_gap") < 0.02


def test_no_gene_gains_more_than_a_whole_cell():
    adata = logged(density=0.02, effect=2)
    assert run(adata).max() <= np.log1p(1000) + 1e-3


def imputed(x):
    left, values, right = np.linalg.svd(x, full_matrices=False)
    return np.maximum(left[:, :20] * values[:20] @ right[:20], 0)


@pytest.mark.parametrize(
    "change", [lambda x: x / np.log(2), lambda x: x * np.random.default_rng(0).uniform(0.7, 1.3, x.shape), imputed]
)
def test_log_data_without_whole_molecules(change):
    adata = logged()
    adata.X = sp.csr_matrix(change(dense(adata.X)))
    assert run(adata).min() == 0
    assert scale_of(adata) == "log1p"
    assert score(adata, "change_error") < 0.5
    assert score(adata, "zero_gap") < 0.03


def test_scaled_genes_are_not_clipped():
    adata = logged()
    x = dense(adata.X)
    adata.X = (x - x.mean(0)) / (x.std(0) + 1e-9)
    assert (run(adata) < 0).mean() > 0.4
    assert scale_of(adata) == "continuous"
    assert score(adata, "change_error") < 0.7


def test_cytometry_keeps_its_exact_zeros():
    adata = markers()
    adata.X = adata.X.clip(min=0)
    predicted, observed = run(adata), adata.X[cells(adata, condition="treated")]
    assert (predicted.min(), scale_of(adata)) == (0, "continuous")
    assert (predicted[:, 3:] == 0).mean() == pytest.approx((observed[:, 3:] == 0).mean(), abs=0.04)


def test_one_negative_value_in_a_source_makes_data_continuous():
    adata = logged()
    adata.X = dense(adata.X)
    adata.X[np.flatnonzero(cells(adata, "type0", "treated"))[0], 0] = -0.2
    run(adata)
    assert scale_of(adata) == "continuous"


@pytest.mark.parametrize(("total", "n_genes"), [(1e4, 250), (1, 250), (20, 120), (1e4, 50)])
def test_normalised_but_not_logged_is_refused(total, n_genes):
    adata = counts()
    adata.X = np.expm1(log_normalised(adata.X, total))
    with pytest.raises(ValueError, match=r"scanpy\.pp\.log1p"):
        run(adata[:, :n_genes].copy())


@pytest.mark.parametrize("change", [np.positive, lambda x: x.clip(min=0), lambda x: np.rint(100 * x.clip(min=0))])
def test_raw_intensities_are_refused_unless_the_scale_is_named(change):
    adata = markers()
    adata.X = change(5 * np.sinh(1 + adata.X))
    with pytest.raises(ValueError, match="arcsinh"):
        run(adata)
    run(adata, scale="continuous")
    assert scale_of(adata) == "continuous"


@pytest.mark.parametrize(("make", "scale"), [(logged, "counts"), (markers, "log1p"), (counts, "log1p")])
def test_a_named_scale_that_cannot_be_true_is_refused(make, scale):
    with pytest.raises(ValueError, match=f"On the scale '{scale}'"):
        run(make(), scale=scale)


@pytest.mark.parametrize(("n_markers", "offset"), [(12, 100), (150, 27), (150, 1000)])
def test_a_large_offset_only_moves_the_prediction(n_markers, offset):
    adata = markers(n_markers=n_markers)
    expected = run(adata)
    adata.X += offset
    np.testing.assert_allclose(run(adata).mean(0) - offset, expected.mean(0), atol=0.05)
    assert scale_of(adata) == "continuous"
