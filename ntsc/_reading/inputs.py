"""From an AnnData and its design to summaries of its arms, with the artefacts of joining and recording removed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ntsc._design.arms import Design, usable_pairs
from ntsc._errors import listed
from ntsc._modalities.modality import Finding
from ntsc._reading.features import FeatureSet, feature_types, type_findings
from ntsc._reading.gaps import find_unmeasured
from ntsc._reading.reader import MatrixSource, Reader, read_probe, with_settled_scale
from ntsc._reading.summary import Summary, summarise
from ntsc._settings import warn
from ntsc._tuning.measuring import MEASURING

LEAST_COUNTED = 0.5
"""The share of genes that all files must have for the totals to be taken over those alone."""


@dataclass(frozen=True)
class Inputs:
    design: Design
    reader: Reader
    summaries: list[Summary]
    """One for each feature set."""
    findings: list[Finding]


Caps = Callable[[int], np.ndarray]
"""Takes the number of features of a set, and gives the cells to keep of each arm."""


def read_inputs(
    source: MatrixSource, design: Design, keys: np.ndarray, visible: np.ndarray, held_out: np.ndarray, caps: Caps
) -> Inputs:
    """Summarise the `visible` and `held_out` arms. The scale comes from the visible controls."""
    controls = visible & design.is_control
    probe = read_probe(source.matrix, design.rows(controls if controls.any() else visible), keys)
    read = visible | held_out
    evidence = visible[read]

    def summaries_of(feature_sets: list[FeatureSet], folds: np.ndarray | None = None) -> list[Summary]:
        kept = np.max([caps(len(each.modelled)) for each in feature_sets], axis=0)
        return summarise(Reader(source.matrix, source.genes, feature_sets, keys), design, read, kept, visible, folds)

    def work(feature_sets: list[FeatureSet]) -> Inputs:
        summaries = summaries_of(feature_sets)
        gaps = [
            find_unmeasured(each.statistics, design.arms[read], evidence, MEASURING) if source.rows == "cells" else None
            for each in summaries
        ]
        revised = [_revised(*each, evidence) for each in zip(feature_sets, summaries, gaps, strict=True)]
        folds = np.stack([_total_folds(design, *each) for each in zip(feature_sets, summaries, strict=True)], axis=1)
        if folds.any() or any(new.modality is not old.modality for new, old in zip(revised, feature_sets, strict=True)):
            summaries = summaries_of(revised, folds)
        summaries = [
            replace(each, statistics=replace(each.statistics, unmeasured=gap))
            for each, gap in zip(summaries, gaps, strict=True)
        ]
        reader = Reader(source.matrix, source.genes, revised, keys)
        return Inputs(design, reader, summaries, _findings(reader, design, summaries))

    return with_settled_scale(work, source.recognise, probe, source.matrix.name)


def _revised(feature_set: FeatureSet, summary: Summary, gaps: np.ndarray | None, evidence: np.ndarray) -> FeatureSet:
    """The feature set as a first reading shows that it should be read."""
    modality = feature_set.modality
    many_wild = summary.n_wild > np.maximum(MEASURING.most_wild * summary.statistics.size, 3)
    if ((many_wild | (summary.statistics.size == 0)) & evidence).any():
        modality = modality.without_fence()
    if gaps is not None and gaps.any(0).mean() < 1 - LEAST_COUNTED:
        measured = np.ones(len(feature_set.members), dtype=bool)
        measured[feature_set.modelled[gaps.any(0)]] = False
        modality = modality.counting(measured)
    return replace(feature_set, modality=modality)


def _total_folds(design: Design, feature_set: FeatureSet, summary: Summary) -> np.ndarray:
    """Where genes were dropped after normalising, only whole arms show that they were given other totals."""
    folds = np.zeros(len(design.arms), dtype=np.float32)
    if summary.statistics.total.any():
        pairs = usable_pairs(design.arms.iloc[summary.arms])
        before = summary.of(pairs["before"].to_numpy())
        after = summary.of(pairs["after"].to_numpy())
        folds[pairs["after"].to_numpy(int)] = feature_set.modality.total_folds(before, after, MEASURING)
    return folds


def _findings(reader: Reader, design: Design, summaries: list[Summary]) -> list[Finding]:
    found = type_findings(feature_types(reader.matrix.var), reader.feature_sets)
    for feature_set, summary in zip(reader.feature_sets, summaries, strict=True):
        if count := summary.n_wild.sum():
            detail = f"{count} events lie far outside the range of all others, and were left out of every statistic."
            found.append(Finding("wild events", detail))
        if count := summary.n_renormalised:
            found.append(
                Finding("unequal totals", f"{count} cells had been normalised to other totals, and were rescaled.")
            )
        if (gaps := summary.statistics.unmeasured) is not None:
            genes = reader.genes[feature_set.columns[gaps.any(0)]]
            arms = design.arms.iloc[summary.arms[gaps.any(1)]]
            groups = dict.fromkeys(arms["population"] + " " + arms["condition"])
            detail = (
                f"{len(genes)} genes were not measured in {listed(groups, 5)}, as after an outer join, and are left"
                f" out there: {listed(genes, 10)}."
            )
            found.append(Finding("unmeasured genes", detail))
            warn(detail)
    return found
