"""A result as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt

from ntsc import pl
from ntsc._files import PathLike, atomic, check_writable
from ntsc._reading.origins import sources_of
from ntsc._report.summary import find_result, summary
from ntsc.pl._result import Result

__all__ = ["write_report"]

_MOST_PANELS, _MOST_ROWS = 12, 60
_DPI = 130
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .3rem }
p { margin: .3rem 0 .8rem; color: #444; max-width: 52rem }
div { overflow-x: auto } img { max-width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: left } .number { text-align: right }
.good, .fair, .poor, .unknown { font-weight: 600 }
.good { background: #d5ebf9 } .fair { background: #fae7bd } .poor { background: #f5c9a9 } .unknown { background: #eee }
"""


def write_report(
    adata: AnnData, path: PathLike, *, key: str = "ntnet", title: str | None = None, overwrite: bool = False
) -> None:
    """Write the verdict, scores and plots of a result as one HTML page, which has no script and loads nothing.

    Parameters
    ----------
    adata
        Holds a result of :func:`ntsc.tl.ntnet_predict` or :func:`ntsc.tl.evaluate`. A streamed file has no controls,
        so its page leaves out the plots of cells.
    path
        The page, which appears only once it is whole.
    key
        The result's key in ``uns``; an evaluation's is by default ``"ntnet_evaluation"``.
    title
        The page's heading.
    overwrite
        Allow it to replace an earlier file.
    """
    reads = sources_of(adata)
    check_writable(path, overwrite=overwrite, reads=reads)
    result = find_result(adata, key)
    params = result["params"]
    title = title or (f"Predicted response to {params['treated']}" if "trust" in result else "Evaluation of methods")
    parts = [f"<h1>{escape(title)}</h1>"]
    parts += [f"<h2>{escape(heading)}</h2>{_table(table)}" for heading, table in summary(adata, key=key).items()]
    if "trust" in result and result["scores"].empty:
        parts.append("<h2>No scores</h2><p>No query had treated cells to score against.</p>")
    for heading, caption, plot in _plots(adata, key, result):
        parts.append(f"<h2>{heading}</h2><p>{caption}</p>{_image(plot, heading)}")
    if len(result.get("skipped", ())):
        parts.append(f"<h2>Sources that were skipped</h2>{_table(result['skipped'])}")
    settings = {name: ", ".join(map(str, np.ravel(value))) for name, value in params.items() if value is not None}
    listing = pd.DataFrame([each for each in sorted(settings.items()) if each[1]], columns=["setting", "value"])
    parts.append(f"<h2>Settings</h2><details><summary>As resolved</summary>{_table(listing)}</details>")
    page = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
    with atomic(path, overwrite=overwrite, reads=reads) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _plots(adata: AnnData, key: str, result: dict[str, Any]) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    if len(result["scores"]):
        caption = "A bar is the mean over the held-out populations, and a dot is one of them."
        yield "Scores", caption, partial(pl.scores, adata, key=key)
    if "trust" not in result:
        return
    everything = Result.of(adata, key, None, most=None)
    plots = [
        ("Trust", "The expected error comes from leaving sources out in turn.", pl.trust, _MOST_ROWS),
        ("Response", "The largest changes, with 90% intervals.", pl.response, _MOST_PANELS),
        ("Sources", "Each source's share in each query's prediction.", pl.weights, _MOST_ROWS),
    ]
    if everything.has_cells and everything.modelled.sum() > 1:
        plots.insert(1, ("Cells", "Each query, on its own principal components.", pl.embedding, _MOST_PANELS))
    for heading, caption, plot, most in plots:
        if len(everything.queries) > most:
            caption += f" These are the first {most} of {len(everything.queries)} queries."
        yield heading, caption, partial(plot, adata, key=key, query=everything.queries[:most])


def _image(plot: Callable[..., Any], description: str) -> str:
    with plt.ioff():
        figure, png = np.ravel(plot(show=False))[0].figure, BytesIO()
    try:
        figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
    finally:
        plt.close(figure)
    width = round(90 * figure.get_figwidth())
    return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{b64encode(png.getvalue()).decode()}">'


def _table(table: pd.DataFrame) -> str:
    def cell(tag: str, name: str, value: object) -> str:
        kind = "number" if table[name].dtype.kind in "iuf" else value if (name, tag) == ("verdict", "td") else ""
        text = ("–" if np.isnan(value) else f"{value:.3f}") if isinstance(value, float) else str(value)
        return f'<{tag} class="{escape(str(kind))}">{escape(text)}</{tag}>'

    head = "".join(cell("th", name, name) for name in table)
    rows = ("".join(cell("td", *each) for each in row.items()) for row in table.to_dict("records"))
    return f"<div><table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div>"
