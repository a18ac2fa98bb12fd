"""Deciding what the numbers in a matrix mean, by the rule that the manual states."""

import math
from typing import Literal, get_args

import numpy as np

from ntsc._cells import Matrix, moments, reduce_rows
from ntsc._errors import check_choice
from ntsc._modalities import signs
from ntsc._modalities.markers import FEWEST_GENES, Markers
from ntsc._modalities.modality import Modality
from ntsc._modalities.molecules import Molecules
from ntsc._modalities.peaks import Peaks

type ScaleName = Literal["auto", "counts", "log1p", "continuous", "binary"]

MOSTLY_FILLED = 0.7
"""Log data that is fuller, and shows no molecules, has been imputed."""
NARROW = 0.15
"""Large values that deviate by less than this share of their mean are an offset, and no unlogged intensity."""
OR_AS_THEY_ARE = "or pass scale='continuous' to model the values as they are."
HOLDS = {
    "counts": "counts of at least 0, and no logarithms",
    "log1p": f"logarithms from 0 to {signs.LARGEST_LOG:g}",
    "continuous": "numbers of at least 0, as its other cells do",
    "binary": "0 and 1",
}


def recognise(
    probe: Matrix,
    scale: str,
    name: str,
    *,
    sequenced: bool = False,
    stated_base: float | None = None,
    normalise: bool = False,
) -> Modality:
    """The modality of `probe`, some finite cells as a CSR matrix.

    `sequenced` says that the features are known to be counted, however few they are. `normalise` says that their
    totals were shared with other features.
    """
    check_choice("scale", scale, get_args(ScaleName.__value__))
    if scale == "continuous":
        return Markers.of(probe)
    check_one_scale(probe, name)
    base = signs.log_base(probe, stated_base)
    kind = _kind_of(probe, name, sequenced=sequenced, is_log=base is not None) if scale == "auto" else scale
    if kind == "continuous":
        return Markers.of(probe)
    too_large = kind == "log1p" and probe.data.max(initial=0) > signs.LARGEST_LOG
    if probe.data.min(initial=0) < 0 or too_large or (kind == "counts" and base is not None):
        raise contradiction(name, kind, probe)
    modality: Modality = Peaks(kind)
    if kind == "counts":
        modality = Molecules.of_counts(probe)
    elif kind == "log1p":
        logs = Molecules.of_logs(probe, base or stated_base or math.e, normalise=normalise)
        imputed = not logs.whole and probe.nnz >= MOSTLY_FILLED * np.prod(probe.shape)
        modality = Markers.of(probe, kind) if imputed else logs
    if modality.contradicted_by(probe).any():
        raise contradiction(name, kind, probe[modality.contradicted_by(probe)])
    return modality


def contradiction(name: str, kind: str, cells: Matrix) -> ValueError:
    return ValueError(
        f"On the scale {kind!r}, {name} should hold only {HOLDS[kind]}, but it has values from {cells.data.min():g} to"
        f" {cells.data.max():g}. Bring all cells to one scale, or choose the right layer= or scale=."
    )


def check_one_scale(probe: Matrix, name: str) -> None:
    """Refuse raw counts beside cells that were normalised or logged."""
    fractions = signs.fractions_in(probe)
    raw = probe[(fractions == 0) & (np.diff(probe.indptr) >= signs.TELLING_VALUES)]
    others = probe[fractions > 0.9 * np.diff(probe.indptr)]
    if not raw.nnz or not others.nnz or probe.data.min() < 0:
        return
    # Corrected counts are fractional too, but their largest values are those of counts.
    largest = np.median(reduce_rows(np.maximum, others, others.data))
    compressed = largest < min(signs.LARGEST_LOG, 0.3 * np.median(reduce_rows(np.maximum, raw, raw.data)))
    if compressed or signs.log_base(others, None) or signs.shows_molecules(others, others.data):
        raise ValueError(
            f"The cells of {name} differ in scale: some hold raw counts, and others normalised or log values, as when"
            " files were joined at different steps. Bring all cells to one scale, best the raw counts of every file."
        )


def check_logged(probe: Matrix, name: str) -> None:
    """Normalised counts without the logarithm would be ruled by a few bright genes, and hide their depth."""
    mostly_fractions = signs.fractions_in(probe).sum() > 0.5 * probe.nnz
    if not mostly_fractions or probe.data.min() < 0 or _is_offset(probe):
        return
    if signs.has_fixed_totals(probe, probe.data) or signs.shows_molecules(probe, probe.data):
        raise ValueError(
            f"{name} looks normalised but not logged: its values reach {probe.data.max():g} and are not whole. Run"
            f" scanpy.pp.log1p first, or give the raw counts with layer=, {OR_AS_THEY_ARE}"
        )


def _kind_of(probe: Matrix, name: str, *, sequenced: bool, is_log: bool) -> str:
    nonnegative = probe.data.min(initial=0) >= 0
    whole = not signs.fractions_in(probe).any()
    is_panel = probe.shape[1] < FEWEST_GENES
    bright = _is_bright(probe)
    if is_log:
        return "log1p"
    check_logged(probe, name)
    if is_panel and bright and not sequenced and not (whole and nonnegative and np.abs(probe.data).mean() <= 100):
        raise ValueError(
            f"{name} looks like raw cytometry intensities or unlogged values, up to {probe.data.max():g}. Transform"
            " them, with np.arcsinh(x / 5) for mass cytometry, np.arcsinh(x / 150) for flow or scanpy.pp.log1p for"
            f" RNA, pass scale='counts' if they are counts, {OR_AS_THEY_ARE}"
        )
    if not nonnegative:
        return "continuous"
    if whole:
        return "binary" if probe.data.max(initial=0) == 1 else "counts"
    if bright:
        return "counts"
    if is_panel or _is_offset(probe):
        return "continuous"
    if signs.looks_logged(probe):
        return "log1p" if probe.data.max() <= signs.LARGEST_LOG else "continuous"
    return "counts"


def _is_bright(x: Matrix) -> bool:
    """Whether many cells have large values, with no negative tail to match. A few odd events decide nothing."""
    highest = np.quantile(reduce_rows(np.maximum, x, x.data), 0.9)
    lowest = np.quantile(reduce_rows(np.minimum, x, x.data), 0.1)
    return bool(highest > max(signs.LARGEST_LOG, -3 * lowest)) and not _is_offset(x)


def _is_offset(x: Matrix) -> bool:
    """Whether there are genes with large values, and they keep close to their means."""
    mean, variance = moments(x[:, np.unique(x.indices[x.data > signs.LARGEST_LOG])])
    return bool(len(mean) and (np.sqrt(variance) < NARROW * mean).mean() > 0.9)
