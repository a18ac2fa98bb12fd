"""How each modality's cells are edited. The network says what is wanted, and never asks which kind they are."""

from ntsc._modalities.marker_edits import MarkerEditing
from ntsc._modalities.molecule_edits import MoleculeEditing
from ntsc._modalities.peak_edits import PeakEditing
from ntsc._modalities.steps import Editing

__all__ = ["Editing", "MarkerEditing", "MoleculeEditing", "PeakEditing"]
