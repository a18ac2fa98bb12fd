"""The third step: each query's edit is solved on its summary, and then applied block by block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ntsc._cells import Matrix, stack, to_csr, to_dense, with_values
from ntsc._memory import check_memory
from ntsc.core.arms import Arms, heard
from ntsc.core.context import Forecast
from ntsc.core.edits import (
    DecoderEdit,
    Edit,
    MarginalEdit,
    MoleculeEdit,
    combine_changes,
    expected_variance,
    keep_zeros,
    mixed_shifts,
)
from ntsc.core.molecules import MoleculeStep
from ntsc.core.transport import QuantileMap, pool_percentiles
from ntsc.data.labels import name_keys
from ntsc.data.reader import Conversion
from ntsc.data.summary import Moments
from ntsc.model.fitted import Budget, Fitted
from ntsc.model.inputs import Inputs
from ntsc.model.options import Options
from ntsc.model.sources import Sources


@dataclass(frozen=True)
class Plan:
    """The edit for one arm of query cells, with the evidence behind it: an entry for each treatment applied."""

    edit: Edit
    active: np.ndarray
    own: Arms
    sources: Sequence[Sources]
    forecasts: Sequence[Forecast]
    weights: Sequence[Tensor]
    change: Tensor
    """Of each active gene's mean, as the regression over genes forecasts it."""


def plan(inputs: Inputs, arm: int, fitted: Fitted, sources: Sequence[Sources]) -> Plan:
    summary, scale, network = inputs.summary[arm], inputs.reader.scale, fitted.network
    sample = summary.cells[: Budget.for_genes(len(fitted.reference.columns)).query].genes(np.flatnonzero(fitted.active))
    own = fitted.describe([summary], [sample])
    forecasts = [each.context(inputs.design.arms["population"][arm]).forecast(own) for each in sources]
    shift = combine_changes(own.profile[0], [each.shift for each in forecasts], molecules=scale.molecules)

    edit: Edit
    if fitted.options.is_paper:
        weights = [each.before.size / each.before.size.sum() for each in sources]
        edit = DecoderEdit(network, _pooled_map(sources), scale.floor)
    else:
        weights = [each.weights for each in forecasts]
        pairs = [heard(each.before, each.after, weight) for each, weight in zip(sources, weights, strict=True)]
        neuron_map = QuantileMap(own.neurons[0], torch.stack([mixed_shifts(own, *pair) for pair in pairs]).sum(0))
        doubt = sum(float(each.error_variance.sum()) if each.tested else np.inf for each in forecasts)
        if scale.molecules:
            library = float(fitted.reference.library.sum()) * fitted.reference.total_range[1]
            step = partial(
                MoleculeStep.solve,
                variance=expected_variance(own, pairs),
                library=library,
                gene_keys=_gene_keys(inputs, fitted),
            )
            edit = MoleculeEdit(network, neuron_map, sample, own.mean[0], shift[0], doubt, step)
        else:
            goal = (own.profile[0] + shift).sort(0).values
            goal = keep_zeros(goal, own, pairs) if scale.nonnegative else goal
            edit = MarginalEdit(network, neuron_map, sample, own, goal, doubt, scale.floor)
    return Plan(edit, fitted.active, own, sources, forecasts, weights, shift.mean(0))


def _pooled_map(sources: Sequence[Sources]) -> QuantileMap:
    """The paper's map, from all sources' cells as one pool. Several treatments' shifts add."""
    maps = [
        QuantileMap.between(*(pool_percentiles(a.neurons, a.size / a.size.sum()) for a in (each.before, each.after)))
        for each in sources
    ]
    return QuantileMap(maps[0].knots, torch.stack([each.shift(maps[0].knots) for each in maps]).sum(0))


def _gene_keys(inputs: Inputs, fitted: Fitted) -> Tensor:
    conversion = inputs.reader.conversion
    keys = name_keys(conversion.genes[conversion.columns[fitted.active]], fitted.options.seed)
    return torch.as_tensor(keys.astype(np.int32), device=fitted.network.device)


@dataclass(frozen=True)
class PredictedBlock:
    rows: np.ndarray
    x: Matrix
    """All genes, on the input's scale and in its kind of container."""
    moments: Moments
    """Of the modelled genes on the working scale, by arm."""


def check_fits_in_memory(inputs: Inputs, queries: np.ndarray, options: Options, *, in_place: bool) -> None:
    """Refuse a result that is too large. `in_place`, a dense one has a row for every cell."""
    (n_cells, n_genes), arms = (
        inputs.reader.matrix.shape,
        [inputs.summary[arm] for arm in np.flatnonzero(queries).tolist()],
    )
    if not inputs.reader.matrix.sparse:
        needed = 4.0 * n_genes * (n_cells if in_place else 2 * sum(arm.size for arm in arms))
    elif inputs.reader.scale.molecules and not options.is_paper:
        needed = 20.0 * sum(arm.size * arm.cells.x.nnz / len(arm.cells) for arm in arms)
    else:
        needed = 16.0 * n_genes * sum(arm.size for arm in arms)
    cure = "Stream it to a file instead, with ntsc.tl.ntnet_predict(..., output='predicted.h5ad') or `ntsc predict`."
    check_memory(needed, "The prediction", cure)


def predict_blocks(inputs: Inputs, plans: Mapping[int, Plan]) -> Iterator[PredictedBlock]:
    """The predicted cells of the planned arms, in the order of their controls."""
    reader, arm_of_cell = inputs.reader, inputs.design.arm_of_cell
    rows = np.flatnonzero(np.isin(arm_of_cell, list(plans)))
    edits = {arm: (each.edit, reader.conversion.columns[each.active]) for arm, each in plans.items()}
    dense = not all(isinstance(each.edit, MoleculeEdit) for each in plans.values())
    task = partial(_predict_block, reader.conversion, edits)
    return reader.matrix.map(
        task, rows, rows, reader.keys[rows], arm_of_cell[rows], dense=dense, description="Predicting"
    )


def _predict_block(
    conversion: Conversion,
    edits: Mapping[int, tuple[Edit, np.ndarray]],
    block: Matrix,
    rows: np.ndarray,
    keys: np.ndarray,
    arms: np.ndarray,
) -> PredictedBlock:
    (cells, factor), parts = conversion(block, keys), []
    for arm in np.unique(arms):
        (edit, columns), members = edits[arm], np.flatnonzero(arms == arm)
        edited = edit(cells[members].genes(columns))
        restored = conversion.scale.from_working(edited, factor[members], rounded=not isinstance(edit, DecoderEdit))
        parts.append(_replace_columns(block[members], columns, restored))
    x = parts[0] if len(parts) == 1 else stack(parts)[np.argsort(np.argsort(arms, kind="stable"))]
    return PredictedBlock(rows, x, Moments.of(conversion(x, keys)[0].x, arms, conversion.columns))


def _replace_columns(block: Matrix, columns: np.ndarray, values: Matrix) -> Matrix:
    if not sp.issparse(block):
        block[:, columns] = to_dense(values)
        return block
    values, replaced = to_csr(values), np.zeros(block.shape[1], dtype=bool)
    replaced[columns] = True
    placed = sp.csr_matrix((values.data, columns[values.indices], values.indptr), shape=block.shape)
    placed.sort_indices()
    return with_values(block, np.where(replaced[block.indices], 0, block.data)) + placed
