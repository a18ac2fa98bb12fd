"""Fetching a file from the first mirror that really has it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ntsc._files import atomic
from ntsc._settings import logger, settings

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Mirror:
    """One address, the name under which its file is cached, and what is known about that file."""

    url: str
    file: str
    sha256: str | None = None
    shape: Sequence[int] | None = None


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("NTSC_CACHE") or pooch.os_cache("ntsc")).expanduser()


def fetch[T](mirrors: Sequence[Mirror], read: Callable[[Path], T], loader: str) -> T:
    """Return what `read` makes of the file. A download enters the cache only once `read` has accepted it."""
    folder = cache_folder()
    for mirror in mirrors:
        if (folder / mirror.file).is_file():
            try:
                return _verified(folder / mirror.file, mirror, read)
            except ValueError as error:
                logger.info("Not using the cached %s: %s", mirror.file, error)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot create the cache '{folder}'. Set NTSC_CACHE to a folder you can write to.") from error
    failures = []
    for mirror in mirrors:
        try:
            with atomic(folder / mirror.file, overwrite=True) as scratch:
                _download(mirror.url, scratch)
                return _verified(scratch, mirror, read)
        except (OSError, ValueError) as error:
            failures.append(f"  {mirror.url}: {error}")
    raise ConnectionError(
        "\n".join([f"Could not download {mirrors[0].file} into '{folder}':", *failures])
        + f"\nTry again later, or download it in a browser and call ntsc.datasets.{loader}(path=...)."
    )


def _download(url: str, destination: Path) -> None:
    import pooch

    hooks = {"response": _require_a_file}
    downloader = pooch.HTTPDownloader(settings.progress, chunk_size=2**16, timeout=TIMEOUT_SECONDS, hooks=hooks)
    downloader(url, destination, None)
    if not destination.stat().st_size:
        raise ValueError("the reply was empty")


def _require_a_file(response: Any, **_: Any) -> None:
    # figshare answers scripts with 202 and no content, which pooch would take for success.
    if response.status_code != 200 and not response.is_redirect:
        response.close()
        raise ValueError(f"the server answered with status {response.status_code}")


def _verified[T](path: Path, mirror: Mirror, read: Callable[[Path], T]) -> T:
    import pooch

    if mirror.sha256 and pooch.file_hash(str(path)) != mirror.sha256:
        raise ValueError("the file does not have the expected SHA-256 hash")
    content = read(path)
    if mirror.shape and (shape := getattr(content, "shape", None)) != tuple(mirror.shape):
        raise ValueError(f"the data has the shape {shape}, not {tuple(mirror.shape)}")
    return content
