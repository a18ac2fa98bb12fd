import warnings

import numpy as np
import pytest
from pl.plotted import draw, legend
from support import KEYS, frame, log_normalised

import ntsc
from ntsc import get, pl

DOSES = [0.1, 1, 10]


@pytest.fixture(scope="module")
def screen():
    adata = ntsc.datasets.toy_screen(1500, 120, n_treatments=1, doses=DOSES, n_types=3, n_donors=1)
    strongest = np.argmax(adata.varm["log_fold_change"][:, 1, -1] * (np.ravel(adata.X.mean(0)) > 1))
    # The first gene once had the observations of all genes at dose 0.
    adata = adata[:, np.roll(np.arange(adata.n_vars), -strongest)].copy()
    return adata, ntsc.NTNet(steps=40).fit(adata, *KEYS, dose_key="dose")


def test_the_curve_its_band_and_the_observations(screen):
    adata, model = screen
    gene = adata.var_names[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        (panel,) = draw(pl.dose_response, adata, model, gene, query="type1")
    _, *marks, curve, observed = panel.lines
    assert [line.get_xdata()[0] for line in marks] == list(observed.get_xdata()) == DOSES
    assert panel.get_xscale() == "log"
    doses, change = curve.get_data()
    assert len(doses) > 3
    assert change[-1] > change[0] + 0.3
    np.testing.assert_allclose(np.interp(DOSES, doses, change), observed.get_ydata(), atol=0.3)

    controls = adata[(adata.obs["cell_type"] == "type1") & (adata.obs["condition"] == "control")]
    expected = get.response(model.predict(controls, dose=10)).iloc[0]
    band = panel.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 10, 1]), expected[["lower", "upper"]].tolist(), atol=0.02)


def test_changes_are_on_the_scale_of_the_data(screen):
    adata, model = screen
    logged = adata[adata.obs["cell_type"] == "type1"].copy()
    logged.X = log_normalised(logged.X, total=10_000) / np.log(2)
    logged.uns["log1p"] = {"base": 2}
    (panel,) = draw(pl.dose_response, logged, model, adata.var_names[0])
    *_, curve, observed = panel.lines
    means = frame(logged).iloc[:, 0].groupby(logged.obs["dose"].to_numpy(float)).mean()
    np.testing.assert_allclose(observed.get_ydata(), means[DOSES] - means[0], rtol=0.08, atol=0.05)
    assert curve.get_ydata()[-1] == pytest.approx(means[10] - means[0], rel=0.3)


def test_controls_alone_in_raw_and_by_symbol(screen):
    adata, model = screen
    controls = adata[adata.obs["condition"] == "control"].copy()
    controls.obs = controls.obs[["cell_type"]]
    controls.var["symbol"] = controls.var_names.str.upper()
    controls.raw = controls
    axes = draw(pl.dose_response, controls[:, :5], model, "GENE7", use_raw=True, gene_symbols="symbol")
    assert axes[0].get_title() == "GENE7"
    assert legend(axes) == ["type0", "type1", "type2", "90% interval", "Dose in training"]
    with pytest.raises(ValueError, match="dose_key"):
        pl.dose_response(adata, None)


def test_a_combination_is_compared_with_no_other_doses_cells():
    adata = ntsc.datasets.toy_screen(2400, 60, n_treatments=2, combinations=[(0, 1)], doses=[1, 10], n_types=3)
    doses = {"drug0": 1, "drug1": 10}
    ntsc.tl.ntnet_predict(adata, *KEYS, query="type0", treated=list(doses), dose_key="dose", dose=doses)
    for statistic in ("change", "mean"):
        with pytest.raises(ValueError, match="no held-out"):
            pl.agreement(adata, statistic)
