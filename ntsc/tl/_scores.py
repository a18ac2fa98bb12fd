"""Scoring a prediction against the held-out cells."""

import numpy as np
import pandas as pd
import torch

from ntsc._cells import Cells
from ntsc._threads import cores, torch_threads
from ntsc.metrics import Comparison
from ntsc.model.fitted import Fitted
from ntsc.model.inputs import Inputs
from ntsc.model.plans import PredictedBlock
from ntsc.tl._job import Target

SCORED_CELLS = 1000
"""Cells of each arm that are compared at most."""
METRICS = (
    "mmd",
    "mmd_degs",
    "energy_distance",
    "change_error",
    "change_correlation",
    "r2_means",
    "r2_variances",
    "zero_gap",
)


class Scorer:
    """Reads the held-out cells before any work is done, and picks its sample of the predictions as they pass."""

    def __init__(self, inputs: Inputs, targets: list[Target], given: Fitted | None, device: torch.device) -> None:
        reader, design = inputs.reader, inputs.design
        self.reader, self.device = reader, device
        self.targets = [target for target in targets if design.arms["n_cells"][target.held_out].sum() > 1]
        self.observed = [reader.take(reader.first(design.rows(t.held_out), SCORED_CELLS)) for t in self.targets]
        for target, cells in zip(self.targets, self.observed, strict=True):
            if given and given.fingerprints.recognises(cells):
                raise ValueError(
                    f"The model was trained on the treated cells of {target.population!r}, so a score against them"
                    " would flatter it. Fit the model without them, remove them from adata, or use model.predict."
                )
        own = (np.isin(np.arange(len(design.arms)), target.arms) for target in self.targets)
        self.rows = [reader.first(design.rows(arms), SCORED_CELLS) for arms in own]
        self.predicted: list[list[Cells]] = [[] for _ in self.targets]

    def note(self, block: PredictedBlock) -> PredictedBlock:
        for rows, parts in zip(self.rows, self.predicted, strict=True):
            if (wanted := np.isin(block.rows, rows)).any():
                parts.append(self.reader.conversion.observed(block.x[wanted], self.reader.keys[block.rows[wanted]]))
        return block

    def scores(self) -> pd.DataFrame:
        records = []
        for target, observed, rows, parts in zip(self.targets, self.observed, self.rows, self.predicted, strict=True):
            controls = self.reader.take(rows).x
            comparison = Comparison(controls, observed.x, device=self.device)
            for method, cells in (("ntnet", Cells.join(parts).x), ("no_change", controls)):
                with torch_threads(cores()):
                    scores = comparison.score(cells, METRICS)
                records += [(target.population, target.sample, method, *score) for score in scores.items()]
        return pd.DataFrame(records, columns=["population", "sample", "method", "metric", "value"]).astype(
            {"value": float}
        )
