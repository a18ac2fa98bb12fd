from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch

from ntsc.core.autoencoder import BETAS, Autoencoder, Trainer, Training
from ntsc.core.molecules import uniform_pairs
from ntsc.core.network import Network, principal_axes

CPU = torch.device("cpu")
TRAINING = Training(steps=200, batch_size=32, learning_rate=5e-3, noise=0.0, anneal=True)


def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("parts", [1, 2])
def test_steps_equal_autograd_with_torchs_adam(parts):
    ours = Autoencoder.initial((6, 9, 3), generator(), CPU)
    theirs = replace(ours, parameters=ours.parameters.clone().requires_grad_())
    trainer, adam = Trainer(ours, 8, parts), torch.optim.Adam([theirs.parameters], lr=1e-2, betas=BETAS, eps=1e-12)
    training = Training(steps=5, batch_size=8, learning_rate=1e-2, noise=0.0, anneal=False)
    for step, x in enumerate(torch.randn(5, 8, 6, generator=generator())):
        trainer.target.copy_(x)
        trainer.given.copy_(x)
        trainer.inverse_rate.fill_(1 / training.rate(step))
        trainer.step()
        adam.zero_grad()
        loss = (theirs.decode(theirs.encode(x)) - x).square().sum()
        loss.backward()
        adam.step()
        torch.testing.assert_close(trainer.loss, loss.detach())
    torch.testing.assert_close(ours.parameters, theirs.parameters.detach(), atol=1e-4, rtol=0)


@pytest.fixture
def low_rank():
    rng = np.random.default_rng(0)
    return (rng.gamma(1, size=(300, 3)) @ rng.gamma(0.3, size=(3, 40))).astype(np.float32)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_axes_span_the_exact_components(low_rank, container):
    axes = principal_axes(container(low_rank), torch.as_tensor(low_rank.mean(0)), 3, generator()).numpy()
    exact = np.linalg.svd(low_rank - low_rank.mean(0))[2][:3]
    np.testing.assert_allclose(np.linalg.svd(exact @ axes)[1], 1, atol=1e-4)


@pytest.mark.parametrize("n_components", [None, 5])
def test_it_reconstructs_and_reads_missing_genes_as_average(low_rank, n_components):
    options = {"n_components": n_components, "hidden": (32, 8), "training": TRAINING, "seed": 0, "device": CPU}
    network, loss = Network.fit(low_rank, **options)
    assert loss[-10:].mean() < 0.05 * loss[0]
    assert ((network.decode(network.encode(low_rank)).numpy() - low_rank) ** 2).mean() < 0.05 * low_rank.var(0).mean()

    filled, smaller = low_rank.copy(), network.genes(torch.arange(2, 40))
    filled[:, :2] = network.centre[:2]
    expected = network.decode(network.encode(filled))[:, 2:]
    torch.testing.assert_close(smaller.decode(smaller.encode(low_rank[:, 2:])), expected, atol=1e-4, rtol=1e-4)


def test_hashed_draws_are_uniform_and_independent():
    keys = torch.randint(-(2**31), 2**31 - 1, (2, 400), generator=generator(), dtype=torch.int32)
    first, second = (draws.numpy() for draws in uniform_pairs(*keys))
    assert 0 < min(first.min(), second.min()) < max(first.max(), second.max()) < 1
    assert scipy.stats.kstest(first.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.01
    assert np.abs(np.corrcoef(first) - np.eye(400)).max() < 0.3
