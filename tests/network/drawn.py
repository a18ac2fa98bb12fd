"""Drawing cells from plain arrays, with the weighted mean of the sources' changes as the estimate."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

from ntsc._cells import Cells, moments, to_dense
from ntsc._network.drawing import fit_drawing, query_cap, subsample_caps
from ntsc._network.options import Options
from ntsc._network.requests import ArmMoments, EditRequest, TrainingCells
from ntsc._tuning.drawing import DrawingTuning

CPU = torch.device("cpu")
DEFAULT = DrawingTuning()


def as_cells(x, unit=None, seed=0):
    keys = np.random.default_rng([seed, *x.shape]).integers(2**64, size=x.shape[0], dtype=np.uint64)
    return Cells(
        x.astype(np.float32), np.ones(len(keys), np.float32) if unit is None else unit.astype(np.float32), keys
    )


def from_counts(counts, total=1e3, seed=0):
    unit = total / counts.sum(1).clip(min=1)
    return as_cells(sp.csr_matrix(np.log1p(counts * unit[:, None])), unit, seed)


@dataclass
class Fitted:
    """A drawing for `arms`, which are each source's controls and then its treated cells."""

    drawing: object
    moments: ArmMoments
    editing: object

    @classmethod
    def on(cls, arms, editing, tuning=DEFAULT, method="contextual", seed=0, hidden=None, **options):
        sizes = np.array([len(arm) for arm in arms])
        mean, variance = np.stack([moments(arm.x) for arm in arms], 1).astype(np.float32)
        index = np.arange(len(arms))
        statistics = ArmMoments(
            sizes, mean, variance * (sizes / (sizes - 1).clip(min=1))[:, None].astype("f4"), index % 2 == 0
        )
        heads = [arm[:cap] for arm, cap in zip(arms, subsample_caps(mean.shape[1], sizes), strict=True)]
        starts = np.cumsum([0, *map(len, heads)])
        training = TrainingCells(Cells.join(heads), starts, np.where(index % 2, index - 1, -1), index >= 0)
        options = Options.resolve(method, seed, hidden, **options)
        return cls(fit_drawing(training, statistics, editing, options, tuning, CPU), statistics, editing)

    def request(self, query, change=None, weights=None):
        before = np.flatnonzero(self.moments.is_control)
        weights = np.full(len(before), 1 / len(before)) if weights is None else weights
        if change is None:
            change = weights @ (self.moments.mean[before + 1] - self.moments.mean[before])
        mean, variance = np.float32(moments(query.x))
        change = np.maximum(change, self.editing.floor - mean).astype(np.float32)
        sample = query[: query_cap(len(mean))]
        return EditRequest(sample, len(query), mean, variance, change, 0 * mean, before, before + 1, weights)

    def plan(self, request):
        keys = np.random.default_rng(0).integers(2**64, size=len(request.mean), dtype=np.uint64)
        return self.drawing.plan(request, self.moments, self.editing, keys)

    def predict(self, query, change=None, weights=None):
        """The predicted cells, dense."""
        edit = self.plan(self.request(query, change, weights))
        return to_dense(self.drawing.apply({0: edit}, query, np.zeros(len(query), dtype=int))[0])
