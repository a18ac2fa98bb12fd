"""Completing a screen, and choosing what to measure next."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from anndata import AnnData

from ntsc import __version__
from ntsc._design.labels import check_anndata, in_memory
from ntsc._design.screen_query import screen_entries
from ntsc._design.strata import Columns
from ntsc._design.wanted import checked_features
from ntsc._docs import documented
from ntsc._effects.screens.planning import choose
from ntsc._effects.span import Span
from ntsc._errors import check_integer
from ntsc._keys import ERROR_FACTORS, FORMAT_VERSION, SCREEN_KEY
from ntsc._memory import check_memory
from ntsc._modalities.modality import Finding
from ntsc._model.screening import ScreenRun
from ntsc._model.training import plan_experiment
from ntsc._reading.multimodal import as_anndata
from ntsc._reading.reader import MatrixChoice
from ntsc._reading.row_kinds import RowKind
from ntsc._results.stored import storable
from ntsc._threads import threads_for_blocks
from ntsc._tuning.method import Tuning


@documented(
    celltype_key="The column of ``obs`` with the populations, such as cell lines. With None, all rows are one.",
    mask_var="""The genes to complete, as booleans or a column of ``var``. By default ``var["use_for_model"]`` if it
exists, and otherwise all.""",
)
@threads_for_blocks()
def complete_screen(
    adata: AnnData,
    condition_key: str,
    celltype_key: str | None,
    *,
    rows: RowKind = "cells",
    control: object = "control",
    dose_key: str | None = None,
    time_key: str | None = None,
    sample_key: str | None = None,
    treatment_features: pd.DataFrame | None = None,
    query: pd.DataFrame | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: str | np.ndarray | None = None,
    scale: str = "auto",
    gene_symbols: str | None = None,
) -> AnnData:
    """Estimate every entry of a screen, with an interval and a verdict. Measured entries come back denoised.

    An entry is a population under a treatment, at a dose and a time. It is estimated from the population's other
    treatments and from the other populations. Doses and times need not have been measured, nor combinations.

    Parameters
    ----------
    {adata}
    {condition_key}
    {celltype_key}
    {rows}
    {control}
    {dose_key}
    {time_key}
    {sample_key}
    {treatment_features}
    query
        The entries to estimate: a table with ``population`` and ``treatment``, and with ``dose`` and ``time`` where
        these vary. ``+`` joins the parts of a combination. A column ``sample`` asks for single samples instead of the
        mean over them. By default, every population under every treatment, at each dose and time at which it was seen.
    {layer}
    {use_raw}
    {mask_var}
    {scale}
    {gene_symbols}

    Returns
    -------
    A new AnnData with a row for each entry, in the order of `query`.

    ``X``
        The change against control on the input's scale, which for counts is log-normalised.
    ``layers["lower"]``, ``layers["upper"]``
        Bounds on what a repeat of the experiment would observe, at 90%.
    ``obs``
        The entry; ``measured``, and ``n_rows`` by how many rows; ``expected_error``, the squared error to expect over
        that of no change; ``verdict`` and ``reason``. With cells of several populations, ``abundance_change`` is the
        log2 fold change of the population's share, between ``abundance_lower`` and ``abundance_upper``.
    ``obsm["error_factors"]``
        How the entries' errors go together, for :func:`suggest`.
    ``uns["screen"]``
        ``params``, and the table ``noticed``.

    Examples
    --------
    >>> import ntsc
    >>> cells = ntsc.datasets.toy_screen(2000, 100)
    >>> hidden = (cells.obs["cell_type"] == "type0") & (cells.obs["condition"] == "drug1")
    >>> screen = ntsc.tl.complete_screen(cells[~hidden], "condition", "cell_type")
    >>> screen.obs.loc[~screen.obs["measured"], ["population", "treatment"]]
      population treatment
    1      type0     drug1
    """
    adata = as_anndata(adata)
    columns = Columns.of(
        condition_key, celltype_key, control, sample_key=sample_key, dose_key=dose_key, time_key=time_key
    )
    choice = MatrixChoice(layer, use_raw, mask_var, scale, gene_symbols, rows=rows)
    plan = plan_experiment(adata, columns, choice)
    arms = plan.design.arms[plan.learned]
    received = arms["treatment"][~arms["is_control"]].unique()
    features = checked_features(treatment_features, received)
    entries = screen_entries(query, arms, columns, rows)
    Span.of(received).check_names(entries["treatment"].unique(), features)
    inputs = plan.read()
    modelled = np.concatenate([each.columns for each in inputs.reader.feature_sets])
    check_memory(
        13 * len(entries) * len(modelled), f"{len(entries):,} entries", "Ask for fewer with query= or mask_var=."
    )

    run = ScreenRun(inputs, plan.learned, entries, rows, features, Tuning())
    parts = [run.complete(part) for part in range(len(inputs.summaries))]

    def joined(name: str) -> np.ndarray:
        """In the order of the input's genes. A large screen has no room for a copy."""
        values = getattr(parts[0], name) if len(parts) == 1 else np.hstack([getattr(each, name) for each in parts])
        for block in np.array_split(values, values.size // 2**20 + 1):
            block[:] = block.take(modelled.argsort(), 1)
        return values

    applies = {"sample": (entries["sample"] != "").any(), "dose": dose_key, "time": time_key}
    labels = [name for name in ("population", "sample", "condition", "dose", "time") if applies.get(name, True)]
    obs = pd.concat(
        [entries[labels].rename(columns={"condition": "treatment"}), parts[0].evidence, run.abundance()], axis=1
    )
    findings = dict.fromkeys([*inputs.findings, *(finding for each in parts for finding in each.findings)])
    modality = inputs.reader.feature_sets[0].modality
    params = asdict(columns) | {"control": columns.control, "controls": list(columns.controls), "rows": rows}
    params |= {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
    params |= {"scale": modality.kind, "normalised_total": modality.normalised_total}
    params |= {"tool": "complete_screen", "format_version": FORMAT_VERSION, "ntsc_version": __version__}
    noticed = storable(pd.DataFrame(list(findings), columns=list(Finding._fields)))
    return AnnData(
        joined("change"),
        obs=storable(obs).rename(index=str),
        var=in_memory(inputs.reader.matrix.var).iloc[np.sort(modelled)].copy(),
        layers={name: joined(name) for name in ("lower", "upper")},
        obsm={ERROR_FACTORS: parts[0].error_factors},
        uns={SCREEN_KEY: {"params": params, "noticed": noticed}},
    )


def suggest(screen: AnnData, n: int = 5) -> pd.DataFrame:
    """Choose the entries to measure next, so that together they remove the most error from all unmeasured ones.

    Each is chosen for what it adds to those before it, so that they are not redundant.

    Parameters
    ----------
    screen
        What :func:`complete_screen` returned, or some of its rows. Its unmeasured entries are the candidates.
    n
        How many to choose. Fewer come back if fewer are unmeasured.

    Returns
    -------
    The entries' rows of ``obs``, best first: ``population``, ``treatment``, any ``sample``, ``dose`` and ``time``, and
    ``expected_error``. ``gain`` is the share of all unmeasured entries' error that measuring it is expected to remove.

    Examples
    --------
    >>> import ntsc
    >>> cells = ntsc.datasets.toy_screen(2000, 100)
    >>> hidden = (cells.obs["cell_type"] == "type0") & (cells.obs["condition"] != "control")
    >>> screen = ntsc.tl.complete_screen(cells[~hidden], "condition", "cell_type")
    >>> list(ntsc.tl.suggest(screen, n=2)["population"])
    ['type0', 'type0']
    """
    check_anndata(screen)
    n = check_integer("n", n, 1)
    if ERROR_FACTORS not in screen.obsm or not {"population", "treatment", "measured"} <= set(screen.obs.columns):
        raise ValueError("This is no completed screen. Pass what ntsc.tl.complete_screen returns.")
    obs = in_memory(screen.obs)
    unit = list(obs.filter(["population", "sample"]))
    treatment = list(obs.filter(["treatment", "dose", "time"]))
    is_open = ~(obs["measured"].to_numpy(bool) | obs.duplicated(unit + treatment).to_numpy())
    candidates = obs[is_open].filter([*unit, *treatment, "expected_error"])
    if candidates.empty:
        return candidates.assign(gain=0.0)
    units, treatments = (candidates.groupby(names, observed=True).ngroup().to_numpy() for names in (unit, treatment))
    picks, gains = choose(np.asarray(screen.obsm[ERROR_FACTORS])[is_open], units, treatments, min(n, len(candidates)))
    return candidates.iloc[picks].assign(gain=gains)
