"""Published single-cell RNA data sets."""

from functools import partial
from pathlib import Path

import anndata as ad
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ntsc._errors import check_choice, listed
from ntsc._files import PathLike
from ntsc._reading.stores import open_backed
from ntsc._settings import progress
from ntsc.datasets._download import cache_folder, fetch
from ntsc.datasets._formats import existing, files_in, read_count_table, read_h5ad, unpacked
from ntsc.datasets._manifest import Manifest


def kang_lupus(*, path: PathLike | None = None) -> AnnData:
    """Blood cells of eight lupus patients, with and without interferon beta (Kang et al. 2018).

    Parameters
    ----------
    path
        A local copy of pertpy's ``kang_2018.h5ad``, or one of scGen's processed files. By default the former is
        downloaded (38 MB) and cached.

    Returns
    -------
    Counts, or log-normalised values from a scGen file. `obs` has ``condition`` (``control``, ``stimulated``),
    ``cell_type`` and, unless the file is scGen's, the donor as ``sample``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.kang_lupus()  # doctest: +SKIP
    """
    return Manifest.of("kang_lupus").load(path, read_h5ad)


def hagai_species(*, path: PathLike | None = None) -> AnnData:
    """Phagocytes of mouse, rat, rabbit and pig, with and without six hours of LPS (Hagai et al. 2018).

    Parameters
    ----------
    path
        A local copy of pertpy's ``hagai_2018.h5ad`` or scGen's ``train_species.h5ad``. By default the former is
        downloaded and cached.

    Returns
    -------
    Values that are already normalised. `obs` has ``condition`` (``control``, ``LPS6``), ``species`` and, where the
    file names it, the animal as ``sample``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.hagai_species()  # doctest: +SKIP
    """
    return Manifest.of("hagai_species").load(path, read_h5ad)


def haber_mouse(treatment: str | None = None, *, path: PathLike | None = None) -> AnnData:
    """Intestinal epithelium of mice infected with H. polygyrus or Salmonella (Haber et al. 2017).

    Parameters
    ----------
    treatment
        The infection to keep beside the controls: ``"Hpoly.Day10"``, ``"Salmonella"``, ``"Hpoly.Day3"`` or ``"all"``.
        By default, the first of these that the file has.
    path
        A local copy of pertpy's ``haber_2017_regions.h5ad``, GEO's ``GSE92332_SalmHelm_UMIcounts.txt.gz``, or one of
        scGen's processed files. By default it is downloaded (36 MB) and cached.

    Returns
    -------
    Counts, or log-normalised values from a scGen file. `obs` has ``condition``, ``cell_type`` and the mouse as
    ``sample``. Each mouse has one condition only.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.haber_mouse("Salmonella")  # doctest: +SKIP
    """
    manifest = Manifest.of("haber_mouse")
    if treatment is not None:
        check_choice("treatment", treatment, [*manifest.treatments, "all"])
    adata = manifest.load(path, _read_haber)
    if treatment == "all":
        return adata
    treatment = treatment or adata.uns["dataset"]["split"]["treated"]
    check_choice("treatment in this file", treatment, adata.obs["condition"].cat.categories.drop("control"))
    return manifest.harmonise(adata[adata.obs["condition"].isin(["control", treatment])].copy())


def _read_haber(path: Path) -> AnnData:
    if path.suffix.lower() not in (".txt", ".tsv", ".gz"):
        adata = read_h5ad(path)
        adata.X = sp.csr_matrix(adata.X, dtype="float32")
        return adata
    counts, cells, genes = read_count_table(path)
    if (cells.str.count("_") != 3).any():
        raise ValueError(f"The cells of '{path.name}' are not named batch_barcode_condition_type: {listed(cells, 3)}.")
    obs = pd.DataFrame(cells.str.split("_").tolist(), cells, ["batch", "barcode", "condition", "cell_label"])
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=ad.utils.make_index_unique(genes.astype(str))))


