"""Run pertpy's scGen with the settings of its tutorial."""

import time

import numpy as np
from _runner import main
from anndata import AnnData
from lightning.pytorch.callbacks import Callback
from pertpy.tools import Scgen

PATIENCE = 25


class EpochClock(Callback):
    """Notes when training starts, and when each epoch ends."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_start(self, *_: object) -> None:
        self.times.append(time.perf_counter())

    on_train_epoch_end = on_train_start


def fit_predict(adata: AnnData, query: str, epochs: int) -> tuple[np.ndarray, list[float]]:
    Scgen.setup_anndata(adata, batch_key="condition", labels_key="population")
    model, clock = Scgen(adata), EpochClock()
    model.train(
        max_epochs=epochs,
        batch_size=32,
        early_stopping=True,
        early_stopping_patience=PATIENCE,
        accelerator="cpu",
        enable_progress_bar=False,
        callbacks=[clock],
    )
    predicted, _ = model.predict(ctrl_key="control", stim_key="treated", celltype_to_predict=query)
    return predicted.X, np.diff(clock.times).tolist()


if __name__ == "__main__":
    main(fit_predict, epochs_wanted=100, epochs_fewest=PATIENCE + 1)
