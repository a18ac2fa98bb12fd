"""Deciding what the numbers in a matrix mean, and converting them to the scale that the model works on."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np
import scipy.sparse as sp

from ntsc._cells import Cells, Matrix, moments, per_entry, to_csr, to_dense, with_values
from ntsc._errors import check_choice

ScaleName: TypeAlias = Literal["auto", "counts", "log1p", "continuous"]

LARGEST_LOG = 30.0
"""No logarithm of an expression level comes near this."""
FEWEST_GENES = 100
"""With fewer features, data is taken for a panel of markers unless it shows whole molecules."""
MOSTLY_FILLED = 0.7
NARROW = 0.15
"""Large values that deviate by less than this share of their mean are an offset, and no unlogged intensity."""


@dataclass(frozen=True)
class Scale:
    """What the input is, and how it becomes the working scale: log-normalised for RNA, and otherwise as given."""

    kind: str
    molecules: bool = False
    """Whether cells are edited by adding and removing molecules."""
    whole: bool = False
    """Whether each cell's smallest value is one molecule."""
    nonnegative: bool = True
    total: float | None = None
    """What each cell's total is normalised to, if it is."""

    @property
    def floor(self) -> float:
        return 0.0 if self.nonnegative else -np.inf

    def contradicted_by(self, values: np.ndarray) -> np.ndarray:
        """Which of these finite values could not be on this scale."""
        wrong = values < self.floor
        if self.kind == "counts":
            return wrong | (np.rint(values) < values) | (np.rint(values) > values)
        return wrong | (values > LARGEST_LOG) if self.kind == "log1p" else wrong

    def to_working(self, block: Matrix, keys: np.ndarray, counted: np.ndarray | None) -> tuple[Cells, np.ndarray]:
        """Convert a block, and return each cell's normalising factor too. Totals run over the genes `counted`."""
        factor = np.ones(len(keys), dtype=np.float32)
        if self.kind == "continuous" or (self.total is None and not self.molecules):
            return Cells(to_dense(block), factor, keys), factor
        x = to_csr(block)
        if self.total is not None:
            linear = x.data if self.kind == "counts" else np.expm1(x.data)
            totals = _reduce_rows(np.add, x, linear if counted is None else linear * counted[x.indices], np.float64)
            factor = np.divide(self.total, totals, out=np.zeros_like(totals), where=totals != 0).astype(np.float32)
            scaled = per_entry(x, np.where(totals == 0, np.float32(1), factor))
            x = with_values(x, np.log1p(np.multiply(scaled, linear, out=scaled), out=scaled))
            factor[(totals == 0) & (np.diff(x.indptr) > 0)] = 1
        unit = factor if self.kind == "counts" else np.expm1(self._one_molecule(x).clip(max=LARGEST_LOG))
        return Cells(x if self.molecules else x.toarray(), unit, keys), factor

    def from_working(self, x: Matrix, factor: np.ndarray, *, rounded: bool) -> Matrix:
        """Undo `to_working`."""
        if self.total is None:
            return x
        x = to_csr(x)
        linear = np.expm1(x.data.clip(max=LARGEST_LOG)) / per_entry(x, np.where(factor > 0, factor, np.float32(np.inf)))
        return with_values(x, np.log1p(linear) if self.kind == "log1p" else np.rint(linear) if rounded else linear)

    def _one_molecule(self, x: Matrix) -> np.ndarray:
        if not (x.data > 0).all():  # Columns outside the mask may hold anything.
            x = with_values(x, np.where(x.data > 0, x.data, 0)).copy()
            x.eliminate_zeros()
        if self.whole:
            return _reduce_rows(np.minimum, x, x.data, np.float32)
        # Corrected values scatter about their molecules, so take the mean of the lower ones.
        means = _reduce_rows(np.add, x, x.data, np.float64) / np.maximum(np.diff(x.indptr), 1)
        lower = x.data <= per_entry(x, means * (1 + 1e-6))
        total, count = (_reduce_rows(np.add, x, values, np.float64) for values in (x.data * lower, lower))
        return (total / np.maximum(count, 1)).astype(np.float32)


