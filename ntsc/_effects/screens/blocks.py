"""Very large screens are solved in blocks of like treatments, which keeps the work linear."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.screens.grid import UNIT, pool_samples
from ntsc._effects.screens.likeness import comparable
from ntsc._effects.tables import Effects

Part = tuple[Effects, sp.csr_matrix, pd.DataFrame]
"""Some effects, their weights on the measured entries, and the rows to estimate from them."""


def parts(effects: Effects, wanted: pd.DataFrame, features: pd.DataFrame | None, most: int) -> Iterator[Part]:
    """Each wanted row once, with the effects that bear on it: at its level of samples, and in its block."""
    entries = effects.entries
    units = set(entries[UNIT].itertuples(index=False))
    # Treatments that were measured without samples tell of every sample of their population.
    inherits = [(name, sample) not in units and (name, "") in units for name, sample in wanted[UNIT].to_numpy()]
    wanted = wanted.assign(sample=wanted["sample"].mask(np.array(inherits, bool), ""))
    in_samples = entries["population"][entries["sample"] != ""]
    for pool, rows in wanted.groupby((wanted["sample"] == "") & wanted["population"].isin(in_samples)):
        table, back = pool_samples(effects) if pool else (effects, sp.identity(len(entries), np.float32, "csr"))
        treatments = table.entries["treatment"]
        if treatments.nunique() <= most:
            yield table, back, rows
            continue
        block_of = _blocks(treatments, features, most)
        blocks = {each: frozenset(block_of[name] for name in each.names) for each in {*treatments, *rows["treatment"]}}
        codes, distinct = pd.factorize(treatments.map(blocks))
        for block, some in rows.groupby(rows["treatment"].map(blocks), sort=False):
            kept = np.flatnonzero(np.array([each <= block for each in distinct])[codes])
            yield _subset(table, kept), back[kept], some


def _blocks(treatments: pd.Series, features: pd.DataFrame | None, most: int) -> dict[str, int]:
    """Names in the order of their features' leading direction, cut into blocks of equally many treatments."""
    counts = pd.Series([name for each in treatments.unique() for name in each.names]).value_counts().sort_index()
    if features is not None:
        table = comparable(features)
        axis = np.random.default_rng(0).normal(size=table.shape[1])
        centred = table - table.mean()
        for _ in range(5):
            axis = centred.T @ (centred @ axis) / len(table)
        counts = counts.reindex((table @ axis).sort_values(kind="stable").index, fill_value=0)
    n_blocks = -(-counts.sum() // most)
    return dict(((counts.cumsum() - 1).clip(lower=0) * n_blocks // counts.sum()).items())


def _subset(effects: Effects, rows: np.ndarray) -> Effects:
    shared = effects.shared_noise
    return replace(
        effects,
        entries=effects.entries.iloc[rows].reset_index(drop=True),
        change=effects.change[rows],
        variance=effects.variance[rows],
        shared_noise=None if shared is None else np.broadcast_to(shared, effects.change.shape)[rows],
    )
