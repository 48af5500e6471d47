"""Single-molecule imaging: molecules as a sparse sum of point-spread functions."""

from lowrank_sdp.apps.microscopy._atoms import PointSpreadAtoms
from lowrank_sdp.apps.microscopy._centre_of_gravity import centre_of_gravity
from lowrank_sdp.apps.microscopy._estimator import EmitterLocalization, UncertainGainWarning
from lowrank_sdp.apps.microscopy._scores import detection_scores
from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.apps.microscopy._table import render, write_thunderstorm

__all__ = [
    "EmitterLocalization",
    "PointSpreadAtoms",
    "Spot",
    "UncertainGainWarning",
    "centre_of_gravity",
    "detection_scores",
    "render",
    "write_thunderstorm",
]
