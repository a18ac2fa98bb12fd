"""The one rule for every writer: no input is replaced, and no file is left half done."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

type PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, *, overwrite: bool, reads: Iterable[PathLike] = (), store: bool = False) -> Path:
    """Refuse, before any work is done, a destination that could not or should not be written, and follow its links.

    `reads` are the files and stores that the call reads from. `store` says that a zarr store is written, not a file.
    """
    target = _real(path)
    for source in reads:
        if overlap(target, source):
            raise ValueError(
                f"Writing '{path}' would change the input '{source}'."
                " Choose a name that neither is the input, nor holds it, nor lies in it."
            )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder '{target.parent}' does not exist. Create it, or write somewhere else.")
    if target.is_dir() and not (store and _zarr_marker(target)):
        raise IsADirectoryError(f"'{path}' is a folder. Only a zarr store is replaced, by another. Choose a new name.")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise ValueError(f"'{path}' is a device or a pipe, which is never replaced. Give the name of a file.")
    if target.exists() and not overwrite:
        raise FileExistsError(f"'{path}' exists. Choose another name, or pass overwrite=True (--overwrite).")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"The folder '{target.parent}' cannot be written to. Write somewhere else.")
    return target


def overlap(first: PathLike, second: PathLike) -> bool:
    """Whether two paths are the same or one lies in the other, under whatever names."""
    return _holds(_real(first), _real(second)) or _holds(_real(second), _real(first))


@contextmanager
def atomic(path: PathLike, *, overwrite: bool, reads: Iterable[PathLike] = (), store: bool = False) -> Iterator[Path]:
    """Yield a scratch path for a file or zarr store, which takes the place of `path` only if the block succeeds."""
    reads = list(reads)
    target = check_writable(path, overwrite=overwrite, reads=reads, store=store)
    # Named before it is made, so that no interrupt can come between making it and knowing what to remove.
    folder = target.with_name(f".ntsc-{uuid4().hex}")
    scratch = folder / f"new{Path(path).suffix}"
    earlier = folder / "earlier"
    try:
        folder.mkdir(mode=0o700)
        yield scratch
        check_writable(target, overwrite=overwrite, reads=reads, store=store)
        if target.exists():
            _keep_access(target, scratch)
            if store:
                # A folder cannot be renamed over anything, so what is there steps aside first.
                target.replace(earlier)
        scratch.replace(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.replace(target)
        try:
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            # Removing a store takes long enough to be interrupted itself.
            shutil.rmtree(folder, ignore_errors=True)


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _holds(outer: Path, inner: Path) -> bool:
    places = (inner, *inner.parents)
    if not outer.exists():
        return outer in places
    return any(place.exists() and place.samefile(outer) for place in places)


def _zarr_marker(folder: Path) -> Path | None:
    return next((folder / name for name in ("zarr.json", ".zgroup") if (folder / name).exists()), None)


def _keep_access(earlier: Path, new: Path) -> None:
    """Give `new`, and all that is in it, the owner, group, permissions and access lists of `earlier`."""
    earlier_file = _zarr_marker(earlier) or earlier
    for part in (*new.rglob("*"), new):
        model = earlier if part.is_dir() else earlier_file
        status = model.stat()
        # Only root may give a file away, and some file systems have neither owners nor modes.
        for owner in (-1, status.st_uid) if hasattr(os, "chown") else ():
            with suppress(OSError):
                os.chown(part, owner, status.st_gid)
        with suppress(OSError):
            shutil.copystat(model, part)
            os.utime(part)
            if part.is_dir() and model.is_file():
                part.chmod(status.st_mode | (status.st_mode & 0o444) >> 2)
