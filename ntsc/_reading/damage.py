"""Telling a damaged matrix from a whole one, before scipy crashes on it or its gaps are read as zeros."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numpy as np
import zarr

from ntsc._cells import Matrix
from ntsc._reading.origins import describe, local_folder
from ntsc._settings import warn

CHANCE_ZEROS = 8
"""zarr writes no file for a chunk of zeros. So many zeros in a row can be chance, as in a short last chunk."""


class DamageError(ValueError):
    def __init__(self, where: str, damage: str) -> None:
        super().__init__(where, damage)

    def __str__(self) -> str:
        return "{} is damaged: {}. Copy or write it again.".format(*self.args)


@contextmanager
def decoding(where: str, only_in: tuple[str, ...] = ()) -> Iterator[None]:
    """Name the file when a chunk cannot be read. Each codec has errors of its own.

    Where other work goes on too, `only_in` names the libraries whose errors are those of reading.
    """
    try:
        yield
    except MemoryError, PermissionError, DamageError:
        raise
    except Exception as error:
        files = [Path(frame.f_code.co_filename) for frame, _ in walk_tb(error.__traceback__)]
        if only_in and not any(part in only_in for file in files for part in file.parts[-4:]):
            raise
        raise DamageError(where, f"a part of it cannot be read ({error})") from error


def check_pointers(pointers: np.ndarray, n_rows: int, n_indices: int, n_values: int, where: str) -> None:
    """Check the `indptr` of a compressed matrix."""
    if len(pointers) != n_rows + 1:
        raise DamageError(where, f"it has {len(pointers):,} row pointers (indptr), where {n_rows + 1:,} are due")
    if n_indices != n_values:
        raise DamageError(where, f"it has {n_values:,} values but {n_indices:,} column indices")
    wrong = (pointers > n_values) | np.append(pointers[0] != 0, pointers[1:] < pointers[:-1])
    if wrong.any():
        raise DamageError(where, f"row pointer {wrong.argmax():,} (indptr) is out of order or beyond the values")


def check_indices(x: Matrix, n_columns: int, where: str) -> None:
    """Check the `indices` of a compressed matrix whose pointers are sound."""
    # Seen as unsigned, a negative index is too large, so one pass finds both.
    if x.nnz and x.indices.view(f"u{x.indices.itemsize}").max() >= n_columns:
        raise DamageError(where, f"a column index (indices) lies outside its {n_columns:,} columns")
    long_rows = np.flatnonzero(np.diff(x.indptr) > CHANCE_ZEROS)
    for row in long_rows[x.indices[x.indptr[long_rows + 1] - 1] == 0]:
        if not x.indices[x.indptr[row] : x.indptr[row + 1]].any():
            raise DamageError(where, "a row has all its values in column 0, as when a chunk of indices is missing")


def checked_pointers(group: Any) -> np.ndarray:
    """Check a stored sparse matrix as far as can be done without reading its values, and return its pointers."""
    where = describe(group)
    with decoding(where):
        by_columns = "csc" in group.attrs.get("encoding-type", group.attrs.get("h5sparse_format"))
        shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
        n_rows, n_columns = shape[::-1] if by_columns else shape
        arrays = {name: group[name] for name in ("indptr", "indices", "data")}
        absent = {name: _absent_chunks(array) for name, array in arrays.items()}
        pointers = arrays["indptr"][...].astype(np.int64)
    n_values = arrays["data"].shape[0]
    for name, array in arrays.items():
        for (start,), (stop,) in absent[name]:
            if name == "data":
                may_be_zeros = stop - start <= CHANCE_ZEROS
            elif name == "indices":
                # Column 0 comes once in a row.
                may_be_zeros = np.isin(np.arange(start + 1, stop), pointers).all()
            else:
                # Pointers are 0 before the first value, and no row is longer than the matrix is wide.
                is_whole = pointers[-1] == n_values and np.diff(pointers).max(initial=0) <= n_columns
                may_be_zeros = is_whole and not pointers[:start].any()
            if not may_be_zeros:
                raise DamageError(describe(array), f"the chunk with entries {start:,} to {stop:,} is missing")
    check_pointers(pointers, n_rows, arrays["indices"].shape[0], n_values, where)
    return pointers


def check_dense(array: Any) -> None:
    """A dense store may rightly lack a chunk, so only one that leaves cells with no value at all is refused."""
    absent = _absent_chunks(array)
    if not absent or array.ndim != 2:
        return
    starts, stops = np.array(absent).transpose(1, 0, 2)
    heights, widths = (stops - starts).T
    emptied = np.bincount(starts[:, 0], widths)[starts[:, 0]] == array.shape[1]
    if (lost := emptied & (heights > CHANCE_ZEROS) & (array.shape[1] > CHANCE_ZEROS)).any():
        first = lost.argmax()
        raise DamageError(
            describe(array), f"the chunks of rows {starts[first, 0]:,} to {stops[first, 0]:,} are missing"
        )
    never_detected = np.bincount(starts[:, 1], heights)[starts[:, 1]] == array.shape[0]
    if count := (~never_detected & (heights > CHANCE_ZEROS) & (widths > CHANCE_ZEROS)).sum():
        warn(
            f"{describe(array)} has no file for {count} of its chunks, which are read as {array.fill_value}."
            " zarr leaves out a chunk that holds nothing else; if these did, the store is damaged."
        )


def _absent_chunks(array: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first and last corner of each chunk of a local zarr array that has no file. One cut short is refused."""
    folder = local_folder(array) if isinstance(array, zarr.Array) else None
    if folder is None or not array.size:
        return []
    size = np.array(array.shards or array.chunks)
    blosc = not array.shards and any("blosc" in type(codec).__name__.lower() for codec in array.compressors[-1:])
    absent = []
    for position in np.ndindex(*-(-np.array(array.shape) // size)):
        file = folder / array.metadata.encode_chunk_key(position)
        if not file.exists():
            absent.append((size * position, np.minimum(size * position + size, array.shape)))
        elif not (length := file.stat().st_size) or (blosc and length < _blosc_length(file)):
            raise DamageError(describe(array), f"the chunk '{file.relative_to(folder)}' is cut short")
    return absent


def _blosc_length(file: Path) -> int:
    """What a chunk's header says its length is. Blosc itself would read on past the end of a shorter one."""
    with file.open("rb", buffering=0) as chunk:
        return max(16, int.from_bytes(chunk.read(16)[12:], "little"))
