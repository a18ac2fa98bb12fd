"""Screens: real cells against simple rules, suggestions against random picks, and the time of a large screen.

Usage: screens.py FOLDER [cells] [pairs] [suggest] [speed]
"""

import argparse
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import ntsc
from ntsc._design.treatment import Treatment
from ntsc.baselines import SCREEN_BASELINES

ENTRY = ["population", "treatment", "dose", "time"]


class RealScreen:
    """A file's rows, labelled by entry, and each entry's plain change."""

    def __init__(
        self, path: Path, population: str, rows: str, control: str = "control", select: str = "", **keys: str
    ) -> None:
        adata = ad.read_h5ad(path)
        adata = adata[adata.obs.eval(select)] if select else adata
        values = adata.to_df()
        if "n_counts" in adata.obs:
            values = np.log1p(values.div(adata.obs["n_counts"], axis=0) * adata.obs["n_counts"].median())
        obs = adata.obs[[population, "condition"]].astype(str).set_axis(ENTRY[:2], axis=1)
        obs = obs.assign(
            **{name: adata.obs[name].astype(float) if f"{name}_key" in keys else 0.0 for name in ENTRY[2:]}
        )
        self.adata = ad.AnnData(values.astype(np.float32), obs=obs)[values.notna().all(axis=1)]
        self.options = {"rows": rows, "control": control, **keys}
        self.asked = ENTRY[:2] + list(keys.values())
        self.changes = self._changes(self.adata)
        self.truth = self.changes.to_numpy()
        self.entries = self.changes.index.to_frame(index=False)

    def _changes(self, adata: ad.AnnData) -> pd.DataFrame:
        control = self.options["control"]
        means = adata.to_df().groupby([adata.obs[name] for name in ENTRY]).mean()
        if self.options["rows"] == "changes":
            return means
        return (
            means.drop(control, level="treatment") - means.xs(control, level="treatment").groupby("population").mean()
        )

    def set_controls_aside(self) -> None:
        """Take the truth against half of the controls, which no method sees, so that their noise earns no credit."""
        is_control = (self.adata.obs["treatment"] == self.options["control"]).to_numpy()
        aside = is_control & (is_control.cumsum() % 2 == 0)
        self.truth = self._changes(self.adata[aside | ~is_control]).to_numpy()
        self.adata = self.adata[~aside]
        self.changes = self._changes(self.adata)

    def complete(self, hidden: np.ndarray) -> ad.AnnData:
        visible = ~pd.MultiIndex.from_frame(self.adata.obs[ENTRY]).isin(self.changes.index[hidden])
        query = self.entries.loc[hidden, self.asked]
        return ntsc.tl.complete_screen(self.adata[visible], "treatment", "population", query=query, **self.options)

    def errors(self, hidden: np.ndarray) -> dict[str, float]:
        """The summed squared error of ntsc and of each simple rule, and the coverage."""
        index = pd.MultiIndex.from_tuples([(name, Treatment.of(*rest)) for name, *rest in self.changes.index])
        known = self.changes.set_axis(index)[~hidden]
        truth = self.truth[hidden]
        screen = self.complete(hidden)
        guesses = {name: rule(known, index[hidden]).to_numpy() for name, rule in SCREEN_BASELINES.items()}
        errors = {name: np.nansum((guess - truth) ** 2) for name, guess in (guesses | {"ntsc": screen.X}).items()}
        return errors | {"coverage": np.mean((screen.layers["lower"] <= truth) & (truth <= screen.layers["upper"]))}

    def some_treatments(self, share: float, seed: int) -> np.ndarray:
        """A quarter of the populations keep only this share of their treatments."""
        rng = np.random.default_rng(seed)
        hidden = np.zeros(len(self.entries), bool)
        for name in rng.permutation(self.entries["population"].unique())[::4]:
            own = self.entries["treatment"].where(self.entries["population"] == name)
            treatments = rng.permutation(own.dropna().unique())
            hidden |= own.isin(treatments[round(share * len(treatments)) :]).to_numpy()
        return hidden


def tognetti(folder: Path, times: str = "[7, 9, 13, 17, 40, 60]") -> RealScreen:
    path = folder / "tognetti_breast_timecourse_medians.h5ad"
    select = f"condition == 'starved' or time in {times}"
    return RealScreen(path, "cell_line", "samples", "starved", select, time_key="time")


def tahoe(folder: Path) -> RealScreen:
    return RealScreen(folder / "tahoe_drug_ranks.h5ad", "cell_line", "changes")


