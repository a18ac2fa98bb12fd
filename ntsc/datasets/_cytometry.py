"""Published mass cytometry data sets."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc._keys import DEFAULT_MASK
from ntsc.datasets._channels import panel_of
from ntsc.datasets._download import fetch
from ntsc.datasets._fcs import FCS_SUFFIXES, read_fcs
from ntsc.datasets._formats import existing, files_in, read_h5ad, reading, unpacked
from ntsc.datasets._manifest import Manifest
from ntsc.datasets._sample_sheet import column_name, distinct_labels
from ntsc.datasets._tables import is_number, read_table

CYTOF_COFACTOR = 5
_BCRXL_FILE = re.compile(r"(patient\d+)_(Reference|BCR-XL)", re.IGNORECASE)
_LABEL_COLUMNS = ("condition", "patient", "patient_id", "sample", "cell_type")
_ALL_DRUGS = ("Bez", "Das", "Tof")


def _read_cells(path: Path, sample_sheet: PathLike | pd.DataFrame | None = None) -> AnnData:
    """An .h5ad file or a table as it is; a folder or archive of FCS files on the arcsinh scale."""
    if path.suffix.lower() == ".h5ad":
        return read_h5ad(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"):
        return _read_table_of_cells(path)
    if path.suffix.lower() in (".rdata", ".rda", ".rds"):
        raise ValueError(f"ntsc reads no R files. Export '{path.name}' with write.csv(), with a column 'condition'.")
    with unpacked(path) as folder:
        if not files_in(folder, *FCS_SUFFIXES):
            raise ValueError(f"'{path.name}' holds no .fcs file.")
        return read_fcs(folder, sample_sheet=sample_sheet, cofactor=CYTOF_COFACTOR)


def _read_table_of_cells(path: Path) -> AnnData:
    table = read_table(path).drop(columns="index", errors="ignore")
    table = table.rename(columns=lambda name: column_name(name) if column_name(name) in _LABEL_COLUMNS else name)
    is_label = table.columns.isin(_LABEL_COLUMNS) | np.array([_is_text(column) for _, column in table.items()], bool)
    values = table.loc[:, ~is_label]
    for name, column in values.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        if not (valid := np.isfinite(column) if numeric else column.map(str).map(is_number)).all():
            found = "no number" if numeric else repr(column[valid.idxmin()])
            raise ValueError(
                f"Row {valid.idxmin()} of '{path.name}' has {found} for {name!r}. "
                "Correct it, or remove the row or the column."
            )
    if not values.shape[1]:
        raise ValueError(
            f"'{path.name}' has no column of numbers, only {listed(table.columns)}. Each marker needs one."
        )
    var = panel_of(list(values), [""] * values.shape[1]).set_axis(values.columns)[["kind"]].copy()
    var[DEFAULT_MASK] = var["kind"] == "marker"
    obs = pd.DataFrame(index=pd.RangeIndex(len(table)).astype(str))
    for name, column in table.loc[:, is_label].items():
        obs[name] = distinct_labels(column, f"'{path.name}'").array
    return AnnData(values.to_numpy(np.float32), obs=obs, var=var)


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) and not any(map(is_number, column.dropna().unique()))


def bodenmiller_bcrxl(*, path: PathLike | None = None, populations: PathLike | None = None) -> AnnData:
    """Blood cells of eight donors, with and without B-cell and Fc receptor cross-linking (Bodenmiller et al. 2012).

    Needs ``ntsc[fcs]``, except for an ``.h5ad`` file.

    Parameters
    ----------
    path
        A local copy of ``Bodenmiller_BCR_XL_fcs_files.zip``, a folder of its files, or an ``.h5ad`` file. By default
        it is downloaded and cached, with the populations.
    populations
        A local copy of ``Bodenmiller_BCR_XL_population_IDs.zip``, or a folder of its files.

    Returns
    -------
    arcsinh(intensity / 5). `obs` has ``condition`` (``control``, ``BCR-XL``), the donor as ``patient`` and
    ``sample``, and ``cell_type`` where the populations were read.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.bodenmiller_bcrxl()  # doctest: +SKIP
    """
    manifest = Manifest.of("bodenmiller_bcrxl")
    adata = manifest.load(path, _read_bcrxl)
    if populations is not None:
        adata.obs["cell_type"] = _read_populations(existing(populations), adata.obs)
    elif path is None:
        read = partial(_read_populations, obs=adata.obs)
        adata.obs["cell_type"] = fetch(manifest.mirrors("populations"), read, manifest.name)
    return adata


def _read_bcrxl(path: Path) -> AnnData:
    adata = _read_cells(path)
    if "condition" not in adata.obs and "file" in adata.obs:
        labels = adata.obs["file"].str.extract(_BCRXL_FILE)
        if len(strays := adata.obs["file"][labels[0].isna()].unique()):
            raise ValueError(f"{listed(strays)}: expected names like PBMC8_30min_patient1_Reference.fcs.")
        adata.obs[["patient", "condition"]] = labels
    return adata


def _read_populations(path: Path, obs: pd.DataFrame) -> pd.Categorical:
    if "file" not in obs:
        raise ValueError("`populations` labels the cells of FCS files, so `path` must hold those.")
    labels = np.empty(len(obs), dtype=object)
    with unpacked(path) as folder:
        tables = {_bcrxl_sample(file.name): file for file in files_in(folder, ".csv")}
        for name, rows in obs.groupby("file", observed=True).indices.items():
            if (table := tables.get(_bcrxl_sample(name))) is None:
                raise ValueError(f"'{path.name}' has no table of populations for '{name}'.")
            with reading(table, "a table of populations"):
                column = pd.read_csv(table, header=None, dtype=str).iloc[:, -1].to_numpy()
            if len(column) - len(rows) not in (0, 1):
                raise ValueError(f"'{table.name}' has {len(column)} rows, but '{name}' has {len(rows)} cells.")
            labels[rows] = column[len(column) - len(rows) :]
    return pd.Categorical(labels)


def _bcrxl_sample(name: str) -> str:
    match = _BCRXL_FILE.search(name)
    return (match[0] if match else name).lower()


def anchang_all(*, path: PathLike | None = None, sample_sheet: PathLike | pd.DataFrame | None = None) -> AnnData:
    """One patient's acute lymphoblastic leukaemia under three drugs and their pairs (Anchang et al. 2018).

    The data has no public address; it is in the supplement of doi:10.1073/pnas.1711365115.

    Parameters
    ----------
    path
        A folder or archive of FCS files, or a ``.csv``, ``.tsv`` or ``.h5ad`` file of cells by markers with a column
        ``condition``. Conditions are ``Basal``, ``Bez``, ``Das``, ``Tof`` and pairs such as ``Bez+Das``.
    sample_sheet
        Each FCS file's ``condition``, if the file names do not tell it. See `read_fcs`.

    Returns
    -------
    arcsinh(intensity / 5) from FCS files, and otherwise the values as given. `obs` has ``condition`` (``control``,
    ``Das``), ``background`` (the other drugs, or ``Basal``) and ``drugs`` (all of them).

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.anchang_all(path="cells.csv")  # doctest: +SKIP
    """
    return Manifest.of("anchang_all").load(path, lambda file: _split_off_dasatinib(_read_cells(file, sample_sheet)))


def _split_off_dasatinib(adata: AnnData) -> AnnData:
    obs = adata.obs
    column = next((name for name in ("drugs", "condition", "file") if name in obs), None)
    if column is None:
        return adata
    labels = obs[column].astype(object).map(str)
    given = {}
    for label in labels.unique():
        given[label] = [drug for drug in _ALL_DRUGS if drug.lower() in label.lower()]
        if bool(given[label]) == bool(re.search("basal|control", label, re.IGNORECASE)):
            raise ValueError(
                f"Cannot tell the drugs from {label!r}. Give each cell, or each file in a `sample_sheet`, a "
                "'condition' that is Basal, Bez, Das, Tof or a pair such as Bez+Das."
            )
    others = {label: [drug for drug in drugs if drug != "Das"] for label, drugs in given.items()}
    for name, values in (("drugs", given), ("background", others)):
        obs[name] = pd.Categorical(labels.map({label: "+".join(drugs) or "Basal" for label, drugs in values.items()}))
    obs["condition"] = pd.Categorical(np.where(obs["drugs"].str.contains("Das"), "Das", "control"))
    return adata


def saucie_dengue(*, path: PathLike | None = None, sample_sheet: PathLike | pd.DataFrame | None = None) -> AnnData:
    """Patients' blood cells with and without dengue virus (Amodio et al. 2019).

    The data has no public address; see the data statement of doi:10.1371/journal.pntd.0008112, or ask the authors.

    Parameters
    ----------
    path
        A folder or archive of FCS files, or a ``.csv``, ``.tsv`` or ``.h5ad`` file of cells by markers with the
        columns ``patient`` and ``condition`` (``control`` or ``mock``; ``dengue`` or ``DENV``).
    sample_sheet
        Those two columns for each FCS file. See `read_fcs`.

    Returns
    -------
    arcsinh(intensity / 5) from FCS files, and otherwise the values as given. `obs` has ``condition`` (``control``,
    ``dengue``), and the patient as ``patient`` and ``sample``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.saucie_dengue(path="fcs/", sample_sheet="samples.csv")  # doctest: +SKIP
    """
    return Manifest.of("saucie_dengue").load(path, partial(_read_cells, sample_sheet=sample_sheet))
