"""Telling a response from the artefacts of an experiment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MeasuringTuning:
    equalise_depth: bool = True
    """Compare arms at equal depth. Without it, a shallow arm reads as a fall of most genes."""
    carry_depth: bool = True
    """Carry changes from the sources' depth to the query's. The same fold change is smaller in shallower cells."""
    dispersion: float = 0.15
    """Of counts about a gene's rate. With it, thinned real cells are matched to about 1% of their difference."""
    depth_error: float = 0.02
    """The error of a mean, up to 1, for each factor of e in depth. It keeps huge arms from calling what is left."""
    unequal_depth: float = 1.2
    """Arms that differ by more are reported or, where depth is hidden, not trusted. Responses seldom do this."""
    unequal_totals: float = 1.15
    """Arms whose totals and typical gene both differ by more were normalised apart."""
    fence: float = 1.5
    """An event is wild this many times the controls' whole range outside it, which no transformed marker reaches."""
    least_fence: float = 10.0
    """And at least this far. Controls may all be near 0, and on an arcsinh or log scale a response is smaller."""
    range_quantile: float = 0.02
    """The share of controls left out at each end of that range, so that wild events cannot set it."""
    most_wild: float = 0.02
    """If more of an arm's cells lie beyond the fence, they are a response."""
    certain_detections: float = 15.0
    """A gene that is expected in this many of an arm's cells is not missed by chance."""
    nearly_absent: float = 0.2
    """Biology leaves many genes below this share of their expected detections. Only a join leaves just exact zeros."""
    least_gap: float = 0.03
    """The share of well-detected genes, and three at least, that must be absent. Fewer may have been knocked out."""


MEASURING = MeasuringTuning()