def compared(name: str, screen: RealScreen, folds: list[np.ndarray]) -> dict[str, object]:
    """Errors are over that of no change. The best rule is picked with hindsight."""
    table = pd.DataFrame([screen.errors(np.asarray(hidden)) for hidden in folds])
    errors = table.drop(columns="coverage").sum() / table["no_change"].sum()
    rules = errors.drop("ntsc")
    best = {"best rule": rules.idxmin(), "its error": rules.min()}
    return {"task": name, "error": errors["ntsc"], **best, "coverage": table["coverage"].mean()}


def cells(folder: Path) -> Iterator[dict[str, object]]:
    screen = RealScreen(folder / "fra_monocyte_ifna_dose.h5ad", "cell_type", "cells", "unstimulated", dose_key="dose")
    for dose in screen.entries["dose"]:
        yield compared(f"Interferon, dose {dose:g}", screen, [screen.entries["dose"] == dose])
    screen = RealScreen(folder / "norman_k562_pairs.h5ad", "cell_line", "cells")
    labels = screen.entries["treatment"]
    pairs = [label for label in labels if "+" in label and set(label.split("+")) <= set(labels)]
    tasks = [("Norman, each pair", screen, [labels == pair for pair in pairs])]
    screen = RealScreen(folder / "hdstim_chi11.h5ad", "cell_type", "cells", "U")
    tasks.append(("HDStIM, each entry", screen, list(np.eye(len(screen.entries), dtype=bool))))
    for name, screen, folds in tasks:
        yield compared(f"{name}, same controls", screen, folds)
        screen.set_controls_aside()
        yield compared(f"{name}, other controls", screen, folds)


def pairs(folder: Path) -> Iterator[dict[str, object]]:
    for name, screen in {"Tognetti": tognetti(folder), "Tahoe": tahoe(folder)}.items():
        yield compared(name, screen, [screen.some_treatments(1 / 3, seed) for seed in range(3)])


def suggest(folder: Path) -> Iterator[dict[str, object]]:
    """The share of the hidden entries' error that measuring ten of them removes. Measured ones count as 0."""
    for name, screen in {"Tognetti": tognetti(folder), "Tahoe": tahoe(folder)}.items():
        removed: dict[str, list[float]] = {"suggested": [], "random": []}
        for seed in range(3):
            hidden = screen.some_treatments(0.15, seed)
            first = screen.complete(hidden)
            before = np.square(first.X - screen.truth[hidden]).sum()
            rng = np.random.default_rng(seed)
            picks = [("random", rng.choice(first.n_obs, 10, replace=False)) for _ in range(2)]
            for how, rows in [*picks, ("suggested", first.obs_names.get_indexer(ntsc.tl.suggest(first, 10).index))]:
                left = hidden.copy()
                left[np.flatnonzero(hidden)[rows]] = False
                removed[how].append(1 - np.square(screen.complete(left).X - screen.truth[left]).sum() / before)
        yield {"task": name} | {how: np.mean(shares) for how, shares in removed.items()}


def speed(_: Path) -> Iterator[dict[str, object]]:
    """50 populations by 1,000 treatments by 2,000 genes, half of them missing."""
    rng = np.random.default_rng(0)
    population, treatment = np.nonzero(rng.random((50, 1000)) < 0.5)
    programs = rng.normal(size=(1000, 20))[treatment] * (1 + 0.5 * rng.normal(size=(50, 20)))[population]
    values = programs.astype(np.float32) @ rng.standard_normal((20, 2000), np.float32) / 4
    values += rng.standard_normal(values.shape, np.float32)
    obs = pd.DataFrame({"population": population, "treatment": treatment}).astype(str).rename(index=str)
    start = time.process_time()
    screen = ntsc.tl.complete_screen(ad.AnnData(values, obs=obs), "treatment", "population", rows="changes")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    yield {"entries": screen.n_obs, "processor seconds": time.process_time() - start, "peak GiB": peak}


if __name__ == "__main__":
    parts = {each.__name__: each for each in (speed, cells, pairs, suggest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="The folder with the data files.")
    parser.add_argument("parts", nargs="*", help=f"Some of {', '.join(parts)}. By default all.")
    arguments = parser.parse_args()
    ntsc.settings.progress = False
    for part in arguments.parts or parts:
        print(pd.DataFrame(parts[part](arguments.folder)).round(4).to_string(index=False), "\n", flush=True)
