"""The tables that explain a prediction."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch

from ntsc.core.arms import MIN_CELLS
from ntsc.data.design import UNIT
from ntsc.data.summary import mean_and_variance
from ntsc.model.inputs import Inputs
from ntsc.model.plans import Plan, PredictedBlock
from ntsc.tl._job import Job, Target
from ntsc.tl._trust import judge, warn_if_poor
from ntsc.tl._write import storable


class Findings:
    """Adds up the predicted cells as they pass, and then tabulates each query."""

    def __init__(self, job: Job, inputs: Inputs, plans: Mapping[int, Plan]) -> None:
        self.job, self.inputs, self.plans = job, inputs, plans
        self.sums = {arm: np.zeros((2, len(inputs.reader.conversion.columns))) for arm in plans}

    def note(self, block: PredictedBlock) -> PredictedBlock:
        for arm, sums in zip(block.moments.groups, block.moments.sums, strict=True):
            self.sums[arm] += sums
        return block

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        parts: dict[str, list[pd.DataFrame]] = {}
        for target in self.job.targets():
            for name, table in self._tabulate(target).items():
                table.insert(0, "sample", target.sample)
                table.insert(0, "population", target.population)
                parts.setdefault(name, []).append(table)
        tables = {"scores": scores, **{name: pd.concat(each) for name, each in parts.items()}}
        warn_if_poor(tables["trust"])
        return {name: self._finish(table) for name, table in tables.items()}

    def _finish(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the columns that all rows share, and drop those that do not apply."""
        job = self.job
        unused = {"sample": not job.query.samples, "source_sample": not job.design.strata.columns.sample_key}
        table = table.drop(columns=[name for name in unused if unused[name] and name in table])
        if "treatment" not in table:
            table = table.assign(treatment=job.label)
        return storable(table if job.dose is None else table.assign(dose=job.dose))

    def _tabulate(self, target: Target) -> dict[str, pd.DataFrame]:
        plans, sizes = [self.plans[arm] for arm in target.arms], self.job.design.arms["n_cells"][target.arms].to_numpy()
        shares, largest = sizes / sizes.sum(), plans[int(sizes.argmax())]
        response, fitted = self._response(target, shares), largest.sources[0].fitted
        others = fitted.table[fitted.table["condition"].isin([fitted.columns.control, *self.job.treatments])]
        if len(self.job.rounds) == 1:
            others = others[~self.job.query.covers(others)]
        elif self.job.rounds:
            by, label = ("sample", target.sample) if target.sample else ("population", target.population)
            others = others[others[by] != label]
        return {
            "trust": judge(response, plans, sizes),
            "weights": _weights(plans, shares),
            "abundance": _abundance(others, fitted.columns.control, self.job.treatments),
            "skipped": _skipped(others, fitted.columns.control, largest),
            "response": response.drop(columns="forecast"),
            "neurons": _neurons(largest),
            "loss": pd.DataFrame({"step": np.arange(1, len(fitted.loss) + 1), "loss": fitted.loss}),
        }

    def _response(self, target: Target, shares: np.ndarray) -> pd.DataFrame:
        """Each gene's change, averaged over the target's samples. Their errors are taken to move together."""
        change, forecast, error, variance = np.tensordot(shares, [self._arm_response(arm) for arm in target.arms], 1)
        table = pd.DataFrame(
            {"change": change, "forecast": forecast, "error_variance": error**2, "cell_variance": variance}
        )
        table = table.astype(np.float32)
        table.insert(0, "column", self.inputs.reader.conversion.columns)
        return table.sort_values("column")

    def _arm_response(self, arm: int) -> list[np.ndarray]:
        plan, controls = self.plans[arm], self.inputs.summary[arm]
        mean, variance = mean_and_variance(self.sums[arm], np.array(controls.size))
        change, forecast, error = mean - controls.mean, np.zeros_like(mean), controls.variance / controls.size
        forecast[plan.active] = plan.change.cpu().numpy()
        # Pooled samples shift all populations alike, so leaving sources out cannot reveal that error.
        pooled = [
            w @ (s.before.sample_noise + s.after.sample_noise) for s, w in zip(plan.sources, plan.weights, strict=True)
        ]
        error[plan.active] = (
            torch.stack([*(each.error_variance for each in plan.forecasts), *pooled]).sum(0).cpu().numpy()
        )
        if plan.sources[0].fitted.options.is_paper:
            error += (change - forecast) ** 2
        return [change, forecast, np.sqrt(error), variance]


def _weights(plans: list[Plan], shares: np.ndarray) -> pd.DataFrame:
    parts = [
        sources.units[UNIT].assign(treatment=sources.treatment, weight=share * weights.cpu().numpy().astype(float))
        for plan, share in zip(plans, shares, strict=True)
        for sources, weights in zip(plan.sources, plan.weights, strict=True)
    ]
    table = _as_sources(pd.concat(parts).groupby([*UNIT, "treatment"])["weight"].sum().reset_index())
    return table.assign(weight=table["weight"] / table.groupby("treatment")["weight"].transform("sum"))


def _abundance(arms: pd.DataFrame, control: str, treatments: list[str]) -> pd.DataFrame:
    """Each source's share of all sources' cells, without and with the treatment."""
    counts = arms.groupby(["population", "condition"])["n_cells"].sum().unstack(fill_value=0)
    # Half a cell keeps the ratio finite for a population that vanishes.
    smoothed = np.log2((counts + 0.5) / (counts + 0.5).sum())
    parts = [
        pd.DataFrame({
            "treatment": treatment,
            "control_share": counts[control] / counts[control].sum(),
            "treated_share": counts[treatment] / counts[treatment].sum(),
            "log2_fold_change": smoothed[treatment] - smoothed[control],
        })
        for treatment in treatments
    ]  # fmt: skip
    return _as_sources(pd.concat(parts).reset_index())


def _skipped(arms: pd.DataFrame, control: str, plan: Plan) -> pd.DataFrame:
    """The populations that could have been sources, and why they were not."""
    used = {unit for sources in plan.sources for unit in sources.units[UNIT].itertuples(index=False, name=None)}
    records = []
    for unit, own in arms.groupby(UNIT):
        only = plan.sources[0].only
        if unit not in used and (only is None or only.covers(own).any()):
            is_control, small = own["condition"] == control, (own["n_cells"] < MIN_CELLS).any()
            reason = f"fewer than {MIN_CELLS} cells in an arm" if small else "not given this dose"
            reason = "no treated cells" if is_control.all() else reason if is_control.any() else "no control cells"
            records.append((*unit, reason))
    return _as_sources(pd.DataFrame(records, columns=[*UNIT, "reason"]))


def _as_sources(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={"population": "source", "sample": "source_sample"})


def _neurons(plan: Plan) -> pd.DataFrame:
    """Quantiles of each neuron: the weighted sources' two arms, and the query before and after its edit."""
    sources, weights, query = plan.sources[0], plan.weights[0], plan.own.neurons[0]
    tables = {
        "source_control": torch.tensordot(weights, sources.before.neurons, 1),
        "source_treated": torch.tensordot(weights, sources.after.neurons, 1),
        "query_control": query,
        "query_predicted": plan.edit.neuron_map(query),
    }
    levels = sources.fitted.options.levels
    return pd.DataFrame({
        "neuron": np.repeat(np.arange(query.shape[1]), len(levels)),
        "level": np.tile(levels, query.shape[1]),
        **{name: table.T.flatten().cpu().numpy() for name, table in tables.items()},
    })  # fmt: skip