def decide_scale(probe: Matrix, modelled: np.ndarray, requested: str, name: str) -> Scale:
    """Apply the rule that the manual states to `probe`, some finite cells with all their genes."""
    check_choice("scale", requested, get_args(ScaleName))
    full = to_csr(probe)
    values = full.data[modelled[full.indices]]
    nonnegative, integers = bool((values >= 0).all()), bool((values == np.rint(values)).all())
    # Genes outside the mask tell of the cell's molecules too, unless they are something else.
    rna = full if (full.data >= 0).all() and full.data.max(initial=0) <= LARGEST_LOG else full[:, modelled]

    kind = requested
    if requested == "auto":
        _refuse_unlogged(full[:, modelled], name, nonnegative=nonnegative, integers=integers)
        could_be_log = nonnegative and values.max(initial=0) <= LARGEST_LOG
        is_log = could_be_log and (rna.shape[1] >= FEWEST_GENES or _shows_molecules(rna, np.expm1))
        kind = "counts" if nonnegative and integers else "log1p" if is_log else "continuous"
    if kind == "continuous":
        return Scale(kind, nonnegative=nonnegative)
    if (wrong := Scale(kind).contradicted_by(values)).any():
        raise contradiction(name, kind, values[wrong][0])
    if kind == "counts":
        totals = _reduce_rows(np.add, full, full.data, np.float64)
        return Scale(
            kind, molecules=True, whole=True, total=float(np.median(totals[totals > 0])) if totals.any() else 1
        )
    whole = _shows_molecules(rna, np.expm1)
    return Scale(kind, molecules=whole or rna.nnz < MOSTLY_FILLED * np.prod(rna.shape), whole=whole)


def contradiction(name: str, kind: str, value: float) -> ValueError:
    holds = {
        "counts": "whole numbers of at least 0",
        "log1p": f"numbers from 0 to {LARGEST_LOG:g}",
        "continuous": "numbers of at least 0, as its other cells do",
    }[kind]
    return ValueError(
        f"On the scale {kind!r}, {name} should hold only {holds}, but it has the value {value:g}. Bring all cells to"
        " one scale, or choose the right layer= or scale=."
    )


def _refuse_unlogged(x: Matrix, name: str, *, nonnegative: bool, integers: bool) -> None:
    """Values that span orders of magnitude and are not counts would be ruled by a few bright genes."""
    override = "or pass scale='continuous' to model the values as they are."
    if_counts = "pass scale='counts' if they are counts, "
    largest = x.data.max(initial=0)
    bright = largest > LARGEST_LOG and not _is_offset(x)
    if x.shape[1] < FEWEST_GENES and bright:
        bright_integers = integers and np.abs(x.data).mean() > 100
        if bright_integers or (not (integers and nonnegative) and largest > -5 * x.data.min(initial=0)):
            raise ValueError(
                f"{name} looks like raw cytometry intensities or unlogged values, up to {largest:g}. Transform them,"
                " with np.arcsinh(x / 5) for mass cytometry, np.arcsinh(x / 150) for flow or scanpy.pp.log1p for RNA,"
                f" {if_counts if integers else ''}{override}"
            )
    elif nonnegative and not integers:
        totals = _reduce_rows(np.add, x, x.data, np.float64)
        equal_totals = len(totals) > 1 and np.ptp(totals[totals > 0]) < 1e-4 * totals.max()
        if bright or equal_totals or _shows_molecules(x, np.positive):
            raise ValueError(
                f"{name} looks normalised but not logged: its values reach {largest:g} and are not whole. Run"
                f" scanpy.pp.log1p first, or give the raw counts with layer=, {override}"
            )


def _is_offset(x: Matrix) -> bool:
    """Whether the genes with large values keep close to their means."""
    mean, variance = moments(x[:, np.unique(x.indices[x.data > LARGEST_LOG])])
    return bool((np.sqrt(variance) < NARROW * mean).mean() > 0.9)


def _shows_molecules(x: Matrix, to_linear: np.ufunc) -> bool:
    """Whether, on the linear scale, the values of a cell are whole multiples of its smallest."""
    linear = to_linear(x.data.astype(np.float64).clip(max=700))
    multiples = linear / per_entry(x, _reduce_rows(np.minimum, x, linear, np.float64))
    telling = multiples[(multiples > 1.001) & (multiples < 20)]
    return bool(len(telling) >= 10 and (np.abs(telling - np.rint(telling)) < 0.02).mean() > 0.8)


def _reduce_rows(operation: np.ufunc, x: Matrix, values: np.ndarray, dtype: type) -> np.ndarray:
    """Reduce `values`, which line up with the stored values of `x`, within each row. Empty rows give 0."""
    result, filled = np.zeros(x.shape[0], dtype=dtype), np.diff(x.indptr) > 0
    result[filled] = operation.reduceat(values, x.indptr[:-1][filled], dtype=dtype)
    return result


def stored_values(block: Matrix, modelled: np.ndarray) -> np.ndarray:
    """The block's values, with those of genes outside `modelled` set to 0."""
    values = block.data if sp.issparse(block) else block
    if modelled.all():
        return values
    return np.where(modelled[block.indices] if sp.issparse(block) else modelled, values, 0)
