"""The default way of drawing cells: each is edited as the source cells of its state were."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ntsc._cells import CACHED_ENTRIES, Cells, Matrix, stack
from ntsc._modalities.steps import Editing, Goal, SourceMoments, Step, Variation
from ntsc._network.base import Drawing, Edit, rows_by_label
from ntsc._network.control_noise import control_noise
from ntsc._network.grouping import CellGroup, Grouping, NearestState, group_cells
from ntsc._network.matching import Pairs, match, strength
from ntsc._network.moves import Moves, decoded_edit
from ntsc._network.requests import ArmMoments, EditRequest
from ntsc._quantiles import BIN_CENTRES, QuantileMap, quantiles


@dataclass(frozen=True)
class GroupEdit:
    """The edit of a query's cells of one state."""

    likeness: NearestState
    moves: Moves | None
    step: Step


@dataclass(frozen=True)
class StatewiseRecipe:
    grouping: Grouping
    groups: list[GroupEdit]


class StatewiseDrawing(Drawing):
    """Predicted cells are the real ones, edited by their modality."""

    rounds = True
    levels = BIN_CENTRES

    def plan(self, request: EditRequest, moments: ArmMoments, editing: Editing, feature_keys: np.ndarray) -> Edit:
        tuning = self.tuning
        scores = self._scores(request.sample)
        pairs = Pairs.of(request, self.parts, lambda arms: self.trained.project(moments.mean[arms]), tuning)
        grouping = Grouping.single(scores)
        if tuning.network and tuning.statewise and len(pairs.source):
            grouping = Grouping.fit(scores, tuning.states)
        likeness = NearestState.to(request.before, self.parts, tuning)
        grouping, groups = group_cells(request.sample, scores, grouping, likeness, self.network)
        shares = np.array([len(group.cells) / len(scores) for group in groups], dtype=np.float32)

        loadings = np.zeros((len(request.mean), 0), dtype=np.float32) if self.network is None else self.network.loadings
        states = [group.states for group in groups]
        weights, deviations, correction = match(request.change @ loadings, pairs, states, tuning)
        change = request.change
        if correction.any():
            change = (request.mean + change + loadings @ correction).clip(editing.floor, editing.ceiling) - request.mean
        changes = change + deviations @ loadings.T
        starts = request.mean[None] if len(groups) == 1 else np.stack([group.mean for group in groups])
        noise = tuning.noise_removal * control_noise(request, moments, tuning)
        means = _bounded(starts + changes - noise, shares, editing)

        sources = _source_moments(request, moments, tuning.most_sources)
        edits = []
        for index, group in enumerate(groups):
            moves, variation = self._moves(group, changes[index] @ loadings, pairs, weights[index])
            goal = Goal(
                sample=group.cells,
                variation=variation,
                sampled_share=min(len(scores) / request.size, 1),
                start=starts[index],
                mean=means[index],
                arm_mean=shares @ means,
                sources=sources,
                profiles=pairs.profiles(weights[index]),
                loadings=loadings,
                feature_keys=feature_keys,
            )
            edits.append(GroupEdit(group.likeness, moves, editing.solve(goal, tuning)))
        neurons = self._neurons(request, moments, scores)
        return Edit(change, np.square(change - request.change), neurons, StatewiseRecipe(grouping, edits))

    def apply(self, edits: Mapping[int, Edit], cells: Cells, edit_of_cell: np.ndarray) -> tuple[Matrix, np.ndarray]:
        unfamiliar = np.zeros(len(cells), dtype=bool)
        if not len(cells):
            return cells.x, unfamiliar
        scores = self._scores(cells)
        groups: list[tuple[np.ndarray, GroupEdit]] = []
        for label, rows in rows_by_label(edit_of_cell):
            recipe = edits[label].recipe
            groups += [(rows[own], recipe.groups[each]) for each, own in rows_by_label(recipe.grouping(scores[rows]))]

        moved = self._moved(scores, cells.key, [(rows, edit.moves) for rows, edit in groups if edit.moves is not None])
        variation = Variation(np.zeros_like(scores), np.zeros_like(scores))
        for rows, edit in groups:
            unfamiliar[rows] = edit.likeness(scores[rows]) < 0
            if edit.moves is not None:
                own = edit.moves.variation(scores[rows], moved[rows])
                variation.position[rows] = own.position
                variation.move[rows] = own.move

        order = np.concatenate([rows for rows, _ in groups])
        group_in_order = np.repeat(np.arange(len(groups)), [len(rows) for rows, _ in groups])
        size = max(CACHED_ENTRIES * len(cells) // max(cells.x.size, 1), 1)
        edited = []
        for start in range(0, len(cells), size):
            rows = order[start : start + size]
            numbers, sizes = np.unique(group_in_order[start : start + size], return_counts=True)
            steps = [groups[number][1].step for number in numbers]
            edited.append(steps[0].together(steps, sizes, cells[rows], variation[rows]))
        return stack(edited)[np.argsort(order)], unfamiliar

    def _scores(self, cells: Cells) -> np.ndarray:
        return np.zeros((len(cells), 0), dtype=np.float32) if self.network is None else self.network.project(cells.x)

    def _moves(
        self, group: CellGroup, change: np.ndarray, pairs: Pairs, weights: np.ndarray
    ) -> tuple[Moves | None, Variation]:
        if not (self.tuning.network and weights.any()):
            return None, Variation(np.zeros_like(group.scores), np.zeros_like(group.scores))
        weights = weights * strength(change, pairs, weights, self.tuning)
        return Moves.solve(group.scores, group.cells.key, self.trained, pairs, weights, self.tuning)

    def _moved(self, scores: np.ndarray, keys: np.ndarray, groups: list[tuple[np.ndarray, Moves]]) -> np.ndarray:
        """Each cell's scores under the treatment. All groups pass through the network together."""
        if not groups:
            return scores
        scattered = scores.copy()
        for rows, moves in groups:
            scattered[rows] = moves.scattering(scores[rows], keys[rows])
        codes = self.trained.encode(scattered)
        shifts = np.zeros_like(codes)
        for rows, moves in groups:
            shifts[rows] = moves.neuron_map.shift(codes[rows])
        return scattered + decoded_edit(self.trained, codes, shifts)

    def _neurons(self, request: EditRequest, moments: ArmMoments, scores: np.ndarray) -> dict[str, np.ndarray] | None:
        if self.network is None or not len(request.before):
            return None
        own = quantiles(self.network.encode(scores), self.levels)
        heaviest = request.heaviest(self.tuning.most_sources)
        weights = request.weights[heaviest]
        arms = np.concatenate([request.before[heaviest], request.after[heaviest]])
        before, after = np.split(self._neurons_of(arms, moments, own), 2)
        shares = weights / max(weights.sum(), 1e-30)
        shifts = np.tensordot(weights, after - before, 1)
        own_map = QuantileMap(own, np.sort(own + shifts, axis=0).astype(np.float32) - own)
        return self._neuron_tables(np.tensordot(shares, before, 1), np.tensordot(shares, after, 1), own_map)


def _bounded(means: np.ndarray, shares: np.ndarray, editing: Editing) -> np.ndarray:
    """Keep each group's means within the modality's range, and the arm's mean as it is, as far as that can be."""
    bounded = means.clip(editing.floor, editing.ceiling)
    if len(means) > 1 and np.isfinite(editing.floor):
        height = bounded - editing.floor
        kept = (shares @ means - editing.floor).clip(min=0) / (shares @ height).clip(min=1e-30)
        bounded = editing.floor + height * kept.clip(max=1)
    return bounded.astype(np.float32)


def _source_moments(request: EditRequest, moments: ArmMoments, most: int) -> SourceMoments | None:
    if not request.weights.sum() > 0:
        return None
    heaviest = request.heaviest(most)
    shares = (request.weights[heaviest] / request.weights[heaviest].sum()).astype(np.float32)
    mean = moments.mean[request.after[heaviest]]
    variance = shares @ moments.variance[request.after[heaviest]]
    return SourceMoments(shares @ mean, shares @ np.square(mean) + variance, variance)
