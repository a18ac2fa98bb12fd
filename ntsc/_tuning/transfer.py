"""The tuned numbers of the transfer of changes between populations."""

from dataclasses import dataclass, field
from typing import NamedTuple


class BlendPrior(NamedTuple):
    """The mean and standard deviation of each predictor's coefficient, before any source is left out."""

    near: tuple[float, float] = (1.0, 0.2)
    """The mean change of the sources, weighted by the likeness of their controls. The others correct it."""
    even: tuple[float, float] = (0.0, 0.6)
    """Towards the mean that ignores likeness, for where controls say nothing of the response."""
    typical: tuple[float, float] = (0.0, 0.6)
    """Towards the mean that discounts odd sources."""
    kriged: tuple[float, float] = (0.4, 0.5)
    """Towards a ridge regression on all control levels, which can reach beyond the sources."""
    same_level: tuple[float, float] = (0.2, 0.4)
    """Towards the sources that express this very gene as the query does."""
    fold: tuple[float, float] = (0.55, 0.4)
    """What a fold change adds to a shift, by the modality's rules."""
    convergence: tuple[float, float] = (-0.25, 1.0)
    """The query's distance from the sources' level, in genes that respond: treated cells forget where they began."""
    spread: tuple[float, float] = (0.0, 0.4)
    """A gene's change grows with how much it varies between the query's cells."""
    gain: tuple[float, float] = (0.0, 1.5)
    """The whole response grows, or shrinks, with the control level of the genes that respond."""


class ErrorPrior(NamedTuple):
    """The weight of each cause in the variance of a gene's error, before any source is left out."""

    size: float = 0.05
    """The squared change."""
    size_by_spread: float = 0.03
    """The size of the change times the gene's standard deviation between cells."""
    near_disagreement: float = 0.4
    even_disagreement: float = 0.2
    level_gap: float = 0.1
    """The squared distance from the sources' level, times the strength of the whole response."""
    spread: float = 0.05
    """The gene's variance between cells, times the strength of the whole response."""
    noise: float = 0.7
    """The sampling noise of the sources."""


@dataclass(frozen=True)
class TransferTuning:
    neighbours: int = 32
    """Sources that one query uses at most, which keeps the cost linear."""
    gene_neighbours: int = 8
    """The nearest of them, among which each gene picks by its own level."""
    trials: int = 16
    """Sources left out, where there are that many."""
    panel_trials: int = 64
    """Or up to this many for few genes, where each source teaches the blend little and costs little."""
    trial_values: int = 2**14
    """Left-out sources times genes, up to which further sources are left out."""
    nugget: float = 0.005
    """Added to every distance, as a share of the mean one: even populations with equal controls respond apart."""
    other_label: float = 8.0
    """How much farther other populations count than a known population's own samples."""
    shrinkage: float = 2.0
    """A mean change is halved where its square is this many times its noise."""
    level_width: float = 0.05
    """Levels are alike within this share of the variance between cells."""
    ridge: float = 0.5
    """Of the regression on control levels, in units of a source's squared distance from the centre."""
    blend: BlendPrior = field(default_factory=BlendPrior)
    trial_count: float = 10.0
    """Independent observations that a left-out source is worth to the blend: few, as its genes move together."""
    errors: ErrorPrior = field(default_factory=ErrorPrior)
    widest: float = 14.0
    """The most that is added to the factor by which the largest changes' intervals widen."""
    error_prior_count: float = 3.0
    """Observations that the prior of each cause is worth."""
    coverage: float = 0.9
    """Of left-out sources' changes, which the intervals are scaled to hold."""
    largest_coverage: float = 0.83
    """Likewise of their largest observed changes, which are those that were missed most."""
    remoteness_power: float = 0.5
    """Error variance grows with this power of the squared distance, beyond that of a left-out source."""
    ignorance: float = 2.0
    """Where no source responds, the error variance of a gene that sets a query apart, over that between cells."""
    faint_response: float = 0.15
    """Sources half count as not responding if their largest squared change is this share of that between cells."""
    missing_genes: float = 1.0
    """The variance of error and noise grows by this times the share of the model's genes that the query lacks."""
    own_tails: tuple[float, ...] = (0.05, 0.3, 1.0, 3.0, 16.0)
    """Multiples of the error variance that an entry's own cells choose between, gene by gene."""
    own_prior_count: float = 20.0
    """Genes that the usual shares of those multiples are worth."""
    own_outlier: float = 25.0
    """A squared residual beyond this many times its noise is real."""
    own_variance_rows: float = 40.0
    """Cells that the predicted variance is worth: that of a few cells is lowest just where their mean is too low."""
    unknown_noise: float = 0.25
    """Where no arm has two rows, the share of a prediction's error variance that is taken for the entry's noise."""
    same_population: float = 1.5
    """A new label is a known population if within this many times the squared distance between that one's samples."""
    unmistakable: float = 0.5
    """Or if within this share of the squared distance from that population to the next."""
    treated_share: float = 0.5
    """Controls look treated once they have gone this share of the way, and farther than left-out sources."""
    fewest_groups: int = 3
    """Independent sources needed before their errors say anything about a query's."""
    good_error: float = 0.4
    """The expected error up to which most of the change is caught."""
    good_left_out_error: float = 0.55
    """Where left-out sources err by more, a low expected error is more luck than skill."""
    poor_error: float = 0.8
    """The expected error from which no change would do almost as well."""
    good_novelty: float = 1.2
    """Beyond it the query is clearly farther from every source than they are from one another."""
    poor_novelty: float = 1.3
    """Beyond it left-out sources say nothing of the query."""
    mostly_noise: float = 0.75
    """The share of sampling noise in the sources' mean change from which there is nothing to carry over."""
