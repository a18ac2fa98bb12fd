"""Reading flow and mass cytometry files."""

import glob
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._errors import check_choice, listed
from ntsc._files import PathLike
from ntsc._keys import DEFAULT_MASK
from ntsc._settings import progress
from ntsc.datasets._channels import LINEAR_KINDS, channel_kinds, marker_names, unique_names
from ntsc.datasets._formats import files_in, reading
from ntsc.datasets._sample_sheet import annotations


def read_fcs(
    paths: PathLike | Iterable[PathLike],
    *,
    sample_sheet: PathLike | pd.DataFrame | None = None,
    file_column: str | None = None,
    cofactor: float | None = None,
    compensate: bool = False,
    markers: Iterable[str] | None = None,
    channels: Literal["same", "shared"] = "same",
) -> AnnData:
    """Read FCS files into one AnnData. Needs ``ntsc[fcs]``.

    Parameters
    ----------
    paths
        Files, folders of ``.fcs`` files, or patterns such as ``"plate1/*.fcs"``.
    sample_sheet
        A CSV, TSV or ``.xlsx`` file, or a DataFrame, with a row for each file. Its other columns go to `obs`, with
        their names in lower case and underscores for spaces.
    file_column
        The sheet's column of file names, unless it is called ``file``, ``file name``, ``fcs``, ``path`` or similar.
    cofactor
        Apply ``arcsinh(x / cofactor)`` to all but time, event and scatter channels. 5 is usual for mass cytometry,
        and 150 for flow. By default intensities stay linear.
    compensate
        First undo spillover, with the matrix that each file holds.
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
        ``barcode``, ``viability``, ``bead`` or ``empty``.
    ``var["use_for_model"]``
        True for `markers`. The tools take it as their default `mask_var`.
    ``uns["fcs"]``
        ``scale`` (``linear`` or ``arcsinh``), ``compensated`` and any ``cofactor``.
    """
    check_choice("value of `channels`", channels, ["same", "shared"])
    if cofactor is not None and (isinstance(cofactor, bool) or not 0 < cofactor < np.inf):
        raise ValueError(f"`cofactor` must be a positive number, such as 5 for mass cytometry, not {cofactor!r}.")
    files = _find_files(paths)
    root = os.path.commonpath([file.parent for file in files])
    names = [file.relative_to(root).as_posix() for file in files]
    labels = (
        pd.DataFrame(index=range(len(files))) if sample_sheet is None else annotations(sample_sheet, files, file_column)
    )
    labels.insert(0, "file", pd.Categorical(names))

    events, panels = zip(*(_read_one(f, compensate=compensate) for f in progress(files, "Reading files")), strict=True)
    var = _joint_panel(panels, names, require_same=channels == "same")
    var[DEFAULT_MASK] = var["kind"] == "marker"
    if markers is not None:
        markers = [markers] if isinstance(markers, str) else list(markers)
        for marker in markers:
            check_choice("marker", marker, var.index)
        var[DEFAULT_MASK] = var.index.isin(markers)

    sizes = [len(values) for values in events]
    matrix = np.empty((sum(sizes), len(var)), dtype=np.float32)
    for part, values, panel in zip(np.split(matrix, np.cumsum(sizes)[:-1]), events, panels, strict=True):
        part[:] = values[:, panel.index.get_indexer(var.index)]
        if cofactor is not None:
            np.arcsinh(part / cofactor, out=part, where=~var["kind"].isin(LINEAR_KINDS).to_numpy())
    obs = labels.iloc[np.repeat(np.arange(len(files)), sizes)]
    obs = obs.set_axis([f"{name}:{event}" for name, size in zip(names, sizes, strict=True) for event in range(size)])
    scale = {"scale": "linear"} if cofactor is None else {"scale": "arcsinh", "cofactor": float(cofactor)}
    return AnnData(matrix, obs=obs, var=var, uns={"fcs": {**scale, "compensated": bool(compensate)}})


def _find_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    files: list[Path] = []
    for entry in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(entry).expanduser().absolute()
        if path.exists():
            found = files_in(path, ".fcs") if path.is_dir() else [path]
        else:
            found = sorted(Path(match) for match in glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not found:
            raise FileNotFoundError(f"Found no FCS file at '{entry}'.")
        files += found
    if not files:
        raise ValueError("`paths` is empty. Give at least one FCS file, folder or pattern.")
    return list(dict.fromkeys(Path(os.path.normpath(file)) for file in files))


def _read_one(path: Path, *, compensate: bool) -> tuple[np.ndarray, pd.DataFrame]:
    try:
        import flowio
    except ImportError as error:
        raise ImportError("Reading FCS files needs flowio: pip install 'ntsc[fcs]'") from error
    with reading(path, "an FCS file with one data set"), path.open("rb") as handle, warnings.catch_warnings():
        # Many writers end the data one byte late. Counting the events shows whether that did harm.
        warnings.filterwarnings("ignore", ".*incorrect data offset")
        data = flowio.FlowData(handle, ignore_offset_error=True)
        values = data.as_array()
        if len(values) != data.event_count:
            raise ValueError(f"it declares {data.event_count} events and holds {len(values)}")
    if compensate:
        _undo_spillover(values, data, path)
    names = marker_names(data.pnn_labels, data.pns_labels)
    panel = pd.DataFrame(
        {"channel": data.pnn_labels, "kind": channel_kinds(names, data.pnn_labels)},
        index=unique_names(names, data.pnn_labels),
    )
    if not panel.index.is_unique:
        raise ValueError(f"'{path.name}' repeats the channels {listed(panel.index[panel.index.duplicated()])}.")
    return values.astype(np.float32), panel


def _undo_spillover(values: np.ndarray, data: Any, path: Path) -> None:
    text = data.text.get("spillover") or data.text.get("spill")
    if not text:
        raise ValueError(f"'{path.name}' holds no spillover matrix. Leave out compensate=True.")
    with reading(path, "an FCS file with a valid spillover matrix"):
        size, *fields = (field.strip() for field in text.split(","))
        n = int(size)
        columns = [data.pnn_labels.index(channel) for channel in fields[:n]]
        values[:, columns] = values[:, columns] @ np.linalg.inv(np.array(fields[n:], dtype=float).reshape(n, n))


def _joint_panel(panels: tuple[pd.DataFrame, ...], names: list[str], *, require_same: bool) -> pd.DataFrame:
    joint = panels[0]
    for panel, name in zip(panels[1:], names[1:], strict=True):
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
