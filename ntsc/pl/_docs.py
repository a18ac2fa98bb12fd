"""The text of parameters that the plots share."""

from functools import partial

from ntsc._docs import documented

documented_plot = partial(
    documented,
    adata="Holds a result of :func:`ntsc.tl.ntnet_predict`. It is not changed.",
    query="""The queries to draw: populations, full names such as ``"B cells, donor1"``, or ``{"donor": labels}``. By
default all, or the first that fit.""",
    genes="The genes, or gene sets, to draw. By default, those that change most over all queries.",
    n_genes="How many to draw, if `genes` is left out.",
    gene_sets="Draw these sets instead of genes: a long table, as in :func:`ntsc.get.response`.",
    gene_symbols="A column of ``var`` by which genes are named and chosen. By default that of the result.",
    modality='The feature type to take genes from, such as ``"Antibody Capture"``. By default the first.',
    max_cells="The cells of each population and origin that are used at most, drawn at random.",
    ax="Axes to draw on, one for each panel.",
    show="Show the figure; by default, unless `ax` is given.",
)
