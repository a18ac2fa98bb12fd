"""Finding the files and stored arrays that an object reads from, however it wraps them."""

import gc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import h5py
import numpy as np
import psutil
import zarr

STORED = (h5py.Dataset, h5py.Group, zarr.Array, zarr.Group)
DATA_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".zarr")
DEAD_ENDS = {"pandas", "scipy", "distributed", "logging"}
"""Libraries whose objects hold no stored array, or lead to everything in the process."""


def sources_of(data: object) -> list[Path]:
    """The files and stores behind an AnnData or MuData: its matrices, a view's parent, and lazy or Dask arrays."""
    paths = dict.fromkeys(path.absolute() for part in _reachable(data) for path in _paths(part))
    return [path for path in paths if path.exists() and (path.is_symlink() or paths.keys().isdisjoint(path.parents))]


def stored_elements(lazy: object) -> Iterator[Any]:
    """The HDF5 and zarr elements that a Dask array reads."""
    for part in _reachable(lazy):
        if isinstance(part, STORED):
            yield part
        elif isinstance(part, partial) and getattr(part.func, "__module__", "").startswith("anndata."):
            # anndata gives its tasks the file's name and the element's, since an open file cannot travel.
            match part.args:
                case (Path() as path, str() as name):
                    with h5py.File(path, "r") as file:
                        yield file[name]


def local_folder(element: Any) -> Path | None:
    """Where a zarr array or group lies, if that is a folder on this machine."""
    root = getattr(element.store, "root", None)
    return Path(root, element.path) if root else None


def describe(element: Any) -> str:
    """An element's name and its file's, for a message."""
    if isinstance(element, h5py.HLObject):
        return f"{element.name.lstrip('/')} in '{element.file.filename}'"
    return f"{element.path or 'The array'} in '{getattr(element.store, 'root', element.store)}'"


def _reachable(start: object) -> Iterator[Any]:
    """Follow references, as a Dask graph has no list of what it reads and its layout changes between releases."""
    waiting = [start]
    seen: dict[int, object] = {}
    while waiting:
        part = waiting.pop()
        if id(part) not in seen:
            seen[id(part)] = part
            yield part
            waiting += _references(part)


def _references(part: Any) -> list[Any]:
    library = str(type(part).__module__).partition(".")[0]
    if isinstance(part, (*STORED, Path, np.ndarray, type, ModuleType)) or library in DEAD_ENDS:
        return []
    if isinstance(part, FunctionType):
        return [part.__closure__, part.__defaults__]
    if hasattr(type(part), "obs_names"):
        # A file that is only mentioned in uns is not read.
        return [value for name, value in vars(part).items() if name != "_uns"]
    return gc.get_referents(part)


def _paths(part: Any) -> list[Path]:
    if isinstance(part, Path | str):
        # A folder that a task merely knows of, such as the project's, is no input.
        is_data = str(part).lower().endswith(DATA_SUFFIXES) or (isinstance(part, Path) and part.is_file())
        return [Path(part)] if is_data else []
    if isinstance(part, np.memmap) and part.filename:
        return [Path(part.filename)]
    if isinstance(part, zarr.Array | zarr.Group):
        places = (getattr(part.store, "root", None), getattr(part.store, "path", None), local_folder(part))
        return [Path(place) for place in places if place]
    if isinstance(part, h5py.HLObject) and part.id.valid and part.file.driver == "sec2":
        # The name may be relative to an earlier working folder, or the file may have been renamed.
        handle = part.file.id.get_vfd_handle()
        names = [each.path for each in psutil.Process().open_files() if each.fd == handle]
        return [Path(name) for name in names or [part.file.filename]]
    return []
