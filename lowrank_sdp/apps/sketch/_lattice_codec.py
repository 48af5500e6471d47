"""The ``bits=`` mode: entropy-coded trellis quantization into a fixed number of bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from lowrank_sdp.apps.sketch._allocation import BITS_PER_SQUARED_NORM, BitAllocation
from lowrank_sdp.apps.sketch._axes import PrincipalAxes
from lowrank_sdp.apps.sketch._hashing import Stream, derive_key, generate_random_words
from lowrank_sdp.apps.sketch._header import (
    MAX_HEADER_BITS,
    MIN_HEADER_BITS,
    count_extra_header_bits,
    pack_headers,
    unpack_headers,
)
from lowrank_sdp.apps.sketch._rotation import Rotation
from lowrank_sdp.apps.sketch._spectrum import compute_mean_squared_cosine, fit_axes, is_anisotropic
from lowrank_sdp.apps.sketch._trellis import find_nearest_points
from lowrank_sdp.apps.sketch._vectors import (
    DecodedVectors,
    Shrinkage,
    VectorChunk,
    compute_reciprocal,
    require_valid_codes,
)
from lowrank_sdp.arrays import Array, MatrixLike

_OVERHEAD_BYTES = 8
_SCREENING_ROWS, _SAMPLE_ROWS, _SAMPLE_ENTRIES = 512, 8192, 2**23
#: Axes are used if they reduce the predicted variance to this fraction.
_MAX_VARIANCE_RATIO = 0.9
#: The mean code length is this many standard deviations below the budget, so about one code in four
#: needs a retry.
_LENGTH_MARGIN = 0.7
_MAX_SHAPED_ATTEMPTS = 8
#: The top bits of a code's last byte hold its seed; with axes, also whether it uses them.
_PLAIN_SELECTOR_BITS, _USES_AXES = 5, 0x80
#: The stored keys of the first five fields of `LatticeCodec`.
_SCALAR_KEYS = ("key", "dimension", "code_size", "unit", "spread")


class SizeLimits(NamedTuple):
    bits: float
    n_points: int
    max_axes: int


class _Batch(NamedTuple):
    """Unit vectors in an allocation's coordinates."""

    vectors: Array
    whitened_squared_norms: Array | float
    norms: Array
    digests: Array


