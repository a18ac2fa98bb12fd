"""NTNet: fit, predict, save and load."""

from ntsc.model.ntnet import NTNet

__all__ = ["NTNet"]
