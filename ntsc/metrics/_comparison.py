"""Scoring many predictions against the same cells."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType

import torch

from ntsc._device import resolve_device
from ntsc._errors import check_choice
from ntsc.metrics._cells import NAN, CellMatrix, Matrix, as_cells, as_comparable
from ntsc.metrics._kernels import ObservedPairs
from ntsc.metrics._moments import MomentScores
from ntsc.metrics._spaces import differential_genes, principal_axes

LOWER_IS_BETTER: Mapping[str, bool] = MappingProxyType(
    {
        "mmd": True,
        "mmd_pcs": True,
        "mmd_degs": True,
        "energy_distance": True,
        "change_error": True,
        "change_correlation": False,
        "r2_means": False,
        "r2_variances": False,
        "zero_gap": True,
        "gene_correlation": False,
        "covariance_error": True,
        "mmd_ntnet": True,
        "mmd_cellot": True,
        "response_error": True,
        "discrimination": False,
    }
)
"""The direction of each metric."""
METRICS = tuple(name for name in LOWER_IS_BETTER if name not in ("response_error", "discrimination"))
"""The metrics on cells, which `Comparison.score` takes."""
DEFAULT_METRICS = tuple(name for name in METRICS if name not in ("mmd_ntnet", "mmd_cellot"))
"""Those that it computes by default."""

_PAIR_STATISTICS = {"mmd": "unbiased", "energy_distance": "energy", "mmd_ntnet": "ntnet", "mmd_cellot": "cellot"}


class Comparison:
    """One population's control and observed treated cells, against which predictions are scored.

    Whatever depends on these cells alone is computed when a metric first needs it, and then kept. The matrices are
    not copied, so leave them unchanged while the comparison is in use.

    Parameters
    ----------
    controls, observed
        Cells by genes, on the scale on which to score. Counts should be log-normalised first.
    device
        Where distances are computed.

    Examples
    --------
    >>> import ntsc, numpy as np
    >>> controls, noise = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> comparison = ntsc.metrics.Comparison(controls, noise + 1)
    >>> comparison.score(controls, "change_error")
    {'change_error': 1.0}
    """

    def __init__(self, controls: Matrix, observed: Matrix, *, device: str | torch.device = "auto") -> None:
        self._controls, self._observed = as_comparable(controls=controls, observed=observed)
        self._device = resolve_device(device)
        self._reference = ObservedPairs(self._observed, self._device)
        self._moments = MomentScores(self._observed, self._controls)
        self._spaces: dict[str, tuple[Callable[[CellMatrix], CellMatrix], ObservedPairs]] = {}

    def score(self, predicted: Matrix, metrics: str | Iterable[str] | None = None) -> dict[str, float]:
        """Score one prediction.

        Parameters
        ----------
        predicted
            Any number of cells, by the same genes.
        metrics
            Names from `METRICS`; by default `DEFAULT_METRICS`.

        Returns
        -------
        Each metric's value, in the order asked for, and NaN where it is undefined.

        Examples
        --------
        >>> import ntsc
        >>> ntsc.metrics.Comparison([[0, 0]], [[2, 0]]).score([[1, 1]], ["change_error", "zero_gap"])
        {'change_error': 0.5, 'zero_gap': 0.5}
        """
        names = DEFAULT_METRICS if metrics is None else (metrics,) if isinstance(metrics, str) else tuple(metrics)
        for name in names:
            check_choice("metric", name, METRICS)
        cells = as_cells(predicted, "predicted", self._observed.n_genes)
        distances = self._reference.distances(cells, [_PAIR_STATISTICS[n] for n in names if n in _PAIR_STATISTICS])
        scores = {}
        for name in names:
            if name in _PAIR_STATISTICS:
                scores[name] = distances[_PAIR_STATISTICS[name]]
            elif name in ("mmd_pcs", "mmd_degs"):
                scores[name] = self._reduced_mmd(name, cells)
            else:
                scores[name] = self._moments.score(name, cells)
        return scores

    def _reduced_mmd(self, metric: str, cells: CellMatrix) -> float:
        if not self._controls.n_cells or min(cells.n_cells, self._observed.n_cells) < 2:
            return NAN
        if metric not in self._spaces:
            reduce: Callable[[CellMatrix], CellMatrix]
            if metric == "mmd_pcs":
                reduce = partial(CellMatrix.project, axes=principal_axes(self._controls, self._observed))
            else:
                reduce = partial(CellMatrix.genes, columns=differential_genes(self._controls, self._observed))
            self._spaces[metric] = reduce, ObservedPairs(reduce(self._observed), self._device)
        reduce, reference = self._spaces[metric]
        return reference.distances(reduce(cells), ["unbiased"])["unbiased"]
