"""The accuracy of the default method on every task, and what is lost without each of its parts."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from tasks import FURTHER, MAIN, arguments, geometric_mean, ratios

import ntsc
from ntsc._cells import Cells, to_dense
from ntsc.baselines import Fold
from ntsc.core import edits, guesses


def added_change(edit: edits.Edit, cells: Cells) -> np.ndarray:
    """The real cell plus its decoded edit, and nothing more."""
    change = edit.network.expand(edit.decoded_change(edit.network.project(cells.x)))
    return (to_dense(cells.x) + change.numpy()).clip(min=getattr(edit, "floor", 0))


def no_shifts(own: Any, *_: Any) -> torch.Tensor:
    return torch.zeros_like(own.neurons[0])


REPLACEMENTS: dict[str, Callable[[], dict[str, Any]]] = {
    "default": dict,
    "no network": lambda: {"ntsc.model.plans.mixed_shifts": no_shifts, "ntsc.core.edits.NETWORK_SHARE": 0},
    "no likeness": lambda: {"ntsc.core.context.POWERS": (0.0,)},
    "no learned blend": lambda: {
        f"ntsc.model.sources.{name}": replace(getattr(guesses, name), stiffness=1e9) for name in ("MEANS", "QUANTILES")
    },
    "network alone": lambda: {
        f"ntsc.core.edits.{kind}Edit.edit_tile": added_change for kind in ("Molecule", "Marginal")
    },
}


@dataclass(frozen=True)
class Variant:
    name: str

    def __call__(self, fold: Fold) -> Any:
        with ExitStack() as stack:
            for target, value in REPLACEMENTS[self.name]().items():
                stack.enter_context(patch(target, value))
            return ntsc.NTNet()(fold)


def query_unseen(fold: Fold) -> np.ndarray:
    """Train without the query's controls too, as for a saved model."""
    obs = pd.DataFrame({"condition": np.where(fold.treated, "treated", "control"), "population": fold.population})
    adata = AnnData(fold.x, obs=obs.rename(index=str))
    model = ntsc.NTNet(rng=fold.seed).fit(adata[~fold.query], "condition", "population", scale=fold.scale)
    return model.predict(adata[fold.query], scale=fold.scale).X


if __name__ == "__main__":
    given = arguments(__doc__)
    methods = {**{name: Variant(name) for name in REPLACEMENTS}, "query unseen": query_unseen}
    for title, tasks in (("Main tasks", MAIN), ("Further tasks", FURTHER)):
        by_seed = {}
        for name, task in tasks.items():
            adata = task.load(given.data)
            paper = ratios(adata, {"paper": "ntnet_paper"}, seeds=1, jobs=given.jobs)
            by_seed[name] = ratios(adata, methods, seeds=given.seeds, jobs=given.jobs).join(paper)
        overall = pd.concat(by_seed).groupby("seed").agg(geometric_mean)
        table = pd.DataFrame({name: each.mean() for name, each in (by_seed | {title: overall}).items()})
        print(table.T.round(2).to_string(), "\ndefault, by seed:", overall["default"].round(3).tolist(), flush=True)
