"""A matrix's features, split into sets that each have a modality and totals of their own."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, sort_columns, stored_values, to_csr, to_dense, with_values
from ntsc._errors import listed
from ntsc._keys import FEATURE_TYPES
from ntsc._modalities import signs
from ntsc._modalities.modality import Finding, Modality
from ntsc._modalities.recognising import recognise

GENES = "Gene Expression"
_SPELLINGS_OF_GENES = re.compile(r"gene[ _]?expression|gex|rna|genes?|", re.IGNORECASE)
_BARCODES = re.compile(r"multiplex|hash|hto|cmo|crispr|guide|grna|gdo|custom", re.IGNORECASE)


@dataclass(frozen=True)
class FeatureSet:
    """It is small, so that it can travel to the workers of a cluster."""

    name: str
    members: np.ndarray
    """The columns of the matrix that are read together."""
    modelled: np.ndarray
    """Places among `members`, in the order of their names, so that the input's order cannot matter."""
    modality: Modality

    @cached_property
    def columns(self) -> np.ndarray:
        """The modelled columns of the matrix."""
        return self.members[self.modelled]

    def select(self, block: Matrix) -> Matrix:
        return block if np.array_equal(self.members, np.arange(block.shape[1])) else block[:, self.members]

    def cells(self, block: Matrix, keys: np.ndarray) -> tuple[Cells, np.ndarray]:
        """The modelled features of a block on the working scale, and the factor that normalised each cell."""
        cells, factor = self.modality.to_working(self.select(block), keys)
        return cells.genes(self.modelled), factor

    def placed(self, block: Matrix, values: Matrix) -> Matrix:
        """The block with `values` in its modelled columns."""
        if not sp.issparse(block):
            block[:, self.columns] = to_dense(values)
            return block
        values = to_csr(values)
        indices = self.columns.astype(values.indices.dtype)[values.indices]
        result = sp.csr_matrix((values.data.copy(), indices, values.indptr.copy()), shape=block.shape)
        sort_columns(result)
        if len(self.columns) == block.shape[1]:
            result.eliminate_zeros()
            return result
        replaced = np.isin(np.arange(block.shape[1]), self.columns)
        return with_values(block, np.where(replaced[block.indices], 0, block.data)) + result


def feature_types(var: pd.DataFrame) -> np.ndarray:
    """Each feature's type. Those without one are genes."""
    if FEATURE_TYPES not in var:
        return np.full(len(var), GENES, dtype=object)
    types = var[FEATURE_TYPES].astype(object).where(var[FEATURE_TYPES].notna(), "").map(str)
    return types.map({name: GENES if _SPELLINGS_OF_GENES.fullmatch(name) else name for name in set(types)}).to_numpy()


def without_barcodes(types: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """Hashtags and guides give away the treatment, and are no response to it. Alone, they are what was asked for."""
    kept = modelled & ~np.isin(types, [name for name in set(types) if _BARCODES.search(name)])
    return kept if kept.any() else modelled


def feature_sets_of(
    probe: Matrix, types: np.ndarray, genes: np.ndarray, modelled: np.ndarray, scale: str, name: str, base: float | None
) -> list[FeatureSet]:
    """The sets that have modelled features, the genes first. `scale` speaks of the first."""
    names = sorted(set(types[modelled]), key=lambda each: (each != GENES, each))
    normalised_together = False
    if len(set(types)) > 1 and np.isfinite(probe.data).all() and (shared_base := signs.log_base(probe, base)):
        normalised_together = signs.has_fixed_totals(probe, signs.linear_values(probe, shared_base))
        base = shared_base
    feature_sets = []
    for each in names:
        asked = scale if each == names[0] else "auto"
        where = name if len(names) == 1 else f"the {each!r} part of {name}"
        options = {"sequenced": each != GENES, "stated_base": base, "normalise": normalised_together}
        members = np.flatnonzero((types == each) & modelled)
        modality = _with_unmodelled(probe, types == each, members, asked, options)
        if modality is None:
            modality = recognise(probe[:, members], asked, where, **options)  # type: ignore[arg-type]
        else:
            members = np.flatnonzero(types == each)
        # A type that the controls lack, or whose one feature is its own total, has nothing to model.
        if each != names[0] and ((modality.has_totals and len(members) == 1) or not probe[:, members].nnz):
            continue
        places = np.flatnonzero(modelled[members])
        order = np.argsort(genes[members[places]].astype(str), kind="stable")
        feature_sets.append(FeatureSet(each, members, places[order], modality))
    return feature_sets


def _with_unmodelled(
    probe: Matrix, of_type: np.ndarray, modelled: np.ndarray, scale: str, options: dict
) -> Modality | None:
    """Genes outside the mask count towards a cell's total, unless they hold something else."""
    whole = probe[:, of_type]
    if whole.shape[1] == len(modelled) or not np.isfinite(whole.data).all():
        return None
    try:
        modality = recognise(whole, scale, "", **options)
    except ValueError:
        return None
    alike = signs.fractions_in(whole).any() == signs.fractions_in(probe[:, modelled]).any()
    raw_channels = (
        modality.kind == "counts" and signs.fractions_in(whole).any() and signs.looks_logged(probe[:, modelled])
    )
    return modality if modality.has_totals and alike and not raw_channels else None


def for_rows(feature_sets: list[FeatureSet], rows: str) -> list[FeatureSet]:
    """Only a cell can be a wild event."""
    if rows == "cells":
        return feature_sets
    return [replace(each, modality=each.modality.without_fence()) for each in feature_sets]


def type_findings(types: np.ndarray, feature_sets: list[FeatureSet]) -> list[Finding]:
    found = [finding for each in feature_sets for finding in each.modality.findings()]
    if len(set(types)) > 1:
        modelled = [each.name for each in feature_sets]
        carried = sorted(set(types) - set(modelled))
        detail = f"Modelled, each with its own totals: {listed(modelled)}. Carried along: {listed(carried)}."
        found.append(Finding("feature types", detail))
    return found


def check_finite(block: Matrix, name: str, genes: np.ndarray) -> None:
    values = stored_values(block)
    if not np.isfinite(values).all():
        first = int(np.isfinite(values).argmin())
        gene = genes[block.indices[first] if sp.issparse(block) else first % block.shape[1]]
        raise ValueError(
            f"{name} holds NaN or infinite values, such as {values.flat[first]} for {gene!r}."
            " Remove those cells or genes, or fill the values in."
        )
