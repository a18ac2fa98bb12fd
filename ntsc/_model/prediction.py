"""The one route from an AnnData to predicted cells and their tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from anndata import AnnData

from ntsc._cells import Matrix, to_csr, to_dense
from ntsc._design.labels import gene_names
from ntsc._design.splits import ArmSplit
from ntsc._keys import PredictionKeys
from ntsc._model.blocks import PartEdits, check_fits_in_memory, predict_blocks
from ntsc._model.fitted import Fitted, Setup
from ntsc._model.forecasting import Forecast, check_shared_genes, forecast
from ntsc._model.matching import line_up
from ntsc._model.question import Question, Request, ask, ask_model
from ntsc._model.response_tables import Table, table_of
from ntsc._model.scoring import Target, score_cells, scored_caps, targets_of
from ntsc._model.tables import tabulate
from ntsc._model.training import fit, training_caps
from ntsc._network.drawing import query_cap
from ntsc._reading.inputs import Inputs, read_inputs
from ntsc._reading.reader import MatrixSource
from ntsc._results.cells import annotate, predicted_cells
from ntsc._results.prediction import Prediction
from ntsc._settings import progress
from ntsc._threads import side_by_side


class PredictionRun:
    """One call. Reading and checking come first; then `blocks` gives the cells, and after them `result` the tables."""

    def __init__(self, adata: AnnData, request: Request, setup: Setup, model: Fitted | None) -> None:
        self.setup = setup
        self.model = model
        self.gene_symbols = request.matrix.gene_symbols
        self.missing_genes = np.array([], dtype=object)
        if model is None:
            source = MatrixSource.of(adata, request.matrix)
            gene_names(source.matrix.var, self.gene_symbols)
            self.question = ask(adata, request, source, setup.options.seed)
        else:
            source, self.model, self.missing_genes = line_up(adata, model, request.matrix)
            self.question = ask_model(adata, request, source, model)
        question = self.question
        self.targets = targets_of(question.design, question.query, question.edited, question.held_out)
        self.inputs = read_question(question, source, scored_caps(question.design, self.targets), train=model is None)
        self.rows = question.design.rows(question.edited)
        self._check()

    def _check(self) -> None:
        inputs = self.inputs
        design = inputs.design
        if self.model is None:
            for split in self.question.splits:
                controls = np.flatnonzero(split.learned(design) & design.is_control & ~split.edited)
                if len(controls):
                    check_shared_genes(inputs, split.edited, np.asarray(inputs.summaries[0].of(controls).mean.any(0)))
            return
        part = self.model.parts[0]
        check_shared_genes(inputs, self.question.edited, np.asarray(part.statistics.mean.any(0)))
        for target in self.targets:
            cells = inputs.summaries[0].sample(target.held_out, len(self.question.keys))[0]
            modality = inputs.reader.feature_sets[0].modality
            if len(cells) > 1 and part.fingerprints and part.fingerprints.recognises(cells, modality):
                raise ValueError(
                    f"The model was trained on the treated cells of {target.population!r}, so a score against them"
                    " would flatter it. Fit the model without them, remove them from adata, or use model.predict."
                )

    def check_memory(self, *, in_place: bool) -> None:
        stays_sparse = not self.inputs.reader.dense and self.setup.options.method == "contextual"
        check_fits_in_memory(self.inputs, self.question.edited, in_place=in_place, stays_sparse=stays_sparse)

    def blocks(self) -> Iterator[Matrix]:
        """The predicted cells, in the order of `rows`."""
        self._plan()
        inputs = self.inputs
        target_of_arm = np.full(len(inputs.design.arms), -1)
        for number, target in enumerate(self.targets):
            target_of_arm[target.arms] = number
        shapes = [(2, len(self.targets), len(each.modelled)) for each in inputs.reader.feature_sets]
        self.expressing = [np.zeros(shape, dtype=np.float32) for shape in shapes]
        self.unfamiliar = np.zeros(len(self.rows), dtype=bool)
        done = 0
        for block in predict_blocks(inputs, self.edits, target_of_arm):
            for piece in block.expressing:
                for total, counts in zip(self.expressing, piece.counts, strict=True):
                    total[:, piece.targets] += counts
            self.unfamiliar[done : done + len(block.unfamiliar)] = block.unfamiliar
            done += len(block.unfamiliar)
            yield block.x

    def _plan(self) -> None:
        splits = self.question.splits
        by_split = progress(side_by_side(self._forecast, splits), "Fitting", len(splits))
        self.forecasts = [[each for split in part for each in split] for part in zip(*by_split, strict=True)]
        self.edits = [PartEdits.of(self.inputs, part, each) for part, each in enumerate(self.forecasts)]
        # From here on only the scores need sampled cells.
        caps = scored_caps(self.inputs.design, self.targets)
        self.inputs = replace(self.inputs, summaries=[each.capped(caps) for each in self.inputs.summaries])

    def _forecast(self, split: ArmSplit) -> list[list[Forecast]]:
        fitted = self.model or fit(self.inputs, split.visible, split.learned(self.inputs.design), self.setup)
        return forecast(self.question, split, self.inputs, fitted, trained_here=self.model is None)

    def cells(self, adata: AnnData, x: Matrix | None, key: str) -> AnnData:
        """The predicted cells `x` as an AnnData with their tables. To be called once all blocks have passed."""
        result = self.result()
        cells = predicted_cells(adata, self.rows, x, self.inputs.reader.matrix.var, result, key)
        keys = PredictionKeys(key)
        marked = {keys.predicted: np.arange(len(self.rows)), keys.unfamiliar: self.unfamiliar}
        annotate(cells, result, key, marked, self.inputs.reader.modelled)
        return cells

    def result(self) -> Prediction:
        """To be called once all blocks have passed."""
        return tabulate(self, list(side_by_side(self._scores, self.targets)))

    def _scores(self, target: Target) -> Table:
        caps = scored_caps(self.inputs.design, [target])
        records: list[tuple] = []
        for summary, edits, forecasts in zip(self.inputs.summaries, self.edits, self.forecasts, strict=True):
            observed, _ = summary.sample(target.held_out, caps[target.held_out])
            if len(observed) < 2:
                continue
            controls, counts = summary.sample(target.arms, caps[target.arms])
            x, _ = edits.apply(controls, np.repeat(target.arms, counts))
            predicted = replace(controls, x=to_dense(x) if isinstance(controls.x, np.ndarray) else to_csr(x))
            arms = summary.of(np.union1d(target.arms, target.held_out))
            shifts = _mean_shifts(forecasts, target.arms, counts)
            if arms.unmeasured is not None:
                kept = np.flatnonzero(~arms.unmeasured.any(0))
                predicted, controls, observed = (each.genes(kept) for each in (predicted, controls, observed))
                shifts = {name: shift[kept] for name, shift in shifts.items()}
            cells = {"ntnet": predicted, "no_change": controls}
            modality = edits.features.modality
            scores = score_cells(cells, controls, observed, modality, self.setup.device, shifts=shifts)
            records += [(edits.features.name, *score) for score in scores]
        return table_of(records, modality=object, method=object, metric=object, value=float)


def _mean_shifts(forecasts: list[Forecast], arms: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    own = next(each for each in forecasts if arms[0] in each.arms)
    rows = np.searchsorted(own.arms, arms)
    return {name: np.average(table[rows], axis=0, weights=sizes) for name, table in own.shifts.items()}


def read_question(question: Question, source: MatrixSource, least_caps: np.ndarray, *, train: bool) -> Inputs:
    """Summarise, in one pass, all that the question's splits learn from, edit or hold out."""
    design = question.design
    learned = [each.learned(design) if train else each.visible for each in question.splits]
    visible = np.any([question.edited, *learned], axis=0)

    def caps(n_features: int) -> np.ndarray:
        for_training = [training_caps(design, each, n_features) for each in learned if train]
        return np.max([least_caps, query_cap(n_features) * question.edited, *for_training], axis=0)

    return read_inputs(source, design, question.keys, visible, question.held_out, caps)
