import numpy as np
import pandas as pd
import pytest

from ntsc._design.treatment import Treatment
from ntsc.baselines import SCREEN_BASELINES


def index_of(*entries):
    return pd.MultiIndex.from_tuples([(population, Treatment.of(*rest)) for population, *rest in entries])


def table_of(*rows):
    return pd.DataFrame({"gene": [row[-1] for row in rows]}, index_of(*(row[:-1] for row in rows)))


KNOWN = table_of(("p", "a", 1), ("p", "b", 4), ("q", "a", 3))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("no_change", [0, 0, 0, 0]),
        ("treatment_mean", [4, 2, 0, 0]),
        ("population_mean", [3, 0, 3, 2.5]),
        ("additive", [4 + 1, 2, 3 + 5, -0.5]),
        ("nearest_dose", [4, 2, 0, 0]),
    ],
)
def test_a_missing_pair_a_new_population_a_combination_and_a_new_treatment(name, expected):
    wanted = index_of(("q", "b"), ("new", "a"), ("q", "a+b"), ("p", "c"))
    completed = SCREEN_BASELINES[name](KNOWN, wanted)
    pd.testing.assert_frame_equal(completed, pd.DataFrame({"gene": expected}, wanted, dtype=float))


def test_interpolation_is_in_log_dose_and_in_time():
    known = table_of(("p", "a", 1, 0, 2), ("p", "a", 100, 0, 6), ("p", "a", 10, 4, 8), ("q", "a", 10, 0, 50))
    wanted = index_of(("p", "a", 10, 0), ("p", "a", 1000, 0), ("p", "a", 10, 1))
    assert SCREEN_BASELINES["nearest_dose"](known, wanted)["gene"].tolist() == pytest.approx([4, 6, 5])


def test_ridge_learns_which_treatments_go_together():
    rng = np.random.default_rng(0)
    changes = np.einsum("tk,pkg->ptg", rng.normal(size=(12, 2)), rng.normal(size=(20, 2, 30)))
    table = pd.DataFrame(changes.reshape(-1, 30), index_of(*((p, f"t{t}") for p in range(20) for t in range(12))))
    hidden = rng.random(len(table)) < 0.1
    errors = {
        name: np.square(complete(table[~hidden], table.index[hidden]) - table[hidden]).sum().sum()
        for name, complete in SCREEN_BASELINES.items()
    }
    assert errors.pop("ridge") < 0.2 * min(errors.values())


@pytest.mark.parametrize("name", SCREEN_BASELINES)
@pytest.mark.parametrize("n_known", [0, 2, 3])
def test_sparse_grids_give_finite_rows(name, n_known):
    wanted = index_of(("p", "c"), ("new", "a"), ("p", "a+c"))
    assert np.isfinite(SCREEN_BASELINES[name](KNOWN[:n_known], wanted).to_numpy()).all()
