"""The number of a population's cells, as one more feature to complete."""

import numpy as np
import pandas as pd

from ntsc._design.arms import matching_controls
from ntsc._effects.errors import HALF_WIDTH
from ntsc._effects.measure import as_entries
from ntsc._effects.tables import ENTRY, Controls, Effects, Estimate
from ntsc._modalities.changes import MarkerChanges

TUBE = ["sample", "treatment"]
POISSON = 1 / np.log(2) ** 2
"""The variance of the log2 of a count, times that count."""


def abundance_effects(arms: pd.DataFrame, controls: pd.DataFrame) -> Effects | None:
    """Log2 folds of the counts, against the median population's under the same treatment.

    Unlike a share, that does not depend on which populations are missing. One without cells may not have been treated.
    """
    treated = arms[~arms["is_control"]]
    treated = treated.assign(control=matching_controls(treated, controls)).query("control >= 0").drop_duplicates(ENTRY)
    treated = treated[treated.duplicated(TUBE, keep=False)]
    if treated.empty:
        return None
    size = controls["n_cells"].to_numpy()
    folds = np.log2(treated["n_cells"] / size[treated["control"]])
    folds -= folds.groupby([treated[name] for name in TUBE], sort=False).transform("median")
    share = size / controls.groupby(["sample", "dose", "time"])["n_cells"].transform("sum")
    change, level = (each.to_numpy(np.float32)[:, None] for each in (folds, np.log2(share)))
    entries = as_entries(treated, treated["control"].to_numpy())
    before = Controls(size, level, np.full_like(level, POISSON))
    return Effects(entries, change, np.full_like(change, POISSON), before, MarkerChanges())


def as_shares(found: Estimate, effects: Effects, wanted: pd.DataFrame) -> pd.DataFrame:
    """The log2 fold of each share, where `wanted` holds every population under each of its treatments."""
    assert effects.controls is not None
    change = found.change[:, 0]
    before = np.exp2(effects.controls.mean[wanted["control"], 0])
    totals = (
        wanted[TUBE].assign(before=before, after=before * np.exp2(change)).groupby(TUBE, sort=False).transform("sum")
    )
    change = change - np.log2(totals["after"] / totals["before"])
    margin = HALF_WIDTH * np.sqrt(found.error_variance + found.repeat_noise)[:, 0]
    return wanted[ENTRY].assign(
        abundance_change=change, abundance_lower=change - margin, abundance_upper=change + margin
    )
