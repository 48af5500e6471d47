"""The header of a ``bits=`` code: one integer of 36 to 47 bits.

Fields, most significant first: the norm's exponent, zigzag-coded relative to that of the fitted
median norm, so that it typically takes one or two bits; the norm's mantissa; the angle between the
vector and its lattice point; and check bits.
"""

import numpy as np

from lowrank_sdp.apps.sketch._hashing import compute_check_bits
from lowrank_sdp.apps.sketch._vectors import MANTISSA_BITS, is_valid_norm, pack_norms, unpack_norms
from lowrank_sdp.arrays import Array

_ANGLE_BITS, _CHECK_BITS = 8, 6
#: An angle's squared tangent is 2**(level/8 − 26).
_LEVELS_PER_OCTAVE, _MIN_OCTAVE = 8, -26
#: Bounds on the base-2 logarithm of a header.
MIN_HEADER_BITS = MANTISSA_BITS + _ANGLE_BITS + _CHECK_BITS
MAX_HEADER_BITS = MIN_HEADER_BITS + 11


def _compute_norm_offset(median_norm: float) -> int:
    """The packed norm at which the octave around ``median_norm`` begins."""
    return int(pack_norms(np.array([median_norm]))[0]) - 2 ** (MANTISSA_BITS - 1)


def _pack_norm_fields(norms: Array, median_norm: float) -> Array:
    offsets = pack_norms(norms).astype(np.int64) - _compute_norm_offset(median_norm)
    octaves, mantissas = np.divmod(offsets, 2**MANTISSA_BITS)
    zigzag_octaves = np.where(octaves < 0, -2 * octaves, 2 * octaves + 1)
    return ((zigzag_octaves << MANTISSA_BITS) | mantissas).astype(np.uint64)


def count_extra_header_bits(norms: Array, median_norm: float) -> Array:
    """Each header's length in bits, minus that of a header for ``median_norm``."""
    return np.log2(_pack_norm_fields(norms, median_norm) / (1.5 * 2**MANTISSA_BITS))


def pack_headers(norms: Array, squared_tangents: Array, median_norm: float, key: int) -> Array:
    octaves = np.log2(np.maximum(squared_tangents, 2.0**_MIN_OCTAVE)) - _MIN_OCTAVE
    levels = np.minimum(np.rint(_LEVELS_PER_OCTAVE * octaves), 2**_ANGLE_BITS - 1)
    fields = (_pack_norm_fields(norms, median_norm) << _ANGLE_BITS) | levels.astype(np.uint64)
    return (fields << _CHECK_BITS) | compute_check_bits(key, fields, _CHECK_BITS)


def unpack_headers(headers: Array, median_norm: float, key: int) -> tuple[Array, Array, Array]:
    """Return the norms, the squared tangents, and a mask of the valid headers."""
    fields, checks = np.divmod(headers, 2**_CHECK_BITS)
    norm_fields, levels = np.divmod(fields.astype(np.int64), 2**_ANGLE_BITS)
    zigzag_octaves, mantissas = np.divmod(norm_fields, 2**MANTISSA_BITS)
    octaves = np.where(zigzag_octaves % 2, zigzag_octaves // 2, -(zigzag_octaves // 2))
    norms = unpack_norms((octaves << MANTISSA_BITS) + mantissas + _compute_norm_offset(median_norm))
    has_valid_check = checks == compute_check_bits(key, fields, _CHECK_BITS)
    is_valid = (zigzag_octaves > 0) & is_valid_norm(norms) & has_valid_check
    return norms, 2.0 ** (levels / _LEVELS_PER_OCTAVE + _MIN_OCTAVE), is_valid
