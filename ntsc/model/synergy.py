"""How an observed combination departs from its treatments acting independently."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch

from ntsc._errors import listed
from ntsc.core.edits import combine_changes
from ntsc.data.design import UNIT, choose_treatments
from ntsc.model.fitted import Fitted
from ntsc.model.sources import Doses, sources_of


def combination_labels(treatments: Sequence[str], conditions: Iterable[str]) -> list[str]:
    """Those `conditions` that mean all of `treatments` together: their labels joined by ``+``, in any order."""

    def parts(label: str) -> list[str]:
        return sorted(part.strip() for part in label.split("+"))

    if len(treatments) == 1:
        return sorted(set(treatments) & set(conditions))
    return sorted(label for label in set(conditions) if parts(label) == parts("+".join(treatments)))


def synergy(fitted: Fitted, treated: Sequence[object], observed: object, dose: Doses) -> pd.DataFrame:
    singles = choose_treatments(treated, fitted.treatments)
    if len(singles) < 2:
        raise ValueError("Synergy needs at least two different treatments in treated=.")
    found = combination_labels(singles, fitted.treatments) if observed is None else observed
    if observed is None and not found:
        raise ValueError(
            f"The combination of {listed(singles)} was not observed under that name. Give its label as observed=, one"
            f" of {listed(fitted.treatments)}."
        )
    label = choose_treatments(found, fitted.treatments)[0]
    sources = sources_of(fitted, [*singles, label], dose)
    units = [pd.MultiIndex.from_frame(each.units[UNIT]) for each in sources]
    shared = sorted(set.intersection(*map(set, units)))
    if not shared:
        raise ValueError(f"No population received {listed(singles)} and {label!r}, so there is nothing to compare.")

    rows = [index.get_indexer(shared).tolist() for index in units]
    controls = sources[0].before[rows[0]]
    *alone, together = (each.after[at] for each, at in zip(sources, rows, strict=True))
    changes = [arms.mean - controls.mean for arms in alone]
    expected = combine_changes(controls.mean, changes, molecules=fitted.reference.scale.molecules)
    excess = together.mean - controls.mean - expected

    # The controls' noise enters the expected change once for each treatment, and cancels once in the excess.
    count, control_noise = len(alone), controls.noise.sum(1)
    single_noise = torch.stack([arms.noise.sum(1) for arms in alone]).sum(0)
    size = (expected.square().sum(1) - single_noise - count**2 * control_noise).cpu().numpy()
    along = (excess * expected).sum(1) + single_noise + count * (count - 1) * control_noise
    unexpected = excess.square().sum(1) - together.noise.sum(1) - single_noise - (count - 1) ** 2 * control_noise
    size = np.where(size > 0, size, np.nan)
    table = pd.DataFrame(shared, columns=UNIT).assign(
        treatment=label,
        synergy=along.cpu().numpy() / size,
        interaction=np.sqrt(unexpected.clamp(min=0).cpu().numpy() / size),
    )
    return table if table["sample"].any() else table.drop(columns="sample")
