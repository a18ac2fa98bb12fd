"""The tuned numbers of estimating from other treatments."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScreenTuning:
    """Chosen on the screens of ``benchmarks/screens.py``. One set serves all data."""

    priors: tuple[tuple[str, float], ...] = (
        ("offset", 0.01),  # The same under all treatments, and only once in a combination.
        ("any", 0.1),  # The same under all treatments, and once for each part.
        ("name", 0.5),  # A name's own response, which rises gently with the dose.
        ("steep", 0.2),  # The same, rising steeply.
        ("features", 0.2),  # Linear in the treatments' features.
        ("near", 0.1),  # Shared by treatments with nearly the same features.
        ("partner", 0.03),  # What a name adds to every combination.
        ("interaction", 0.05),  # What is special to one combination.
        ("own", 0.03),  # What is special to one dose and time.
        ("others", 0.1),  # As treatments go together in the other populations.
        ("mean", 0.1),  # As they go together in the mean over those.
        ("noise", 0.1),  # Of rows that are not cells.
    )
    """Each source's share of the variance, where the data cannot tell."""
    without: tuple[str, ...] = ()
    """Sources to leave out, to see what each is worth: those above, ``drift`` and ``wave`` in time, or ``controls``."""
    prior_count: float = 2.0
    """Observations that the priors count as. They decide only on very small screens."""
    group_count: float = 10.0
    """Observations that a group of features needs before its own variances count as much as all groups'."""
    unit_count: float = 30.0
    """Likewise for a population."""
    scale_count: float = 12.0
    """Entries that a population needs before its own residuals set half the width of a feature's intervals."""
    calibration_count: float = 50.0
    """Left-out values that it takes before they count as much as the model in setting the intervals' width."""
    independent_features: int = 30
    """Genes move together, so any number of them counts as this many at most."""
    steps: int = 12
    """Updates of the variances. More no longer change the error."""
    loadings: tuple[float, ...] = (1.0, 0.5, 0.6, 0.7, 0.85, 1.2, 1.4, 1.7, 2.0)
    """How much of each part may show in a pair. The first is independent action."""
    departure_cost: float = 10.0
    """The deviance that another loading must save, so that a few noisy pairs do not overrule independence."""
    mix_ridge: float = 0.7
    """Pulls the mix of other populations towards their plain mean."""
    few_treatments: float = 4.0
    """Treatments of its own beyond which a population gains nothing from being treated as a new one."""
    growth: float = 0.4
    """The relative error that one e-fold of dose or time beyond the range seen adds."""
    rough_share: float = 0.5
    """The share of a lone population's noise that all populations share, as that of a well or a batch."""
    unrepeated_noise: float = 0.7
    """Without repeats, the share of what sets an entry apart that is taken for noise."""
    prominence: float = 0.25
    """The share of the error's variance that follows the square of each feature's change."""
    treatment_share: float = 0.5
    """The share of its error that a treatment which nobody received has in common in all populations."""

    # Limits, which keep the work linear in each axis.
    most_groups: int = 48
    """Groups of features, each with its own covariance. A panel's markers each get one."""
    group_budget: int = 100_000
    """Values in one covariance over all groups."""
    value_budget: int = 8_000_000
    """Values that covariances are learned from."""
    most_references: int = 96
    """Other populations to compare a population with."""
    fitted_units: int = 16
    """Populations on which the variances are fitted."""
    fitted_treatments: int = 100
    """Treatments of each of them."""
    error_rank: int = 16
    """Directions in which the errors of a population's entries are stored to go together."""
    block: int = 1200
    """Treatments that are solved together."""
