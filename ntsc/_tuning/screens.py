"""The tuned numbers of estimating from other treatments."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScreenTuning:
    """Chosen on the screens of ``benchmarks/screens.py``. One set serves all data."""

    without: tuple[str, ...] = ()
    """Sources of covariance to leave out, by name, to see what each is worth."""
    prior_count: float = 2.0
    """Observations that the prior on each variance counts as. It decides only on very small screens."""
    steps: int = 12
    """Updates of the variances. More no longer change the error."""
    independent_features: int = 30
    """Genes move together, so any number of them counts as this many at most."""
    scale_count: float = 6.0
    """Entries that a population needs before its own residuals count as much as everyone's."""
    loadings: tuple[float, ...] = (1.0, 0.5, 0.6, 0.7, 0.85, 1.2, 1.4, 1.7, 2.0)
    """How much of each part may show in a pair. The first is independent action."""
    mix_ridge: float = 1.0
    """Pulls the mix of other populations towards their plain mean. Infinity switches it off."""
    growth: float = 0.3
    """The relative error that each e-fold of dose or time beyond the range seen adds."""
    noise_share: float = 0.5
    """Without repeats, noise cannot be told from what is special to an entry, so each gets half."""
    variance_count: float = 10.0
    """Rows that an arm needs before its own variance counts as much as the pooled one."""

    # Limits on work, which keep it linear in each axis.
    most_groups: int = 48
    """Groups of features, each with its own covariance. A panel's markers each get one."""
    group_budget: int = 100_000
    """Values in one covariance over all groups."""
    value_budget: int = 10_000_000
    """Values that covariances are learned from."""
    most_references: int = 96
    """Other populations to compare a population with."""
    fitted_units: int = 16
    fitted_treatments: int = 100
    """The variances are fitted on this many populations, and this many treatments of each."""
    block: int = 1200
    """Treatments that are solved together."""
