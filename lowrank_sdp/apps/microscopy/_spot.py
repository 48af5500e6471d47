"""The spot model: a round or elliptical Gaussian integrated over each pixel.

Lengths are in pixels, and pixel i covers [i, i + 1). A round spot is a product of one profile
along rows and one along columns.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from lowrank_sdp.arrays import Array

_FOOTPRINT_RADIUS = 3.5  # widths; 0.05% of a profile lies beyond
_TABLE_STEPS = 128  # per pixel: linear interpolation is then accurate to 1e-5 of the peak
_MAX_ELLIPSE_STRETCH = 1.0  # bounds the stretch and the ellipticity of an elliptical spot


@dataclass(frozen=True)
class Astigmatism:
    """The distribution of elliptical spots that share their axes.

    A spot of ellipticity e is wider by exp(e) along the first axis and narrower by exp(−e) along
    the second. The first axis is ``angle`` radians from x towards y, about π/4 at most.
    """

    angle: float
    mean: float
    deviation: float


@dataclass(frozen=True)
class Spot:
    """A Gaussian point-spread function of unit integral.

    Parameters
    ----------
    sigma : float
        The standard deviation, in pixels.
    variation : float, default=0.0
        Defocus gives each molecule the width sigma·exp(stretch). This is the standard deviation
        of the stretch.
    astigmatism : Astigmatism, optional
        The distribution of elliptical shapes. The width is then the geometric mean of both axes.
    """

    sigma: float
    variation: float = 0.0
    astigmatism: Astigmatism | None = None

    @property
    def max_stretch(self) -> float:
        return _MAX_ELLIPSE_STRETCH if self.astigmatism else 3.5 * self.variation

    @property
    def aspect_factor(self) -> float:
        """The major semi-axis of a strongly elongated spot over ``sigma``; 1 for round spots."""
        if self.astigmatism is None:
            return 1.0
        return math.exp(abs(self.astigmatism.mean) + 1.5 * self.astigmatism.deviation)

    @property
    def minor_sigma(self) -> float:
        return self.sigma / self.aspect_factor

    @property
    def radius(self) -> int:
        """The half-width of a molecule's footprint, in pixels."""
        return math.ceil(
            _FOOTPRINT_RADIUS * self.sigma * math.exp(self.variation) * self.aspect_factor
        )

    def compute_profile(
        self, pixels: Array, centres: Array, derivative: int = 0, stretch: Array | float = 0.0
    ) -> Array:
        """The fraction of light in each of ``pixels``, or its derivative (1 or 2) in the centre."""
        sigma = self.sigma * np.exp(stretch)
        lower_edges = (pixels - centres) / sigma
        upper_edges = lower_edges + 1 / sigma
        if derivative == 0:
            return ndtr(upper_edges) - ndtr(lower_edges)
        lower_term, upper_term = (
            edge ** (derivative - 1) * np.exp(-(edge**2) / 2) for edge in (lower_edges, upper_edges)
        )
        return (lower_term - upper_term) / (math.sqrt(2 * math.pi) * sigma**derivative)

    def compute_footprint(self, centres: Array) -> Array:
        """The pixel indices of each centre's footprint along one axis, one row per centre."""
        return np.floor(centres).astype(int)[:, None] + np.arange(-self.radius, self.radius + 1)

    def compute_pixel_offsets(self, centres: Array) -> Array:
        """From each centre to the middle of each pixel of its footprint."""
        return self.compute_footprint(centres) + 0.5 - centres[:, None]

    @cached_property
    def profile_table(self) -> Array:
        """The kernels' lookup table: the profile by stretch, centre (0 to 1) and pixel."""
        centres = np.linspace(0, 1, _TABLE_STEPS + 1)
        stretches = np.linspace(-1, 1, 17 if self.variation else 2) * self.max_stretch
        return self.compute_profile(
            self.compute_footprint(np.zeros(1)), centres[:, None], 0, stretches[:, None, None]
        )
