"""Which columns and labels probably describe the experiment. They are shown to the user, and never used unasked."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ntsc._design.labels import text_labels
from ntsc._design.strata import Columns

MOST_ROWS = 200_000
"""Columns are judged on this many rows."""

# Patterns for the words in a column's name or in a label, the most telling first.
CONDITIONS = (
    r"^conditions?$",
    r"^(perturbation|treatment|stim\w*|drug|compound|cytokine|ligand)( name)?$|^(sm|product) name$|^pert iname$",
    r"\b(cond(ition)?|pert\w*|treat\w*|stim\w*|drug|compound|cytokine|target( gene)?|guide|sgrna|infect\w*|genotype)\b",
    r"\b(group|label|status|disease|gene|arm)\b",
)
POPULATIONS = (
    r"^(cell ?types?|populations?|cell ?lines?)$",
    r"\b(cell ?types?|populations?|cell ?lines?|cell (name|iname|class)|annotations?|lineage|subset|gate)\b",
    r"\b(species|organism|tissue|organ|line)\b",
    r"\b(clusters?|leiden|louvain)\b",
)
DONORS = (r"\b(donor|patient|subject|individual|ind|participant|mouse|animal)s?\b",)
BATCHES = (r"\b(replicate|rep|batch|plate)\b", r"\b(sample|orig ident|library|well|tube|file)\b")
DOSES = (r"^(dose|dosage|conc|concentration)$", r"\b(dose|dosage|conc|concentration)\b")
TIMES = (r"^time( ?point)?$", r"\b(time( ?point)?|hours?|minutes?|days?)\b")
CONTROLS: tuple[str, ...] = (
    r"^(neg\w* )?(control|ctrl|ctl|cntrl|untreated|unstim\w*|vehicle|veh|dmso|mock|non ?targeting|ntc)s?( ?\d+)?$",
    r"^(?!.*\b(pos\w*|plus)\b)"
    r"(dmso|.*\b(control|ctrl|untreated|unstim\w*|unperturbed|uninfected|vehicle|non ?targeting))\b",
    r"^(ref(erence)?|unst|us|nt|none|pbs|saline|sham|placebo|baseline|basal|starved|no \w+|0( 0+)? ?[a-zµμ]*)$",
    r"^(u|naive|resting|healthy|normal|wt|wild ?type|pre|before|media|medium|false|no)$",
)


def likely_columns(obs: pd.DataFrame) -> Columns:
    """Whatever is not recognised is None, or for the controls empty."""
    if len(obs) > MOST_ROWS:
        obs = obs.iloc[np.sort(np.random.default_rng(0).choice(len(obs), MOST_ROWS, replace=False))]
    labels = {name: text_labels(values) for name, values in obs.items() if _groups_rows(values)}
    condition_key, controls = _condition(labels)
    if condition_key is None:
        return Columns(None, None, ())
    conditions = labels.pop(condition_key)
    treated = ~conditions.isin(controls)

    def spans_conditions(name: str) -> bool:
        return len(labels[name].categories) > 1 and _varies_within(conditions, labels[name])

    donors = _named(labels, DONORS)
    # Without cell types, each donor is a population.
    celltype_key = _first(filter(spans_conditions, _named(labels, POPULATIONS) + donors))
    samples = [name for name in donors + (_named(labels, BATCHES) if controls else []) if name != celltype_key]
    sample_key = _first(name for name in samples if _is_sample(labels[name], treated, labels.get(celltype_key or "")))

    def series(patterns: Iterable[str]) -> str | None:
        numeric = [name for name in _named(labels, patterns) if _are_amounts(labels[name][treated])]
        return _first(name for name in numeric if _varies_within(labels[name][treated], conditions[treated]))

    return Columns(condition_key, celltype_key, controls, sample_key, series(DOSES), series(TIMES))


def _condition(labels: dict[str, pd.Categorical]) -> tuple[str | None, tuple[str, ...]]:
    """A column with a telling name and a control label; or else with one of the two."""
    named = _named(labels, CONDITIONS)
    taken = _named(labels, (*POPULATIONS, *DONORS, *BATCHES))
    candidates = [(name, CONTROLS) for name in named if name not in taken]
    candidates += [(name, CONTROLS[:2]) for name in labels if name not in taken]
    for name, patterns in candidates:
        for pattern in patterns:
            if controls := _named(labels[name].categories, [pattern]):
                return name, tuple(controls)
    return _first(named), ()


def _groups_rows(values: pd.Series) -> bool:
    """Measurements and barcodes do not, unless they are so few that each row may be a sample."""
    return values.nunique() <= max(len(values) // 2, 100) and values.notna().any()


def _is_sample(samples: pd.Categorical, treated: np.ndarray, populations: pd.Categorical | None) -> bool:
    """Samples add to the populations. If some have both arms then most must, since the others would be dropped."""
    if samples.isna().any() or len(samples.categories) < 2:
        return False
    if populations is not None and not _varies_within(samples, populations):
        return False
    paired = samples[treated].isin(samples[~treated].unique())
    return not paired.any() or paired.mean() > 0.5


def _are_amounts(labels: pd.Categorical) -> bool:
    return bool((pd.to_numeric(np.asarray(labels.dropna().unique()), errors="coerce") >= 0).all())


def _varies_within(values: pd.Categorical, groups: pd.Categorical) -> bool:
    """Whether the `values` differ within any one of the `groups`."""
    return bool(pd.Series(values).groupby(groups, observed=True).nunique().max() > 1)


def _named(names: Iterable[object], patterns: Iterable[str]) -> list[str]:
    """The names that match, in the order of the patterns."""
    words = {name: _words(name) for name in names if isinstance(name, str)}
    return list(dict.fromkeys(name for pattern in patterns for name in words if re.search(pattern, words[name])))


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID)", " ", name).replace("+", " plus ")
    return re.sub(r"[\W_]+", " ", spaced).strip().lower()


def _first(names: Iterable[str]) -> str | None:
    return next(iter(names), None)
