"""Simulations, published data sets and readers."""

from ntsc.datasets._artificial import artificial
from ntsc.datasets._toy import toy, toy_screen

__all__ = ["artificial", "toy", "toy_screen"]
