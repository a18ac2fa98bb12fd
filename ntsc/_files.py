"""Writing files so that none is ever left half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def check_writable(path: PathLike, *, overwrite: bool) -> Path:
    """Refuse, before any work is done, a destination that could not or should not be written."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder '{path.parent}' does not exist. Create it, or write somewhere else.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"'{path}' exists. Choose another name, or pass overwrite=True (--overwrite).")
    if path.is_dir() and not any((path / marker).exists() for marker in ("zarr.json", ".zgroup")):
        raise IsADirectoryError(f"'{path}' is a folder, and only a zarr store is ever replaced. Choose another name.")
    return path


@contextmanager
def atomic(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path for a file or zarr store, which takes the place of `path` only if the block succeeds."""
    path = check_writable(path, overwrite=overwrite)
    with TemporaryDirectory(prefix=".ntsc-", dir=path.parent) as folder:
        scratch, earlier = Path(folder, path.name), Path(folder, f"earlier-{path.name}")
        yield scratch
        check_writable(path, overwrite=overwrite)
        try:
            # A folder cannot be renamed over anything, so what is there steps aside first.
            if path.exists() and (path.is_dir() or scratch.is_dir()):
                path.replace(earlier)
            scratch.replace(path)
        finally:
            if earlier.exists() and not path.exists():
                earlier.replace(path)
