"""Recognising cells that a model was trained on, by hashes of their content.

Each cell is hashed on several bands of genes, and one matching band is enough. So it is recognised under another
name, label, gene order or normalisation, and with some genes missing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._cells import Cells, molecule_counts, with_values

MOST_GENES, MOST_BANDS = 512, 8
BITS_PER_BAND = 56
FEWEST_MATCHES = 3


@dataclass(frozen=True)
class Fingerprints:
    bands: np.ndarray
    """For each gene the number of its band, or -1."""
    hashes: np.ndarray
    """Sorted, so that nothing links the bands of one cell."""

    @classmethod
    def of(cls, cells: Cells, variance: np.ndarray) -> "Fingerprints":
        """Group the most variable genes into bands that two different cells will not share by chance."""
        candidates = np.argsort(-variance, kind="stable")[:MOST_GENES]
        values = _content(cells[:: max(1, len(cells) // 256)], candidates)
        repeats = [np.unique(gene, return_counts=True)[1] for gene in values.T]
        ties = [(count @ (count - 1) + 2) / (len(values) * (len(values) - 1) + 2) for count in repeats]
        bits = np.cumsum(np.append(0, -np.log2(ties)))
        number = (bits[:-1] // BITS_PER_BAND).astype(np.int64)
        bands = np.full(len(variance), -1)
        bands[candidates] = np.where(number < np.clip(bits[-1] // BITS_PER_BAND, 1, MOST_BANDS), number, -1)
        hashes = _hashes(cells, bands)
        return cls(bands, np.unique(hashes[hashes != 0]))

    def genes(self, present: np.ndarray) -> "Fingerprints":
        return Fingerprints(self.bands[present], self.hashes)

    def recognises(self, cells: Cells) -> bool:
        return bool(np.isin(_hashes(cells, self.bands), self.hashes).any(1).sum() >= min(FEWEST_MATCHES, len(cells)))


def _content(cells: Cells, genes: np.ndarray) -> np.ndarray:
    """Whole numbers that normalisation does not change: molecules, or else values to four decimals."""
    cells = cells.genes(genes)
    whole = with_values(cells.x, molecule_counts(cells)).toarray() if sp.issparse(cells.x) else cells.x * 1e4
    return np.rint(np.nan_to_num(whole).clip(-1e18, 1e18)).astype(np.int64)


def _hashes(cells: Cells, bands: np.ndarray) -> np.ndarray:
    """Cells by bands. A band in which the cell has next to nothing hashes to 0."""
    genes = np.flatnonzero(bands >= 0)
    content, hashes = _content(cells, genes), np.zeros((len(cells), MOST_BANDS), dtype=np.int64)
    for band in np.unique(bands[genes]):
        values = content[:, bands[genes] == band]
        multipliers = pd.util.hash_array(np.arange(values.shape[1]) + MOST_GENES * (band + 1)).view(np.int64)
        telling = np.count_nonzero(values, axis=1) >= min(5, values.shape[1])
        hashes[:, band] = pd.util.hash_array(values @ multipliers).view(np.int64) * telling
    return hashes
