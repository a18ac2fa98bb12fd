"""Simulated experiments with a known truth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._docs import documented
from ntsc._errors import check_integer
from ntsc.datasets._simulation import Simulation, Tissue

LARGEST_EFFECT = 5

with_tissue = documented(
    n_cells="The number of cells. They are spread evenly over conditions, doses, types and donors, in random order.",
    n_genes="The number of genes.",
    n_types="The number of cell types.",
    n_donors="The number of donors.",
    effect="Multiplies every log fold change; 0 gives no response.",
    density="The approximate share of counts that are not zero. By default it falls as `n_genes` grows.",
    rng="Seed or generator.",
)


def _check(effect: float, density: float | None, **sizes: int) -> None:
    for name, size in sizes.items():
        check_integer(name, size, 1)
    if not abs(effect) <= LARGEST_EFFECT:
        raise ValueError(f"`effect` multiplies log fold changes and must be within ±{LARGEST_EFFECT}, not {effect}.")
    if density is not None and not 0 < density < 1:
        raise ValueError(f"`density` is the share of non-zero counts and must lie between 0 and 1, not {density}.")


def toy_simulation(
    n_cells: int = 3000,
    n_genes: int = 600,
    *,
    n_types: int = 5,
    n_donors: int = 3,
    effect: float = 1.0,
    density: float | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Simulation:
    """`toy` before any count is drawn: write its `obs`, `var` and `blocks()` to make a file larger than memory."""
    _check(effect, density, n_cells=n_cells, n_genes=n_genes, n_types=n_types, n_donors=n_donors)
    rng = np.random.default_rng(rng)
    tissue = Tissue(n_genes, n_types, n_donors, density, rng)
    change = effect * tissue.response(rng)
    arms = pd.DataFrame({"condition": pd.Categorical(["control", "treated"])})
    return Simulation(tissue, arms, np.stack([np.zeros_like(change), change]), n_cells, rng)


@with_tissue
def toy(
    n_cells: int = 3000,
    n_genes: int = 600,
    *,
    n_types: int = 5,
    n_donors: int = 3,
    effect: float = 1.0,
    density: float | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate sparse counts of related cell types from several donors, with and without one treatment.

    Parameters
    ----------
    {n_cells}
    {n_genes}
    {n_types}
    {n_donors}
    {effect}
    {density}
    {rng}

    Returns
    -------
    Counts as a float32 CSR matrix, with

    ``obs["condition"]``, ``obs["cell_type"]``, ``obs["donor"]``
        ``control`` or ``treated``; ``type0``, ...; ``donor0``, ...
    ``varm["log_fold_change"]``
        The truth, with a column for each type: the natural log of the ratio of expected counts, averaged over donors.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> adata.shape, adata.varm["log_fold_change"].shape
    ((600, 100), (100, 5))
    """
    simulation = toy_simulation(
        n_cells, n_genes, n_types=n_types, n_donors=n_donors, effect=effect, density=density, rng=rng
    )
    adata = simulation.to_anndata()
    types = list(adata.obs["cell_type"].cat.categories)
    adata.varm["log_fold_change"] = pd.DataFrame(simulation.changes[1].T, index=adata.var_names, columns=types)
    return adata


