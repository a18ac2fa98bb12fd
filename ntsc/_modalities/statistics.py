"""What is kept of each arm: statistics, never a cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

DEPTH_LEVELS = 8


@dataclass(frozen=True)
class ArmStatistics:
    """Every field has the arms as its first dimension. Those of genes are on the working scale."""

    size: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    """Between cells. NaN in an arm of one."""
    depth: np.ndarray
    """Quantiles of the log of the cells' depth, up to a constant. Zeros where there is no such thing."""
    total: np.ndarray
    """The mean of the cells' totals, without the logarithm. Zero where there is no such thing."""
    sample_noise: np.ndarray | None = None
    """The variance of each mean that comes from the samples pooled in the arm, beyond that from its cells."""
    unmeasured: np.ndarray | None = None
    """True for the genes that an arm's file lacked."""

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, arms: Any) -> ArmStatistics:
        return ArmStatistics(**{name: table[arms] for name, table in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: table for name, table in vars(self).items() if table is not None}

    def genes(self, kept: np.ndarray) -> ArmStatistics:
        by_arm = ("size", "depth", "total")
        return ArmStatistics(**{name: t if name in by_arm else t[:, kept] for name, t in self.arrays().items()})

    @property
    def log_depth(self) -> np.ndarray:
        return self.depth.mean(1)

    @staticmethod
    def join(parts: Sequence[ArmStatistics]) -> ArmStatistics:
        types = {name: table.dtype for part in parts for name, table in part.arrays().items()}

        def filled(part: ArmStatistics, name: str) -> np.ndarray:
            table = getattr(part, name)
            return np.zeros(part.mean.shape, dtype=types[name]) if table is None else table

        return ArmStatistics(**{name: np.concatenate([filled(part, name) for part in parts]) for name in types})
