"""Reading flow and mass cytometry files."""

import glob
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._errors import check_choice, check_integer, listed
from ntsc._files import PathLike
from ntsc._keys import DEFAULT_MASK
from ntsc._settings import progress
from ntsc.datasets._channels import LINEAR_KINDS, detector, panel_of
from ntsc.datasets._fcs_file import read_data_set
from ntsc.datasets._formats import files_in
from ntsc.datasets._sample_sheet import annotations
from ntsc.datasets._spillover import given_spillover, stored_spillover, undo_spillover

FCS_SUFFIXES = (".fcs", ".lmd")


class _Tube(NamedTuple):
    """One file's events."""

    values: np.ndarray
    panel: pd.DataFrame
    compensated: bool


def read_fcs(
    paths: PathLike | Iterable[PathLike],
    *,
    sample_sheet: PathLike | pd.DataFrame | None = None,
    file_column: str | None = None,
    cofactor: float | Mapping[str, float] | None = None,
    compensate: bool = False,
    spillover: PathLike | pd.DataFrame | None = None,
    data_set: int | None = None,
    markers: Iterable[str] | None = None,
    channels: Literal["same", "shared"] = "same",
) -> AnnData:
    """Read FCS files into one AnnData. Needs ``ntsc[fcs]``.

    Parameters
    ----------
    paths
        Files, folders of ``.fcs`` or ``.lmd`` files, or patterns such as ``"plate1/*.fcs"``.
    sample_sheet
        A CSV, TSV or ``.xlsx`` file, or a DataFrame, with a row for each file. Its other columns go to `obs`, with
        their names in lower case and underscores for spaces.
    file_column
        The sheet's column of file names, unless it is called ``file``, ``file name``, ``fcs``, ``path`` or similar.
    cofactor
        Apply ``arcsinh(x / cofactor)`` to all but time, event and scatter channels. 5 is usual for mass cytometry,
        and 150 for flow. A dict gives each channel its own, by marker or detector: it must name every modelled
        marker, and other channels stay linear. By default all do.
    compensate
        First undo spillover, with the matrix that each file holds. Exports that are compensated already, with
        channels such as ``FJComp-B1-A``, are left as they are.
    spillover
        Compensate with this matrix instead: a table with a row for each dye and a named column for each channel.
    data_set
        Which to read from files that hold several, counting from 0. By default, the first.
    markers
        The channels to model, by their names in `var_names`. By default, all of the kind ``marker``.
    channels
        Require the ``"same"`` markers in all files, in any order, or keep the ``"shared"`` ones.

    Returns
    -------
    Events by channels, as dense float32, with markers as `var_names` and

    ``obs["file"]``
        Each event's file.
    ``var["channel"]``, ``var["kind"]``
        The detector in the first file, and what it records: ``marker``, ``time``, ``event``, ``scatter``, ``dna``,
        ``barcode``, ``viability``, ``bead``, ``empty``, or the ``uncompensated`` copy of a marker.
    ``var["use_for_model"]``
        True for `markers`. The tools take it as their default `mask_var`.
    ``var["cofactor"]``
        With `cofactor` only. NaN for a channel that stayed linear.
    ``uns["fcs"]``
        ``scale`` (``linear`` or ``arcsinh``), ``compensated`` and any common ``cofactor``.

    Examples
    --------
    >>> import flowio, ntsc, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with open(f"{folder}/a.fcs", "wb") as file:
    ...         _ = flowio.create_fcs(file, [0, 10, 1, 20], ["Time", "Pr141Di"], ["", "141Pr_CD3"])
    ...     adata = ntsc.read_fcs(folder, cofactor=5)
    >>> adata.var["kind"].to_dict()
    {'Time': 'time', 'CD3': 'marker'}
    """
    check_choice("value of `channels`", channels, ["same", "shared"])
    own_cofactors = dict(cofactor) if isinstance(cofactor, Mapping | pd.Series) else None
    for value in [] if cofactor is None else [cofactor] if own_cofactors is None else own_cofactors.values():
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise ValueError(f"A `cofactor` must be a positive number, such as 5 for mass cytometry, not {value!r}.")
    if data_set is not None:
        check_integer("data_set", data_set, 0)
    if not isinstance(compensate, bool | np.bool_):
        raise TypeError("`compensate` is True or False. Pass a matrix of your own as `spillover`.")
    matrix = None if spillover is None else given_spillover(spillover)
    files = find_files(paths)
    root = os.path.commonpath([file.parent for file in files])
    names = [file.relative_to(root).as_posix() for file in files]
    labels = (
        pd.DataFrame(index=range(len(files))) if sample_sheet is None else annotations(sample_sheet, files, file_column)
    )
    labels.insert(0, "file", pd.Categorical(names))

    tubes = [_read_tube(file, data_set, matrix, compensate=compensate) for file in progress(files, "Reading files")]
    by_state = {tube.compensated: name for tube, name in zip(tubes, names, strict=True)}
    if len(by_state) > 1:
        raise ValueError(
            f"'{by_state[True]}' is compensated and '{by_state[False]}' is not. "
            "Pass compensate=True or `spillover`, which compensate only the files that need it."
        )
    var = _joint_panel([tube.panel for tube in tubes], names, require_same=channels == "same")
    var[DEFAULT_MASK] = var["kind"] == "marker"
    if markers is not None:
        markers = [markers] if isinstance(markers, str) else list(markers)
        for marker in markers:
            check_choice("marker", marker, var.index)
        var[DEFAULT_MASK] = var.index.isin(markers)

    sizes = [len(tube.values) for tube in tubes]
    x = np.empty((sum(sizes), len(var)), dtype=np.float32)
    for part, tube in zip(np.split(x, np.cumsum(sizes)[:-1]), tubes, strict=True):
        tube.values.take(tube.panel.index.get_indexer(var.index), axis=1, out=part, mode="clip")
    record: dict[str, object] = {
        "scale": "linear" if cofactor is None else "arcsinh",
        "compensated": tubes[0].compensated,
    }
    if own_cofactors is not None:
        var["cofactor"] = _cofactors_by_channel(own_cofactors, var)
    elif isinstance(cofactor, Real):
        record["cofactor"] = float(cofactor)
        var["cofactor"] = np.where(var["kind"].isin(LINEAR_KINDS), np.nan, float(cofactor))
    if cofactor is not None:
        x /= var["cofactor"].fillna(1).to_numpy(np.float32)
        np.arcsinh(x, out=x, where=var["cofactor"].notna().to_numpy())
    obs = labels.iloc[np.repeat(np.arange(len(files)), sizes)]
    obs = obs.set_axis([f"{name}:{event}" for name, size in zip(names, sizes, strict=True) for event in range(size)])
    return AnnData(x, obs=obs, var=var, uns={"fcs": record})


