import numpy as np
import pytest
import torch
from support import KEYS, cells, counts, dense, markers, run, score

import ntsc

CASES = pytest.mark.parametrize(
    ("make", "method"), [(counts, "contextual"), (markers, "contextual"), (markers, "paper")]
)


@CASES
def test_every_tensor_follows_the_chosen_device(make, method):
    """With another default device, a tensor that was made without naming its own cannot meet the others."""
    expected = run(make(), method=method, device="cpu")
    with torch.device("meta"):
        np.testing.assert_array_equal(run(make(), method=method, device="cpu"), expected)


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
