"""The tuned numbers of the transfer of changes between populations."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TransferTuning:
    neighbours: int = 32
    """Sources that one query uses at most, which keeps the cost linear."""
    trials: int = 16
    """Sources left out at most."""
    fewest_groups: int = 3
    """Independent sources needed before their errors say anything about a query's."""
    good_error: float = 0.4
    poor_error: float = 0.8
    good_novelty: float = 1.0
    poor_novelty: float = 1.3
    mostly_noise: float = 0.75
