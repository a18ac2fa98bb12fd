"""Fitting and loading a way to draw cells. The method is chosen here, once."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ntsc._modalities.steps import Editing
from ntsc._network.base import Drawing, Edit
from ntsc._network.network import Network
from ntsc._network.options import Options
from ntsc._network.paper import PaperDrawing
from ntsc._network.parts import Parts, find_states
from ntsc._network.requests import ArmMoments, TrainingCells
from ntsc._network.statewise import StatewiseDrawing
from ntsc._tuning.drawing import DrawingTuning

__all__ = [
    "Drawing",
    "Edit",
    "drawing_from_format1",
    "fit_drawing",
    "load_drawing",
    "plain_drawing",
    "query_cap",
    "subsample_caps",
]

METHODS: dict[str, type[Drawing]] = {"contextual": StatewiseDrawing, "paper": PaperDrawing}
PANEL = 200
"""Cells with no more features than this are cheap, and need finer quantiles."""
MOST_DESCRIBED = 256
"""The largest arms get enough cells to show their states. In a larger screen they speak for the others."""


def query_cap(n_features: int) -> int:
    """How many cells of a query's arm its edit is solved on."""
    return 4096 if n_features <= PANEL else 512


def subsample_caps(n_features: int, sizes: np.ndarray) -> np.ndarray:
    """How many cells of each arm `fit_drawing` looks at."""
    sizes = np.asarray(sizes)
    caps = np.full(len(sizes), _training_share(n_features, sizes))
    largest = np.argsort(-sizes, kind="stable")[:MOST_DESCRIBED]
    caps[largest] = caps[largest].clip(min=512 if n_features <= PANEL else 64)
    return caps


def _training_share(n_features: int, sizes: np.ndarray) -> int:
    """The largest cap on an arm that keeps all arms together within the budget for training."""
    budget = 32768 if n_features <= PANEL else 4096
    ordered = np.sort(sizes)
    shares = (budget - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)
    return int(shares.max(initial=1))


def fit_drawing(
    training: TrainingCells,
    moments: ArmMoments,
    editing: Editing,
    options: Options,
    tuning: DrawingTuning,
    device: torch.device,
) -> Drawing:
    """Train the network on the trainable arms, and describe every arm that has enough cells."""
    method = METHODS[options.method]
    edits_cells = method is StatewiseDrawing
    x = training.cells.x
    sizes = np.diff(training.starts)
    rank = np.arange(x.shape[0]) - np.repeat(training.starts[:-1], sizes)
    trained = np.repeat(training.trainable, sizes) & (rank < _training_share(x.shape[1], sizes[training.trainable]))

    rows = training.trainable[:, None]
    highest = moments.mean.max(0, where=rows, initial=-np.inf)
    active = (moments.variance > 0).any(0, where=rows) | (moments.mean.min(0, where=rows, initial=np.inf) < highest)
    if not active.any():
        raise ValueError("No modelled gene varies between the cells. Check layer= and mask_var=.")
    common = active & editing.active(highest, tuning)
    active = common if edits_cells and common.any() else active
    network = Network.fit(x if trained.all() else x[trained], active, options, device, anneal=edits_cells)

    scores = network.project(x)
    codes = network.encode(scores)
    state = np.zeros(len(scores), dtype=np.int64)
    if not edits_cells:
        scores = scores[:, :0]
    elif tuning.network and tuning.statewise:
        state = find_states(training, scores, options.seed, tuning.states)
    parts = Parts.describe(training, scores, codes, state, editing, method.levels, tuning.states.least_cells)
    return method(network, parts, tuning)


def plain_drawing(options: Options, tuning: DrawingTuning, device: torch.device) -> Drawing:
    """For a model that saw no cells, and so has no network."""
    return StatewiseDrawing(None, Parts.empty(0, 0, (0, 0), (0, 0)), tuning)


def load_drawing(
    arrays: Mapping[str, np.ndarray], options: Options, tuning: DrawingTuning, device: torch.device
) -> Drawing:
    """Undo `Drawing.arrays`."""
    if "network.parameters" not in arrays:
        return plain_drawing(options, tuning, device)
    network = Network.from_arrays(_under("network", arrays), device)
    return METHODS[options.method](network, Parts(**_under("parts", arrays)), tuning)


def drawing_from_format1(
    arrays: Mapping[str, np.ndarray],
    widths: Sequence[int],
    options: Options,
    tuning: DrawingTuning,
    device: torch.device,
) -> Drawing:
    """From all tensors of a file of format 1. Its arms are the rows of ``arms.*``, and each has one state."""
    active = arrays["active"]

    def on_all_features(table: np.ndarray) -> np.ndarray:
        whole = np.tile(arrays["mean"], (*table.shape[:-1], 1))
        whole[..., active] = table
        return whole

    tables = _under("network", arrays) | {"active": active, "widths": np.array(widths), "loss": arrays["loss"]}
    network = Network.from_arrays(tables | {"centre": on_all_features(tables["centre"])}, device)
    neurons = arrays["arms.neurons"]
    # Of molecules the file has only the mean, as a profile of one level.
    profile = on_all_features(arrays["arms.profile"])[:, : None if arrays["arms.profile"].shape[1] > 1 else 0]
    centres = network.project(on_all_features(arrays["arms.mean"]))[:, : 0 if options.method == "paper" else None]
    parts = Parts.empty(len(neurons), centres.shape[1], neurons.shape[1:], profile.shape[1:])
    parts.arm[:] = np.arange(len(neurons))
    parts.size[:] = arrays["arms.size"]
    parts.centre[:] = centres
    parts.reach[:] = arrays["arms.variance"].sum(1)
    parts.neurons[:] = neurons
    parts.profile[:] = profile
    return METHODS[options.method](network, parts, tuning)


def _under(owner: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{owner}."): table for name, table in arrays.items() if name.startswith(f"{owner}.")}