@dataclass(frozen=True)
class LatticeCodec:
    """Rotates vectors randomly, and encodes them with the uniform allocation ``plain``.

    If the fitted data is anisotropic, a vector is encoded along ``axes`` with the allocation
    ``shaped`` instead, whenever that has the lower predicted variance.
    """

    name: ClassVar[str] = "lattice"
    key: int
    dimension: int
    code_size: int
    median_norm: float
    mean_squared_cosine: float
    plain: BitAllocation
    shaped: BitAllocation | None = None
    axes: PrincipalAxes | None = None

    @staticmethod
    def sample_indices(row_count: int, dimension: int, rng: np.random.Generator) -> Array:
        sample_size = min(row_count, _SAMPLE_ROWS, max(_SAMPLE_ENTRIES // dimension, 64))
        return rng.choice(row_count, sample_size, replace=False)

    @classmethod
    def fit(
        cls,
        rows: MatrixLike,
        row_count: int,
        seed: int,
        limits: SizeLimits,
        rng: np.random.Generator,
    ) -> Self:
        """Fit to the ``rows`` that `sample_indices` selected out of ``row_count``."""
        dimension = rows.shape[1]
        code_size = int(dimension * limits.bits / 8 + 1e-9) + _OVERHEAD_BYTES
        # The axes take no more bytes than the codes.
        max_axes = min(limits.max_axes, limits.n_points * code_size // (2 * dimension))
        screening_chunk = VectorChunk.from_matrix(rows[:_SCREENING_ROWS])
        sizes = row_count, dimension, code_size, max_axes
        key = derive_key(seed, [*sizes, *screening_chunk.norms, *screening_chunk.digests])
        sample, norms = _rotate_nonzero_vectors(screening_chunk, key)
        median_norm = float(np.median(norms)) if len(norms) else 1.0
        payload_bits = _count_payload_bits(code_size, dimension, has_axes=False)
        plain = BitAllocation.from_bit_budget(np.full(dimension, 1 / dimension), payload_bits)
        mean_squared_cosine = compute_mean_squared_cosine(sample)
        codec = cls(key, dimension, code_size, median_norm, mean_squared_cosine, plain)
        if max_axes and is_anisotropic(sample):
            sample = _rotate_nonzero_vectors(VectorChunk.from_matrix(rows), key)[0]
            axes, energies = fit_axes(sample, max_axes, rng)
            payload_bits = _count_payload_bits(code_size, dimension, has_axes=True)
            shaped = BitAllocation.from_bit_budget(energies, payload_bits)
            if shaped.predict_variance() < _MAX_VARIANCE_RATIO * plain.predict_variance():
                plain = BitAllocation.from_bit_budget(plain.energies, payload_bits)
                codec = replace(codec, axes=axes, shaped=shaped)
                codec = replace(codec, shaped=codec._calibrate(shaped, rng))
        return replace(codec, plain=codec._calibrate(plain, rng))

    def _calibrate(self, allocation: BitAllocation, rng: np.random.Generator) -> BitAllocation:
        """Set ``target_squared_norm`` so that codes of Gaussian test vectors fill the budget."""
        sample_size = int(np.clip(2**17 // self.dimension, 8, 256))
        vectors = rng.standard_normal((sample_size, self.dimension)) * np.sqrt(allocation.energies)
        rows, norms = np.arange(sample_size), np.full(sample_size, self.median_norm)
        batch = _Batch(vectors.astype(np.float32), vectors**2 @ allocation.precisions, norms, rows)
        targets = np.full(sample_size, allocation.target_squared_norm)
        excess_bits = self._try_encode(allocation, batch, rows, targets, rows)[1].mean()
        unused_bits = -excess_bits - max(_LENGTH_MARGIN * allocation.length_deviation, 1.0)
        # Where float32 limits the accuracy, no scale can use the remaining bits.
        target = min(
            float(_adjust_target(allocation.target_squared_norm, unused_bits)),
            2 * allocation.target_squared_norm,
        )
        return replace(allocation, target_squared_norm=target)

    @cached_property
    def _rotation(self) -> Rotation:
        return _make_rotation(self.key, self.dimension)

    @cached_property
    def _offset_words(self) -> Array:
        words = generate_random_words(self.key, Stream.COSETS, self.dimension)
        return (words >> 32).astype(np.uint32)

    @property
    def _seed_bits(self) -> int:
        return 7 if self.axes else _PLAIN_SELECTOR_BITS

    @property
    def _selector_bits(self) -> int:
        return 8 if self.axes else _PLAIN_SELECTOR_BITS

    def encode(self, chunk: VectorChunk) -> Array:
        codes = np.zeros((len(chunk.norms), self.code_size), np.uint8)
        pending = np.flatnonzero(chunk.norms)  # a zero vector's code is all zeros
        directions = self._rotation.rotate_directions(chunk)
        batch = _Batch(directions, float(self.plain.precisions[0]), chunk.norms, chunk.digests)
        if self.axes and self.shaped:
            coordinates = self.axes.transform_deterministic(batch.vectors)
            squares = np.square(coordinates)
            whitened_squared_norms = np.vecdot(squares, self.shaped.precisions.astype(np.float32))
            weighted_noise = np.vecdot(squares, self.shaped.noise.astype(np.float32))
            variance = self.shaped.predict_variance(
                weighted_noise, whitened_squared_norms / self.shaped.target_squared_norm
            )
            shaped_rows = pending[variance[pending] < self.plain.predict_variance()]
            shaped_batch = _Batch(coordinates, whitened_squared_norms, chunk.norms, chunk.digests)
            self._encode_with_retries(codes, self.shaped, shaped_batch, shaped_rows)
            pending = pending[codes[pending, -1] < _USES_AXES]
        self._encode_with_retries(codes, self.plain, batch, pending)
        return codes

    def _encode_with_retries(
        self, codes: Array, allocation: BitAllocation, batch: _Batch, rows: Array
    ) -> None:
        """Write the codes of ``rows`` into ``codes``, retrying overlong ones with new seeds.

        The plain allocation always succeeds, because a small enough vector fits its budget.
        """
        extra_header_bits = count_extra_header_bits(batch.norms[rows], self.median_norm)
        targets, attempt = _adjust_target(allocation.target_squared_norm, -extra_header_bits), 0
        while len(rows) and (allocation is self.plain or attempt < _MAX_SHAPED_ATTEMPTS):
            digests = batch.digests[rows] + attempt
            candidates, excess_bits = self._try_encode(allocation, batch, rows, targets, digests)
            fits = excess_bits < 0
            codes[rows[fits]] = candidates[fits]
            # An excess within one standard deviation is random, so a new seed is enough.
            reduction_bits = np.maximum(excess_bits - allocation.length_deviation, 0)
            reduction_bits += attempt * (allocation.length_deviation + 1) / 2
            rows, targets = rows[~fits], _adjust_target(targets, -reduction_bits)[~fits]
            attempt += 1

    def _try_encode(
        self, allocation: BitAllocation, batch: _Batch, rows: Array, targets: Array, digests: Array
    ) -> tuple[Array, Array]:
        """Encode vectors scaled to ``targets``. Return the codes and their excess bits."""
        seeds = (digests % 2**self._seed_bits).astype(np.uint8)
        squared_norms = np.broadcast_to(batch.whitened_squared_norms, len(batch.norms))
        scales = np.sqrt(targets / squared_norms[rows])
        points, squared_tangents = find_nearest_points(
            batch.vectors, rows, scales, allocation.gains, self._offset_words, seeds
        )
        headers = pack_headers(batch.norms[rows], squared_tangents, self.median_norm, self.key)
        codes, lengths = allocation.coder.encode(points, headers, self.code_size)
        selectors = seeds | _USES_AXES if allocation is self.shaped else seeds
        codes[:, -1] |= selectors << (8 - self._selector_bits)
        return codes, lengths + self._selector_bits - 8 * self.code_size

    def decode(self, codes: Array) -> DecodedVectors:
        """Decode to principal-axis coordinates, if any: transforming a query is cheaper."""
        is_nonzero = codes[:, -1] > 0
        is_nonzero[~is_nonzero] = codes[~is_nonzero].any(axis=1)
        uses_axes = (codes[:, -1] >= _USES_AXES) & bool(self.axes)
        directions, norms = self._decode_selected(
            self.shaped or self.plain, codes, uses_axes if self.axes else is_nonzero
        )
        if self.axes and (plain_rows := np.flatnonzero(is_nonzero & ~uses_axes)).size:
            rotated, norms[plain_rows] = self._decode_selected(
                self.plain, codes[plain_rows], np.ones(len(plain_rows), bool)
            )
            directions[plain_rows] = self.axes.transform(rotated)
        return DecodedVectors(directions, norms)

    def _decode_selected(
        self, allocation: BitAllocation, codes: Array, is_selected: Array
    ) -> DecodedVectors:
        """Decode the codes where ``is_selected``; the other rows are zero.

        Each direction is scaled so that its inner product with the exact unit vector is 1.
        """
        if not is_selected.any():
            return DecodedVectors(
                np.zeros((len(codes), self.dimension), np.float32), np.zeros(len(codes))
            )
        # Decoding a placeholder for the other rows is cheaper than scattering the results.
        source_rows = np.where(is_selected, np.arange(len(codes)), is_selected.argmax())
        codes = codes.take(source_rows, axis=0)
        seeds = (codes[:, -1] >> (8 - self._selector_bits)) % 2**self._seed_bits
        codes[:, -1] &= 0xFF >> self._selector_bits
        points, squared_norms, headers = allocation.coder.decode(
            codes, self._offset_words, seeds, 1 / allocation.gains
        )
        norms, squared_tangents, is_valid = unpack_headers(headers, self.median_norm, self.key)
        require_valid_codes(is_valid)
        scales = np.sqrt((1 + squared_tangents) * compute_reciprocal(squared_norms)) * is_selected
        points *= scales.astype(np.float32)[:, None]
        return DecodedVectors(points, norms * is_selected)

    def embed(self, chunk: VectorChunk) -> DecodedVectors:
        """Express exact vectors in the coordinates that `decode` returns."""
        rotated = self._rotation.rotate_directions(chunk)
        return DecodedVectors(self.axes.transform(rotated) if self.axes else rotated, chunk.norms)

    def restore(self, directions: Array) -> Array:
        """Map ``directions`` from the codec's coordinates to the original ones."""
        return self._rotation.invert(
            self.axes.inverse_transform(directions) if self.axes else directions
        )

    def get_shrinkage(self, coded_operand_count: int) -> Shrinkage:
        noise = float((self.shaped or self.plain).predict_variance()) * coded_operand_count / 2
        return Shrinkage.from_variances(self.mean_squared_cosine, noise)

    def to_arrays(self) -> dict[str, Any]:
        scalars = (
            self.key,
            self.dimension,
            self.code_size,
            self.median_norm,
            self.mean_squared_cosine,
        )
        stored: dict[str, Any] = dict(zip(_SCALAR_KEYS, scalars, strict=True))
        stored |= self.plain.to_arrays("plain_", 0)
        if self.axes and self.shaped:
            stored["reflectors"] = self.axes.reflectors
            stored |= self.shaped.to_arrays("shaped_", self.axes.axis_count)
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles leave out the cached tables."""
        return self.from_arrays, ({k: np.asarray(v) for k, v in self.to_arrays().items()},)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        key, dimension, code_size, median_norm, mean_squared_cosine = (
            arrays[name].item() for name in _SCALAR_KEYS
        )
        plain = BitAllocation.from_arrays(arrays, "plain_", dimension)
        codec = cls(key, dimension, code_size, median_norm, mean_squared_cosine, plain)
        if "reflectors" not in arrays:
            return codec
        shaped = BitAllocation.from_arrays(arrays, "shaped_", dimension)
        return replace(codec, shaped=shaped, axes=PrincipalAxes(arrays["reflectors"]))


def _make_rotation(key: int, dimension: int) -> Rotation:
    return Rotation(key, dimension, (dimension - 1).bit_length() + 1)


def _rotate_nonzero_vectors(chunk: VectorChunk, key: int) -> tuple[Array, Array]:
    """Return the rotated directions and the norms of the nonzero vectors."""
    is_nonzero = chunk.norms > 0
    directions = _make_rotation(key, chunk.values.shape[1]).rotate_directions(chunk)
    return directions[is_nonzero], chunk.norms[is_nonzero]


def _count_payload_bits(code_size: int, dimension: int, has_axes: bool) -> float:
    """The number of bits available for the coordinates.

    A long header is compensated by scaling down its vector, which saves few bits in low dimension,
    so more header bits are reserved there.
    """
    header = max(MIN_HEADER_BITS + 2, MAX_HEADER_BITS + 1 - dimension / 8)
    return 8 * code_size - header - (8 if has_axes else _PLAIN_SELECTOR_BITS)


def _adjust_target(target_squared_norm: Array | float, extra_bits: Array | float) -> Array:
    """The whitened squared norm at which a code is ``extra_bits`` longer."""
    return np.maximum(
        target_squared_norm + extra_bits / BITS_PER_SQUARED_NORM, target_squared_norm / 4
    )
