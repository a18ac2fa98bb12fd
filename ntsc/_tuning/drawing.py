"""The tuned numbers of drawing cells."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StateTuning:
    """How cells are sorted into states."""

    components: int = 16
    """Cell types differ within the leading components; the later ones mostly add noise to a distance."""
    cells_per_cluster: int = 40
    """Fewer cells give a cluster's centre no more surely than chance would."""
    most_clusters: int = 20
    """Enough for the types of a tissue, with several clusters to follow a long one."""
    most_cells: int = 4096
    """More would place the clusters no better."""
    rounds: int = 20
    """Of expectation-maximisation, which has settled by then."""
    following_rounds: int = 10
    """Likewise, for following the clusters into treated cells."""
    separation: float = 3.6
    """Clusters fewer deviations apart than this are one state. The halves of a Gaussian are 2.7 apart."""
    rare_share: float = 0.002
    """A state with this share of the cells must be twice as far from the others."""
    most_growth: float = 8.0
    """A state that grows more times than this has more likely taken in the responding cells of another."""
    same_population: float = 0.3
    """Unlabelled cells are a known population if their mean is this near, in their variance. Donors lie within 0.2."""
    least_cells: int = 10
    """Fewer cells say too little of a state's spread, and too much of each cell."""


AS_POPULATIONS = StateTuning(separation=3.2, rare_share=0.02)
"""Where states stand in for labels. Large ones part sooner, and small ones later: outliers would bias their parent."""


@dataclass(frozen=True)
class DrawingTuning:
    """How a change of means becomes cells."""

    network: bool = True
    """Off, nothing that is learned from the encoded cells is used: no states, neuron maps or covariation."""
    statewise: bool = True
    """Off, a mixture responds as one population."""
    states: StateTuning = StateTuning(rounds=8, separation=4.0)
    """Within a labelled population only clear states are told apart, and every arm pays for the rounds."""
    weak_response: float = 0.4
    """Below this share of the sources' change of mean, a query takes less of their change of shape too."""
    caution: float = 2.0
    """A difference between states counts as far as it exceeds this multiple of its noise, so seldom under a sham."""
    neuron_maps: float = 1.0
    """The share of the neuron maps' decoded edit that a cell takes."""
    covariation: float = 1.0
    """The share of the sources' new covariance that is drawn for each cell."""
    gradient: float = 1.0
    """How far a cell's response follows its place within its state, as that of the source cells did."""
    contraction: float = 1.0
    """The share of the covariance that the sources lost which the query loses too."""
    chance: float = 4.0
    """Noise in a covariance has eigenvalues up to twice their root mean square. This is that factor, squared."""
    unfamiliar_cell: float = 2.5
    """A cell is unfamiliar at this multiple of the squared distance within which 95% of a source's state lies."""
    unfamiliar_group: float = 0.9
    """So is a group whose mean is this far, in the state's variance. Donors lie below 0.2, and lineages above 1."""
    most_sources: int = 32
    """The heaviest sources show how cells respond; more would only cost time."""

    noise_removal: float = 1.0
    """The share of the estimated sampling noise in the query's control means that is taken out."""
    noise_tails: float = 4.0
    """Degrees of freedom of true differences between populations. Few, so that a marker gene is left alone."""

    rarely_detected: float = 0.005
    """A gene whose mean stays below this in every arm is left out of the network."""
    induced_genes: int = 200
    """The genes that rise most are drawn for every cell. The others gain so seldom that candidates suffice."""
    dispersion: float = 2.0
    """The negative binomial's size: each molecule that a cell has of a gene adds 1/size to its gains."""
    own_level: float = 0.3
    """How far a cell that already has more of an induced gene also gains more of it."""
    steering: float = 1.0
    """How far the network's expectation of a cell steers the induced genes' molecules towards it."""
    bursts: tuple[float, float] = (0.2, 4.0)
    """The range of the noise in the log of a gain, within which it is set to give the sources' variance."""
    saturation: float = 4.0
    """The most that a cell gains, over the level of the cells that express the gene. Responses have a ceiling."""
    least_slope: float = 0.4
    """A cell's own response is amplified to survive rounding and saturation, but by no more than 1 over this."""
    keep_depth: bool = True
    """Off, a cell's total grows with its response."""
    depth_tolerance: float = 0.05
    """Mean totals may move by this share. Holding them tighter would cost more in each gene's mean than it gains."""
    overshoot: float = 0.7
    """Where a change would raise the totals, this share is blamed on the largest gains, and the rest on all genes."""
    responders: float = 4.0
    """A weaker response is put down wholly to fewer responding cells once 1 in so many source cells do not respond."""
    expresser_spread: float = 0.35
    """The coefficient of variation among the cells that express a gene. Any more variance is from those that do not."""
    source_spread: float = 0.5
    """The share of the differences between sources that is expected between a query's cells, too."""

    marker_shapes: bool = True
    """Off, a marker's distribution moves without changing its shape."""
    by_value: float = 0.5
    """The say of the sources' shift at the same value, against that at the same rank. Neither wins alone."""
    baseline_pull: float = 0.3
    """How far a marker that responds strongly forgets the shape that it started with."""
    tie_spread: float = 1e-3
    """The jitter that ranks tied values, in deviations of the marker: too small to reorder any others."""
