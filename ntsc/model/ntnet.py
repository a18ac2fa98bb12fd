"""The public model."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from ntsc._cells import Cells, stack
from ntsc._device import resolve_device
from ntsc._settings import warn
from ntsc._threads import threads_for_blocks
from ntsc.core.arms import MIN_CELLS
from ntsc.data.annotate import predicted_cells
from ntsc.data.design import Choice, Design, choose_treatments, only_sources, treatments_in
from ntsc.data.labels import Columns, Strata, as_label, check_anndata
from ntsc.model import storage
from ntsc.model.fitted import Fitted
from ntsc.model.inputs import check_shared_genes, design_for_model, for_model, for_training
from ntsc.model.options import Method, Options, Seed
from ntsc.model.plans import check_fits_in_memory, plan, predict_blocks
from ntsc.model.sources import Doses, choose_dose, doses_of, sources_of
from ntsc.model.synergy import synergy
from ntsc.model.training import fit

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ntsc._cells import Matrix
    from ntsc._files import PathLike
    from ntsc.baselines import Fold
    from ntsc.data.design import Selection
    from ntsc.data.reader import Conversion
    from ntsc.data.scale import ScaleName


class NTNet:
    """An autoencoder with a quantile map for each neuron, fitted once and applied to any control cells.

    Settings left at None take the method's own value, given below as contextual / paper.

    Parameters
    ----------
    method
        ``"contextual"``, or ``"paper"`` for NTNet as published.
    rng
        Seeds training and every random draw. Global random state is not used.
    device
        ``"auto"`` takes a CUDA device if there is one.
    hidden
        The widths of the encoder's layers, down to the bottleneck. The decoder mirrors them.
    n_components
        Principal components that the autoencoder sees (64 / all genes).
    steps
        Steps of training (150 / 500).
    batch_size
        Cells in each step (128 / 50).
    learning_rate
        Adam's highest rate (0.002 / 0.001).
    noise
        The deviation of the noise added to the input in training, relative to the input's own (0.1 / 0).
    """

    def __init__(
        self,
        method: Method = "contextual",
        *,
        rng: Seed = 0,
        device: str | torch.device = "auto",
        hidden: tuple[int, ...] = (400, 200, 100),
        n_components: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        noise: float | None = None,
    ) -> None:
        self.options = Options.resolve(
            method,
            rng,
            hidden,
            n_components=n_components,
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            noise=noise,
        )
        self.device = resolve_device(device)
        self._fitted: Fitted | None = None

    def __repr__(self) -> str:
        state = f"{len(self.genes)} genes, treatments {self.treatments}" if self._fitted else "not fitted"
        return f"NTNet(method={self.options.method!r}, rng={self.options.seed}; {state})"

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
        reference = self.fitted.reference
        return pd.Index(reference.genes[np.sort(reference.columns)])

    @property
    def treatments(self) -> list[str]:
        """The treatments that the model can predict."""
        return self.fitted.treatments

    @property
    def arms(self) -> pd.DataFrame:
        """The groups of cells that training could see, with their size and whether they were ``used``."""
        table = self.fitted.table
        return table.drop(columns="row").assign(used=table["row"] >= 0).reset_index(drop=True)

    @threads_for_blocks()
    def fit(
        self,
        adata: AnnData,
        condition_key: str,
        celltype_key: str,
        *,
        control: object = "control",
        treated: object = None,
        sources: Selection = None,
        sample_key: str | None = None,
        dose_key: str | None = None,
        layer: str | None = None,
        mask_var: str | np.ndarray | None = None,
        scale: ScaleName = "auto",
    ) -> NTNet:
        """Learn every treatment, or those in `treated`, from the populations that have both arms.

        The parameters are those of :func:`ntsc.tl.ntnet_predict`. Nothing is held out: remove any cells that you
        mean to score against first. Populations with control cells only help to train the autoencoder, unless
        `sources` leaves them out. Returns the model itself.
        """
        columns = Columns(condition_key, celltype_key, as_label(control), sample_key, dose_key)
        strata = only_sources(Strata.read(adata, columns), sources, Choice())
        treatments = choose_treatments(treated, treatments_in(strata), default_all=True)
        design = Design.for_query(strata, treatments, Choice())
        visible = design.candidates(treatments, Choice())
        trained = design.sources(visible, treatments, every=treated is not None) | design.given(design.control)
        inputs = for_training(
            adata,
            design,
            [trained],
            np.zeros_like(trained),
            layer=layer,
            mask_var=mask_var,
            scale=scale,
            seed=self.options.seed,
        )
        self._fitted = fit(inputs, visible, trained, self.options, self.device)
        if unlearned := sorted(set(treatments) - set(self.treatments)):
            warn(f"No population has enough control and treated cells for {unlearned}, so the model leaves them out.")
        return self

    def predict(
        self,
        adata: AnnData,
        treated: object = None,
        *,
        dose: Doses = None,
        celltype_key: str | None = None,
        sample_key: str | None = None,
        layer: str | None = None,
        scale: ScaleName = "auto",
    ) -> AnnData:
        """Predict what the control cells of `adata` would look like under a treatment.

        Parameters
        ----------
        adata
            Any cells, also of populations that training never saw. If it has the training data's condition column,
            only its control cells are predicted. Genes are matched by name; those the model lacks stay as they are.
        treated
            The treatment, or a list of treatments to apply together. It may be left out if the model has only one.
        dose
            For a model fitted with `dose_key`: a dose, or one for each treatment by name.
        celltype_key, sample_key, layer
            By default those of training. Each population, in each sample, gets an edit of its own.
        scale
            Name the scale to vouch that the data was prepared as the training data was.

        Returns
        -------
        The predicted cells in their controls' order and on their scale, as :func:`ntsc.get.predicted` describes.
        """
        return self._apply(adata, treated, dose, celltype_key, sample_key, layer, scale, reverse=False)

    def reverse(
        self,
        adata: AnnData,
        treated: object = None,
        *,
        dose: Doses = None,
        celltype_key: str | None = None,
        sample_key: str | None = None,
        layer: str | None = None,
        scale: ScaleName = "auto",
    ) -> AnnData:
        """Remove a treatment's signal from the treated cells of `adata`, as :meth:`predict` adds it to controls.

        With batches as the conditions and a reference batch as the control, this is batch correction.
        """
        return self._apply(adata, treated, dose, celltype_key, sample_key, layer, scale, reverse=True)

    def synergy(self, treated: Sequence[object], observed: object = None, *, dose: Doses = None) -> pd.DataFrame:
        """Compare a combination that training saw with its treatments acting independently.

        Parameters
        ----------
        treated
            The single treatments.
        observed
            The label of their combination; by default their labels joined by ``+``, in any order.
        dose
            For a model fitted with `dose_key`: a dose, or one for each label.

        Returns
        -------
        A row for each source that received all of them. ``synergy`` is 0 where the combination goes as far as
        expected, 0.5 where it goes half as far again, and negative for antagonism. ``interaction`` is the size of
        the unexpected part in any direction, relative to the expected change. Both allow for sampling noise.
        """
        return synergy(self.fitted, treated, observed, dose)

    @threads_for_blocks()
    def encode(self, adata: AnnData, *, layer: str | None = None, scale: ScaleName = "auto") -> np.ndarray:
        """The bottleneck's activations for every cell of `adata`, as cells by neurons."""
        design = Design.of(Strata.read(adata, Columns(None, None, "")), paired=False)
        inputs, fitted = for_model(adata, design, np.ones(1, dtype=bool), self.fitted, layer=layer, scale=scale)
        reader, rows = inputs.reader, np.arange(adata.n_obs)
        task, dense = partial(_encode_block, reader.conversion, fitted), not reader.scale.molecules
        return np.concatenate(list(reader.matrix.map(task, rows, reader.keys, dense=dense, description="Encoding")))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Turn activations into cells by :attr:`genes`. For a model of counts they are log-normalised."""
        fitted, codes = self.fitted, np.array(codes, dtype=np.float32)
        if codes.ndim != 2 or codes.shape[1] != self.options.hidden[-1]:
            raise ValueError(f"codes must be cells by {self.options.hidden[-1]} neurons, not of shape {codes.shape}.")
        cells = np.tile(fitted.mean, (len(codes), 1))
        cells[:, fitted.active] = fitted.network.decode(torch.as_tensor(codes, device=self.device)).cpu().numpy()
        return cells[:, np.argsort(fitted.reference.columns)].clip(min=fitted.reference.scale.floor)

    def save(self, path: PathLike, *, overwrite: bool = True) -> None:
        """Write the model to one safetensors file, which appears only once it is whole."""
        storage.save(self.fitted, path, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> NTNet:
        """Read a saved model. It needs no data and no GPU, and no code in the file is run."""
        model = cls(device=device)
        model._fitted = storage.load(path, model.device)
        model.options = model._fitted.options
        return model

    def __call__(self, fold: Fold) -> Matrix:
        """Fit a fresh model with these settings on a fold of :func:`ntsc.tl.evaluate`, and predict its query."""
        obs = pd.DataFrame(
            {
                "condition": np.where(fold.treated, "treated", "control"),
                "population": fold.population,
                "sample": "" if fold.sample is None else fold.sample,
            },
            index=np.arange(len(fold.x)).astype(str),
        )
        model = copy(self)
        model.options, model.device = replace(self.options, seed=fold.seed), resolve_device(fold.device)
        model.fit(AnnData(fold.x, obs=obs), "condition", "population", sample_key="sample", scale=fold.scale)  # type: ignore[arg-type]
        return model.predict(AnnData(fold.x[fold.query], obs=obs[fold.query]), scale=fold.scale).X  # type: ignore[arg-type]

    @threads_for_blocks()
    def _apply(
        self,
        adata: AnnData,
        treated: object,
        dose: Doses,
        celltype_key: str | None,
        sample_key: str | None,
        layer: str | None,
        scale: str,
        *,
        reverse: bool,
    ) -> AnnData:
        treatments = choose_treatments(treated, self.treatments)
        if reverse and len(treatments) > 1:
            raise ValueError("Treatments are reversed one at a time. Name one with treated=.")
        control = self.fitted.columns.control
        given = treatments[0] if reverse else control
        columns = _columns_present(adata, self.fitted.columns, celltype_key, sample_key)
        if columns.condition_key is None:
            columns = replace(columns, control=given)
        design = design_for_model(Strata.read(adata, columns), self.fitted, Choice())
        queries = design.given(given)
        if not queries.any():
            raise ValueError(
                f"No cell is labelled {given!r} in obs[{columns.condition_key!r}], and only such cells can be"
                f" {'reversed' if reverse else 'predicted: the model edits control cells'}."
            )
        which = f"labelled {given!r}"
        if reverse and columns.dose_key is not None:
            chosen = choose_dose(doses_of(treatments, dose)[given], design.arms["dose"][queries], given)
            queries, dose = queries & (design.arms["dose"] == chosen).to_numpy(), chosen
            which += f" at the dose {chosen:g}"
        if (count := design.arms["n_cells"][queries].sum()) < MIN_CELLS:
            raise ValueError(
                f"There are too few cells to edit: only {count} cells {which}, where at least {MIN_CELLS} are needed."
                " A cell's edit depends on its population, so pass all of that."
            )
        inputs, fitted = for_model(adata, design, queries, self.fitted, layer=layer, scale=scale)
        check_shared_genes(inputs, queries, fitted.detected_in_sources)
        check_fits_in_memory(inputs, queries, self.options, in_place=False)
        sources = sources_of(fitted, treatments, dose, reverse=reverse)
        plans = {arm: plan(inputs, arm, fitted, sources) for arm in np.flatnonzero(queries).tolist()}
        x = stack([block.x for block in predict_blocks(inputs, plans)])
        label, new_dose = (control, 0.0) if reverse else ("+".join(treatments), sources[0].dose)
        return predicted_cells(adata, design.rows(queries), x, self.fitted.columns, label, new_dose)


def _columns_present(adata: AnnData, trained: Columns, celltype_key: str | None, sample_key: str | None) -> Columns:
    """The training data's columns as far as `adata` has them, unless others are named."""
    check_anndata(adata)

    def present(key: str | None) -> str | None:
        return key if key is not None and key in adata.obs.columns else None

    if celltype_key is None and present(trained.celltype_key) is None:
        warn(f"obs has no column {trained.celltype_key!r}, so all cells count as one population. See celltype_key=.")
    return Columns(
        present(trained.condition_key),
        celltype_key or present(trained.celltype_key),
        trained.control,
        sample_key or present(trained.sample_key),
        present(trained.dose_key),
    )


def _encode_block(conversion: Conversion, fitted: Fitted, block: Matrix, keys: np.ndarray) -> np.ndarray:
    cells: Cells = conversion(block, keys)[0].genes(conversion.columns[fitted.active])
    codes = [fitted.network.encode(tile.x) for tile in cells.tiles(fitted.network.tile_size)]
    return torch.cat(codes)[: len(cells)].cpu().numpy()
