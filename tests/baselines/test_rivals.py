import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from ntsc.baselines import BASELINES, RIVALS, Adversarial, Fold
from ntsc.metrics import mmd


@pytest.fixture(scope="module")
def fold():
    """The treatment raises four genes by 3, and the query has 3 more of four others."""
    x = np.random.default_rng(0).normal(1, 0.5, (500, 8)).clip(0).astype(np.float32)
    role = np.repeat(["control", "treated", "query"], [200, 200, 100])
    x[role == "treated", :4] += 3
    x[role == "query", 4:] += 3
    x.flags.writeable = False
    return Fold(x, role == "treated", np.where(role == "query", "q", "a"), role == "query")


def short(name, steps=3, **settings):
    return replace(BASELINES[name], steps=steps, hidden=32, **settings)


@pytest.mark.parametrize("name", RIVALS)
def test_maps_the_in_sample_source_onto_its_target(name, fold):
    predicted, source = short(name, 400).transform(fold)
    target = fold.x[fold.treated]
    assert mmd(source, target) < 0.15 * mmd(fold.x[:200], target)
    assert (predicted.shape, predicted.dtype) == ((100, 8), np.float32)
    assert predicted.min() >= 0


def test_scgen_carries_the_change_over_to_the_query(fold):
    predicted = short("scgen", 400)(fold)
    assert predicted[:, :4].mean() > 2.5
    assert predicted[:, 4:].mean() > 2.5


@pytest.mark.parametrize("name", RIVALS)
def test_only_the_folds_seed_matters(name, fold):
    state = torch.get_rng_state()
    first = short(name)(fold)
    assert torch.equal(torch.get_rng_state(), state)
    with torch.no_grad():
        np.testing.assert_array_equal(short(name)(fold), first)
    assert not np.array_equal(short(name)(replace(fold, seed=1)), first)


def test_no_two_rivals_are_the_same(fold):
    assert len({short(name, batch_size=16)(fold).tobytes() for name in RIVALS}) == 7


@pytest.mark.parametrize("name", RIVALS)
def test_constant_data_gives_finite_predictions(name, fold):
    assert np.isfinite(short(name)(replace(fold, x=np.ones_like(fold.x)))).all()


@pytest.mark.parametrize("settings", [{"steps": 0}, {"learning_rate": -1}, {"inputs": "noise"}, {"cycle": -1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Adversarial(**settings)


def test_importing_the_baselines_does_not_load_torch():
    code = "import sys, ntsc.baselines; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", RIVALS)
def test_fits_on_a_gpu(name, fold):
    source, target = short(name, 400).transform(replace(fold, device="cuda")).source, fold.x[fold.treated]
    assert mmd(source, target) < 0.15 * mmd(fold.x[:200], target)
