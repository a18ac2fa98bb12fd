"""What a trained model consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from ntsc._cells import Cells
from ntsc.core.arms import Arms
from ntsc.core.fingerprint import Fingerprints
from ntsc.core.network import Network
from ntsc.core.transport import bin_means, quantiles
from ntsc.data.design import Design, usable_pairs
from ntsc.data.labels import Columns
from ntsc.data.reference import Reference
from ntsc.data.summary import ArmSummary
from ntsc.model.options import Options


@dataclass(frozen=True)
class Budget:
    """How many cells are looked at one by one. Cells with few genes are cheap, and need finer quantiles."""

    training: int
    least_per_arm: int
    query: int

    @classmethod
    def for_genes(cls, count: int) -> "Budget":
        return cls(32768, 512, 4096) if count <= 200 else cls(4096, 64, 512)

    def training_share(self, sizes: np.ndarray) -> int:
        """The largest cap on an arm that keeps all arms together within the budget."""
        ordered = np.sort(sizes)
        shares = (self.training - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)
        return max(int(shares.max()), 1)

    def caps(self, design: Design, trained: np.ndarray) -> np.ndarray:
        share = self.training_share(design.arms["n_cells"].to_numpy()[trained])
        return trained * max(share, self.least_per_arm)


@dataclass(frozen=True)
class Fitted:
    """A trained model. It holds statistics of groups of cells, and no cell."""

    options: Options
    columns: Columns
    layer: str | None
    reference: Reference
    active: np.ndarray
    """Which of the modelled genes can change."""
    mean: np.ndarray
    """Of each modelled gene."""
    table: pd.DataFrame
    """The arms that training could see, with their ``row`` in `arms`, or -1 if they were of no use."""
    arms: Arms
    network: Network
    loss: np.ndarray
    fingerprints: Fingerprints

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The sources' arms, with ``before`` and ``after`` as rows of `arms`."""
        return usable_pairs(self.table[self.table["row"] >= 0].set_index("row"), self.columns.control)

    @property
    def treatments(self) -> list[str]:
        return sorted(set(self.pairs["condition"]))

    @property
    def detected_in_sources(self) -> np.ndarray:
        detected = ~self.active & (self.mean != 0)
        detected[self.active] = (self.arms.mean[self.pairs["before"].tolist()] != 0).any(0).cpu().numpy()
        return detected

    def on_genes(self, present: np.ndarray) -> "Fitted":
        """The model for data that has only the modelled genes `present`."""
        if present.all():
            return self
        kept = torch.as_tensor(np.flatnonzero(present[self.active]), device=self.network.device)
        return replace(
            self,
            active=self.active[present],
            mean=self.mean[present],
            arms=self.arms.genes(kept),
            network=self.network.genes(kept),
            fingerprints=self.fingerprints.genes(present),
        )

    def describe(self, summaries: Sequence[ArmSummary], samples: Sequence[Cells]) -> Arms:
        return describe(summaries, samples, self.active, self.network, self.options, self.reference.scale.molecules)


def describe(
    summaries: Sequence[ArmSummary],
    samples: Sequence[Cells],
    active: np.ndarray,
    network: Network,
    options: Options,
    molecules: bool,
) -> Arms:
    def gathered(name: str) -> torch.Tensor:
        return torch.as_tensor(np.stack([getattr(arm, name)[active] for arm in summaries]), device=network.device)

    def gene_quantiles(cells: Cells) -> torch.Tensor:
        return bin_means(torch.as_tensor(cells.x, device=network.device))

    mean = gathered("mean")
    return Arms(
        size=mean.new_tensor([arm.size for arm in summaries]),
        mean=mean,
        variance=gathered("variance"),
        sample_noise=gathered("sample_noise"),
        neurons=torch.stack([quantiles(network.encode(cells.x), options.levels) for cells in samples]),
        profile=mean[:, None].clone() if molecules else torch.stack([gene_quantiles(cells) for cells in samples]),
    )
