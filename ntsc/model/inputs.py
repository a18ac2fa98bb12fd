"""The first step: an AnnData becomes a reader and a summary, for training or for a trained model."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from ntsc._reading.matrix import BlockMatrix
from ntsc.data.design import Choice, Design
from ntsc.data.labels import Strata, gene_mask
from ntsc.data.reader import Reader, gene_names, read_probe, with_settled_scale
from ntsc.data.reference import Reference, check_like_training
from ntsc.data.scale import Scale
from ntsc.data.summary import ArmSummary, summarise
from ntsc.model.fitted import Budget, Fitted

LEAST_SHARED = 0.3
"""The share of a query's expression that must lie in genes which the sources show too."""


@dataclass(frozen=True)
class Inputs:
    design: Design
    reader: Reader
    summary: dict[int, ArmSummary]
    reference: Reference


def for_training(
    adata: AnnData,
    design: Design,
    trained: list[np.ndarray],
    queries: np.ndarray,
    *,
    layer: str | None,
    mask_var: str | np.ndarray | None,
    scale: str,
    seed: int,
) -> Inputs:
    """Summarise the arms of one or several fits, and the `queries`. The scale is decided from their control cells."""
    matrix, modelled, genes = BlockMatrix(adata, layer), gene_mask(adata, mask_var), gene_names(adata)
    keys, budget = design.strata.cell_keys(adata, seed), Budget.for_genes(int(modelled.sum()))
    caps = np.max([budget.query * queries, *(budget.caps(design, arms) for arms in trained)], axis=0)
    probe = read_probe(matrix, design.rows((caps > 0) & design.given(design.control)), keys, modelled, genes)

    def read(decided: Scale) -> Inputs:
        reference = Reference.of(probe, genes, modelled, decided)
        reader = Reader(matrix, reference.conversion(matrix.name), keys)
        return Inputs(design, reader, summarise(reader, design, caps), reference)

    return with_settled_scale(read, probe, modelled, scale, matrix.name)


def design_for_model(strata: Strata, fitted: Fitted, query: Choice) -> Design:
    """Samples stay apart, unless the model had to pool its own."""
    pooled = fitted.columns.sample_key is not None and not fitted.pairs["sample"].any()
    return Design.of(strata, paired=not pooled, apart=query.samples)


def for_model(
    adata: AnnData, design: Design, queries: np.ndarray, fitted: Fitted, *, layer: str | None, scale: str
) -> tuple[Inputs, Fitted]:
    """Summarise the `queries` on the model's genes and scale. Also returns the model for the genes that are there."""
    if layer is None and fitted.layer is not None and fitted.layer in adata.layers:
        layer = fitted.layer
    matrix, genes, reference = BlockMatrix(adata, layer), gene_names(adata), fitted.reference
    positions, keys = reference.locate(genes), design.strata.cell_keys(adata, fitted.options.seed)
    modelled = np.isin(np.arange(len(genes)), positions[reference.columns])
    probe = read_probe(matrix, design.rows(queries), keys, modelled, genes)
    caps = Budget.for_genes(len(reference.columns)).query * queries

    def read(found: Scale) -> Inputs:
        conversion = reference.conversion_for(probe, genes, positions, found, matrix.name, vouched=scale != "auto")
        reader = Reader(matrix, conversion, keys)
        return Inputs(design, reader, summarise(reader, design, caps), reference)

    expected = reference.expected_kind(probe, modelled) if scale == "auto" else scale
    inputs = with_settled_scale(read, probe, modelled, expected, matrix.name)
    fitted = fitted.on_genes(positions[reference.columns] >= 0)
    if scale == "auto" and reference.scale.kind == "continuous":
        values = probe[:, inputs.reader.conversion.columns[fitted.active]].toarray()
        check_like_training(values, fitted.arms.profile.cpu().numpy(), matrix.name)
    return inputs, fitted


def check_shared_genes(inputs: Inputs, queries: np.ndarray, in_sources: np.ndarray) -> None:
    """Refuse a query that lives in other genes than the sources, which have detected the genes `in_sources`."""
    for population, arms in inputs.design.arms[queries].groupby("population"):
        expression = sum(inputs.summary[arm].size * np.abs(inputs.summary[arm].mean) for arm in arms.index)
        shared = np.sum(expression * in_sources) / max(np.sum(expression), 1e-30)
        if shared < LEAST_SHARED:
            raise ValueError(
                f"The query {population!r} shares few detected genes with the sources: only {shared:.0%} of its"
                " expression is in genes that they show. Its cells may be empty, or data sets were joined whose genes"
                " have different names; for two species, map the genes to orthologues first."
            )
