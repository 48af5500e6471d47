"""The ``eps=`` mode: Theorem 4.1 of Alon and Klartag."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from lowrank_sdp.apps.sketch import _rice
from lowrank_sdp.apps.sketch._guarantee import Plan, compute_exp_remainder
from lowrank_sdp.apps.sketch._hashing import Stream, compute_check_bits, generate_random_words
from lowrank_sdp.apps.sketch._rotation import Rotation
from lowrank_sdp.apps.sketch._vectors import (
    DecodedVectors,
    VectorChunk,
    compute_reciprocal,
    is_valid_norm,
    pack_norms,
    require_valid_codes,
    unpack_norms,
)
from lowrank_sdp.arrays import Array

#: The norm, 24 bits of the vector's hash (so equal codes imply equal vectors), and a check byte.
_HEADER_BYTES = 8


@dataclass(frozen=True)
class GridCodec:
    """Normalizes each vector, projects it if ``plan.tilt`` is nonzero, and rounds it randomly."""

    name: ClassVar[str] = "grid"
    key: int
    dimension: int
    plan: Plan

    @property
    def code_size(self) -> int:
        return _HEADER_BYTES + self.plan.n_bytes

    @cached_property
    def _rotation(self) -> Rotation:
        # Three times the stages of a full mix make the coordinates approximately Gaussian.
        return Rotation(self.key, self.dimension, 3 * self.dimension.bit_length())

    @cached_property
    def _kept_coordinates(self) -> Array:
        order = np.argsort(generate_random_words(self.key, Stream.SAMPLE, self.dimension))
        return np.sort(order[: self.plan.n_coordinates])

    @property
    def _projection_scale(self) -> float:
        return math.sqrt(self.dimension / self.plan.n_coordinates)

    def _project(self, chunk: VectorChunk) -> Array:
        rotated = self._rotation.rotate_directions(chunk)
        scaled_squares = np.square(rotated) * np.float32(self.plan.tilt * self.dimension)
        moments = compute_exp_remainder(np.minimum(scaled_squares, 50)).mean(axis=1)
        if not (moments <= self.plan.unevenness).all():
            raise ValueError(
                "A vector is too closely aligned with this sketch's rotation for the eps "
                "guarantee. Fit again with another random_state."
            )
        return np.multiply(
            rotated[:, self._kept_coordinates], self._projection_scale, dtype=float, order="C"
        )

    def encode(self, chunk: VectorChunk) -> Array:
        packed_norms, digests = pack_norms(chunk.norms), chunk.digests
        fields = (packed_norms << 24) | (digests >> 40)
        headers = (fields << 8) | compute_check_bits(self.key, fields, 8)
        norms = unpack_norms(packed_norms)
        if self.plan.tilt:
            values, scales = self._project(chunk), chunk.norms * compute_reciprocal(norms)
        else:
            values, scales = chunk.values, compute_reciprocal(norms)
        payloads = self._round_and_encode(values, scales, digests)
        return np.hstack([headers.astype("<u8")[:, None].view(np.uint8), payloads])

    def _round_and_encode(self, values: Array, scales: Array, seeds: Array) -> Array:
        plan = self.plan
        codes, fits = _rice.encode(values, scales / plan.step, seeds, plan.low_bits, plan.n_bytes)
        if not fits.all():  # failure_probability includes this event
            codes[~fits] = self._round_and_encode(values[~fits], 0.99 * scales[~fits], seeds[~fits])
        return codes

    def decode(self, codes: Array) -> DecodedVectors:
        headers = codes[:, :_HEADER_BYTES].copy().view("<u8")[:, 0].astype(np.uint64)
        norms, plan = unpack_norms(headers >> 32), self.plan
        steps, is_complete = _rice.decode(
            codes[:, _HEADER_BYTES:], plan.n_coordinates, plan.low_bits
        )
        has_valid_check = (headers & 0xFF) == compute_check_bits(self.key, headers >> 8, 8)
        require_valid_codes(is_complete & has_valid_check & (is_valid_norm(norms) | (norms == 0)))
        steps *= plan.step
        return DecodedVectors(steps, norms)

    def embed(self, chunk: VectorChunk) -> DecodedVectors:
        if self.plan.tilt:
            return DecodedVectors(self._project(chunk), chunk.norms)
        return DecodedVectors(chunk.values * compute_reciprocal(chunk.norms)[:, None], chunk.norms)

    def restore(self, directions: Array) -> Array:
        if not self.plan.tilt:
            return directions
        rotated = np.zeros((len(directions), self.dimension))
        rotated[:, self._kept_coordinates] = directions * self._projection_scale
        return self._rotation.invert(rotated)

    def get_shrinkage(self, coded_operand_count: int) -> None:
        """Return None: the eps guarantee requires unbiased estimates."""

    def to_arrays(self) -> dict[str, Any]:
        return {"key": self.key, "dimension": self.dimension, **self.plan._asdict()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        plan = Plan(*(arrays[name].item() for name in Plan._fields))
        return cls(arrays["key"].item(), arrays["dimension"].item(), plan)
