"""Run scPRAM with its defaults."""

import numpy as np
import torch
from _runner import main
from anndata import AnnData
from scpram.models import SCPRAM

KEYS = {
    "condition_key": "condition",
    "cell_type_key": "population",
    "ctrl_key": "control",
    "stim_key": "treated",
    "pred_key": "predicted",
}


def fit_predict(adata: AnnData, query: str, epochs: int) -> tuple[np.ndarray, int]:
    torch.manual_seed(0)
    model = SCPRAM(input_dim=adata.n_vars, device="cpu")
    model.train_SCPRAM(adata, epochs=epochs)
    return model.predict(adata, query, KEYS).X, epochs


if __name__ == "__main__":
    main(fit_predict)
