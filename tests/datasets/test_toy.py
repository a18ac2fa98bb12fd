import subprocess
import sys

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp

from ntsc.datasets import _simulation, toy, toy_screen
from ntsc.datasets._toy import toy_simulation


@pytest.fixture(scope="module")
def cells():
    return toy(10000)


def means(adata, **labels):
    chosen = np.all([adata.obs[key] == label for key, label in labels.items()], axis=0)
    return np.asarray(adata.X[chosen].mean(0)).ravel()


def assert_follows(truth, before, after):
    seen = np.minimum(before, after) > 0.3
    measured = np.log(after[seen] / before[seen])
    assert np.corrcoef(truth[seen], measured)[0, 1] > 0.85
    assert np.polyfit(truth[seen], measured, 1)[0] == pytest.approx(1, abs=0.12)


def test_counts_are_sparse_whole_and_overdispersed(cells):
    assert (cells.X.format, cells.X.dtype, cells.X.has_canonical_format) == ("csr", np.float32, True)
    assert cells.X.data.min() == 1 and not (cells.X.data % 1).any()
    assert np.ptp(cells.obs.value_counts()) <= 1 and len(cells.obs.value_counts()) == 30
    group = cells[(cells.obs == cells.obs.iloc[0]).all(axis=1)].X.toarray()
    high = group[:, group.mean(0) > 3]
    assert (high.var(0) > 1.5 * high.mean(0)).all()
    assert np.sort(np.corrcoef((high / group.sum(1, keepdims=True)).T), axis=1)[:, -2].max() > 0.3


def test_the_truth_is_what_the_cells_show(cells):
    for cell_type, truth in cells.varm["log_fold_change"].items():
        before, after = (means(cells, cell_type=cell_type, condition=arm) for arm in ("control", "treated"))
        assert_follows(truth.to_numpy(), before, after)
        assert truth.min() < -1 and ((before < 0.05) & (after > 0.4)).any()


def test_related_types_respond_more_alike():
    simulation = toy_simulation(10, 3000, n_types=8)
    pairs = np.triu_indices(8, 1)
    alike = [np.corrcoef(values)[pairs] for values in (simulation.tissue.log_means, simulation.changes[1])]
    assert np.corrcoef(*alike)[0, 1] > 0.7


def test_without_effect_donors_differ_and_arms_do_not():
    adata = toy(effect=0)
    assert not adata.varm["log_fold_change"].to_numpy().any()
    arms = means(adata, condition="control") - means(adata, condition="treated")
    donors = means(adata, donor="donor0") - means(adata, donor="donor1")
    assert np.linalg.norm(donors) > 3 * np.linalg.norm(arms)


@pytest.mark.parametrize("density", [0.01, 0.07, 0.7])
def test_density(density):
    assert toy(300, 2000, density=density).X.nnz / 600_000 == pytest.approx(density, rel=0.15)


def test_seed_decides_and_blocks_make_up_the_matrix(monkeypatch):
    monkeypatch.setattr(_simulation, "BLOCK_NON_ZEROS", 5000)
    blocks = list(toy_simulation(300, 100).blocks())
    assert len(blocks) > 2
    assert (sp.vstack(blocks) != toy(300, 100).X).nnz == 0 < (toy(300, 100, rng=1).X != toy(300, 100).X).nnz


def test_smallest_size():
    assert toy(1, 1, n_types=1, n_donors=1).shape == (1, 1)


def test_screen_follows_its_doses_and_survives_writing(tmp_path):
    toy_screen(8000, n_treatments=2, doses=[0.1, 1, 10], combinations=[(1, 0)], n_types=1).write_h5ad(
        tmp_path / "a.h5ad"
    )
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    truth, (ec50, hill) = adata.varm["log_fold_change"][:, 0], adata.uns["dose_response"].loc["drug0"]
    assert adata.uns["arms"].iloc[[0, 8]].to_numpy().tolist() == [["control", 0], ["drug0+drug1", 1]]
    np.testing.assert_allclose(truth[:, 7:], truth[:, 1:4] + truth[:, 4:7], atol=1e-5)
    np.testing.assert_allclose(truth[:, 2] * (1 + ec50**hill), truth[:, 3] * (1 + (ec50 / 10) ** hill), atol=1e-5)
    assert_follows(truth[:, 8], means(adata, dose=0), means(adata, condition="drug0+drug1", dose=1))


def test_synergy_changes_only_combinations():
    plain, more = (toy_screen(100, combinations=[(0, 1)], synergy=s).varm["log_fold_change"] for s in (0, 0.5))
    assert (plain != more).any(axis=(0, 1)).tolist() == [False] * 4 + [True]


def test_fifty_treatments():
    obs = toy_screen(1020, 50, n_treatments=50, n_donors=1).obs
    assert obs["condition"].value_counts().tolist() == [20] * 51 and "dose" not in obs


@pytest.mark.parametrize(
    "options",
    [{"n_cells": 0}, {"n_cells": 5}, {"density": 7}, {"effect": np.nan}, {"doses": [0, 1]}, {"combinations": [(0, 9)]}],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        toy_screen(**options)


def test_datasets_need_no_torch():
    subprocess.run([sys.executable, "-c", "import sys, ntsc.datasets; assert 'torch' not in sys.modules"], check=True)