@with_tissue
def toy_screen(
    n_cells: int = 6000,
    n_genes: int = 600,
    *,
    n_treatments: int = 3,
    doses: Sequence[float] | None = None,
    combinations: Sequence[Sequence[int]] = (),
    synergy: float = 0.0,
    n_types: int = 5,
    n_donors: int = 3,
    effect: float = 1.0,
    density: float | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate a screen: the cells of `toy` under several treatments, doses and combinations.

    Parameters
    ----------
    {n_cells}
    {n_genes}
    n_treatments
        The number of single treatments, ``drug0``, ``drug1``, ..., each with a response of its own.
    doses
        Positive doses, at each of which every treatment and combination is given. A treatment reaches the share
        ``1 / (1 + (ec50 / dose) ** hill)`` of its full log fold change, with `ec50` near the middle dose.
    combinations
        Treatments given together, by number: ``[(0, 1)]`` adds ``drug0+drug1``. Their log fold changes add up.
    synergy
        The size, relative to one treatment's, of a further response that each combination alone has.
    {n_types}
    {n_donors}
    {effect}
    {density}
    {rng}

    Returns
    -------
    Counts as a float32 CSR matrix, with the `obs` of `toy` and

    ``obs["dose"]``
        With `doses` only; 0 for controls.
    ``varm["log_fold_change"]``, ``uns["arms"]``
        The truth, as an array of genes by types by arms, and each arm's condition and dose. Arm 0 is the control.
    ``uns["dose_response"]``
        With `doses` only: each treatment's `ec50` and `hill`.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy_screen(600, 100, n_treatments=2, combinations=[(0, 1)])
    >>> list(adata.obs["condition"].cat.categories)
    ['control', 'drug0', 'drug1', 'drug0+drug1']
    """
    _check(
        effect, density, n_cells=n_cells, n_genes=n_genes, n_types=n_types, n_donors=n_donors, n_treatments=n_treatments
    )
    if not abs(synergy * effect) <= LARGEST_EFFECT:
        raise ValueError(f"`synergy` times `effect` must be within ±{LARGEST_EFFECT}, not {synergy * effect}.")
    mixtures = [(drug,) for drug in range(n_treatments)] + _checked_combinations(combinations, n_treatments)
    levels = np.ones(1) if doses is None else np.unique(np.asarray(doses, dtype=float))
    if not (len(levels) and np.isfinite(levels).all() and levels[0] > 0):
        raise ValueError(f"`doses` must be positive numbers, not {doses!r}. Controls, at dose 0, are always included.")
    n_arms = 1 + len(mixtures) * len(levels)
    if n_cells < n_arms * n_types:
        raise ValueError(f"{n_arms} arms of {n_types} types need `n_cells` of at least {n_arms * n_types}.")

    rng = np.random.default_rng(rng)
    tissue = Tissue(n_genes, n_types, n_donors, density, rng)
    responses = [effect * tissue.response(rng) for _ in mixtures]
    ec50 = np.exp(np.log(levels).mean() + rng.normal(0, 0.3, n_treatments))
    hill = rng.uniform(1, 2, n_treatments)
    strengths = np.ones((1, n_treatments)) if doses is None else 1 / (1 + (ec50 / levels[:, None]) ** hill)

    labels = [("control", 0.0)]
    changes = np.zeros((n_arms, n_types, n_genes), dtype=np.float32)
    for drugs, own_response in zip(mixtures, responses, strict=True):
        for dose, strength in zip(levels, strengths, strict=True):
            changes[len(labels)] = sum(strength[drug] * responses[drug] for drug in drugs)
            if len(drugs) > 1:
                changes[len(labels)] += synergy * strength[list(drugs)].prod() * own_response
            labels.append(("+".join(f"drug{drug}" for drug in drugs), dose))
    arms = pd.DataFrame(labels, columns=["condition", "dose"])
    arms["condition"] = pd.Categorical(arms["condition"], categories=arms["condition"].unique())
    if doses is None:
        del arms["dose"]

    adata = Simulation(tissue, arms, changes, n_cells, rng).to_anndata()
    adata.varm["log_fold_change"] = np.ascontiguousarray(changes.T)
    adata.uns["arms"] = arms
    if doses is not None:
        treatments = [f"drug{drug}" for drug in range(n_treatments)]
        adata.uns["dose_response"] = pd.DataFrame({"ec50": ec50, "hill": hill}, index=treatments)
    return adata


def _checked_combinations(combinations: Sequence[Sequence[int]], n_treatments: int) -> list[tuple[int, ...]]:
    for drugs in combinations:
        if np.ndim(drugs) != 1 or len(drugs) < 2 or len(set(drugs) & set(range(n_treatments))) < len(drugs):
            raise ValueError(
                f"A combination is two or more different numbers below n_treatments={n_treatments}, not {drugs!r}. "
                "For example, combinations=[(0, 1)]."
            )
    return list(dict.fromkeys(tuple(sorted(map(int, drugs))) for drugs in combinations))
