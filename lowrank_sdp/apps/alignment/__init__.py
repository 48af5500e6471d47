"""Multireference alignment: one signal from noisy copies, each shifted by an unknown amount."""

from lowrank_sdp.apps.alignment._estimator import MultireferenceAlignment, PureNoiseWarning
from lowrank_sdp.apps.alignment._methods import METHODS
from lowrank_sdp.apps.alignment._metrics import shift_errors, signal_error

__all__ = ["METHODS", "MultireferenceAlignment", "PureNoiseWarning", "shift_errors", "signal_error"]
