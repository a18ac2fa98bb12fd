"""Recognising cells that a model was trained on, by hashes of their content.

Each cell is hashed on several bands of genes, and one matching band is enough. So it is recognised under another
name, label, gene order or normalisation, and with some genes missing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ntsc._cells import Cells
from ntsc._modalities.modality import Modality

MOST_GENES = 512
MOST_BANDS = 8
BITS_PER_BAND = 56
FEWEST_MATCHES = 3
CELLS_AT_ONCE = 2048


@dataclass(frozen=True)
class Fingerprints:
    bands: np.ndarray
    """For each gene the number of its band, or -1."""
    hashes: np.ndarray
    """Sorted, so that nothing links the bands of one cell."""

    @classmethod
    def of(cls, cells: Cells, variance: np.ndarray, modality: Modality) -> Fingerprints:
        """Group the most variable genes into bands that two different cells will not share by chance."""
        candidates = np.argsort(-variance, kind="stable")[:MOST_GENES]
        values = modality.content(cells[:: max(1, len(cells) // 256)].genes(candidates))
        repeats = [np.unique(gene, return_counts=True)[1] for gene in values.T]
        ties = [(count @ (count - 1) + 2) / (len(values) * (len(values) - 1) + 2) for count in repeats]
        bits = np.cumsum(np.append(0, -np.log2(ties)))
        number = (bits[:-1] // BITS_PER_BAND).astype(np.int64)
        bands = np.full(len(variance), -1)
        bands[candidates] = np.where(number < np.clip(bits[-1] // BITS_PER_BAND, 1, MOST_BANDS), number, -1)
        hashes = _hashes(cells, bands, modality)
        return cls(bands, np.unique(hashes[hashes != 0]))

    def genes(self, present: np.ndarray) -> Fingerprints:
        return Fingerprints(self.bands[present], self.hashes)

    def recognises(self, cells: Cells, modality: Modality) -> bool:
        matches = np.isin(_hashes(cells, self.bands, modality), self.hashes).any(1)
        return bool(matches.sum() >= min(FEWEST_MATCHES, len(cells)))


def _hashes(cells: Cells, bands: np.ndarray, modality: Modality) -> np.ndarray:
    """Cells by bands. A band in which the cell has next to nothing hashes to 0."""
    genes = np.flatnonzero(bands >= 0)
    hashes = np.zeros((len(cells), MOST_BANDS), dtype=np.int64)
    for start in range(0, len(cells), CELLS_AT_ONCE):
        rows = slice(start, start + CELLS_AT_ONCE)
        content = modality.content(cells[rows].genes(genes)).astype(np.int64)
        for band in np.unique(bands[genes]):
            values = content[:, bands[genes] == band]
            multipliers = pd.util.hash_array(np.arange(values.shape[1]) + MOST_GENES * (band + 1)).view(np.int64)
            telling = np.count_nonzero(values, axis=1) >= min(5, values.shape[1])
            hashes[rows, band] = pd.util.hash_array(values @ multipliers).view(np.int64) * telling
    return hashes
