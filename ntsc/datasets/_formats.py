"""Reading the files in which data sets are published."""

import shutil
import tarfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._files import PathLike


def existing(path: PathLike) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"'{path}' does not exist.")
    return path


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn the many ways in which a library fails on a bad file into one ValueError that names the file."""
    try:
        yield
    except ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:
        raise ValueError(f"'{path.name}' is cut off, damaged or not {kind} ({error}).") from error


def read_h5ad(path: Path) -> ad.AnnData:
    """The matrices, annotations and embeddings. Graphs are left behind: some published ones are of other cells."""
    with reading(path, "an .h5ad file"), warnings.catch_warnings():
        # About old layouts and repeated names, neither of which the result has.
        warnings.simplefilter("ignore")
        stored = ad.read_h5ad(path)
        if stored.X is None:
            raise ValueError("it has no X")
        layers = {name: layer for name, layer in stored.layers.items() if name is not None}
        matrix = stored.X.tocsr() if sp.issparse(stored.X) else stored.X
        adata = ad.AnnData(matrix, obs=stored.obs, var=stored.var, layers=layers, obsm=dict(stored.obsm))
    adata.obs_names_make_unique()
    adata.var_names_make_unique()
    return adata


def read_count_table(path: Path, n_labels: int = 1) -> tuple[sp.csr_matrix, pd.Index, pd.Index]:
    """Counts, cells and genes of a tab-separated table with genes in rows, each led by `n_labels` labels."""
    blocks = []
    genes = []
    with (
        reading(path, "a table of counts"),
        pd.read_csv(
            path, sep="\t", index_col=list(range(n_labels)), na_filter=False, chunksize=1000, low_memory=False
        ) as chunks,
    ):
        for chunk in chunks:
            # A tab at the end of each line makes a last, unnamed column.
            cells = chunk.columns[~chunk.columns.str.startswith("Unnamed:")]
            blocks.append(sp.csr_matrix(chunk[cells].to_numpy(dtype=np.float32)))
            genes.append(chunk.index)
        counts = sp.vstack(blocks).T.tocsr()
        if not counts.nnz or not np.isfinite(counts.data).all():
            raise ValueError("counts are missing")
    return counts, cells, genes[0].append(genes[1:])


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield a folder as it is, and a zip or tar archive as a temporary folder of its files, without subfolders."""
    if path.is_dir():
        yield path
        return
    with TemporaryDirectory(prefix="ntsc-") as folder:
        with reading(path, "a zip or tar archive"):
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as zipped:
                    for entry in zipped.infolist():
                        if not entry.is_dir():
                            _extract(zipped.open(entry), entry.filename, folder)
            else:
                with tarfile.open(path) as tar:
                    for member in tar:
                        if member.isfile():
                            _extract(tar.extractfile(member), member.name, folder)
        yield Path(folder)


def _extract(source: Any, name: str, folder: str) -> None:
    with source, Path(folder, PurePosixPath(name.replace("\\", "/")).name).open("wb") as target:
        shutil.copyfileobj(source, target)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The folder's files with these endings, in any letter case, less hidden ones such as macOS's ``._`` twins."""
    names = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    return sorted(file for file in names if file.name.lower().endswith(suffixes))
