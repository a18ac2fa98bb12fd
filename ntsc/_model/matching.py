"""Lining new data up with a model: its genes, and its scale."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import Matrix
from ntsc._design.labels import gene_names
from ntsc._errors import listed
from ntsc._modalities.recognising import check_logged, check_one_scale
from ntsc._model.fitted import Fitted, FittedPart
from ntsc._reading.features import FeatureSet, check_finite
from ntsc._reading.matrix import BlockMatrix
from ntsc._reading.reader import MatrixChoice, MatrixSource
from ntsc._settings import warn

MOST_MISSING = 1 / 3
"""The share of the modelled genes that new data may lack."""


def line_up(adata: AnnData, fitted: Fitted, choice: MatrixChoice) -> tuple[MatrixSource, Fitted, np.ndarray]:
    """The data as the model reads it, the model for the genes that are there, and the names of those that are not."""
    if choice.layer is None and not choice.use_raw:
        layer = fitted.layer if fitted.layer in adata.layers else None
        choice = replace(choice, layer=layer, use_raw=fitted.use_raw and adata.raw is not None)
    matrix = BlockMatrix(adata, choice.layer, choice.use_raw)
    positions = _locate(fitted, matrix.var, choice)
    parts = [each for each in fitted.parts if (positions[each.features.columns] >= 0).any()]
    parts = parts if fitted.rows == "cells" else parts[:1]
    present = [positions[each.features.columns] >= 0 for each in parts]
    missing = np.concatenate(
        [fitted.genes[each.features.columns][positions[each.features.columns] < 0] for each in fitted.parts]
    )
    if len(missing):
        warn(f"{len(missing)} of the model's genes are missing, and so are left out: {listed(missing, 10)}.")
    narrowed = replace(fitted, parts=[each.genes(kept) for each, kept in zip(parts, present, strict=True)])
    narrowed = replace(narrowed, missing_share=1 - float(present[0].mean()))
    if fitted.rows != "cells":
        return _on_own_scale(adata, choice, positions[narrowed.parts[0].features.columns]), narrowed, missing
    genes = gene_names(matrix.var)

    def recognise(probe: Matrix) -> list[FeatureSet]:
        scales = [choice.scale, *["auto"] * (len(parts) - 1)]
        return [_for_part(probe, *each, positions, genes, matrix.name) for each in zip(parts, scales, strict=True)]

    return MatrixSource(matrix, genes, recognise), narrowed, missing


def _for_part(
    probe: Matrix, part: FittedPart, scale: str, positions: np.ndarray, genes: np.ndarray, name: str
) -> FeatureSet:
    trained = part.features
    present = positions[trained.members] >= 0
    members = positions[trained.members][present]
    modelled = (np.cumsum(present) - 1)[trained.modelled[present[trained.modelled]]]
    own = probe[:, members]
    check_finite(own, name, genes[members])
    if scale == "auto":
        check_one_scale(own, name)
        check_logged(own, name)
    statistics = part.statistics.genes(np.flatnonzero(present[trained.modelled]))
    modality = trained.modality.for_new_data(own, present, statistics, scale)
    # In the data's own order, a block whose every column is a member need not be rearranged.
    order = np.argsort(members)
    return FeatureSet(trained.name, members[order], np.argsort(order)[modelled], modality.reordered(order))


def _on_own_scale(adata: AnnData, choice: MatrixChoice, columns: np.ndarray) -> MatrixSource:
    """Cells have nothing in common with the scale of a model of samples, so theirs is recognised afresh."""
    n_genes = BlockMatrix(adata, choice.layer, choice.use_raw).shape[1]
    source = MatrixSource.of(adata, replace(choice, mask_var=np.isin(np.arange(n_genes), columns)))

    def recognise(probe: Matrix) -> list[FeatureSet]:
        found = source.recognise(probe)
        if len(found) > 1 or len(found[0].modelled) < len(columns):
            raise ValueError("The model's genes are of several feature types in this data. Pass those of one type.")
        return [replace(found[0], modelled=np.searchsorted(found[0].members, columns))]

    return replace(source, recognise=recognise)


def _locate(fitted: Fitted, var: pd.DataFrame, choice: MatrixChoice) -> np.ndarray:
    """Where each of the training genes is in `var`, or -1, by the namings that match most. Refuses too few."""
    ours = [names for names in (fitted.genes, fitted.symbols) if names is not None]
    theirs = [gene_names(var, choice.gene_symbols), gene_names(var)]
    if choice.gene_map is not None:
        theirs = [_translated(names, table) for names in theirs for table in _as_tables(choice.gene_map)]
    candidates = [_numbered(names).get_indexer(_numbered(known)) for names in theirs for known in ours]
    columns = fitted.parts[0].features.columns
    positions = max(candidates, key=lambda each: (each[columns] >= 0).sum())
    missing = fitted.genes[columns][positions[columns] < 0]
    # A bulk study has many genes that single cells lack, and needs none of them to place the cells.
    expected = len(columns) if fitted.rows == "cells" else min(len(columns), len(var))
    if len(columns) - len(missing) < (1 - MOST_MISSING) * expected - 0.5:
        cause = (
            f"The genes seem to follow another naming scheme: the model has {listed(missing[:3])}, and the data"
            f" {listed(theirs[0][:3])}. Name a column of var with gene_symbols=, or give a table as gene_map=."
            if len(columns) - len(missing) < 0.1 * expected
            else "At most a third may be missing. Give the data before its genes were filtered, or fit the model on"
            " the genes that both have."
        )
        raise ValueError(f"{len(missing)} of the model's {len(columns)} genes are missing from the data. {cause}")
    return positions


def _as_tables(gene_map: object) -> list[pd.Series]:
    """The user's table in both directions, with only the genes that have one counterpart."""
    if isinstance(gene_map, Mapping | pd.Series):
        gene_map = pd.DataFrame(list(gene_map.items()))
    if not isinstance(gene_map, pd.DataFrame) or gene_map.shape[1] != 2:
        raise TypeError("gene_map must be a mapping, a Series or a data frame of two columns, from name to name.")
    pairs = gene_map.dropna().astype(str).set_axis(["left", "right"], axis=1).drop_duplicates()
    pairs = pairs[~pairs["left"].duplicated(keep=False) & ~pairs["right"].duplicated(keep=False)]
    return [pairs.set_index("left")["right"], pairs.set_index("right")["left"]]


def _translated(names: np.ndarray, table: pd.Series) -> np.ndarray:
    found = table.reindex(names)
    # An unlisted gene keeps its name, unless a listed one takes that.
    own = np.where(pd.Index(names).isin(table), "", names)
    return np.where(found.isna(), own, found.to_numpy(object))


def _numbered(genes: np.ndarray) -> pd.MultiIndex:
    """Repeats of a name are matched in their order."""
    return pd.MultiIndex.from_arrays([genes, pd.Series(genes).groupby(genes).cumcount()])
