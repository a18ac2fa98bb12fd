"""The accuracy of the default method on every task, and what is lost without each of its parts."""

from dataclasses import replace

import pandas as pd
from tasks import FURTHER, MAIN, geometric_mean, parser_for, ratios

from ntsc import NTNet


def tuned(part: str, **numbers: object) -> NTNet:
    """The default method with other `numbers` in one `part` of its tuning."""
    tuning = NTNet().tuning
    return NTNet(tuning=replace(tuning, **{part: replace(getattr(tuning, part), **numbers)}))


COLUMNS = {
    "default": NTNet(),
    "no-network": tuned("drawing", network=False),
    "no-states": tuned("drawing", statewise=False),
    "no-noise-removal": tuned("drawing", noise_removal=0.0),
    "no-shrinkage": tuned("transfer", shrinkage=0.0),
    "no-learned-blend": tuned("transfer", trial_count=0.0),
    "no-depth-carrying": tuned("measuring", carry_depth=False),
    "paper": NTNet("paper"),
}
TITLES = {
    "cells": "Cells: MMD over the best simple baseline's",
    "response": "Response: squared error over the best simple baseline's",
    "covariance": "covariance_error, which is 1 for a constant shift",
}

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--columns", nargs="+", choices=[*COLUMNS, "all"], default=["default", "no-network"])
    parser.add_argument("--tasks", nargs="+", choices=MAIN | FURTHER, default=MAIN | FURTHER, metavar="TASK")
    given = parser.parse_args()
    methods = COLUMNS if "all" in given.columns else {name: COLUMNS[name] for name in given.columns}
    tables = {}
    for title, tasks in (("Main tasks", MAIN), ("Further tasks", FURTHER)):
        by_task = {
            name: ratios(task.load(given.data), methods, seeds=given.seeds, jobs=given.jobs)
            for name, task in tasks.items()
            if name in given.tasks
        }
        if by_task:
            tables |= by_task | {title: pd.concat(by_task).groupby(["seed", "method"]).agg(geometric_mean)}
    results = pd.concat(tables, names=["task"]).groupby(["task", "method"], sort=False).mean()
    for measure, title in TITLES.items():
        table = results[measure].unstack("method").loc[list(tables), list(methods)]
        print(f"\n{title}\n{table.round(2).to_string()}")
