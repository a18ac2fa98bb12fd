"""The tables that explain a prediction."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ntsc import __version__
from ntsc._effects.measure import HIDDEN_DEPTH
from ntsc._errors import listed
from ntsc._keys import FORMAT_VERSION
from ntsc._modalities.modality import Finding
from ntsc._model.response_tables import Place, Table, neuron_table, response_table, trust_table
from ntsc._model.scoring import observed_change
from ntsc._model.source_tables import abundance_table, skipped_table, weight_table
from ntsc._results.prediction import Prediction
from ntsc._results.stored import storable
from ntsc._settings import warn

if TYPE_CHECKING:
    from ntsc._design.splits import ArmSplit
    from ntsc._model.prediction import PredictionRun

QUERY = ("population", "sample")
STRAY_SHARE = 0.01
"""Any sample has this many odd cells, so fewer are only marked, and not reported."""


def tabulate(run: PredictionRun, scores: list[Table]) -> Prediction:
    """`scores` has a table for each of the run's targets."""
    design = run.inputs.design
    places = [{arm: (each, row) for each in part for row, arm in enumerate(each.arms)} for part in run.forecasts]
    by_target: list[dict[str, Table]] = [{"scores": each} for each in scores]
    for split in run.question.splits:
        numbers = [number for number, target in enumerate(run.targets) if split.edited[target.arms[0]]]
        others = _other_arms(run, split)
        sources = places[0][run.targets[numbers[0]].arms[0]][0].sources
        shared = {"abundance": abundance_table(others), "skipped": skipped_table(others, sources)}
        for number in numbers:
            arms = run.targets[number].arms
            own = [[part[arm] for arm in arms] for part in places]
            by_target[number] |= shared | _own_tables(run, number, own, design.arms["n_cells"].to_numpy()[arms])

    findings = _findings(run)
    if any(each.finding == HIDDEN_DEPTH for each in findings):
        reason = "the arms differ in depth, which these values hide, so part of the change may be depth alone"
        for tables in by_target:
            tables["trust"] |= {"verdict": np.array(["poor"]), "reason": np.array([reason])}
    _warn_if_poor(run, [tables["trust"] for tables in by_target])
    frames = {name: _joined([tables[name] for tables in by_target], run) for name in by_target[0]}
    noticed = storable(pd.DataFrame(findings, columns=list(Finding._fields)))
    return Prediction(_params(run), noticed=noticed, modalities=_modalities(run), **frames)


def _own_tables(run: PredictionRun, number: int, places: list[list[Place]], sizes: np.ndarray) -> dict[str, Table]:
    target = run.targets[number]
    responses = []
    for part, features in enumerate(run.inputs.reader.feature_sets):
        own = run.inputs.summaries[part].of(target.arms)
        observed = observed_change(run.inputs, part, target)
        expressing = run.expressing[part][:, number] / sizes.sum()
        responses.append(response_table(places[part], own, features, observed, expressing))
    order = np.argsort(np.concatenate([each["column"] for each in responses]))
    largest, row = places[0][sizes.argmax()]
    loss = largest.drawing.loss
    return {
        # The verdict is that of the first feature set: the genes, if there are any.
        "trust": trust_table(places[0], responses[0], sizes, run.setup.tuning.transfer),
        "weights": weight_table(places[0], sizes),
        "response": {name: np.concatenate([each[name] for each in responses])[order] for name in responses[0]},
        "neurons": neuron_table(largest.edits[row].neurons),
        "loss": {"step": np.arange(1, len(loss) + 1), "loss": loss},
    }


def _other_arms(run: PredictionRun, split: ArmSplit) -> pd.DataFrame:
    """The arms outside the query that are controls, or received a part of the treatment."""
    question = run.question
    arms = question.design.arms[split.visible] if run.model is None else run.model.table
    names = set(question.treatment.names)
    related = np.array([names.issuperset(each.names) for each in arms["treatment"]], dtype=bool)
    chosen = True if question.sources is None else question.sources.covers(arms)
    return arms[related & chosen & ~(split.query.covers(arms) & (run.model is None))]


def _findings(run: PredictionRun) -> list[Finding]:
    found = [*run.question.findings, *run.inputs.findings]
    for forecasts in run.forecasts:
        found += {each.finding: each for forecast in forecasts for each in forecast.findings}.values()
    if len(run.missing_genes):
        detail = f"{len(run.missing_genes)} of the model's genes are not in the data: {listed(run.missing_genes, 10)}."
        found.append(Finding("missing genes", detail))
    if run.unfamiliar.mean() > STRAY_SHARE:
        count = f"{run.unfamiliar.sum()} of {len(run.rows)}"
        detail = f"{count} cells are unlike all source cells, as is to be expected of a cell type that no source has."
        found.append(Finding("unfamiliar cells", detail))
    return found


def _warn_if_poor(run: PredictionRun, trust: list[Table]) -> None:
    named = [
        f"{' in '.join(map(repr, filter(None, (target.population, target.sample))))}: {table['reason'][0]}"
        for target, table in zip(run.targets, trust, strict=True)
        if table["verdict"][0] == "poor"
    ]
    if named:
        rest = f"; and {len(named) - 5} more" if len(named) > 5 else ""
        warn(f"Trust in this prediction is poor for {'; '.join(named[:5])}{rest}.")


def _joined(tables: list[Table], run: PredictionRun) -> pd.DataFrame:
    """All targets' rows, with the columns that they share and without those that do not apply. Text is categorical."""
    question = run.question
    keys = (run.model or question.design).columns
    target = np.repeat(np.arange(len(tables)), [len(next(iter(each.values()))) for each in tables])
    columns = {name: pd.Categorical([getattr(each, name) for each in run.targets])[target] for name in QUERY}
    for name in tables[0]:
        values = np.concatenate([each[name] for each in tables])
        columns[name] = pd.Categorical(values.astype(object)) if values.dtype.kind in "OU" else values
    columns.setdefault("treatment", pd.Categorical([question.label])[0 * target])
    columns["dose"] = np.full(len(target), question.dose)
    columns["time"] = np.full(len(target), question.treatment.time)
    applies = {
        "sample": question.query.samples,
        "source_sample": keys.sample_key,
        "modality": run.edits[1:],
        "dose": keys.dose_key,
        "time": keys.time_key,
    }
    return pd.DataFrame({name: values for name, values in columns.items() if applies.get(name, True)})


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
