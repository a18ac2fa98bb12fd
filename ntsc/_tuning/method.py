"""All tuned numbers of NTNet together."""

from dataclasses import dataclass, field

from ntsc._tuning.drawing import DrawingTuning
from ntsc._tuning.measuring import MeasuringTuning
from ntsc._tuning.screens import ScreenTuning
from ntsc._tuning.transfer import TransferTuning


@dataclass(frozen=True)
class Tuning:
    """One set serves all data. Others are for ablations, as ``NTNet(tuning=...)``."""

    measuring: MeasuringTuning = field(default_factory=MeasuringTuning)
    transfer: TransferTuning = field(default_factory=TransferTuning)
    screens: ScreenTuning = field(default_factory=ScreenTuning)
    drawing: DrawingTuning = field(default_factory=DrawingTuning)
