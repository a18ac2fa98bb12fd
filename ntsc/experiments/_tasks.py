"""From an AnnData and a split to what the methods may see, and what they are scored against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData

from ntsc._cells import moments, to_dense
from ntsc._design.arms import Choice, Design
from ntsc._design.labels import as_labels, check_labels
from ntsc._design.splits import ArmSplit
from ntsc._design.strata import Columns, Strata
from ntsc._design.treatment import Treatment
from ntsc._design.wanted import choose_labels
from ntsc._errors import check_choice
from ntsc._evaluation.predicting import as_fold
from ntsc._evaluation.study import keeping
from ntsc._reading.inputs import read_inputs
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc.baselines import Fold


@dataclass(frozen=True)
class Split:
    """Which cells of a data set are in sample, and which are to be predicted.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.experiments.Split("cell_type", "treated", sources=["type0", "type1"], query=["type2"]).control
    'control'
    """

    population_key: str
    """The column of ``obs`` that names the populations."""
    treated: str
    """The treatment's label in ``obs["condition"]``."""
    sources: Sequence[str]
    """The in-sample populations."""
    query: Sequence[str]
    """The out-of-sample populations, whose treated cells are held out."""
    control: str = "control"
    """The controls' label in ``obs["condition"]``."""

    @classmethod
    def of(cls, adata: AnnData) -> Split:
        """Read the split that a loader of `ntsc.datasets` has recorded.

        Parameters
        ----------
        adata
            Cells with ``uns["dataset"]["split"]``.

        Returns
        -------
        The paper's split of that data.

        Examples
        --------
        >>> import ntsc
        >>> adata = ntsc.datasets.toy(200, 100)
        >>> split = {"population_key": "cell_type", "treated": "treated", "sources": ["type0"], "query": ["type1"]}
        >>> adata.uns["dataset"] = {"split": split}
        >>> ntsc.experiments.Split.of(adata).query
        ['type1']
        """
        stored = adata.uns.get("dataset", {}).get("split")
        if not stored:
            raise ValueError(
                "This AnnData records no split in uns['dataset']['split']. Load it with ntsc.datasets, "
                "or pass (adata, ntsc.experiments.Split(...)) in its place."
            )
        return cls(stored["population_key"], stored["treated"], stored["sources"], stored["query"])


@dataclass(frozen=True)
class Task:
    """One column of a table."""

    name: str
    fold: Fold
    observed: np.ndarray
    """The query's treated cells."""
    truth: np.ndarray | None = None
    """In a simulation, each query control's true treated value."""
    unseen: np.ndarray | None = None
    """In a simulation, the query controls of a kind that the sources lack."""


def make_task(name: str, adata: AnnData, split: Split, *, n_genes: int | None, max_cells: int | None) -> Task:
    """Select cells, scale and genes. The held-out cells have no say in any of them."""
    design, arms = _arms_of(adata, split)
    sources = arms.visible & ~arms.edited
    pools = (sources & design.is_control, sources & ~design.is_control, arms.edited, arms.held_out)
    *seen, held_out = (_at_most(design.rows(pool), max_cells) for pool in pools)
    rows = np.sort(np.concatenate(seen))
    source = MatrixSource.of(adata, MatrixChoice())
    keys = design.strata.cell_keys(adata, 0)
    design = keeping(design, rows)
    every = np.ones(len(design.arms), dtype=bool)
    inputs = read_inputs(source, design, keys, every, ~every, lambda _: np.zeros(len(every), dtype=int))

    visible = inputs.reader.take(rows)
    columns = inputs.reader.feature_sets[0].columns
    genes = np.lexsort((columns, -moments(visible.x)[1]))[:n_genes]
    genes = genes[np.argsort(columns[genes])]
    asked = np.flatnonzero(arms.query.covers(design.arms))
    fold = as_fold(inputs, 0, visible.genes(genes), design.arm_of_cell[rows], asked)
    fold = replace(fold, genes=source.genes[columns[genes]])
    return Task(name, fold, to_dense(inputs.reader.take(held_out).genes(genes).x))


def _arms_of(adata: AnnData, split: Split) -> tuple[Design, ArmSplit]:
    for key in ("condition", split.population_key):
        check_choice("column of obs", key, adata.obs.columns)
    sources = as_labels(split.sources)
    query = as_labels(split.query)
    if not sources or not query or set(sources) & set(query) or split.control == split.treated:
        raise ValueError(f"A split needs sources, a query apart from them, and two different conditions; got {split}.")
    strata = Strata.read(adata, Columns.of("condition", split.population_key, split.control))
    (label,) = choose_labels(split.treated, strata.treatments())
    check_labels("population", sources + query, strata.table["population"])
    design = Design.of(strata, paired=False)
    treatment = Treatment.of(label)
    arms = ArmSplit.of(
        design, treatment, Choice(tuple(query)), sources=Choice(tuple(sources)), use_other_treatments=False
    )
    is_treated = (design.arms["treatment"] == treatment).to_numpy()
    for condition, own in ((split.control, design.is_control), (split.treated, is_treated)):
        large = set(design.arms["population"][own & (design.arms["n_cells"] >= 2)])
        for small in (each for each in sources + query if each not in large):
            raise ValueError(f"Population {small!r} has fewer than two {condition!r} cells. Leave it out of the split.")
    return design, replace(arms, visible=arms.visible & (design.is_control | is_treated))


def _at_most(rows: np.ndarray, count: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
