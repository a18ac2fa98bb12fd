"""Running each method on each task with each seed, and keeping every result as soon as it exists."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ntsc
from ntsc._cells import to_dense
from ntsc._device import resolve_device
from ntsc._errors import check_integer
from ntsc._evaluation.methods import resolve_methods
from ntsc._files import PathLike, atomic
from ntsc._settings import progress
from ntsc.baselines import Fold, Predictor, Rival
from ntsc.experiments._tasks import Task
from ntsc.metrics import Comparison, mmd

type Seeds = int | Iterable[int]
type Scores = dict[str, float]

SHARED_PARAMETERS = {
    "methods": "Names, as in :func:`ntsc.tl.evaluate`.",
    "seeds": "How many seeds, or a list of them. They vary the training; the data stays the same.",
    "folder": """Where to keep each result as it finishes. A later call reuses those for the same data, method,
settings, seed, device and version of ntsc, and computes the rest.""",
}
_FIT_CELLS = 1000


def method_list(methods: Sequence[str]) -> list[str]:
    """Check that `methods` are names: only a name says which method a kept result belongs to."""
    names = [methods] if isinstance(methods, str) else list(methods)
    if not names or isinstance(methods, Mapping) or not all(isinstance(name, str) for name in names):
        raise ValueError("methods must list names, such as ['ntnet', 'gan']. Score your own with ntsc.tl.evaluate.")
    return list(dict.fromkeys(names))


def seed_list(seeds: Seeds) -> list[int]:
    """Turn a number of seeds, or the seeds themselves, into a checked list."""
    if not isinstance(seeds, Iterable):
        return list(range(check_integer("seeds", seeds, 1)))
    chosen = [check_integer("Each of the seeds", seed, 0) for seed in dict.fromkeys(seeds)]
    check_integer("The number of seeds", len(chosen), 1)
    return chosen


class ResultFolder:
    """A folder of results, each in a file named after all that went into it. Without a folder, nothing is kept.

    The manual promises that an interrupted run resumes, and that no pickle is loaded, as `joblib.Memory` would.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._folder = None if folder is None else Path(folder).expanduser()
        if self._folder and self._folder.is_file():
            raise NotADirectoryError(f"'{folder}' is a file. Give a folder in which to keep the results.")

    def fetch(self, label: str, inputs: object, compute: Callable[[], Any]) -> Any:
        """Read the result for these inputs or, if there is none yet, compute it and keep it."""
        if self._folder is None:
            return compute()
        digest = hashlib.sha256(repr((ntsc.__version__, label, inputs)).encode()).hexdigest()
        path = self._folder / f"{re.sub(r'[^A-Za-z0-9_.]+', '-', label)[:100]}.{digest[:16]}.json"
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic(path, overwrite=True) as scratch:
                scratch.write_text(json.dumps(compute()))
        try:
            return json.loads(path.read_bytes())
        except ValueError:
            raise ValueError(f"'{path}' is damaged. Delete it, and that one result is computed again.") from None


class Runs:
    """The methods and seeds of one table. They are checked here, before any data is read."""

    def __init__(self, methods: Sequence[str], seeds: Seeds, folder: PathLike | None, device: str) -> None:
        self._predictors = resolve_methods(method_list(methods))
        self._seeds = seed_list(seeds)
        self._store = ResultFolder(folder)
        self._device = str(resolve_device(device))

    def table(self, tasks: Sequence[Task]) -> pd.DataFrame:
        """Give the tidy table of all scores."""
        fingerprints = {task.name: _fingerprint(task) for task in tasks}
        jobs = [(task, method, seed) for seed in self._seeds for task in tasks for method in self._predictors]
        rows = []
        for task, method, seed in progress(jobs, "Running methods"):
            predictor = self._predictors[method]
            settings = predictor if isinstance(predictor, Rival) else getattr(predictor, "options", None)
            inputs = (fingerprints[task.name], self._device, settings)
            compute = partial(_run, task, predictor, replace(task.fold, seed=seed, device=self._device))
            scores = self._store.fetch(f"{task.name}.{method}.{seed}", inputs, compute)
            rows += [(task.name, method, seed, metric, value) for metric, value in scores.items()]
        return pd.DataFrame(rows, columns=["dataset", "method", "seed", "metric", "value"])


def _fingerprint(task: Task) -> str:
    fold = task.fold
    digest = hashlib.sha256(repr((fold.scale, fold.population.tolist(), np.asarray(fold.genes).tolist())).encode())
    for array in (fold.x, fold.treated, fold.query, task.observed, task.truth, task.unseen):
        if array is not None:
            digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def _run(task: Task, predictor: Predictor, fold: Fold) -> Scores:
    if not isinstance(predictor, Rival):
        return _score(task, to_dense(predictor(fold)), fold.device)
    predicted, source = predictor.transform(fold)
    return _score(task, predicted, fold.device) | {"in_sample_gap": _in_sample_gap(source, fold)}


def _score(task: Task, predicted: np.ndarray, device: str) -> Scores:
    if task.truth is None or task.unseen is None:
        comparison = Comparison(task.fold.x[task.fold.query], task.observed, device=device)
        return comparison.score(predicted, ["mmd", "mmd_ntnet", "change_error"])
    errors = np.square(predicted - task.truth).mean(1, dtype=np.float64)
    return {"mse": errors.mean(), "mse_seen": errors[~task.unseen].mean(), "mse_unseen": errors[task.unseen].mean()}


def _in_sample_gap(transformed: np.ndarray, fold: Fold) -> float:
    """Give the share of the MMD between in-sample source and target that is left after the transformation."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(transformed))[:_FIT_CELLS]
    target = fold.x[rng.permutation(np.flatnonzero(fold.treated))[:_FIT_CELLS]]
    before = mmd(fold.x[~fold.treated & ~fold.query][rows], target, device=fold.device)
    after = mmd(transformed[rows], target, device=fold.device)
    return after / before if before > 0 else float("nan")
