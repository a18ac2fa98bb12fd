"""Spillover matrices: the share of each dye's signal (rows) that each detector (columns) records."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ntsc._errors import unknown
from ntsc._files import PathLike
from ntsc.datasets._formats import reading
from ntsc.datasets._tables import read_table


def given_spillover(source: PathLike | pd.DataFrame) -> pd.DataFrame:
    """Check the user's matrix. Its rows may be named, in any order, and its values may be percentages."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise TypeError("`spillover` must be a file or a DataFrame, so that its columns name the channels.")
    table = source if isinstance(source, pd.DataFrame) else read_table(source).reset_index(drop=True)
    if table.shape[1] == len(table) + 1:
        table = table.set_index(table.columns[0])
    if not pd.api.types.is_integer_dtype(table.index) and set(table.index) == set(table.columns):
        table = table.loc[table.columns]
    matrix = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    diagonal = matrix.diagonal()
    square = 0 < len(matrix) == matrix.shape[1] and np.isfinite(matrix).all()
    if not square or not (np.allclose(diagonal, 1) or np.allclose(diagonal, 100)):
        raise ValueError(
            "`spillover` must be a square table of numbers, with a row for each dye, a column for each channel, and 1 "
            "or 100 on the diagonal. A compensation matrix is its inverse."
        )
    # FlowJo writes "detector :: marker".
    return pd.DataFrame(matrix / diagonal[0], columns=[str(name).partition(" :: ")[0] for name in table.columns])


def stored_spillover(keywords: Mapping[str, str], path: Path) -> pd.DataFrame:
    text = keywords.get("spillover") or keywords.get("spill")
    if not text:
        raise ValueError(
            f"'{path.name}' holds no spillover matrix. Pass one as `spillover`, or leave out `compensate`."
        )
    with reading(path, "an FCS file with a valid spillover matrix"):
        size, *fields = (field.strip() for field in text.split(","))
        n = int(size)
        return pd.DataFrame(np.array(fields[n:], dtype=float).reshape(n, n), columns=fields[:n])


def undo_spillover(values: np.ndarray, spillover: pd.DataFrame, panel: pd.DataFrame, path: Path) -> None:
    """Compensate `values` in place. The matrix may name channels by number, marker or detector."""
    numbers = [str(number + 1) for number in range(len(panel))]
    positions = {name: i for names in (numbers, panel.index, panel["channel"]) for i, name in enumerate(names)}
    for name in spillover.columns:
        if name not in positions:
            raise ValueError(
                f"The spillover matrix does not fit '{path.name}'. {unknown('channel', name, panel['channel'])}"
            )
    columns = [positions[name] for name in spillover.columns]
    if len(set(columns)) < len(columns) or np.linalg.matrix_rank(spillover) < len(columns):
        raise ValueError(f"The spillover matrix for '{path.name}' cannot be inverted: it repeats a dye or a channel.")
    values[:, columns] = values[:, columns] @ np.linalg.inv(spillover)