def _cofactors_by_channel(given: dict[str, float], var: pd.DataFrame) -> pd.Series:
    names = {detector(channel): name for name, channel in var["channel"][var["kind"] != "uncompensated"].items()}
    names |= dict(zip(var["channel"], var.index, strict=True)) | {name: name for name in var.index}
    for name in given:
        check_choice("channel in `cofactor`", name, names)
    cofactors = pd.Series({names[name]: value for name, value in given.items()}, dtype=float).reindex(var.index)
    if len(lacking := var.index[var[DEFAULT_MASK] & cofactors.isna()]):
        raise ValueError(f"`cofactor` lacks {listed(lacking)}. Add them, or leave them out with `markers`.")
    return cofactors


def find_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    files: list[Path] = []
    for entry in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(entry).expanduser().absolute()
        if path.exists():
            found = files_in(path, *FCS_SUFFIXES) if path.is_dir() else [path]
        else:
            found = sorted(Path(match) for match in glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not found:
            raise FileNotFoundError(f"Found no FCS file at '{entry}'.")
        files += found
    if not files:
        raise ValueError("`paths` is empty. Give at least one FCS file, folder or pattern.")
    return list(dict.fromkeys(Path(os.path.normpath(file)) for file in files))


def _read_tube(path: Path, data_set: int | None, spillover: pd.DataFrame | None, *, compensate: bool) -> _Tube:
    values, data = read_data_set(path, data_set)
    panel = panel_of(data.pnn_labels, data.pns_labels)
    if not panel.index.is_unique:
        raise ValueError(f"'{path.name}' repeats the channels {listed(panel.index[panel.index.duplicated()])}.")
    compensated = any(detector(channel) != channel for channel in data.pnn_labels)
    if not compensated and (compensate or spillover is not None):
        undo_spillover(values, stored_spillover(data.text, path) if spillover is None else spillover, panel, path)
        compensated = True
    return _Tube(values.astype(np.float32), panel, compensated)


def _joint_panel(panels: list[pd.DataFrame], names: list[str], *, require_same: bool) -> pd.DataFrame:
    joint = panels[0]
    for panel, name in zip(panels[1:], names[1:], strict=True):
        if panel.equals(panels[0]):
            continue
        ours, theirs = (table.index[table["kind"] == "marker"] for table in (panels[0], panel))
        if require_same and len(differing := ours.symmetric_difference(theirs)):
            raise ValueError(
                f"'{name}' and '{names[0]}' differ in the markers {listed(differing)}. "
                "Read them apart, or pass channels='shared' to keep the markers that all files have."
            )
        joint = joint[joint.index.isin(panel.index)]
    if len(panels) > 1 and not (joint["kind"] == "marker").any():
        raise ValueError("The files have no marker in common. Read each panel's files apart.")
    return joint.copy()
