"""Cells, grouped by all their labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._design.labels import as_labels, boolean_mask, check_anndata, column, name_keys, text_labels
from ntsc._design.treatment import parts_of
from ntsc._errors import listed, unknown

ARM = ["population", "sample", "state", "condition", "dose", "time", "known"]
"""The columns that tell groups of cells apart. Where one does not apply it is ``""``, 0 or False."""
EVERYONE = "all"
"""The population of cells that have no such label."""


@dataclass(frozen=True)
class Columns:
    """The columns of `obs` that describe the experiment, and the labels of its control cells."""

    condition_key: str | None
    celltype_key: str | None
    controls: tuple[str, ...]
    sample_key: str | None = None
    dose_key: str | None = None
    time_key: str | None = None

    @classmethod
    def of(cls, condition_key: str | None, celltype_key: str | None, control: object, **keys: str | None) -> Columns:
        """From a user's arguments."""
        controls = tuple(as_labels(control))
        if not controls:
            raise ValueError("control is empty. Name the label of the untreated cells.")
        return cls(condition_key, celltype_key, controls, **keys)

    @property
    def control(self) -> str:
        """The label that stands for all controls."""
        return self.controls[0]

    def within(self, adata: AnnData) -> Columns:
        """Without the columns that `adata` lacks."""
        keys = {
            name: key if key in adata.obs.columns else None for name, key in vars(self).items() if name != "controls"
        }
        return Columns(**keys, controls=self.controls)

    def naming_samples(self, *selections: object) -> Columns:
        """A selection such as ``{"donor": ...}`` names the column of the samples, if no `sample_key` does."""
        keys = [key for each in selections if isinstance(each, Mapping) and len(each) == 1 for key in each]
        others = [key for key in keys if key != self.celltype_key]
        return replace(self, sample_key=others[0]) if others and self.sample_key is None else self


@dataclass(frozen=True)
class Strata:
    """A cell with a missing label is in no stratum."""

    columns: Columns
    table: pd.DataFrame
    """A row for each stratum, in sorted order: the `ARM` columns and ``n_cells``."""
    of_cell: np.ndarray

    @classmethod
    def read(cls, adata: AnnData, columns: Columns, known: object = None) -> Strata:
        check_anndata(adata)
        keys = [key for key in (columns.condition_key, columns.celltype_key, columns.sample_key) if key is not None]
        if len(set(keys)) < len(keys):
            raise ValueError(f"condition_key, celltype_key and sample_key must differ, but are {listed(keys)}.")
        cells = pd.DataFrame({"condition": _conditions(adata, columns)})
        cells["population"] = _labels(adata, columns.celltype_key, "celltype_key", EVERYONE)
        cells["sample"] = _labels(adata, columns.sample_key, "sample_key", "")
        cells["state"] = _labels(adata, None, "", "")
        is_control = (cells["condition"] == columns.control).to_numpy()
        cells["dose"] = _numbers(adata, columns.dose_key, "dose", is_control)
        cells["time"] = _numbers(adata, columns.time_key, "time", is_control)
        if columns.dose_key is not None:
            _settle_doses(cells, columns.control, is_control)
        cells["known"] = False if known is None else boolean_mask(adata.obs, known, "known") & ~is_control
        return cls._of(cells, columns)

    @classmethod
    def _of(cls, cells: pd.DataFrame, columns: Columns) -> Strata:
        groups = cells.groupby(ARM, observed=True, dropna=True)
        table = groups.size().rename("n_cells").reset_index().astype(dict.fromkeys(ARM[:4], object))
        return cls(columns, table, groups.ngroup().fillna(-1).to_numpy(np.int64))

    @property
    def is_control(self) -> np.ndarray:
        return (self.table["condition"] == self.columns.control).to_numpy()

    def rows(self, strata: np.ndarray) -> np.ndarray:
        """The cells of the strata that are marked True."""
        return np.flatnonzero(np.append(strata, False)[self.of_cell])

    def treatments(self) -> list[str]:
        """The labels besides the control's, which must be there."""
        conditions = sorted(set(self.table["condition"]))
        if not self.is_control.any():
            raise ValueError(
                f"{unknown('control label', self.columns.control, conditions)} Pass the label of the untreated cells in"
                f" obs[{self.columns.condition_key!r}] as control=."
            )
        return [condition for condition in conditions if condition != self.columns.control]

    def renamed(self, name: str, labels: Mapping[str, str]) -> Strata:
        """With other labels in the column `name`."""
        return replace(self, table=self.table.assign(**{name: [labels.get(each, each) for each in self.table[name]]}))

    def in_states(self, states: pd.Categorical) -> Strata:
        """Split by each cell's state. Cells without one are dropped."""
        cells = self.table.astype(dict.fromkeys(ARM[:4], "category")).iloc[self.of_cell].reset_index(drop=True)
        return self._of(cells.assign(state=pd.Series(states).where(self.of_cell >= 0)), self.columns)

    def cell_keys(self, adata: AnnData, seed: int) -> np.ndarray:
        """Keys that depend on each cell's name, and on the other cells only where names repeat within a stratum."""
        repeated = np.asarray(adata.obs_names.duplicated(keep=False))
        stratum_keys = pd.util.hash_pandas_object(self.table[ARM], index=False).to_numpy()
        return name_keys(adata.obs_names, seed, np.append(stratum_keys, np.uint64(0))[self.of_cell] * repeated)


