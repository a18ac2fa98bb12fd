"""Predicted and observed changes at each dose, on the scale of the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc._cells import stack, to_csr, to_dense
from ntsc._design.labels import as_labels, check_labels, in_memory, lowest_keys
from ntsc._design.strata import Columns, Strata
from ntsc._model.matching import line_up
from ntsc._model.ntnet import NTNet
from ntsc._model.prediction import read_question
from ntsc._model.question import Request, ask_model, inherited
from ntsc._model.scoring import observed_change, targets_of
from ntsc._reading.reader import MatrixChoice, MatrixSource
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

    @property
    def given_doses(self) -> np.ndarray:
        return np.unique(self.arms["dose"][~self.is_control])

    def predict(self, dose: float) -> Result:
        options = {"dose": dose, "time": self.request.time, "gene_symbols": self.request.matrix.gene_symbols}
        cells = self.model.predict(self.cells[self.is_control], self.request.treated, **options)  # type: ignore[arg-type]
        return Result.of(cells, "ntnet", None, most=None)

    @threads_for_blocks()
    def observed(self, result: Result, dose: float) -> pd.DataFrame:
        """Genes by populations: the change, measured as a held-out one is, within samples and at one depth."""
        request = replace(self.request, dose=dose, query=result.queries, use_other_treatments=False)
        source, fitted, _ = line_up(self.cells, self.model.fitted, request.matrix)
        question = ask_model(self.cells, request, source, fitted)
        if result.prediction.params["scale"] == "log1p":
            # The model would bring logarithms to its own total.
            source = MatrixSource.of(self.cells, MatrixChoice(scale="log1p"))
        inputs = read_question(question, source, np.zeros(len(question.design.arms), dtype=int), train=False)
        table = pd.DataFrame(np.nan, result.genes.index, result.queries)
        for target in targets_of(question.design, question.query, question.edited, question.held_out):
            for part, features in enumerate(inputs.reader.feature_sets):
                change = observed_change(inputs, part, target) * features.modality.change_unit
                table.loc[table.index[features.columns], target.population] = change
        return table


def _used_strata(strata: Strata, request: Request) -> pd.Index:
    table = strata.table
    check_labels("control label", [strata.columns.control], table["condition"])
    populations = table["population"][strata.is_control].tolist()
    wanted = populations if request.query is None else as_labels(request.query) or populations
    check_labels("population in query", wanted, populations)
    is_treated = (table["condition"] == request.treated) & (table["dose"] > 0)
    return table.index[table["population"].isin(wanted) & (strata.is_control | is_treated)]
