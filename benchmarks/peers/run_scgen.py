"""Run pertpy's scGen with the settings of its tutorial."""

import numpy as np
from _runner import main
from anndata import AnnData
from pertpy.tools import Scgen


def fit_predict(adata: AnnData, query: str, epochs: int) -> tuple[np.ndarray, int]:
    Scgen.setup_anndata(adata, batch_key="condition", labels_key="population")
    model = Scgen(adata)
    model.train(max_epochs=epochs, batch_size=32, early_stopping=True, early_stopping_patience=25)
    predicted, _ = model.predict(ctrl_key="control", stim_key="treated", celltype_to_predict=query)
    return predicted.X, len(model.history["train_loss"])


if __name__ == "__main__":
    main(fit_predict)
