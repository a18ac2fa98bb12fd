"""The paper's published scores, and tables that set ours beside them."""

import pandas as pd

from ntsc._errors import check_choice

# Amodio, van Dijk, Wolf and Krishnaswamy (2020), Tables 2 and 3: the means of five runs, then their deviations.
_TABLE2 = {
    "ntnet_paper": (".017 .073 .098 .060 .052 .068 .063 .057", ".006 .015 .019 .006 .006 .009 .012 .009"),
    "scgen": ("1.970 1.001 .627 .888 .964 .940 .912 .923", "1.363 .075 .030 .015 .024 .032 .022 .015"),
    "gan": ("4.966 .795 .643 2.833 1.623 .878 3.070 2.680", "2.856 .320 .105 2.342 1.718 .419 1.352 1.027"),
    "cyclegan": (".673 .300 .277 .730 .588 .572 .681 .640", ".127 .041 .066 .099 .259 .274 .153 .230"),
    "oos_cyclegan": ("7.183 .478 1.039 1.049 2.030 3.355 2.275 1.655", "5.557 .297 .456 1.012 1.093 .155 1.095 .966"),
    "identity_cyclegan": (".061 .213 .317 .261 .297 .310 .273 .384", ".019 .021 .096 .018 .098 .052 .035 .259"),
    "resnet_cyclegan": (".063 .477 .479 .959 .135 .378 .175 .667", ".018 .156 .186 1.043 .029 .208 .037 .292"),
    "cgan": ("4.433 1.458 1.515 2.500 2.706 2.509 2.681 2.592", ".791 .117 .051 .055 .160 .211 .041 .023"),
}
_TABLE3 = {
    "ntnet_paper": (".016 .037 .258 .003 .045", ".002 .000 .016 .000 .004"),
    "scgen": (".438 .085 .796 .219 .120", ".056 .005 .029 .004 .003"),
    "gan": (".147 .259 .602 .069 .163", ".022 .042 .035 .005 .017"),
    "cyclegan": (".115 .133 .418 .061 .119", ".008 .018 .046 .004 .012"),
    "oos_cyclegan": (".189 .352 .363 .051 .128", ".027 .106 .006 .008 .008"),
    "identity_cyclegan": (".262 .128 .416 .077 .142", ".027 .006 .014 .002 .027"),
    "resnet_cyclegan": (".196 .141 .343 .127 .121", ".086 .035 .045 .026 .015"),
    "cgan": (".156 .177 .773 .019 .104", ".011 .044 .108 .005 .012"),
}
_PUBLISHED = {
    "mse": (_TABLE2, [f"artificial{n}" for n in range(1, 9)]),
    "mmd": (_TABLE3, ["lupus", "mouse", "tcell", "all", "dengue"]),
}


def published() -> pd.DataFrame:
    """Give Tables 2 and 3 as the paper prints them.

    Returns
    -------
    The columns ``dataset, method, metric, mean, std``.

    Examples
    --------
    >>> import ntsc
    >>> ntsc.experiments.published().query("dataset == 'lupus' and method == 'scgen'")["mean"].item()
    0.438
    """
    rows = [
        (dataset, method, metric, float(mean), float(deviation))
        for metric, (table, datasets) in _PUBLISHED.items()
        for method, (means, deviations) in table.items()
        for dataset, mean, deviation in zip(datasets, means.split(), deviations.split(), strict=True)
    ]
    return pd.DataFrame(rows, columns=["dataset", "method", "metric", "mean", "std"])


def summary(results: pd.DataFrame, metric: str | None = None, *, paper: bool = True, digits: int = 3) -> pd.DataFrame:
    """Format the result of `table2` or `table3` as the paper does: methods by data sets, mean ± deviation.

    Parameters
    ----------
    results
        The tidy table.
    metric
        By default the first in it, ``mse`` or ``mmd``.
    paper
        Follow each score with the published one, in brackets, where the paper has that method and data set.
    digits
        Decimal places.

    Returns
    -------
    A table of text. The deviation is that of a sample, and is left out where there is one seed.

    Examples
    --------
    >>> import ntsc
    >>> results = ntsc.experiments.table2(1, methods=["no_change", "pooled_shift"], seeds=1)
    >>> ntsc.experiments.summary(results).shape
    (2, 1)
    """
    if results.empty:
        raise ValueError("There are no results to summarise.")
    metric = metric or results["metric"].iloc[0]
    check_choice("metric", metric, results["metric"].unique())
    scores = results[results["metric"] == metric]
    ours = scores.groupby(["method", "dataset"], sort=False, observed=True)["value"].agg(["mean", "std"])
    text = _as_text(ours, digits)
    if paper:
        theirs = published().set_index(["method", "dataset"])
        # The paper does not say which estimator it used, so its MMD goes beside both.
        theirs = theirs[theirs["metric"] == metric.removesuffix("_ntnet")]
        text += _as_text(theirs, 3).map(" [{}]".format).reindex(text.index, fill_value="")
    order = {"index": scores["method"].unique(), "columns": scores["dataset"].unique()}
    return text.unstack(fill_value="").reindex(**order)


def _as_text(scores: pd.DataFrame, digits: int) -> pd.Series:
    cells = [
        f"{mean:.{digits}f}" + ("" if pd.isna(deviation) else f" ± {deviation:.{digits}f}")
        for mean, deviation in zip(scores["mean"], scores["std"], strict=True)
    ]
    return pd.Series(cells, index=scores.index, dtype=object)
