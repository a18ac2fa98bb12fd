"""Scoring many predictions against the same cells."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType

import torch

from ntsc._device import resolve_device
from ntsc._errors import check_choice
from ntsc.metrics._cells import Cells, Matrix, as_cells, as_comparable
from ntsc.metrics._kernels import Reference
from ntsc.metrics._moments import NAN, Moments
from ntsc.metrics._spaces import PrincipalAxes, differential_genes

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
        "mmd_ntnet": True,
        "mmd_cellot": True,
    }
)
METRICS = tuple(LOWER_IS_BETTER)
DEFAULT_METRICS = tuple(name for name in METRICS if name not in ("mmd_ntnet", "mmd_cellot"))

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
    """

    def __init__(self, controls: Matrix, observed: Matrix, *, device: str | torch.device = "auto") -> None:
        self._controls, self._observed = as_comparable(controls=controls, observed=observed)
        self._device = resolve_device(device)
        self._reference = Reference(self._observed, self._device)
        self._moments = Moments(self._observed, self._controls)
        self._spaces: dict[str, tuple[Callable[[Cells], Cells], Reference]] = {}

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

    def _reduced_mmd(self, metric: str, cells: Cells) -> float:
        if not self._controls.n_cells or min(cells.n_cells, self._observed.n_cells) < 2:
            return NAN
        if metric not in self._spaces:
            reduce: Callable[[Cells], Cells]
            if metric == "mmd_pcs":
                reduce = PrincipalAxes(self._controls, self._observed, self._device).project
            else:
                reduce = partial(Cells.genes, columns=differential_genes(self._controls, self._observed))
            self._spaces[metric] = reduce, Reference(reduce(self._observed), self._device)
        reduce, reference = self._spaces[metric]
        return reference.distances(reduce(cells), ["unbiased"])["unbiased"]
