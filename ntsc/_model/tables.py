"""The tables that explain a prediction."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ntsc import __version__
from ntsc._design.arms import MIN_CELLS
from ntsc._effects.measure import HIDDEN_DEPTH
from ntsc._effects.verdict import expected_error, judge
from ntsc._errors import listed
from ntsc._keys import FORMAT_VERSION
from ntsc._modalities.modality import Finding
from ntsc._model.scoring import observed_change
from ntsc._results.prediction import Prediction
from ntsc._results.stored import storable
from ntsc._settings import warn

if TYPE_CHECKING:
    from ntsc._model.forecasting import Forecast
    from ntsc._model.prediction import PredictionRun
    from ntsc._model.scoring import Target

Place = tuple["Forecast", int]
"""A forecast, and an arm's row in it."""


def tabulate(run: PredictionRun, scores: pd.DataFrame) -> Prediction:
    places = [
        {arm: (each, row) for each in forecasts for row, arm in enumerate(each.arms)} for forecasts in run.forecasts
    ]
    findings = _findings(run)
    parts: dict[str, list[pd.DataFrame]] = {}
    for number, target in enumerate(run.targets):
        own = [[by_arm[arm] for arm in target.arms] for by_arm in places]
        for name, table in _tables(run, number, target, own).items():
            table.insert(0, "sample", target.sample)
            table.insert(0, "population", target.population)
            parts.setdefault(name, []).append(table)
    tables = {"scores": scores} | {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
    if any(each.finding == HIDDEN_DEPTH for each in findings):
        trusted = tables["trust"]["verdict"].isin(["good", "fair", "unknown"])
        reason = "the arms differ in depth, which these values hide, so part of the change may be depth alone"
        tables["trust"].loc[trusted, ["verdict", "reason"]] = "poor", reason
    _warn_if_poor(tables["trust"])
    finished = {name: _finished(table, run) for name, table in tables.items()}
    noticed = storable(pd.DataFrame(findings, columns=list(Finding._fields)))
    return Prediction(_params(run), noticed=noticed, modalities=_modalities(run), **finished)


def _tables(run: PredictionRun, number: int, target: Target, places: list[list[Place]]) -> dict[str, pd.DataFrame]:
    sizes = run.inputs.design.arms["n_cells"].to_numpy()[target.arms]
    shares = sizes / sizes.sum()
    responses = [_response(run, number, target, part, each, shares) for part, each in enumerate(places)]
    largest, row = places[0][sizes.argmax()]
    weights = _weights(places[0], shares)
    others = _other_arms(run, target)
    loss = largest.drawing.loss
    return {
        "trust": _trust(run, places, responses, sizes),
        "weights": weights,
        "abundance": _abundance(others),
        "skipped": _skipped(others, largest.sources),
        "response": pd.concat(responses).sort_values("column"),
        "neurons": _neurons(largest.edits[row].neurons),
        "loss": pd.DataFrame({"step": np.arange(1, len(loss) + 1), "loss": loss}),
    }


def _response(
    run: PredictionRun, number: int, target: Target, part: int, places: list[Place], shares: np.ndarray
) -> pd.DataFrame:
    """Each gene's change, averaged over the target's arms. Their errors are taken to move together."""
    features = run.inputs.reader.feature_sets[part]
    own = run.inputs.summaries[part].of(target.arms)
    change = shares @ [each.edits[row].change for each, row in places]
    errors = [each.estimate.error_variance[row] + each.edits[row].extra_variance for each, row in places]
    control_mean = shares @ own.mean
    columns = {
        "change": change,
        "error_variance": (shares @ np.sqrt(errors)) ** 2,
        "cell_variance": (shares * own.size) @ [each.estimate.repeat_noise[row] for each, row in places],
        "control_mean": control_mean,
        "observed": observed_change(run.inputs, part, target),
    }
    for name in places[0][0].estimate.answers:
        tables = np.array([each.estimate.answers[name][row] for each, row in places])
        columns[name] = (shares @ np.sqrt(tables)) ** 2 if name.endswith("variance") else shares @ tables
    unit = features.modality.change_unit
    columns = {name: values * unit ** (1 + name.endswith("variance")) for name, values in columns.items()}
    columns["log2_fold_change"] = features.modality.changes.log2_fold_change(control_mean, change)
    expressing = run.expressing[part][:, number] / run.inputs.design.arms["n_cells"].to_numpy()[target.arms].sum()
    columns["control_expressing"], columns["predicted_expressing"] = expressing
    table = pd.DataFrame({name: values.astype(np.float32) for name, values in columns.items()})
    table.insert(0, "column", features.columns)
    return table if own.unmeasured is None else table[~own.unmeasured.all(0)]


def _trust(
    run: PredictionRun, places: list[list[Place]], responses: list[pd.DataFrame], sizes: np.ndarray
) -> pd.DataFrame:
    """The verdict is that of the first feature set: the genes, if there are any."""
    evidence = pd.concat([each.estimate.evidence.iloc[[row]] for each, row in places[0]], ignore_index=True)
    numbers = evidence.drop(columns=["verdict", "reason"]).astype(float)
    extra = np.average([np.mean(each.edits[row].extra_variance) for each, row in places[0]], weights=sizes)
    if len(evidence) > 1 or extra:
        weights = numbers.notna().mul(sizes, axis=0)
        mean = ((numbers * weights).sum() / weights.sum().where(weights.sum() > sizes.sum() / 2)).to_frame().T
        for flag in evidence.select_dtypes(bool):
            mean[flag] = mean[flag] >= 0.5
        response = responses[0]
        # The intervals are widened for prominent genes, which the expected error must not be.
        error = response.get("fitted_variance", response["error_variance"])
        noise = response.get("fitted_cell_variance", response["cell_variance"]) / sizes.sum()
        pooled = [response["change"], error + extra, noise]
        mean["expected_error"] = 0 * mean["expected_error"] + expected_error(*(np.array([each]) for each in pooled))
        evidence = judge(mean, run.setup.tuning.transfer)
    return evidence.assign(n_cells=sizes.sum())


def _weights(places: list[Place], shares: np.ndarray) -> pd.DataFrame:
    parts = []
    for (each, row), share in zip(places, shares, strict=True):
        sources = each.sources
        estimated = each.estimate.weights[[row]].toarray()[0].astype(float)
        weights = each.drawing.source_weights(estimated, sources["size"].to_numpy(), sources["part"].to_numpy())
        parts.append(sources[["population", "sample", "condition"]].assign(weight=share * weights)[weights > 0])
    table = pd.concat(parts).groupby(["population", "sample", "condition"])["weight"].sum().reset_index()
    table["weight"] /= table.groupby("condition")["weight"].transform("sum")
    return _as_sources(table).rename(columns={"condition": "treatment"})


def _other_arms(run: PredictionRun, target: Target) -> pd.DataFrame:
    """The arms outside the query that are controls, or received a part of the treatment."""
    question = run.question
    split = next(each for each in question.splits if each.edited[target.arms[0]])
    arms = question.design.arms[split.visible] if run.model is None else run.model.table
    names = set(question.treatment.names)
    related = arms["treatment"].map({each: set(each.names) <= names for each in set(arms["treatment"])})
    chosen = True if question.sources is None else question.sources.covers(arms)
    return arms[related.to_numpy(bool) & chosen & ~(split.query.covers(arms) & (run.model is None))]


def _abundance(arms: pd.DataFrame) -> pd.DataFrame:
    """Each source's share of all sources' cells, without and with the treatment."""
    controls = arms["n_cells"].where(arms["is_control"], 0).groupby(arms["population"]).sum()
    parts = [pd.DataFrame(columns=["population", "treatment", "control_share", "treated_share", "log2_fold_change"])]
    for label, own in arms[~arms["is_control"]].groupby("condition") if controls.any() else ():
        treated = own.groupby("population")["n_cells"].sum().reindex(controls.index, fill_value=0)
        # Half a cell keeps the ratio finite for a population that vanishes.
        fold = np.log2((treated + 0.5) / (treated + 0.5).sum() / ((controls + 0.5) / (controls + 0.5).sum()))
        shares = {"control_share": controls / controls.sum(), "treated_share": treated / treated.sum()}
        parts.append(pd.DataFrame({"treatment": label, **shares, "log2_fold_change": fold}).reset_index())
    return _as_sources(pd.concat(parts[1:] or parts))


def _skipped(arms: pd.DataFrame, sources: pd.DataFrame) -> pd.DataFrame:
    """The populations that could have been sources, and why they were not."""
    arms = arms[arms["state"] == ""]
    used = pd.MultiIndex.from_frame(arms[["population", "sample"]]).isin(
        pd.MultiIndex.from_frame(sources[["population", "sample"]])
    )
    controls = arms[~used].groupby(["population", "sample"])["is_control"].agg(["any", "all"])
    reasons = ["no treated cells", "no control cells"]
    reason = np.select([controls["all"], ~controls["any"]], reasons, f"fewer than {MIN_CELLS} cells in an arm")
    return _as_sources(controls[[]].assign(reason=reason).reset_index())


def _as_sources(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={"population": "source", "sample": "source_sample"})


def _neurons(tables: dict[str, np.ndarray] | None) -> pd.DataFrame:
    """Quantiles of each neuron: the weighted sources' two arms, and the query before and after its edit."""
    names = ["source_control", "source_treated", "query_control", "query_predicted"]
    if tables is None:
        return pd.DataFrame(columns=["neuron", "level", *names], dtype=np.float32)
    n_levels, n_neurons = tables[names[0]].shape
    places = {"neuron": np.repeat(np.arange(n_neurons), n_levels), "level": np.tile(tables["levels"], n_neurons)}
    return pd.DataFrame(places | {name: tables[name].T.ravel().astype(np.float32) for name in names})


def _findings(run: PredictionRun) -> list[Finding]:
    found = [*run.question.findings, *run.inputs.findings]
    for forecasts in run.forecasts:
        found += {each.finding: each for forecast in forecasts for each in forecast.findings}.values()
    if len(run.missing_genes):
        detail = f"{len(run.missing_genes)} of the model's genes are not in the data: {listed(run.missing_genes, 10)}."
        found.append(Finding("missing genes", detail))
    if count := run.unfamiliar.sum():
        found.append(Finding("unfamiliar cells", f"{count} of {len(run.rows)} cells are unlike all source cells."))
    return found


def _warn_if_poor(trust: pd.DataFrame) -> None:
    poor = trust[trust["verdict"] == "poor"]
    named = [
        f"{' in '.join(map(repr, filter(None, (row.population, row.sample))))}: {row.reason}"
        for row in poor.itertuples()
    ]
    if named:
        rest = f"; and {len(named) - 5} more" if len(named) > 5 else ""
        warn(f"Trust in this prediction is poor for {'; '.join(named[:5])}{rest}.")


def _finished(table: pd.DataFrame, run: PredictionRun) -> pd.DataFrame:
    """With the columns that all rows share, and without those that do not apply."""
    question = run.question
    columns = (run.model or question.design).columns
    applies = {"sample": question.query.samples, "source_sample": columns.sample_key, "modality": run.edits[1:]}
    table = table.drop(columns=[name for name in applies if name in table and not applies[name]])
    shared = {} if "treatment" in table else {"treatment": question.label}
    shared |= {"dose": question.dose} if columns.dose_key else {}  # type: ignore[dict-item]
    shared |= {"time": question.treatment.time} if columns.time_key else {}  # type: ignore[dict-item]
    return storable(table.assign(**shared))


def _modalities(run: PredictionRun) -> pd.DataFrame:
    rows = [
        (each.name, each.modality.kind, each.modality.normalised_total or np.nan, len(each.modelled))
        for each in run.inputs.reader.feature_sets
    ]
    return storable(pd.DataFrame(rows, columns=["modality", "scale", "normalised_total", "n_features"]))


def _params(run: PredictionRun) -> Any:
    """The settings as resolved, as plain values that every file format can store."""
    question = run.question
    columns = question.design.columns
    trained = (run.model or question.design).columns
    matrix = run.inputs.reader.matrix
    modality = run.inputs.reader.feature_sets[0].modality
    options = asdict(run.setup.options)
    return {
        **asdict(columns),
        "condition_key": columns.condition_key or trained.condition_key,
        "dose_key": columns.dose_key or trained.dose_key,
        "time_key": columns.time_key or trained.time_key,
        "control": columns.control,
        "controls": list(columns.controls),
        **options,
        "hidden": list(options["hidden"]),
        "treated": question.label,
        "observed_labels": sorted(set(question.design.arms["condition"][question.held_out])),
        "dose": question.dose if trained.dose_key else None,
        "doses": list(question.treatment.doses),
        "time": question.treatment.time if trained.time_key else None,
        "reverse": question.reverse,
        "query": list(question.query.populations),
        "query_samples": list(question.query.samples),
        "held_out_in_turn": len(question.splits) > 1,
        "query_in_training": run.model is None,
        "use_other_treatments": question.use_other_treatments,
        "missing_genes": list(run.missing_genes),
        "layer": matrix.layer,
        "use_raw": matrix.use_raw,
        "gene_symbols": run.gene_symbols,
        "scale": modality.kind,
        "normalised_total": modality.normalised_total,
        "device": str(run.setup.device),
        "tool": "ntnet_predict",
        "format_version": FORMAT_VERSION,
        "ntsc_version": __version__,
    }
