"""Tools that take an AnnData and write their results into it."""

from ntsc.tl._predict import ntnet_predict

__all__ = ["ntnet_predict"]
