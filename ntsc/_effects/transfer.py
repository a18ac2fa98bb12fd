"""Each gene's change for a population, from other populations' measured changes under the same treatment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ntsc._effects.answers import FACTOR_KEYS
from ntsc._effects.denoising import own_correction
from ntsc._effects.errors import TINY, column_means
from ntsc._effects.forecast import SourceForecast
from ntsc._effects.matching import forecasts
from ntsc._effects.skill import SKILLS, measured_skills, source_means
from ntsc._effects.tables import Effects, Estimate
from ntsc._effects.verdict import expected_error, judge
from ntsc._tuning.transfer import TransferTuning

DEFAULTS = TransferTuning()
VARIANCES = ["fitted_variance", "fitted_cell_variance", "control_variance", "measured_variance", "source_variance"]
ANSWERS = [*VARIANCES, "measured_change", "source_change", *FACTOR_KEYS]
NO_FACTS = {
    "measured": False,
    "novelty": np.nan,
    "noise_share": np.nan,
    "looks_treated": False,
    "n_sources": 0,
    "left_out_error": np.nan,
    "expected_error": np.nan,
}


def transfer(
    effects: Effects, wanted: pd.DataFrame, tuning: TransferTuning = DEFAULTS, *, answers: bool = False
) -> Estimate:
    """Estimate the `wanted` entries from the measured entries of the very same treatments.

    `wanted` may have a column ``missing_share``: the share of the model's genes that the query's data lacks.
    """
    names = ["change", "error_variance", "repeat_noise", *(ANSWERS if answers else [])]
    arrays = {name: np.zeros((len(wanted), effects.change.shape[1]), np.float32) for name in names}
    defaults = NO_FACTS | dict.fromkeys(SKILLS if answers else [], np.nan)
    facts = {name: np.full(len(wanted), value) for name, value in defaults.items()}
    size = wanted["size"].to_numpy(np.float32)[:, None]
    missing = wanted.reindex(columns=["missing_share"]).fillna(0).to_numpy(np.float32)
    done = np.zeros(len(wanted), bool)
    weights = [(np.zeros(0, np.float32), np.zeros(0, int), np.zeros(0, int))]

    for rows, source_rows, forecast in forecasts(effects, wanted, tuning):
        found, own_share = _posterior(forecast, size[rows], missing[rows])
        found |= forecast.facts() | {"measured": forecast.own >= 0}
        if answers:
            found |= _answers(forecast, found, size[rows], own_share)
        for name, table in (arrays | facts).items():
            table[rows] = found[name]
        weights += _cell_weights(forecast, own_share, rows, source_rows)
        done[rows] = True

    if not done.all():
        arrays["error_variance"][~done] = column_means(effects.change**2)
    change, error_variance, repeat_noise = (arrays.pop(name) for name in names[:3])
    values, *places = (np.concatenate(part) for part in zip(*weights, strict=True))
    matrix = sp.csr_matrix((values, tuple(places)), shape=(len(wanted), len(effects.entries)))
    return Estimate(change, error_variance, repeat_noise, judge(pd.DataFrame(facts), tuning), matrix, arrays)


def _posterior(
    forecast: SourceForecast, size: np.ndarray, missing: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The forecast, corrected by the measured entries' own cells; and the share of the answer that is theirs."""
    change = forecast.change.copy()
    control_noise = forecast.queries.control_noise
    variance = forecast.error_variance + forecast.ignorance + forecast.shared_noise
    variance += forecast.tuning.missing_genes * missing * (variance + 2 * control_noise)
    treated_variance = forecast.treated_variance.copy()
    own_share = np.zeros(len(change), np.float32)
    tested = forecast.n_sources >= forecast.tuning.fewest_groups
    at = np.flatnonzero(forecast.own >= 0)
    if len(at):
        change[at], variance[at], treated_variance[at], own_share[at] = _with_own_cells(forecast, at, variance[at])
        tested[at] = forecast.trials.sources.noise[forecast.own[at]].any(1)
    repeat_noise = treated_variance / size + control_noise
    widening = np.where(forecast.own[:, None] < 0, forecast.trials.widening(change, variance + repeat_noise), 1)
    found = {
        "change": change,
        "error_variance": variance * widening,
        "repeat_noise": repeat_noise * widening,
        "fitted_variance": variance,
        "fitted_cell_variance": repeat_noise * size,
        "control_variance": control_noise * size * widening,
        "expected_error": np.where(tested, expected_error(change, variance, repeat_noise), np.nan),
    }
    return found, own_share


def _with_own_cells(forecast: SourceForecast, at: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
    """For measured queries: the change, its error variance, the treated cells' variance, and their share in it all."""
    tuning = forecast.tuning
    own = forecast.trials.sources[forecast.own[at]]
    size = own.size[:, None]
    predicted = forecast.treated_variance[at]
    scale = own.treated_variance.sum(1, keepdims=True) / ((predicted * own.has_change).sum(1, keepdims=True) + TINY)
    trust = np.where(scale < 100, size / (size + tuning.own_variance_rows), 1)
    treated_variance = trust * own.treated_variance + (1 - trust) * scale * predicted
    unknown = tuning.unknown_noise * variance * (forecast.near.support[at] > 0) * ~own.noise.any(1, keepdims=True)
    noise = treated_variance / size + own.control_noise + unknown

    residual = np.where(own.has_change & forecast.has_gene[at], own.change - forecast.change[at], np.nan)
    correction, posterior = own_correction(residual, variance - unknown, noise, tuning)
    change = forecast.trials.rules.bounded(forecast.start[at], forecast.change[at] + correction)
    share = variance.sum(1) / ((variance + noise).sum(1) + TINY)
    return change * forecast.has_gene[at], posterior + own.shared_noise, treated_variance + unknown * size, share


def _answers(
    forecast: SourceForecast, found: dict[str, np.ndarray], size: np.ndarray, own_share: np.ndarray
) -> dict[str, Any]:
    near = forecast.near
    own = forecast.trials.sources[forecast.own]
    noise = near.raw_noise + forecast.shared_noise
    own_noise = own.noise + own.shared_noise
    own_is_clearer = (forecast.own >= 0)[:, None] & (own.change**2 * (noise + TINY) > near.raw_change**2 * own_noise)
    source_change, source_variance = source_means(forecast.trials, forecast.allowed)
    answers = {
        "measured_change": np.where(own_is_clearer, own.change, near.raw_change),
        "measured_variance": np.where(own_is_clearer, own_noise, noise),
        "source_change": source_change * forecast.has_gene,
        "source_variance": source_variance,
    }

    deviation = np.sqrt(found["fitted_variance"] + found["fitted_cell_variance"] / size)
    whole_response = np.sqrt(forecast.tuning.errors.size) * found["change"] * (1 - own_share[:, None])
    factors = [whole_response, *forecast.factors.swapaxes(0, 1) * deviation]
    factors += [0 * deviation] * (len(FACTOR_KEYS) - len(factors))
    return answers | dict(zip(FACTOR_KEYS, factors, strict=True)) | measured_skills(forecast.trials)


def _cell_weights(
    forecast: SourceForecast, own_share: np.ndarray, rows: np.ndarray, source_rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The values, rows and columns of `Estimate.weights`."""
    own_share = np.where(forecast.allowed.any(1), own_share, 1)
    weights = forecast.near.near * (1 - own_share[:, None])
    query, source = np.nonzero(weights)
    yield weights[query, source], rows[query], source_rows[forecast.near.used[source]]
    measured = forecast.own >= 0
    yield own_share[measured], rows[measured], source_rows[forecast.own[measured]]
