import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from network.drawn import CPU, DEFAULT, Fitted, as_cells, from_counts
from safetensors import safe_open
from torch.overrides import TorchFunctionMode

from ntsc._cells import stack, to_dense
from ntsc._modalities import draws, thinning
from ntsc._modalities.editing import MarkerEditing, MoleculeEditing
from ntsc._network.autoencoder import Autoencoder
from ntsc._network.components import column_means, principal_axes
from ntsc._network.drawing import drawing_from_format1, load_drawing, plain_drawing
from ntsc._network.options import Options
from ntsc._network.requests import ArmMoments
from ntsc._network.states import Displacement, Mixture

RATES = np.random.default_rng(0).gamma(0.4, 1, (2, 120))
CASES = pytest.mark.parametrize(
    ("kind", "method"), [("molecules", "contextual"), ("markers", "contextual"), ("markers", "paper")]
)


def arm(kind, seed, size=150):
    """Two types of cell. Odd seeds are treated."""
    rng = np.random.default_rng(seed)
    rates = RATES[np.arange(size) % 2]
    rates[:, :10] += 3 * (seed % 2) * rng.random((size, 1))
    counts = rng.poisson(rates)
    return from_counts(counts, seed=seed) if kind == "molecules" else as_cells(np.arcsinh(counts[:, :20]), seed=seed)


def fit(kind, method="contextual", arms=4, size=150):
    editing = MoleculeEditing(1e3) if kind == "molecules" else MarkerEditing(0.0)
    return Fitted.on([arm(kind, seed, size) for seed in range(arms)], editing, method=method, steps=20)


def mixed_block(fitted, kind, count=3):
    edits = {3 * label: fitted.plan(fitted.request(arm(kind, 10 + 2 * label))) for label in range(count)}
    return edits, arm(kind, 100, 333), 3 * np.random.default_rng(0).integers(count, size=333)


@CASES
def test_a_cells_result_is_its_own(kind, method):
    fitted = fit(kind, method)
    edits, cells, labels = mixed_block(fitted, kind)
    whole = to_dense(fitted.drawing.apply(edits, cells, labels)[0])
    drawing, edits = pickle.loads(pickle.dumps((fitted.drawing, edits)))
    order = np.random.default_rng(1).permutation(333)
    blocks = [drawing.apply(edits, cells[rows], labels[rows])[0] for rows in np.split(order, [0, 1, 8, 200])]
    np.testing.assert_array_equal(to_dense(stack(blocks)), whole[order])


@CASES
def test_its_arrays_load_as_the_same_drawing(kind, method):
    fitted = fit(kind, method)
    loaded = load_drawing(fitted.drawing.arrays(), Options.resolve(method, 0, None), DEFAULT, CPU)
    np.testing.assert_array_equal(replace(fitted, drawing=loaded).predict(arm(kind, 8)), fitted.predict(arm(kind, 8)))


@CASES
def test_missing_features_count_as_average(kind, method):
    fitted = fit(kind, method)
    cells = arm(kind, 8)
    kept = np.arange(2, cells.x.shape[1])
    filled = to_dense(cells.x).copy()
    filled[:, :2] = fitted.drawing.network.centre[:2]
    smaller = fitted.drawing.features(kept)
    expected = fitted.drawing.decode(fitted.drawing.encode(as_cells(filled)))[:, kept]
    np.testing.assert_allclose(smaller.decode(smaller.encode(cells.genes(kept))), expected, atol=1e-4)
    moments = replace(fitted.moments, mean=fitted.moments.mean[:, kept], variance=fitted.moments.variance[:, kept])
    assert np.isfinite(Fitted(smaller, moments, fitted.editing).predict(cells.genes(kept))).all()


@CASES
def test_torchs_global_settings_change_nothing(kind, method):
    expected = fit(kind, method).predict(arm(kind, 8))
    torch.set_default_dtype(torch.float64)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.device("meta"), torch.no_grad():
            predicted = fit(kind, method).predict(arm(kind, 8))
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)
    np.testing.assert_array_equal(predicted, expected)


@CASES
@pytest.mark.parametrize("size", [1, 2, 25])
def test_small_arms_are_predicted_and_not_stored(kind, method, size):
    fitted = fit(kind, method, arms=40, size=5)
    assert not len(fitted.drawing.parts.arm)
    assert np.isfinite(fitted.predict(arm(kind, 8, size))).all()


