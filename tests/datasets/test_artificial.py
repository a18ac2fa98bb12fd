import numpy as np
import pytest

from ntsc.datasets._artificial import artificial


@pytest.mark.parametrize(
    ("n", "seen", "unseen"), [(1, 2, 1), (2, 3, 1), (3, 4, 1), (4, 5, 1), (5, 5, 2), (6, 5, 3), (7, 5, 4), (8, 5, 5)]
)
def test_numbers_of_gaussians_follow_the_paper(n, seen, unseen):
    adata = artificial(n)
    counts = adata.obs.groupby(["population", "condition"], observed=True)["gaussian"].nunique()
    assert counts["in_sample"].to_dict() == {"control": seen, "treated": seen}
    assert counts["out_of_sample"].to_dict() == {"control": seen + unseen, "treated": seen + unseen}
    assert adata.obs["gaussian"][adata.obs["unseen"]].nunique() == unseen
    assert not adata.obs["unseen"][adata.obs["population"] == "in_sample"].any()
    assert (adata.n_vars, adata.X.dtype) == (100, np.float32)


def test_truth_is_the_shift_between_the_unpaired_arms_of_each_gaussian():
    adata = artificial(2)
    shifts = []
    for rows in adata.obs.groupby("gaussian", observed=True).indices.values():
        x, truth = adata.X[rows], adata.layers["truth"][rows]
        control = (adata.obs["condition"].iloc[rows] == "control").to_numpy()
        change = (truth - x)[control]
        assert change.std(0).max() < 1e-5
        assert np.abs(x[~control].mean(0) - truth[control].mean(0)).max() < 0.15
        assert np.abs(x[~control] - truth[control]).mean() > 0.1
        assert np.linalg.matrix_rank(x, tol=1e-3) == 5
        shifts.append(change[0])
    assert np.linalg.matrix_rank(shifts, tol=1e-2) == 4


def test_the_seed_decides_the_data():
    np.testing.assert_array_equal(artificial(1, rng=3).X, artificial(1, rng=np.random.default_rng(3)).X)
    assert not np.array_equal(artificial(1, rng=3).X, artificial(1, rng=4).X)


@pytest.mark.parametrize("n", [0, 9, 1.5, "1", True, None])
def test_other_numbers_are_refused(n):
    with pytest.raises(ValueError, match="from 1 to 8"):
        artificial(n)
