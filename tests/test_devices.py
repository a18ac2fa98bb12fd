import numpy as np
import pytest
import torch
from support import KEYS, cells, counts, dense, markers, run, score

import ntsc
from ntsc.core.arms import Arms
from ntsc.core.autoencoder import Autoencoder, Training
from ntsc.core.edits import mixed_shifts
from ntsc.core.guesses import MEANS, QUANTILES
from ntsc.core.molecules import uniform_pairs
from ntsc.core.transport import BIN_CENTRES, bin_means, quantiles

CASES = pytest.mark.parametrize(
    ("make", "method"), [(counts, "contextual"), (markers, "contextual"), (markers, "paper")]
)


@CASES
def test_every_tensor_follows_the_chosen_device(make, method):
    """With another default device, a tensor that was made without naming its own cannot meet the others."""
    expected = run(make(), method=method, device="cpu")
    with torch.device("meta"):
        np.testing.assert_array_equal(run(make(), method=method, device="cpu"), expected)


def test_the_arithmetic_stays_on_a_device_that_is_not_the_cpu():
    meta, generator = torch.device("meta"), torch.Generator().manual_seed(0)
    x, network = torch.empty(50, 8, device=meta), Autoencoder.initial((8, 6, 4), generator, meta)
    results = [
        network.train(x, Training(2, 10, 1e-3, 0.1, anneal=True), generator),
        *uniform_pairs(x[:, 0].int(), x[0].int()),
    ]
    neurons, weights = quantiles(network.encode(x), BIN_CENTRES).expand(3, -1, -1), x[0, :3]
    for guesses, profile in ((MEANS, x[:1]), (QUANTILES, bin_means(x))):
        arms = Arms(x[:3, 0], x[:3], x[:3], x[:3], neurons, profile.expand(3, -1, -1))
        results += [guesses.make(arms[:1], arms, arms, weights), mixed_shifts(arms[:1], arms, arms, weights)]
    assert {result.device for result in results} == {meta}


@pytest.mark.gpu
@CASES
def test_cuda_agrees_with_the_cpu(make, method):
    on_cpu, on_gpu = make(), make()
    run(on_cpu, method=method, device="cpu"), run(on_gpu, method=method)
    assert on_gpu.uns["ntnet"]["params"]["device"] == "cuda"
    for metric in ("mmd", "change_error"):
        assert score(on_gpu, metric) == pytest.approx(score(on_cpu, metric), rel=0.15, abs=0.005)


@pytest.mark.gpu
def test_cuda_repeats_itself_and_its_model_loads_on_the_cpu(tmp_path):
    adata = counts()
    model, controls = ntsc.NTNet(device="cuda").fit(adata, *KEYS), adata[cells(adata)]
    predicted = dense(model.predict(controls).X)
    np.testing.assert_array_equal(dense(ntsc.NTNet(device="cuda").fit(adata, *KEYS).predict(controls).X), predicted)
    model.save(tmp_path / "model.safetensors")
    assert (
        dense(ntsc.NTNet.load(tmp_path / "model.safetensors", device="cpu").predict(controls).X) == predicted
    ).mean() > 0.99
