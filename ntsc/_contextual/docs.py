"""The text of the parameters that the contextual functions share."""

from ntsc._docs import documented

contextual_docs = documented(
    context="""Names of ``obs`` columns (numbers or labels) and ``obsm`` entries. By default ``"state"``: the cell's
expression of the other genes, without the signal of the treatments in `condition_key`.""",
    control="The label of the control cells, or a list of labels that all count as controls.",
    n_archetypes="How many sets of parameters a cell's own are mixed from, from 2 to 50.",
    encoder='What turns a context into weights: a small network (``"mlp"``), or a ``"linear"`` map.',
    learn_from="The cells to learn from, as booleans or a column of ``obs``. The others still get a result.",
    max_cells="The most cells that the model is fitted on, shared evenly between the conditions.",
    mask_var='The genes that describe the state. By default ``var["use_for_model"]`` if it exists, and otherwise all.',
    scale='``"counts"``, ``"log1p"``, ``"continuous"`` or ``"binary"``. Counts are modelled log-normalised.',
    level="The intervals' nominal coverage. Edges are kept at a false discovery rate of ``1 - level``.",
    reference='Labels of `groupby`, or ``"rest"``, whose network is subtracted.',
    ax="The axes to draw on, one for each panel. By default a new figure's.",
    show="Show the figure. By default it is shown unless `ax` is given.",
)
