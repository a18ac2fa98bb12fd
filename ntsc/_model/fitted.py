"""What a trained model consists of: statistics of groups of cells and a network, but no cell."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from ntsc._design.strata import Columns
from ntsc._effects.measure import pairs_of
from ntsc._modalities.statistics import ArmStatistics
from ntsc._model.fingerprints import Fingerprints
from ntsc._network.drawing import Drawing
from ntsc._network.options import Options
from ntsc._network.requests import ArmMoments
from ntsc._reading.features import FeatureSet
from ntsc._tuning.method import Tuning


@dataclass(frozen=True)
class Setup:
    """How a model is trained and applied."""

    options: Options
    tuning: Tuning
    device: torch.device


@dataclass(frozen=True)
class FittedPart:
    """What is known of one feature set."""

    features: FeatureSet
    statistics: ArmStatistics
    drawing: Drawing
    fingerprints: Fingerprints | None = None

    def genes(self, present: np.ndarray) -> FittedPart:
        """For data that has only the modelled genes `present`."""
        if present.all():
            return self
        kept = np.flatnonzero(present)
        return FittedPart(
            replace(self.features, modelled=self.features.modelled[kept]),
            self.statistics.genes(kept),
            self.drawing.features(kept),
            self.fingerprints and self.fingerprints.genes(kept),
        )


@dataclass(frozen=True)
class Fitted:
    setup: Setup
    columns: Columns
    table: pd.DataFrame
    """The arms that training could see, with their ``row`` in the statistics, or -1 if they were of no use."""
    parts: list[FittedPart]
    genes: np.ndarray
    """The names of all genes of the training data, in its order."""
    symbols: np.ndarray | None = None
    """Their other names."""
    layer: str | None = None
    use_raw: bool = False
    rows: str = "cells"
    log_base: float = math.e
    """Of values that are taken as they are, should they have to serve as log fold changes."""
    missing_share: float = 0.0
    """Of the modelled genes, in a model that was narrowed to those of some data."""

    @cached_property
    def arms(self) -> pd.DataFrame:
        """The arms that have statistics, indexed by their row."""
        return self.table[self.table["row"] >= 0].set_index("row")

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return pairs_of(self.arms, self.rows)

    @property
    def treatments(self) -> list[str]:
        return sorted(set(self.pairs["condition"]))


def arm_moments(statistics: ArmStatistics, arms: pd.DataFrame) -> ArmMoments:
    variance = np.nan_to_num(statistics.variance) if statistics.size.min() < 2 else statistics.variance
    return ArmMoments(statistics.size, statistics.mean, variance, arms["is_control"].to_numpy())
