from itertools import pairwise

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from pl.plotted import draw, legend, texts

from ntsc import pl


def completed(n_populations, n_treatments, doses=(1.0,)):
    """Odd treatments are strong, and so are odd populations."""
    rng = np.random.default_rng(0)
    places = pd.MultiIndex.from_product([range(n_populations), range(n_treatments), doses]).to_frame(index=False)
    obs = pd.DataFrame({"population": "line" + places[0].astype(str), "treatment": "drug" + places[1].astype(str)})
    obs = obs.assign(dose=places[2], measured=rng.random(len(obs)) < 0.5, expected_error=0.5)
    obs["verdict"] = rng.choice(["good", "poor"], len(obs))
    x = rng.normal(1, 0.05, (len(obs), 3)) * ((1 + places[0] % 2) * (1 + 5 * (places[1] % 2))).to_numpy()[:, None]
    var = pd.DataFrame({"symbol": ["A", "B", "C"]}, ["a", "b", "c"])
    return ad.AnnData(x.astype(np.float32), obs.set_axis(obs.index.astype(str)), var)


def test_each_entry_has_its_size_and_its_state():
    screen = completed(4, 6, doses=(10.0, 2.0))[1:].copy()
    axes = responses, trust = draw(pl.screen, screen)
    rows = texts(responses.get_yticklabels())
    columns = texts(responses.get_xticklabels())
    assert legend(axes) == ["Measured", "Good", "Poor"]
    for entry, values in zip(screen.obs.itertuples(), screen.X, strict=True):
        place = rows.index(f"{entry.treatment}, dose {entry.dose:g}"), columns.index(entry.population)
        assert responses.images[0].get_array()[place] == pytest.approx(np.sqrt(np.mean(values**2)))
        assert trust.images[0].get_array()[place] == (0 if entry.measured else {"good": 1, "poor": 3}[entry.verdict])
    assert responses.images[0].get_array().mask.sum() == trust.images[0].get_array().mask.sum() == 1
    assert len(responses.collections[0].get_offsets()) == screen.obs["measured"].sum()
    assert [row.split(", ")[1] for row in rows] == ["dose 2", "dose 10"] * 6
    for names in (rows, columns):
        assert np.count_nonzero(np.diff([int(name[4]) % 2 for name in names])) == 1


def test_one_gene_of_chosen_entries():
    screen = completed(3, 4)
    responses, _ = draw(pl.screen, screen, "B", gene_symbols="symbol", treated="drug2", query="line1")
    assert responses.images[0].get_array().tolist() == [[screen.X[6, 1]]]
    with pytest.raises(ValueError, match="Did you mean 'drug2'"):
        pl.screen(screen, treated="Drug2")


def test_a_large_screen_stays_legible():
    responses, _ = draw(pl.screen, completed(50, 1000))
    assert responses.images[0].get_array().shape == (1000, 50)
    assert max(responses.figure.get_size_inches()) < 20
    responses.figure.draw_without_rendering()
    for labels in (responses.get_yticklabels(), responses.get_xticklabels()):
        assert len(labels) >= 30
        assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels))