def srivatsan_sciplex3(*, path: PathLike | None = None) -> AnnData:
    """sci-Plex 3: three cancer cell lines under 188 compounds at four doses (Srivatsan et al. 2020).

    Parameters
    ----------
    path
        A local copy of scPerturb's ``SrivatsanTrapnell2020_sciplex3.h5ad``. By default it is downloaded (2.5 GB) and
        cached.

    Returns
    -------
    Counts, left on disk as by `ntsc.open_backed`. `obs` has ``condition`` (``control`` or the compound),
    ``cell_line``, ``dose`` in nM (0 for controls), ``time`` in hours, and the replicate as ``sample``.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.srivatsan_sciplex3()  # doctest: +SKIP
    """
    manifest = Manifest.of("srivatsan_sciplex3")
    if path is None:
        # The matrix stays in the file, so it is opened only once the download has its final name.
        fetch(manifest.mirrors(), lambda file: None, manifest.name)
        path = cache_folder() / manifest.mirrors()[0].file
    adata = manifest.load(path, open_backed)
    obs = adata.obs
    if lacking := [name for name in ("dose_value", "time") if name not in obs]:
        raise ValueError(f"This is not {manifest.name} data: it lacks the columns {listed(lacking)}.")
    obs["dose"] = obs["dose_value"].astype(float).mask(obs["condition"] == "control", 0.0)
    obs["time"] = obs["time"].astype(float)
    return adata


def szabo_tcell(*, path: PathLike | None = None) -> AnnData:
    """T cells of lung, lymph node, bone marrow and blood, resting and activated (Szabo et al. 2019).

    Parameters
    ----------
    path
        A local copy of GEO's ``GSE126030_RAW.tar``, a folder of its 16 files, or this function's result as ``.h5ad``.
        By default the files are downloaded (111 MB) and cached.

    Returns
    -------
    Counts. `obs` has ``condition`` (``control``, ``activated``), ``tissue``, the donor as ``sample``, and
    ``patient``, which pairs each tissue donor with a blood donor. The files name no cell types.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.szabo_tcell()  # doctest: +SKIP
    """
    manifest = Manifest.of("szabo_tcell")
    if path is not None:
        path = existing(path)
        return manifest.harmonise(read_h5ad(path) if path.suffix == ".h5ad" else _read_szabo(path, manifest))
    archive = partial(fetch, manifest.mirrors("archive"), partial(_read_szabo, manifest=manifest), manifest.name)
    if (cache_folder() / manifest.mirrors("archive")[0].file).exists():
        return manifest.harmonise(archive())
    try:
        parts = [
            fetch(manifest.mirrors(**library), partial(_read_szabo_library, library=library), manifest.name)
            for library in progress(manifest.libraries, "Reading samples")
        ]
    except ConnectionError:
        return manifest.harmonise(archive())
    return manifest.harmonise(_join_libraries(parts))


def _read_szabo(path: Path, manifest: Manifest) -> AnnData:
    with unpacked(path) as folder:
        files = {file.name.split("_")[0]: file for file in files_in(folder, ".txt.gz", ".txt")}
        if missing := [library["accession"] for library in manifest.libraries if library["accession"] not in files]:
            raise ValueError(f"'{path.name}' lacks the matrices of {listed(missing)}. Get them from GEO, GSE126030.")
        libraries = progress(manifest.libraries, "Reading samples")
        return _join_libraries([_read_szabo_library(files[library["accession"]], library) for library in libraries])


def _read_szabo_library(path: Path, library: dict[str, str]) -> AnnData:
    counts, cells, genes = read_count_table(path, n_labels=2)
    if list(genes.names) != ["Accession", "Gene"]:
        raise ValueError(f"'{path.name}' does not start with the columns Accession and Gene.")
    var = pd.DataFrame(
        {"symbol": genes.get_level_values(1).astype(str)}, ad.utils.make_index_unique(genes.get_level_values(0))
    )
    return AnnData(counts, obs=pd.DataFrame(library, index=library["library"] + "_" + cells), var=var)


def _join_libraries(parts: list[AnnData]) -> AnnData:
    adata = ad.concat(parts, join="outer")
    symbols = pd.concat([part.var["symbol"] for part in parts]).groupby(level=0).first()[adata.var_names]
    names = ad.utils.make_index_unique(pd.Index(symbols.to_numpy()))
    adata.var = pd.DataFrame({"gene_id": adata.var_names.str.replace(r"\.\d+$", "", regex=True)}, index=names)
    adata.obs = adata.obs.astype("category")
    return adata
