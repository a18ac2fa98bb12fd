"""The text of parameters that several public functions share."""

import re
from collections.abc import Callable
from textwrap import indent

PARAMETERS = {
    "adata": "Cells by genes: in memory, backed, lazy or on Dask. Genes need not be selected first.",
    "condition_key": "The column of ``obs`` that tells control cells from treated ones.",
    "celltype_key": """The column of ``obs`` with the populations, such as cell types or patients. With None, each cell
is treated as the source cells like it are.""",
    "control": """The label of the control cells, or a list of labels that all count as controls. With `dose_key`,
the cells at dose 0 serve where a population has no such label.""",
    "sources": """The populations to learn from, or ``{"donor": labels}`` for whole samples. By default, all outside the
query that have both arms.""",
    "sample_key": """The column of ``obs`` with donors, animals or batches. Arms are then compared within each sample
that has both, and pooled where none has.""",
    "dose_key": "The column of ``obs`` with each treated cell's dose.",
    "time_key": """The numeric column of ``obs`` with the time. Treated cells are compared with the controls of their
own time, where there are any.""",
    "dose": "The dose to predict at, or one for each treatment by name. It may be left out if there is only one.",
    "time": "The time to predict at. It may be left out if there is only one.",
    "treatment_features": """A numeric table indexed by treatment, such as targets or fingerprints. It lets a treatment
that nobody received be predicted from those like it.""",
    "rows": """What a row is: one of the ``"cells"``; one of the ``"samples"``, as in pseudobulk, bulk or medians; or
one of the ``"changes"`` against control.""",
    "layer": "The layer to read instead of ``X``.",
    "use_raw": "Read ``adata.raw`` instead of ``X``.",
    "mask_var": """The genes to model, as booleans or a column of ``var``; the others keep their control values. By
default ``var["use_for_model"]`` if it exists, and otherwise all.""",
    "gene_symbols": "A column of ``var`` by which genes are named and chosen, instead of ``var_names``.",
    "gene_map": """Your own table from the data's gene names to the model's, as for orthologues: a mapping, a Series, or
a data frame of two columns.""",
    "known": """Treated cells of the query to learn from, as booleans or a column of ``obs``. They are not scored
against.""",
    "use_other_treatments": "Learn from the query's cells under other treatments, doses and times.",
    "scale": '``"counts"``, ``"log1p"``, ``"continuous"`` or ``"binary"``. ``"auto"`` decides from the control cells.',
    "device": '``"cpu"``, ``"cuda"`` or ``"cuda:N"``. ``"auto"`` takes a CUDA device if there is a usable one.',
    "rng": "Seeds training and every random draw. Global random state is not used.",
    "key": "The `key_added` under which the result was written.",
    "key_added": "The name under which results are written.",
    "copy": "Write to a copy of `adata`, and return it.",
    "overwrite": "Allow an earlier output to be replaced. What the call reads from never is.",
}


def documented[Documented](**own: str) -> Callable[[Documented], Documented]:
    """Expand each docstring line ``{name}`` into that parameter's entry, from `own` or else `PARAMETERS`."""
    texts = PARAMETERS | own

    def entry(match: re.Match[str]) -> str:
        margin, name = match.groups()
        return f"{margin}{name}\n{indent(texts[name], margin + '    ')}"

    def expand(function: Documented) -> Documented:
        function.__doc__ = re.sub(r"(?m)^( *)\{(\w+)\}$", entry, function.__doc__ or "")
        return function

    return expand