@pytest.mark.parametrize("kind", ["molecules", "markers"])
def test_without_a_network_the_change_is_still_carried_out(kind):
    fitted = replace(fit(kind), drawing=plain_drawing(Options.resolve("contextual", 0, None), DEFAULT, CPU))
    cells = arm(kind, 8)
    none = np.zeros(0, dtype=int)
    request = fitted.request(cells, change=np.float32(0.3) * (np.arange(cells.x.shape[1]) < 5))
    request = replace(request, before=none, after=none, weights=none)
    edit = fitted.plan(request)
    predicted, _ = fitted.drawing.apply({0: edit}, cells, np.zeros(150, int))
    assert edit.neurons is None
    np.testing.assert_allclose(column_means(predicted), request.mean + request.change, atol=0.05)


def test_the_network_of_format_1_decodes_its_arms():
    with safe_open(Path(__file__).parents[1] / "fixtures/format1/model.safetensors", "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        model = json.loads(file.metadata()["model"])
    drawing = drawing_from_format1(arrays, model["widths"], Options(**model["options"]), DEFAULT, CPU)
    means = arrays["arms.mean"]
    assert np.square(drawing.decode(drawing.encode(as_cells(means))) - means).mean() < 0.5 * means.var(0).mean()
    moments = ArmMoments(arrays["arms.size"], means, arrays["arms.variance"], np.arange(14) % 2 == 0)
    cells = from_counts(np.random.default_rng(0).poisson(np.expm1(means[0]), (100, 80)), 214.5)
    assert np.isfinite(Fitted(drawing, moments, MoleculeEditing(214.5)).predict(cells)).all()


class Watch(TorchFunctionMode):
    """Counts the rows that pass through layers, and the calls that would wait for a GPU."""

    WAITING = frozenset(["cpu", "item", "tolist", "nonzero", "__float__", "__int__", "__bool__"])

    def __init__(self):
        super().__init__()
        self.waits = 0
        self.rows = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.waits += function.__name__ in self.WAITING
        if function is torch.addmm:
            self.rows.append(len(args[1]))
        return function(*args, **(kwargs or {}))


@CASES
def test_no_row_is_padded_and_more_arms_do_not_wait_more(kind, method):
    fitted = fit(kind, method)
    waits = []
    for count in (1, 6):
        block = mixed_block(fitted, kind, count)
        with Watch() as watch:
            fitted.drawing.apply(*block)
        assert set(watch.rows) <= {333, 2 * 333}
        waits.append(watch.waits)
    assert waits[0] == waits[1] <= 6


def test_no_loop_waits_for_the_device():
    generator = torch.Generator().manual_seed(0)
    cells = torch.randn(200, 8, generator=generator)
    with Watch() as clustering:
        Displacement.fit(Mixture.fit(cells, generator), cells).undo(cells)
    network = Autoencoder.initial((8, 6, 4), generator, CPU)
    with Watch() as training:
        network.train(cells, Options.resolve("contextual", 0, None, steps=5), generator, anneal=True)
    assert clustering.waits == 2
    assert training.waits == 0


def test_draws_follow_the_stored_values_and_not_all_genes(monkeypatch):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.3, 0.15, 5000)
    arms = [from_counts(rng.poisson(rates, (100, 5000)), seed=seed) for seed in range(3)]
    fitted = Fitted.on(arms[:2], MoleculeEditing(1e3), steps=5)
    edit = fitted.plan(fitted.request(arms[2]))
    made = []
    monkeypatch.setattr(thinning, "uniform", lambda *keys: made.append(draws.uniform(*keys)) or made[-1])
    fitted.drawing.apply({0: edit}, arms[2], np.zeros(100, int))
    assert arms[2].x.nnz < sum(each.size for each in made) < 0.15 * 100 * 5000


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_axes_are_the_exact_ones_with_fixed_signs(container):
    rng = np.random.default_rng(0)
    x = (rng.gamma(1, size=(300, 3)) @ rng.gamma(0.3, size=(3, 40))).astype(np.float32)
    exact = np.linalg.svd(x - x.mean(0))[2][:3].T
    exact *= np.sign(exact[np.abs(exact).argmax(0), range(3)])
    axes = principal_axes(container(x), torch.as_tensor(x.mean(0)), 3, torch.Generator().manual_seed(0))
    np.testing.assert_allclose(axes, exact, atol=1e-3)


@pytest.mark.parametrize("wrong", [{"steps": 0}, {"steps": 1.5}, {"noise": -1}, {"learning_rate": 0}, {"hidden": 3}])
def test_wrong_options_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Options.resolve("contextual", 0, **{"hidden": None} | wrong)


@pytest.mark.gpu
def test_a_gpu_encodes_as_the_cpu_does():
    fitted = fit("molecules")
    options = Options.resolve("contextual", 0, None)
    on_gpu = load_drawing(fitted.drawing.arrays(), options, DEFAULT, torch.device("cuda"))
    cells = arm("molecules", 8)
    assert (replace(fitted, drawing=on_gpu).predict(cells) == fitted.predict(cells)).mean() > 0.99
