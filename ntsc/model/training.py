"""The second step: everything that is learned from the summary."""

import numpy as np
import torch

from ntsc._cells import Cells
from ntsc.core.arms import MIN_CELLS
from ntsc.core.fingerprint import Fingerprints
from ntsc.core.network import Network
from ntsc.model.fitted import Budget, Fitted, describe
from ntsc.model.inputs import Inputs
from ntsc.model.options import Options

RARELY_DETECTED = 0.005
"""A gene whose mean stays below this in every arm keeps its control values, and so costs nothing."""


def fit(inputs: Inputs, visible: np.ndarray, trained: np.ndarray, options: Options, device: torch.device) -> Fitted:
    """Train on the arms `trained`. The other `visible` arms are only listed."""
    design, summary, reference = inputs.design, inputs.summary, inputs.reference
    trained = trained & (design.arms["n_cells"] >= MIN_CELLS).to_numpy()
    arms = [summary[index] for index in np.flatnonzero(trained).tolist()]
    means, molecules = np.stack([arm.mean for arm in arms]), reference.scale.molecules
    active = np.any([arm.variance > 0 for arm in arms], axis=0) | (np.ptp(means, axis=0) > 0)
    if molecules and not options.is_paper:
        active &= means.max(0) >= RARELY_DETECTED
    if not active.any():
        raise ValueError("No modelled gene varies between the cells. Check layer= and mask_var=.")

    budget = Budget.for_genes(len(active))
    share, cap = budget.training_share(np.array([arm.size for arm in arms])), budget.caps(design, trained).max()
    samples = [arm.cells[:cap].genes(np.flatnonzero(active)) for arm in arms]
    network, loss = Network.fit(
        Cells.join([cells[:share] for cells in samples]).x,
        n_components=options.n_components,
        hidden=options.hidden,
        training=options.training,
        seed=options.seed,
        device=device,
    )
    if not loss.isfinite().all():
        raise ValueError("Training diverged. Lower the learning_rate, or bring very large values to a log scale.")
    is_treated = ~design.given(design.control)[trained]
    return Fitted(
        options=options,
        columns=design.strata.columns,
        layer=inputs.reader.matrix.layer,
        reference=reference,
        active=active,
        mean=means.mean(0),
        table=design.arms.assign(row=np.where(trained, np.cumsum(trained) - 1, -1))[visible | trained],
        arms=describe(arms, samples, active, network, options, molecules),
        network=network,
        loss=loss.cpu().numpy(),
        fingerprints=Fingerprints.of(
            Cells.join([arm.cells[:cap] for arm, treated in zip(arms, is_treated, strict=True) if treated]),
            np.mean([arm.variance for arm in arms], axis=0),
        ),
    )
