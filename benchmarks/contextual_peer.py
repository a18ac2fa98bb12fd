"""Fit contextualized-ml on arrays in a folder. It runs in the peer's environment, where ntsc is not installed."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from contextualized.easy import ContextualizedRegressor
from lightning import seed_everything

if __name__ == "__main__":
    folder, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    cells = np.load(folder / "cells.npz")
    seed_everything(options.pop("seed"))
    start = time.process_time()
    model = ContextualizedRegressor(**options.pop("model"))
    model.fit(cells["context"], cells["treated"], cells["outcome"], accelerator="cpu", **options.pop("fit"))
    slopes, _ = model.predict_params(cells["context"])
    np.savez(folder / "result.npz", effects=slopes.ravel(), seconds=time.process_time() - start)
