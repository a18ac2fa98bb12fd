"""The tuned numbers of the contextual tools."""

from dataclasses import dataclass

from ntsc._tuning.drawing import StateTuning


@dataclass(frozen=True)
class ContextualTuning:
    hidden: int = 32
    """Units of the encoder, enough for a few bends in each direction of a state."""
    batch: int = 512
    """Fewer cells would not pin down the archetypes that each step solves for."""
    batch_penalty: float = 0.02
    """The ridge of that solution. It only keeps unused archetypes at rest."""
    rate: float = 0.02
    """High, since the encoder is small and its running mean is what is kept."""
    averaging: float = 0.1
    """The newest step's share in that mean."""
    decay: float = 0.1
    """Weight decay, which keeps the weights from turning into steps."""
    sparsity: float = 10.0
    """A lasso on the first layer, against the summed error. It silences idle columns of the context."""
    steps_per_check: int = 20
    """Each check of the held-out error waits for the device."""
    most_checks: int = 75
    """Rarely reached."""
    patience: int = 4
    """Checks without progress before training stops."""
    least_gain: float = 1e-3
    """The share by which the held-out error must fall to count as progress."""
    penalties: tuple[float, ...] = tuple(10 ** (power / 2) for power in range(8, -9, -1))
    """Ridge penalties, tried from the strongest."""
    least_z: float = 3.0
    """The z-score at which a model replaces a simpler one. It is high because both were tuned on the same cells."""
    suggestive_z: float = 1.0
    """Above this, effects that vary are tested on the other folds too, since one fold alone is a weak test."""
    least_mean_z: float = 2.0
    """What they must then reach over all fits."""
    folds: int = 5
    """One in so many cells or samples is held out."""
    refits: int = 3
    """Further fits, from other starts and with other cells held out, which show how uncertain the encoder is."""
    most_replicates: int = 40
    """Of the jackknife, whose t quantile is then within 3% of the normal one."""
    most_leakage: float = 0.5
    """Where the context explains more of who is treated, few cells have counterparts in the other arm."""
    fewest_cells: int = 10
    """In an arm, or expressing a gene, before a mean or an edge and its error can be measured."""
    extreme_cells: int = 5
    """At each end of a gene, at most this many are drawn in to the next value before edges are measured."""
    fewest_state_genes: int = 3
    """With fewer besides the chosen ones, the state is made of clusters."""
    most_clusters: int = 8
    """More of those would give the outcomes away."""
    depth_step: float = 0.05
    """Log ratios of depth are rounded to this, so that a few more cells do not change every draw."""
    least_depth_gap: float = 0.1
    """A smaller log ratio moves a mean by about 0.01, which is not worth the time and the molecules."""
    depth_penalty: float = 10.0
    """The ridge that keeps an arm's depth steady in contexts where it has few cells."""
    state: StateTuning = StateTuning()  # noqa: RUF009


TUNING = ContextualTuning()
