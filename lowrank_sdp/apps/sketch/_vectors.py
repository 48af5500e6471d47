"""Input and output types of the codecs, packed norms, and chunked processing."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.sketch._hashing import Stream, generate_random_words, mix_bits
from lowrank_sdp.apps.sketch._trellis import LANE_COUNT
from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.parallel import thread_count, thread_map
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.inputs import LARGEST_ENTRY

#: A vector of smaller norm is treated as zero, because its squared entries underflow.
MIN_NORM = 1e-140
#: A stored norm is a float64's exponent and this many bits of its mantissa: 32 bits in all.
MANTISSA_BITS = 21
_DROPPED_BITS = 52 - MANTISSA_BITS
_MIN_SHRINKAGE = 0.05  # shrinkage lowers the relative RMS error by half its strength
_CHUNK_ENTRIES = 2**20  # a few arrays of this size stay in the processor's cache
_MAX_CHUNK_SPLIT = 8  # chunks shrink by up to this factor to give every thread a chunk
#: The input is not copied or scanned as a whole: each chunk is converted and validated when read.
CHECK_ARRAY_OPTIONS = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}

Result = TypeVar("Result")


@kernel
def _compute_norms_and_probes(
    values: Array, probe: Array, squared_norms: Array, products: Array
) -> None:
    vector = np.empty(len(probe))  # float32 and float64 input use the same summation order
    for row in range(len(values)):
        for i in range(len(vector)):
            vector[i] = values[row, i]
        squared_norm = product = 0.0
        for i in range(len(vector)):
            squared_norm += vector[i] * vector[i]
            product += vector[i] * probe[i]
        squared_norms[row], products[row] = squared_norm, product


class VectorChunk(NamedTuple):
    """A chunk of validated input vectors.

    ``digests`` are hashes of the vectors. They seed the dither, so equal vectors get equal codes.
    """

    values: Array
    norms: Array
    digests: Array

    @classmethod
    def from_matrix(cls, X: MatrixLike, key: int = 0) -> Self:
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        values = np.require(X.toarray() if sp.issparse(X) else X, dtype, ["C", "A", "W", "E"])
        probe = generate_random_words(key, Stream.PROBE, X.shape[1]) / 2.0**64 - 0.5
        squared_norms, products = np.empty((2, len(values)))
        _compute_norms_and_probes(values, probe, squared_norms, products)
        if not (squared_norms <= LARGEST_ENTRY**2).all():
            raise ValueError(
                f"X contains NaN, infinity or a row with norm above {LARGEST_ENTRY:g}."
            )
        norms = np.where(squared_norms < MIN_NORM**2, 0.0, np.sqrt(squared_norms))
        return cls(values, norms, mix_bits(products.view(np.uint64) ^ np.uint64(key)))


def require_finite(X: MatrixLike) -> None:
    for rows in split_into_chunks(*X.shape):
        VectorChunk.from_matrix(X[rows])


class DecodedVectors(NamedTuple):
    """Vectors in a codec's own coordinates. The products of ``directions`` estimate cosines."""

    directions: Array
    norms: Array


class Shrinkage(NamedTuple):
    """An estimated cosine c becomes c·(1 − strength·(1 − (c/width)⁴)²) where |c| < width.

    For small cosines, quantization noise is a large part of the variance, so scaling them toward
    zero lowers the mean squared error. Larger cosines stay unbiased. The map is increasing, so it
    preserves the order of cosines.
    """

    strength: float
    width: float

    @classmethod
    def from_variances(cls, signal: float, noise: float) -> Self:
        """From the mean squares of the true cosines and of their errors."""
        noise_fraction = noise / (signal + noise)
        strength = noise_fraction if noise_fraction > _MIN_SHRINKAGE else 0.0
        return cls(strength, min(6 * (signal + noise) ** 0.5, 0.9))


def compute_reciprocal(values: Array) -> Array:
    """1/values, and zero for zero."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def pack_norms(norms: Array) -> Array:
    return (norms.view(np.uint64) + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS


def unpack_norms(packed: Array) -> Array:
    return (packed.astype(np.uint64) << _DROPPED_BITS).view(np.float64)


def is_valid_norm(values: Array) -> Array:
    """Whether each value can be the stored norm of a vector that is not zero."""
    return (values > MIN_NORM / 2) & (values < 2 * LARGEST_ENTRY)


def split_into_chunks(row_count: int, width: int, entries: int | None = None) -> list[slice]:
    size = math.ceil((entries or _CHUNK_ENTRIES) / max(width, 1) / LANE_COUNT) * LANE_COUNT
    return [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]


def map_chunks(
    function: Callable[[slice], Result], row_count: int, width: int, n_jobs: int | None
) -> list[Result]:
    """Apply ``function`` to each chunk of rows, in up to ``n_jobs`` threads."""
    min_entries = _CHUNK_ENTRIES // _MAX_CHUNK_SPLIT
    worker_count = thread_count(n_jobs) if row_count * width >= 2 * min_entries else 1
    chunk_entries = min(max(row_count * width // worker_count, min_entries), _CHUNK_ENTRIES)
    chunks = split_into_chunks(row_count, width, chunk_entries)
    # Freeing one large block makes glibc keep, rather than unmap and fault in again, the arrays
    # that each chunk allocates. That halves the time, and the block's pages are never touched.
    np.empty(30 << 20, np.uint8)
    with one_blas_thread():
        return thread_map(function, chunks, worker_count)


def require_valid_codes(is_valid: Array) -> None:
    if not is_valid.all():
        raise ValueError("The codes are corrupt, or were made by another sketch.")
