"""The labels in `obs` and `var`, read as text and checked."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._errors import unknown
from ntsc._keys import DEFAULT_MASK


def as_label(value: object) -> str:
    """A label as text. Whole numbers lose the ``.0`` that they gain in a column with missing values."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def as_labels(values: object) -> list[str]:
    """One label or several, as a list of distinct texts."""
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return list(dict.fromkeys(as_label(value) for value in many))


def check_labels(what: str, wanted: Iterable[str], valid: Iterable[str]) -> None:
    known = dict.fromkeys(valid)
    for label in wanted:
        if label not in known:
            raise ValueError(unknown(what, label, sorted(known)))


def in_memory(value: Any) -> Any:
    """A table, an array or a dict of them, loaded if it comes from a lazy AnnData."""
    if isinstance(value, dict):
        return {name: in_memory(each) for name, each in value.items()}
    # Asked of the type, since a data frame would answer for a column of that name.
    if hasattr(type(value), "to_memory"):
        return value.to_memory()
    return value.compute() if hasattr(type(value), "compute") else value


def column(frame: Any, key: str, what: str) -> pd.Series:
    if not isinstance(key, str) or key not in frame.columns:
        raise KeyError(unknown(what, key, frame.columns))
    return in_memory(frame[[key]])[key]


def text_labels(values: pd.Series) -> pd.Categorical:
    """A column as text categories in sorted order, with missing labels kept missing."""
    codes, uniques = pd.factorize(values)
    names, renumbered = np.unique([as_label(value) for value in uniques], return_inverse=True)
    return pd.Categorical.from_codes(np.append(renumbered, -1)[codes], names.astype(object))


def check_anndata(adata: object) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}. Read a file with ntsc.open_backed(path).")
    if 0 in adata.shape:
        raise ValueError(f"The AnnData is empty: it has {adata.n_obs} cells and {adata.n_vars} genes.")


def boolean_mask(frame: Any, mask: object, what: str, cure: str = "") -> np.ndarray:
    """True or False for each row of `frame`, from booleans or from the name of a column."""
    values = column(frame, mask, what) if isinstance(mask, str) else mask
    found = np.array(list(values) if isinstance(values, Iterable) else values)
    if found.dtype != bool or found.shape != (frame.shape[0],):
        raise ValueError(
            f"{what} must hold True or False for each of the {frame.shape[0]} rows, but has {found.size} values of type"
            f" {found.dtype}. {cure}".strip()
        )
    return found


def gene_mask(var: pd.DataFrame, mask_var: str | np.ndarray | None) -> np.ndarray:
    """Which genes to model: `mask_var`, or else the default column of `var`, or else all."""
    if mask_var is None and DEFAULT_MASK not in var.columns:
        return np.ones(len(var), dtype=bool)
    cure = "For a list of genes, pass adata.var_names.isin(genes)."
    mask = boolean_mask(var, DEFAULT_MASK if mask_var is None else mask_var, "mask_var", cure)
    if not mask.any():
        raise ValueError("mask_var selects no gene. Leave it out to model all genes.")
    return mask


def gene_names(var: pd.DataFrame, gene_symbols: str | None = None) -> np.ndarray:
    """Each gene's name: that in the column `gene_symbols` where it has one, and otherwise that of the index."""
    names = np.array([str(name) for name in var.index], dtype=object)
    if gene_symbols is None:
        return names
    symbols = column(var, gene_symbols, "gene_symbols").astype(object)
    return np.where(symbols.isna() | (symbols == ""), names, symbols.map(str))


def respelled(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each label that differs from exactly one `known` only in case, spaces or punctuation, that one.

    The signs of markers count, so that ``CD14+`` is never taken for ``CD14-``.
    """
    labels = set(labels)
    known = set(known)
    candidates: dict[str, list[str]] = {}
    for name in known - labels:
        candidates.setdefault(_letters(name), []).append(name)
    matches = {}
    for label in labels - known:
        alike = candidates.get(_letters(label), [])
        same_signs = [name for name in alike if _signs(name) == _signs(label)]
        compatible = same_signs or [name for name in alike if not (_signs(name) and _signs(label))]
        if len(compatible) == 1:
            matches[label] = compatible[0]
    uses = Counter(matches.values())
    return {label: name for label, name in matches.items() if uses[name] == 1}


def _letters(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())


def _signs(label: str) -> list[str]:
    return re.findall(r"\+|-(?![^\W_])", label)


def name_keys(names: Iterable[object], seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """A well-mixed 64-bit key for each name. Repeats of a name within a group get different keys, by their order."""
    keys = pd.util.hash_array(np.asarray(names, dtype=object), categorize=False)
    if groups is not None:
        keys ^= groups
    if len(pd.unique(keys)) < len(keys):
        keys = keys + pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
    return pd.util.hash_array(keys ^ pd.util.hash_array(np.array([seed], dtype=np.uint64)))


def lowest_keys(rows: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """A sorted random subset of `rows` that does not depend on their order."""
    return rows if len(rows) <= count else np.sort(rows[np.argpartition(keys[rows], count)[:count]])


def ranks_within(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place among the keys of its group, from 0."""
    order = np.lexsort((keys, groups))
    ordered = groups[order]
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks
