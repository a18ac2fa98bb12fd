"""`log1p` and `expm1` for whole blocks of cells. Without AVX-512, numpy's take six times as long as torch's."""

import numpy as np
import torch


def log1p(values: np.ndarray) -> np.ndarray:
    return _shared(values).log1p().numpy()


def expm1(values: np.ndarray) -> np.ndarray:
    return _shared(values).expm1().numpy()


def _shared(values: np.ndarray) -> torch.Tensor:
    """Only contiguous values take torch's vectorised route, on which a result does not depend on its neighbours."""
    return torch.from_numpy(np.require(values, requirements=["C_CONTIGUOUS", "WRITEABLE"]))
