"""Tables 2 and 3 of the NTNet paper."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData, read_h5ad

import ntsc
from ntsc._docs import documented
from ntsc._errors import check_integer, unknown
from ntsc._files import PathLike
from ntsc._threads import threads_for_blocks
from ntsc.baselines import RIVALS, SIMPLE_BASELINES
from ntsc.datasets._artificial import artificial
from ntsc.experiments._runs import SHARED_PARAMETERS, Runs, Seeds
from ntsc.experiments._tasks import Split, Task, make_task

METHODS = ("ntnet", "ntnet_paper", *RIVALS, *SIMPLE_BASELINES)
# With one source all four shifts are the same.
TABLE2_METHODS = ("ntnet", "ntnet_paper", *RIVALS, "no_change", "pooled_shift")

_LOADERS = {
    "lupus": "kang_lupus",
    "mouse": "haber_mouse",
    "tcell": "szabo_tcell",
    "all": "anchang_all",
    "dengue": "saucie_dengue",
}
_PUBLIC = ("lupus", "mouse", "tcell")


@documented(**SHARED_PARAMETERS)
@threads_for_blocks()
def table2(
    datasets: int | Iterable[int] = range(1, 9),
    *,
    methods: Sequence[str] = TABLE2_METHODS,
    seeds: Seeds = 5,
    folder: PathLike | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Run Table 2 of the NTNet paper: each method's error for single cells of the artificial data.

    Parameters
    ----------
    datasets
        Which of `ntsc.datasets.artificial` (1) to (8).
    {methods}
    {seeds}
    {folder}
    {device}

    Returns
    -------
    Columns ``dataset, method, seed, metric, value``. The metrics are ``mse``; the same for the Gaussians that the
    sources have and lack, ``mse_seen`` and ``mse_unseen``; and for rivals ``in_sample_gap``, the share of the MMD
    between in-sample source and target that their transformation leaves.

    Examples
    --------
    >>> import ntsc
    >>> list(ntsc.experiments.table2(1, methods=["no_change"], seeds=1)["metric"])
    ['mse', 'mse_seen', 'mse_unseen']
    """
    runs = Runs(methods, seeds, folder, device)
    numbers = dict.fromkeys(datasets) if isinstance(datasets, Iterable) else [datasets]
    return runs.table([_artificial_task(n) for n in numbers])


@documented(**SHARED_PARAMETERS)
@threads_for_blocks()
def table3(
    data: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[str] = METHODS,
    seeds: Seeds = 5,
    folder: PathLike | None = None,
    n_genes: int | None = 1000,
    max_cells: int | None = 5000,
    device: str = "auto",
) -> pd.DataFrame:
    """Run Table 3 of the NTNet paper: the MMD between predicted and held-out cells of real data.

    Parameters
    ----------
    data
        For each column, by name, one of:

        - a local path, for the loader of the paper's column of that name: ``lupus``, ``mouse``, ``tcell``, ``all``
          or ``dengue``. None in place of the path downloads one of the first three, which are the default.
        - an AnnData from a loader of `ntsc.datasets`, which records the split.
        - a pair of an AnnData or ``.h5ad`` path, and a `Split`.
    {methods}
    {seeds}
    {folder}
    n_genes
        Give all methods this many genes, those of highest variance outside the held-out cells. None keeps all.
        Counts are log-normalised first.
    max_cells
        Draw at most this many cells from each arm of the pooled sources and of the pooled query. None keeps all.
    {device}

    Returns
    -------
    Columns ``dataset, method, seed, metric, value``. The metrics are ``mmd``, the authors' ``mmd_ntnet`` and
    ``change_error``, all on the pooled query populations, and for rivals ``in_sample_gap`` as in `table2`.

    Examples
    --------
    >>> import ntsc
    >>> split = ntsc.experiments.Split("cell_type", "treated", sources=["type0", "type1"], query=["type2"])
    >>> data = {"toy": (ntsc.datasets.toy(600, 100), split)}
    >>> list(ntsc.experiments.table3(data, methods=["pooled_shift"], seeds=1)["metric"])
    ['mmd', 'mmd_ntnet', 'change_error']
    """
    runs = Runs(methods, seeds, folder, device)
    for name, value in (("n_genes", n_genes), ("max_cells", max_cells)):
        if value is not None:
            check_integer(name, value, 2)
    data = dict.fromkeys(_PUBLIC) if data is None else data
    if not isinstance(data, Mapping):
        raise TypeError("data must map each column's name to its data, as in table3({'lupus': adata}).")
    # Every column is read before any is run, so that a bad one is found at once.
    tasks = [make_task(name, *_load(name, given), n_genes=n_genes, max_cells=max_cells) for name, given in data.items()]
    return runs.table(tasks)


def _artificial_task(n: int) -> Task:
    adata = artificial(n)
    split = Split("population", "treated", ["in_sample"], ["out_of_sample"])
    task = make_task(f"artificial{n}", adata, split, n_genes=None, max_cells=None)
    query = ((adata.obs["population"] == "out_of_sample") & (adata.obs["condition"] == "control")).to_numpy()
    return replace(task, truth=adata.layers["truth"][query], unseen=adata.obs["unseen"].to_numpy()[query])


def _load(name: str, given: Any) -> tuple[AnnData, Split]:
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Split):
        cells, split = given
        return cells if isinstance(cells, AnnData) else read_h5ad(Path(cells).expanduser()), split
    if not isinstance(given, AnnData):
        if name not in _LOADERS:
            raise ValueError(unknown("column", name, _LOADERS) + " For another, give (data, Split(...)).")
        given = getattr(ntsc.datasets, _LOADERS[name])(path=given)
    return given, Split.of(given)
