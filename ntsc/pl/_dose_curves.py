"""Predicted and observed changes at each dose, on the scale of the data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import Matrix, moments, stack, to_csr, to_dense
from ntsc._design.labels import as_labels, check_labels, in_memory, lowest_keys
from ntsc._design.strata import Columns, Strata
from ntsc._model.matching import line_up
from ntsc._model.ntnet import NTNet
from ntsc._model.prediction import read_question
from ntsc._model.question import Request, ask_model, inherited
from ntsc._model.scoring import observed_change, targets_of
from ntsc._reading.reader import MatrixChoice
from ntsc._results.cells import with_genes_of
from ntsc._threads import threads_for_blocks
from ntsc.pl._result import Result

AS_TRAINED = Columns(None, None, ())


class DoseCurves:
    """Some control and treated cells of each population that has controls, in memory."""

    def __init__(self, adata: AnnData, model: NTNet, request: Request, max_cells: int) -> None:
        self.model = model
        self.request = replace(request, matrix=MatrixChoice(gene_symbols=request.matrix.gene_symbols))
        strata = Strata.read(adata, inherited(adata, AS_TRAINED, model.fitted))
        keys = strata.cell_keys(adata, 0)
        drawn = [np.flatnonzero(strata.of_cell == each) for each in _used_strata(strata, request)]
        rows = np.sort(np.concatenate([lowest_keys(each, keys, max_cells) for each in drawn]))
        source, _, _ = line_up(adata, model.fitted, request.matrix)
        matrix = source.matrix
        x = stack(list(matrix.map(to_csr if matrix.sparse else to_dense, rows, dense=False, description="Reading")))
        obs = in_memory(adata.obs).iloc[rows].set_axis(rows.astype(str)).copy()
        self.cells = with_genes_of(adata, x, obs, matrix.var)
        self.arms = strata.table.iloc[strata.of_cell[rows]].reset_index(drop=True)
        self.is_control = strata.is_control[strata.of_cell[rows]]
        self.feature_sets = source.reader(rows[self.is_control], keys).feature_sets

    @property
    def given_doses(self) -> np.ndarray:
        return np.unique(self.arms["dose"][~self.is_control])

    def predict(self, dose: float) -> Result:
        options = {"dose": dose, "time": self.request.time, "gene_symbols": self.request.matrix.gene_symbols}
        cells = self.model.predict(self.cells[self.is_control], self.request.treated, **options)  # type: ignore[arg-type]
        return Result.of(cells, "ntnet", None, most=None)

    def predicted(self, result: Result) -> pd.DataFrame:
        """As `Result.response`."""
        table = result.response()
        for name, shift, stretch in self._to_datas_scale(result, result.adata.X, self.arms[self.is_control]):
            change = table["change", name].copy()
            for value in ("change", "lower", "upper"):
                table[value, name] = change + shift + stretch * (table[value, name] - change)
        return table

    @threads_for_blocks()
    def observed(self, result: Result, dose: float) -> pd.DataFrame:
        """Genes by populations: the change, measured as a held-out one is, within samples and at one depth."""
        request = replace(self.request, dose=dose, query=result.queries, use_other_treatments=False)
        source, fitted, _ = line_up(self.cells, self.model.fitted, request.matrix)
        question = ask_model(self.cells, request, source, fitted)
        inputs = read_question(question, source, np.zeros(len(question.design.arms), dtype=int), train=False)
        table = pd.DataFrame(np.nan, result.genes.index, result.queries)
        for target in targets_of(question.design, question.query, question.edited, question.held_out):
            for part, features in enumerate(inputs.reader.feature_sets):
                change = observed_change(inputs, part, target) * features.modality.change_unit
                table.loc[table.index[features.columns], target.population] = change
        rows = question.design.rows(question.held_out)
        for name, shift, _ in self._to_datas_scale(result, self.cells.X[rows], self.arms.iloc[rows]):
            table[name] += shift
        return table

    def _to_datas_scale(
        self, result: Result, treated: Matrix, arms: pd.DataFrame
    ) -> Iterator[tuple[str, pd.Series, pd.Series]]:
        """A model brings logarithms to its own total. For each population: what that takes from each gene's change,
        and by what factor it narrows the gene's spread."""
        logged = [each for each in self.feature_sets if each.modality.kind == "log1p"]
        for name, rows in arms.groupby("population").indices.items() if logged else ():
            controls = self.cells.X[self.is_control & (self.arms["population"] == name).to_numpy()]
            both = stack([to_csr(controls), to_csr(treated[rows])])
            shift = pd.Series(0.0, result.genes.index)
            stretch = shift + 1
            for features in logged:
                given = both[:, features.columns]
                working = features.cells(both, np.zeros(both.shape[0]))[0].x * features.modality.change_unit
                lost = given - working
                shift.iloc[features.columns] = moments(lost[-len(rows) :])[0] - moments(lost[: -len(rows)])[0]
                stretch.iloc[features.columns] = np.sqrt((moments(given)[1] + 1e-9) / (moments(working)[1] + 1e-9))
            yield name, shift, stretch


def _used_strata(strata: Strata, request: Request) -> pd.Index:
    table = strata.table
    check_labels("control label", [strata.columns.control], table["condition"])
    populations = table["population"][strata.is_control].tolist()
    wanted = populations if request.query is None else as_labels(request.query) or populations
    check_labels("population in query", wanted, populations)
    is_treated = (table["condition"] == request.treated) & (table["dose"] > 0)
    return table.index[table["population"].isin(wanted) & (strata.is_control | is_treated)]
