"""HTML that has no script and loads nothing. All text is escaped here."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

from ntsc._report.names import METHOD_NAMES, METRIC_NAMES

DPI = 130
PLAIN_NAMES = METHOD_NAMES | METRIC_NAMES
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .3rem }
p { margin: .3rem 0 .8rem; color: #444; max-width: 52rem } header p { color: inherit; font-size: 1.05rem }
div { overflow-x: auto } img { max-width: 100%; height: auto } details { margin: .4rem 0 } summary { cursor: pointer }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: left } .number { text-align: right }
th { vertical-align: bottom } .good, .fair, .poor, .unknown { font-weight: 600 }
.good { background: #d5ebf9 } .fair { background: #fae7bd } .poor { background: #f5c9a9 } .unknown { background: #eee }
"""


def page(title: str, paragraphs: Iterable[str], sections: Iterable[str]) -> str:
    opening = "".join(f"<p>{escape(each)}</p>" for each in paragraphs)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head><body>\n"
        f"<header><h1>{escape(title)}</h1>{opening}</header>\n" + "\n".join(sections) + "\n</body></html>\n"
    )


def section(heading: str, caption: str, content: str) -> str:
    return f"<h2>{escape(heading)}</h2>{f'<p>{escape(caption)}</p>' if caption else ''}{content}"


def folded(label: str, content: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(label)}</summary>{content}</details>"


def figure(heading: str, caption: str, plot: Callable[..., Any]) -> str:
    """A section with a plot of `ntsc.pl`."""
    with plt.ioff():
        drawn = np.ravel(plot(show=False))[0].figure
    png = BytesIO()
    try:
        drawn.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
    finally:
        plt.close(drawn)
    source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    return section(
        heading, caption, f'<img alt="{escape(heading)}" width="{90 * drawn.get_figwidth():.0f}" src="{source}">'
    )


def table(frame: pd.DataFrame) -> str:
    kinds = {name: "number" if dtype.kind in "iuf" else "" for name, dtype in frame.dtypes.items()}
    head = "".join(f'<th class="{kinds[name]}">{escape(_heading(str(name)))}</th>' for name in frame)
    rows = []
    for row in frame.to_dict("records"):
        kinds["verdict"] = escape(str(row.get("verdict")))
        cells = (f'<td class="{kinds[name]}">{escape(_text(name, value))}</td>' for name, value in row.items())
        rows.append(f"<tr>{''.join(cells)}</tr>")
    return f"<div><table><tr>{head}</tr>{''.join(rows)}</table></div>"


def _heading(name: str) -> str:
    return (PLAIN_NAMES | {"n_cells": "Cells"}).get(name, name.replace("_", " ").capitalize())


def _text(name: object, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "–" if np.isnan(value) else format(value, "g" if name in ("dose", "time") else ".3f")
    return PLAIN_NAMES.get(str(value), str(value)) if name in ("method", "metric") else str(value)