def rounded(number: float) -> float:
    """To six digits, so that a dose stored as float32 equals the number that the user types."""
    return float(f"{number:.6g}")


def _labels(adata: AnnData, key: str | None, what: str, otherwise: str) -> pd.Categorical:
    if key is None:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, dtype=np.int8), [otherwise])
    found = text_labels(column(adata.obs, key, what))
    if found.categories.empty:
        raise ValueError(f"obs[{key!r}] holds no label at all. Fill it in, or give another {what}.")
    return found


def _conditions(adata: AnnData, columns: Columns) -> pd.Categorical:
    """All controls get one label, and so do ``A+B`` and ``B+A``."""
    found = _labels(adata, columns.condition_key, "condition_key", columns.control)
    first: dict[tuple[str, ...], str] = {}
    names = [
        columns.control if name in columns.controls else first.setdefault(parts_of(name), name)
        for name in found.categories
    ]
    merged = pd.Categorical(names, sorted({*names, columns.control}))
    return pd.Categorical.from_codes(np.append(merged.codes, -1)[found.codes], merged.categories)


def _numbers(adata: AnnData, key: str | None, what: str, is_control: np.ndarray) -> np.ndarray:
    """Doses or times. A control without one is at 0."""
    if key is None:
        return np.zeros(adata.n_obs)
    codes, values = pd.factorize(column(adata.obs, key, f"{what}_key"))
    values = pd.Series(values, dtype=object)
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    usable = np.isfinite(numbers) & (numbers >= 0)
    wrong = ~usable & np.isin(np.arange(len(values)), codes[~is_control])
    if wrong.any():
        raise ValueError(
            f"obs[{key!r}] must hold {what}s of at least 0, but has {listed(values[wrong], 5)}."
            f" Give all {what}s as plain numbers in one unit."
        )
    by_cell = np.array([*map(rounded, np.where(usable, numbers, np.nan)), np.nan])[codes]
    return np.where(is_control, np.nan_to_num(by_cell), by_cell)


def _settle_doses(cells: pd.DataFrame, control: str, is_control: np.ndarray) -> None:
    """Dose 0 marks the controls of populations that have no others. Controls keep a dose that treated cells have."""
    at_zero = ~is_control & (cells["dose"] == 0) & cells["condition"].notna()
    cells.loc[is_control & ~cells["dose"].isin(cells["dose"][~is_control]), "dose"] = 0.0
    has_controls = cells["population"].isin(cells["population"][is_control].unique())
    cells.loc[at_zero & ~has_controls, "condition"] = control
    cells.loc[at_zero & has_controls, "dose"] = np.nan
