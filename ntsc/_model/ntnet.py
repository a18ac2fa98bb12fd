"""The public model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from ntsc._cells import Matrix, stack
from ntsc._design.arms import Selection
from ntsc._design.labels import as_labels, check_anndata, name_keys
from ntsc._design.strata import Columns
from ntsc._design.treatment import Treatment
from ntsc._design.wanted import Doses, choose_labels, choose_treatment
from ntsc._device import resolve_device
from ntsc._docs import documented
from ntsc._effects.measure import measure
from ntsc._effects.synergy import synergy
from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc._modalities.recognising import ScaleName
from ntsc._model import storage
from ntsc._model.fitted import Fitted, Setup
from ntsc._model.matching import line_up
from ntsc._model.prediction import PredictionRun
from ntsc._model.question import Request
from ntsc._model.training import fit_model
from ntsc._network.drawing import Drawing
from ntsc._network.options import Method, Options, Seed
from ntsc._reading.features import FeatureSet
from ntsc._reading.multimodal import as_anndata
from ntsc._reading.reader import MatrixChoice, finite_cells
from ntsc._reading.row_kinds import RowKind
from ntsc._threads import threads_for_blocks
from ntsc._tuning.method import Tuning
from ntsc.baselines import Fold

FOR_NEW_DATA = {
    "celltype_key": "The column with the populations. By default that of training; without it, cells need no labels.",
    "sample_key": "The column with the samples. By default that of training. Each sample gets an edit of its own.",
    "control": "The label or labels of the control cells. By default those of training.",
    "layer": "The layer to read. By default that of training, if `adata` has it.",
    "gene_symbols": "A column of ``var`` by which to match the model's genes, besides ``var_names``.",
    "scale": "Name the scale to vouch that the data was prepared as the training data was.",
}


class NTNet:
    """An autoencoder with a quantile map for each neuron, fitted once and applied to any control cells.

    Settings left at None take the method's own value, which the manual's page on the method gives.

    Parameters
    ----------
    method
        ``"contextual"``, or ``"paper"`` for NTNet as published.
    rng
        Seeds training and every random draw. Global random state is not used.
    device
        ``"auto"`` takes a CUDA device if there is a usable one.
    hidden
        The widths of the encoder's layers, down to the bottleneck. The decoder mirrors them.
    n_components
        The principal components that the autoencoder sees.
    steps
        Steps of training.
    batch_size
        Cells in each step.
    learning_rate
        Adam's highest rate.
    noise
        The deviation of the noise added to the input in training, relative to the input's own.
    tuning
        For ablations: the method's tuned numbers, as ``dataclasses.replace(NTNet().tuning, ...)``. They are not saved.

    Examples
    --------
    >>> import ntsc
    >>> adata = ntsc.datasets.toy(600, 100)
    >>> model = ntsc.NTNet().fit(adata, "condition", "cell_type")
    >>> model.treatments
    ['treated']
    """

    def __init__(
        self,
        method: Method = "contextual",
        *,
        rng: Seed = 0,
        device: str | torch.device = "auto",
        hidden: tuple[int, ...] | None = None,
        n_components: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        noise: float | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        training = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate, "noise": noise}
        self.options = Options.resolve(method, rng, hidden, n_components=n_components, **training)
        self.tuning = tuning or Tuning()
        self.device = resolve_device(device)
        self._fitted: Fitted | None = None

    def __repr__(self) -> str:
        state = f"{len(self.genes)} genes, treatments {listed(self.treatments)}" if self._fitted else "not fitted"
        return f"NTNet(method={self.options.method!r}, rng={self.options.seed}; {state})"

    @property
    def setup(self) -> Setup:
        """The settings together, for ntsc's own use.

        :meta private:
        """
        return Setup(self.options, self.tuning, self.device)

    @property
    def is_fitted(self) -> bool:
        """Whether :meth:`fit` has run, or the model was loaded."""
        return self._fitted is not None

    @property
    def fitted(self) -> Fitted:
        """The learned state, for ntsc's own use.

        :meta private:
        """
        if self._fitted is None:
            raise ValueError("This NTNet is not fitted. Call its fit method first, or use NTNet.load.")
        return self._fitted

    @property
    def genes(self) -> pd.Index:
        """The modelled genes, in the order of the training data."""
        return pd.Index(self.fitted.genes[np.sort(self._columns())])

    @property
    def treatments(self) -> list[str]:
        """The treatments that the model has measured."""
        return self.fitted.treatments

    @property
    def arms(self) -> pd.DataFrame:
        """The groups of cells that training could see, with their size and whether they were ``used``."""
        table = self.fitted.table
        shown = [
            "population",
            "sample",
            "condition",
            "dose",
            *(name for name in ("time", "state") if table[name].any()),
        ]
        return table[[*shown, "n_cells"]].assign(used=table["row"] >= 0).reset_index(drop=True)

    @documented()
    @threads_for_blocks()
    def fit(
        self,
        adata: AnnData,
        condition_key: str,
        celltype_key: str | None,
        *,
        control: object = "control",
        treated: object = None,
        sources: Selection = None,
        rows: RowKind = "cells",
        log_base: float | None = None,
        sample_key: str | None = None,
        dose_key: str | None = None,
        time_key: str | None = None,
        layer: str | None = None,
        use_raw: bool = False,
        mask_var: str | np.ndarray | None = None,
        gene_symbols: str | None = None,
        scale: ScaleName = "auto",
    ) -> NTNet:
        """Learn every treatment from the populations that have both arms.

        Nothing is held out: remove any cells that you mean to score against first.

        Parameters
        ----------
        {adata}
        {condition_key}
        {celltype_key}
        {control}
        treated
            The treatments to learn. By default all.
        {sources}
        {rows}
        log_base
            The base of rows that are log fold changes or bulk logarithms, such as 2 for those of DESeq2 or limma. By
            default that in ``uns["log1p"]``, or else e. It matters only when such a model edits counts.
        {sample_key}
        {dose_key}
        {time_key}
        {layer}
        {use_raw}
        {mask_var}
        gene_symbols
            A column of ``var`` with other names of the genes. New data may then use either.
        {scale}

        Returns
        -------
        The model itself.

        Examples
        --------
        >>> import ntsc
        >>> screen = ntsc.datasets.toy_screen(1200, 100)
        >>> ntsc.NTNet().fit(screen, "condition", "cell_type").treatments
        ['drug0', 'drug1', 'drug2']
        """
        if log_base is not None and not log_base > 1:
            raise ValueError(f"log_base must be a number above 1, such as 2, not {log_base!r}.")
        columns = Columns.of(
            condition_key, celltype_key, control, sample_key=sample_key, dose_key=dose_key, time_key=time_key
        )
        choice = MatrixChoice(layer, use_raw, mask_var, scale, gene_symbols, rows=rows)
        adata = as_anndata(adata)
        check_anndata(adata)
        self._fitted = fit_model(
            adata, columns, choice, self.setup, treated=treated, sources=sources, log_base=log_base
        )
        return self

    @documented(**FOR_NEW_DATA)
    def predict(
        self,
        adata: AnnData,
        treated: object = None,
        *,
        dose: Doses = None,
        time: float | None = None,
        treatment_features: pd.DataFrame | None = None,
        use_other_treatments: bool = True,
        known: str | np.ndarray | None = None,
        control: object = None,
        celltype_key: str | None = None,
        sample_key: str | None = None,
        layer: str | None = None,
        use_raw: bool = False,
        gene_symbols: str | None = None,
        gene_map: object = None,
        scale: ScaleName = "auto",
    ) -> AnnData:
        """Predict what the control cells of `adata` would look like under a treatment.

        Parameters
        ----------
        adata
            Any cells, also of populations that training never saw. If it has the training data's condition column,
            only its control cells are predicted. Genes that the model lacks stay as they are.
        treated
            The treatment, or a list of treatments to apply together. It may be left out if the model has only one.
        {dose}
        {time}
        {treatment_features}
        {use_other_treatments}
        {known}
        {control}
        {celltype_key}
        {sample_key}
        {layer}
        {use_raw}
        {gene_symbols}
        {gene_map}
        {scale}

        Returns
        -------
        The predicted cells in their controls' order and on their scale, as :func:`ntsc.get.predicted` describes. The
        tables are in ``uns["ntnet"]``, so that :func:`ntsc.get.response` works on them.

        Examples
        --------
        >>> import ntsc
        >>> adata = ntsc.datasets.toy(600, 100)
        >>> is_new = adata.obs["cell_type"] == "type0"
        >>> model = ntsc.NTNet().fit(adata[~is_new], "condition", "cell_type")
        >>> cells = model.predict(adata[is_new])
        >>> cells.shape, len(ntsc.get.response(cells))
        ((60, 100), 100)
        """
        columns = Columns(None, celltype_key, () if control is None else tuple(as_labels(control)), sample_key)
        matrix = MatrixChoice(layer, use_raw, None, scale, gene_symbols, gene_map)
        request = Request(columns, matrix, treated, dose, time, known=known, scored=False)
        evidence = {"use_other_treatments": use_other_treatments, "treatment_features": treatment_features}
        return self._cells(adata, replace(request, **evidence))  # type: ignore[arg-type]

    @documented(**FOR_NEW_DATA)
    def reverse(
        self,
        adata: AnnData,
        treated: object = None,
        *,
        dose: Doses = None,
        time: float | None = None,
        celltype_key: str | None = None,
        sample_key: str | None = None,
        layer: str | None = None,
        use_raw: bool = False,
        gene_symbols: str | None = None,
        gene_map: object = None,
        scale: ScaleName = "auto",
    ) -> AnnData:
        """Remove a treatment's signal from the treated cells of `adata`, as :meth:`predict` adds it to controls.

        With batches as the conditions and a reference batch as the control, this is batch correction.

        Parameters
        ----------
        adata
            Any cells. If it has the training data's condition column, only those of the treatment are edited.
        treated
            The treatment. It may be left out if the model has only one.
        dose
            The dose whose cells to edit. It may be left out if they have only one.
        time
            Likewise their time.
        {celltype_key}
        {sample_key}
        {layer}
        {use_raw}
        {gene_symbols}
        {gene_map}
        {scale}

        Returns
        -------
        The cells as :meth:`predict` returns them, labelled as controls.

        Examples
        --------
        >>> import ntsc
        >>> adata = ntsc.datasets.toy(600, 100)
        >>> restored = ntsc.NTNet().fit(adata, "condition", "cell_type").reverse(adata)
        >>> set(restored.obs["condition"])
        {'control'}
        """
        if self.fitted.rows != "cells":
            raise ValueError("Only a model that was fitted on cells can reverse a treatment.")
        matrix = MatrixChoice(layer, use_raw, None, scale, gene_symbols, gene_map)
        request = Request(Columns(None, celltype_key, (), sample_key), matrix, treated, dose, time)
        return self._cells(adata, replace(request, scored=False, reverse=True))

    @documented()
    @threads_for_blocks()
    def synergy(
        self, treated: Sequence[object], observed: object = None, *, dose: Doses = None, time: float | None = None
    ) -> pd.DataFrame:
        """Compare a combination that training saw with its treatments acting independently.

        Parameters
        ----------
        treated
            The single treatments.
        observed
            The label of their combination; by default their labels joined by ``+``, in any order.
        dose
            For a model fitted with `dose_key`: a dose, or one for each label.
        {time}

        Returns
        -------
        A row for each source that received all of them. ``synergy`` is 0 where the combination goes as far as
        expected, 0.5 where it goes half as far again, and negative for antagonism; ``lower`` and ``upper`` are its 90%
        interval. ``interaction`` is the size of the unexpected part in any direction, relative to the expected change.
        Where the treatments do too little to tell, these are NaN and ``reason`` says so. Cells without labels have a
        row for each ``state`` that they were grouped into.

        Examples
        --------
        >>> import ntsc
        >>> screen = ntsc.datasets.toy_screen(2400, 100, n_treatments=2, combinations=[(0, 1)], n_types=2)
        >>> list(ntsc.NTNet().fit(screen, "condition", "cell_type").synergy(["drug0", "drug1"])["population"])
        ['type0', 'type1']
        """
        fitted = self.fitted
        singles = choose_labels(treated, self.treatments)
        if len(singles) < 2:
            raise ValueError("Synergy needs at least two different treatments in treated=.")
        names = Treatment.together(map(Treatment.of, singles)).names
        found = [label for label in self.treatments if Treatment.of(label).names == names]
        if observed is None and not found:
            raise ValueError(
                f"The combination of {listed(singles)} was not observed under that name. Give its label as observed=,"
                f" one of {listed(self.treatments)}."
            )
        labels = [*singles, choose_labels(found if observed is None else observed, self.treatments)[0]]
        doses: Any = [dose.get(label) if hasattr(dose, "get") else dose for label in labels]  # type: ignore[union-attr]
        chosen = [
            choose_treatment(*each, time, fitted.pairs, fitted.columns, None)[0]
            for each in zip(labels, doses, strict=True)
        ]
        part = fitted.parts[0]
        pairs = fitted.pairs[fitted.pairs["condition"].isin(labels)].reset_index(drop=True)
        effects = measure(pairs, part.statistics, part.features.modality, fitted.rows, self.tuning.measuring).effects
        table = synergy(effects, chosen[:-1], chosen[-1]).assign(treatment=labels[-1])
        if fitted.columns.celltype_key is None and (pairs["state"] != "").all():
            table.insert(1, "state", table["population"])
            table["population"] = pairs["population"].iloc[0]
        return table

    @documented(**FOR_NEW_DATA)
    @threads_for_blocks()
    def encode(
        self,
        adata: AnnData,
        *,
        layer: str | None = None,
        use_raw: bool = False,
        gene_symbols: str | None = None,
        gene_map: object = None,
        scale: ScaleName = "auto",
    ) -> np.ndarray:
        """The bottleneck's activations for every cell.

        Parameters
        ----------
        adata
            Any cells, treated or not.
        {layer}
        {use_raw}
        {gene_symbols}
        {gene_map}
        {scale}

        Returns
        -------
        Cells by neurons. Each feature type has a network of its own, and their neurons stand side by side.

        Examples
        --------
        >>> import ntsc
        >>> adata = ntsc.datasets.toy(600, 100)
        >>> ntsc.NTNet(hidden=(32, 8)).fit(adata, "condition", "cell_type").encode(adata).shape
        (600, 8)
        """
        adata = as_anndata(adata)
        check_anndata(adata)
        source, fitted, _ = line_up(
            adata, self.fitted, MatrixChoice(layer, use_raw, None, scale, gene_symbols, gene_map)
        )
        rows = np.arange(adata.n_obs)
        reader = source.reader(rows, name_keys(adata.obs_names, self.options.seed))
        parts = [(features, part.drawing) for features, part in zip(reader.feature_sets, fitted.parts, strict=True)]
        task = partial(_encode_block, parts, reader.matrix.name, reader.genes)
        return np.concatenate(
            list(reader.matrix.map(task, rows, reader.keys, dense=reader.dense, description="Encoding"))
        )

    @threads_for_blocks()
    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Turn activations into cells. They are smooth reconstructions, not predictions.

        Parameters
        ----------
        codes
            Cells by neurons, as from :meth:`encode`.

        Returns
        -------
        Cells by :attr:`genes`. For a model of counts they are log-normalised.

        Examples
        --------
        >>> import ntsc
        >>> adata = ntsc.datasets.toy(600, 100)
        >>> model = ntsc.NTNet().fit(adata, "condition", "cell_type")
        >>> model.decode(model.encode(adata)).shape
        (600, 100)
        """
        parts = self.fitted.parts
        codes = np.array(codes, dtype=np.float32)
        width = self.options.hidden[-1] * len(parts)
        if codes.ndim != 2 or codes.shape[1] != width:
            raise ValueError(f"codes must be cells by {width} neurons, not of shape {codes.shape}.")
        cells = [
            part.drawing.decode(own).clip(min=part.features.modality.floor) * part.features.modality.change_unit
            for part, own in zip(parts, np.hsplit(codes, len(parts)), strict=True)
        ]
        return np.hstack(cells)[:, np.argsort(self._columns())]

    def save(self, path: PathLike, *, overwrite: bool = True) -> None:
        """Write the model to one safetensors file, which appears only once it is whole.

        Parameters
        ----------
        path
            The file.
        overwrite
            Allow an earlier model to be replaced. Nothing else ever is.

        Examples
        --------
        >>> import ntsc
        >>> model = ntsc.NTNet().fit(ntsc.datasets.toy(600, 100), "condition", "cell_type")
        >>> model.save("model.safetensors")
        """
        storage.save(self.fitted, path, overwrite=overwrite)

    @classmethod
    @documented()
    @threads_for_blocks()
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> NTNet:
        """Read a saved model. It needs no data and no GPU, and no code in the file is run.

        Parameters
        ----------
        path
            A file that :meth:`save` wrote, in this release or an earlier one.
        {device}

        Returns
        -------
        The fitted model.

        Examples
        --------
        >>> import ntsc
        >>> ntsc.NTNet().fit(ntsc.datasets.toy(600, 100), "condition", "cell_type").save("model.safetensors")
        >>> ntsc.NTNet.load("model.safetensors").treatments
        ['treated']
        """
        model = cls(device=device)
        model._fitted = storage.load(path, model.device)
        model.options = model._fitted.setup.options
        return model

    def __call__(self, fold: Fold) -> Matrix:
        """Predict the query of a :class:`~ntsc.baselines.Fold` with these settings, as any other method does."""
        samples = "" if fold.sample is None else fold.sample
        obs = pd.DataFrame({"treated": fold.treated, "population": fold.population, "sample": samples})
        obs.index = obs.index.astype(str)
        setup = Setup(replace(self.options, seed=fold.seed), self.tuning, resolve_device(fold.device))
        columns = Columns("treated", "population", ("False",), "sample")
        matrix = MatrixChoice(scale=fold.scale)
        adata = AnnData(fold.x, obs=obs)
        with threads_for_blocks():
            fitted = fit_model(adata, columns, matrix, setup, treated=None, sources=None, log_base=None)
            return stack(
                list(PredictionRun(adata[fold.query], Request(columns, matrix, scored=False), setup, fitted).blocks())
            )

    def _columns(self) -> np.ndarray:
        return np.concatenate([part.features.columns for part in self.fitted.parts])

    @threads_for_blocks()
    def _cells(self, adata: AnnData, request: Request) -> AnnData:
        adata = as_anndata(adata)
        check_anndata(adata)
        run = PredictionRun(adata, request, self.setup, self.fitted)
        run.check_memory(in_place=False)
        return run.cells(adata, stack(list(run.blocks())), "ntnet")


def _encode_block(
    parts: list[tuple[FeatureSet, Drawing]], name: str, genes: np.ndarray, block: Matrix, keys: np.ndarray
) -> np.ndarray:
    return np.hstack([drawing.encode(finite_cells(features, name, genes, block, keys)) for features, drawing in parts])
