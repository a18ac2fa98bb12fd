"""A result in a few plain sentences."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import ntsc
from ntsc._reading.multimodal import with_results
from ntsc._report.names import METHOD_NAMES, METRIC_NAMES, lower_is_better
from ntsc._report.summary import FOLD, VERDICTS, find_result, headline_metrics, query_names

MEASURES = {
    "change_error": "the error of the mean change",
    "response_error": "the error beyond noise",
    "mmd": "the distance between the cells (MMD)",
}
MOST_NAMES = 5


def opening(adata: AnnData, *, key: str = "ntnet") -> list[str]:
    """Paragraphs on what was predicted, how far to trust it, what was noticed, and how it scored."""
    adata = with_results(adata)
    result = find_result(adata, key)
    if "entries" in result:
        return [*_of_screen(result["entries"], adata.n_vars), *_noticed(result)]
    if "trust" not in result:
        return _of_evaluation(result["scores"])
    scored = _comparisons(result["scores"]) or ["No treated cells were held out, so this prediction is untested."]
    return [_predicted(result), _trust(result["trust"]), *scored, *_noticed(result)]


def _predicted(result: dict[str, Any]) -> str:
    params = result["params"]
    trust = result["trust"]
    treatment = params["treated"]
    treatment += "".join(f" at {name} {params[name]:g}" for name in ("dose", "time") if pd.notna(params[name]))
    cells = f"{trust['n_cells'].sum():,} {'treated' if params['reverse'] else 'control'} cells"
    cells += f" of {_names(query_names(trust))}" if params["celltype_key"] or "sample" in trust else ""
    modalities = result["modalities"]
    features = [f"{row.n_features:,} features of {row.modality}" for row in modalities.itertuples()]
    noun = {"continuous": "marker", "binary": "peak"}.get(params["scale"], "gene")
    what = _names(features) if len(features) > 1 else _count(modalities["n_features"].iloc[0], noun)
    sentence = f"ntsc predicted {what} in {cells}, {'without' if params['reverse'] else 'under'} {treatment}."
    by_sample = "sample" in trust and "source_sample" in result["weights"]
    sources = sorted(set(result["weights"]["source_sample" if by_sample else "source"]))
    if params["held_out_in_turn"]:
        sentence += " Each was held out in turn, and its response learned from the others."
    elif sources and (by_sample or params["celltype_key"]):
        sentence += f" It learned the response from {_names(sources)}."
    return sentence


def _trust(trust: pd.DataFrame) -> str:
    """The worst verdicts come first."""
    trust = trust.assign(query=query_names(trust))
    sentences = []
    for verdict in ("poor", "unknown", "fair", "good"):
        for reason, own in trust[trust["verdict"] == verdict].groupby("reason", observed=True):
            whom = f" for {_names(own['query'])}" if len(trust) > 1 else ""
            sentences.append(f"Trust is {verdict}{whom}: {reason}.")
    return " ".join(sentences)


def _noticed(result: dict[str, Any]) -> list[str]:
    if "noticed" not in result or result["params"]["format_version"] == 1:
        return []
    details = list(dict.fromkeys(result["noticed"]["detail"]))
    return [f"Noticed in the data: {' '.join(details)}" if details else "ntsc noticed nothing unusual in the data."]


def _of_screen(entries: pd.DataFrame, n_genes: int) -> list[str]:
    filled = entries[~entries["measured"]]
    populations = _count(entries["population"].nunique(), "population")
    treatments = _count(entries["treatment"].nunique(), "treatment")
    paragraphs = [
        f"The screen has {len(entries):,} entries, for {populations} under {treatments}, each with"
        f" {_count(n_genes, 'feature')}. Of these entries {entries['measured'].sum():,} were measured, and ntsc"
        f" predicted {len(filled):,}."
    ]
    if len(filled):
        counts = filled["verdict"].value_counts()
        shares = [f"{verdict} for {counts[verdict]:,}" for verdict in VERDICTS if counts.get(verdict)]
        paragraphs.append(f"Of the predicted entries, trust is {_names(shares)}.")
        if filled["expected_error"].notna().any():
            error = filled["expected_error"].median()
            paragraphs[-1] += f" Their median expected error is {error:.2f}, where predicting no change has 1."
        paragraphs.append("Nothing was held out here. To compare with simple rules, run ntsc.tl.evaluate.")
    return paragraphs


def _of_evaluation(scores: pd.DataFrame) -> list[str]:
    methods = _count(len(set(scores["method"]) - {"noise_ceiling"}), "method")
    folds = _count(len(scores[[name for name in FOLD if name in scores]].drop_duplicates()), "held-out response")
    return [f"ntsc scored {methods} on {folds}.", *_comparisons(scores)]


def _comparisons(scores: pd.DataFrame) -> list[str]:
    """NTNet against no change and the best simple baseline, for each feature type."""
    scores = scores.astype({"method": str, "metric": str})
    paragraphs = []
    for modality, own in (
        scores.groupby("modality", observed=True, sort=False) if "modality" in scores else [("", scores)]
    ):
        metrics = [name for name in MEASURES if name in set(own["metric"])] or headline_metrics(own)[:1]
        sentences = list(filter(None, (_comparison(own[own["metric"] == name], name) for name in metrics)))
        if sentences:
            whose = f" of {modality}" if modality else ""
            paragraphs.append(" ".join([f"The prediction{whose} was tested on held-out data.", *sentences]))
    return paragraphs


def _comparison(scores: pd.DataFrame, metric: str) -> str:
    fold = [name for name in FOLD if name in scores]
    scores = scores.astype(dict.fromkeys(fold, str))
    values = scores.groupby([*fold, "method"], dropna=False)["value"].mean().unstack().dropna(axis=1, how="all")
    if "ntnet" not in values:
        return ""
    errors = values if lower_is_better(metric) else -values
    simple = {*ntsc.baselines.SIMPLE_BASELINES, *ntsc.baselines.SCREEN_BASELINES} - {"no_change"}
    baselines = errors[[name for name in errors if name in simple]].mean()
    rivals = {"no_change": "no change"} if "no_change" in values else {}
    if len(baselines):
        best = str(baselines.idxmin())
        rivals[best] = f"the best simple baseline, {METHOD_NAMES.get(best, best).lower()}"
    outcomes = []
    for method, name in rivals.items():
        both = values[["ntnet", method]].dropna().mean()
        margin = (errors[method] - errors["ntnet"]).mean()
        ours, theirs = (f"{value:.3f}" for value in both)
        verb = "tied with" if ours == theirs else "beat" if margin > 0 else "lost to"
        outcomes.append(f"{verb} {name} ({ours} against {theirs})")
    if not outcomes:
        return ""
    joint = " and " if outcomes[0].split()[0] == outcomes[-1].split()[0] else " but "
    sentence = f"By {MEASURES.get(metric, METRIC_NAMES.get(metric, metric))}, NTNet {joint.join(outcomes)}."
    # A mean over the folds must not hide those that were lost.
    lost = errors.index[errors["ntnet"] > errors.get("no_change", np.inf)].to_frame(index=False)
    if len(lost) and len(errors) > 1:
        one_each = not pd.Index(query_names(errors.index.to_frame())).has_duplicates
        where = f"for {_names(query_names(lost))}" if one_each else f"in {len(lost):,} of {len(errors):,} cases"
        sentence += f" It lost to no change {where}."
    return sentence


def _names(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > MOST_NAMES + 1:
        names = [*names[:MOST_NAMES], f"{len(names) - MOST_NAMES:,} more"]
    joint = "; " if any(", " in name for name in names) else ", "
    return " and ".join(filter(None, [joint.join(names[:-1]), names[-1]]))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
