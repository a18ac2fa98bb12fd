"""Simulations, published data sets and readers."""

from ntsc.datasets._artificial import artificial
from ntsc.datasets._cytometry import anchang_all, bodenmiller_bcrxl, saucie_dengue
from ntsc.datasets._fcs import read_fcs
from ntsc.datasets._rna import haber_mouse, hagai_species, kang_lupus, srivatsan_sciplex3, szabo_tcell
from ntsc.datasets._toy import toy, toy_screen

__all__ = [
    "anchang_all",
    "artificial",
    "bodenmiller_bcrxl",
    "haber_mouse",
    "hagai_species",
    "kang_lupus",
    "read_fcs",
    "saucie_dengue",
    "srivatsan_sciplex3",
    "szabo_tcell",
    "toy",
    "toy_screen",
]
