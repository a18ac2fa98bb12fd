"""The experiments of the NTNet paper, with a call each."""

from ntsc.experiments._figure3 import figure3, plot_figure3
from ntsc.experiments._report import published, summary
from ntsc.experiments._tables import table2, table3
from ntsc.experiments._tasks import Split

__all__ = ["Split", "figure3", "plot_figure3", "published", "summary", "table2", "table3"]
