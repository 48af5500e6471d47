"""`InnerProductSketch`: fitting, encoding and saving."""

import os
import warnings
from copy import copy
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import validate_data

from lowrank_sdp import chunked
from lowrank_sdp.apps.sketch import _distributed, _storage
from lowrank_sdp.apps.sketch._grid_codec import GridCodec
from lowrank_sdp.apps.sketch._guarantee import MIN_EPS, optimal_bits, select_shortest_plan
from lowrank_sdp.apps.sketch._hashing import derive_key
from lowrank_sdp.apps.sketch._index import SketchIndex
from lowrank_sdp.apps.sketch._lattice_codec import LatticeCodec, SizeLimits
from lowrank_sdp.apps.sketch._queries import SketchQueries
from lowrank_sdp.apps.sketch._vectors import (
    CHECK_ARRAY_OPTIONS,
    VectorChunk,
    map_chunks,
    require_finite,
)
from lowrank_sdp.arrays import Array, MatrixLike, Seed
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import fraction, require_between
from lowrank_sdp.progress import Progress

_DEFAULT_BITS = 4
_BYTES_PER_DIMENSION = 2500  # the kernels process tiles of 64 vectors, in several arrays


class InnerProductSketch(SketchQueries, TransformerMixin, BaseEstimator):
    """Compress vectors into short codes that preserve their inner products and distances.

    Parameters
    ----------
    bits : float, optional
        Bits per dimension, from 1 to 16. A code takes ⌊d·bits/8⌋ + 8 bytes. The default is 4,
        unless ``eps`` is given.
    eps : float, optional
        Error bound in [1e-5, 1), as an alternative to ``bits`` (Theorem 4.1 of Alon and Klartag).
        The error of every inner product and squared distance is at most ``eps`` times the largest
        squared norm. Inner products are unbiased.
    failure_probability : float, default=1e-3
        Upper bound on the probability that any pair among ``n_points`` vectors exceeds ``eps``.
    n_points : int, optional
        Number of vectors to be encoded; by default, the number passed to `fit`. The ``eps``
        guarantee covers this many, and the principal axes take no more bytes than their codes.
    max_axes : int, default=256
        With ``bits``, the maximum number of principal axes to fit, at 2·d bytes each. Axes of
        higher variance get more bits. With 0, the code does not depend on the data's directions.
    shrink : bool, default=False
        By default inner products are unbiased. True clips cosines to [-1, 1] and, where
        quantization is coarse (about 2 ``bits`` or fewer on isotropic data), scales down those
        within the noise level. This trades bias for a lower RMS error. It does not affect the
        codes, and is ignored with ``eps``.
    random_state : int, Generator or None, default=None
        Seed of the rotation, the dither and the sample of rows.
    n_jobs : int or None, default=-1
        Number of threads for encoding and decoding; -1 is one per core. It does not affect codes.
    verbose : bool, optional
        Whether to show progress. By default it is shown for long runs in a terminal.

    Attributes
    ----------
    code_size_ : int
        Bytes per vector, including the header.
    bits_per_point_ : int
        ``8 * code_size_``.
    optimal_bits_ : float or None
        With ``eps``, `optimal_bits` for ``n_points_`` vectors.
    n_points_ : int or None
        With ``eps``, the number of vectors that the guarantee covers.
    model_size_ : int
        Bytes of the fitted parameters, which all codes share.
    n_features_in_ : int
        The dimension d.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps import sketch
    >>> X = np.random.default_rng(0).standard_normal((100, 256)) / 16
    >>> model = sketch.InnerProductSketch(bits=4, random_state=0)
    >>> codes = model.fit(X).transform(X)
    >>> codes.shape
    (100, 136)
    >>> bool(np.abs(model.inner_products(codes, codes) - X @ X.T).max() < 0.03)
    True
    """

    def __init__(
        self,
        bits: float | None = None,
        *,
        eps: float | None = None,
        failure_probability: float = 1e-3,
        n_points: int | None = None,
        max_axes: int = 256,
        shrink: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = -1,
        verbose: bool | None = None,
    ) -> None:
        self.bits = bits
        self.eps = eps
        self.failure_probability = failure_probability
        self.n_points = n_points
        self.max_axes = max_axes
        self.shrink = shrink
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the codec.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The vectors, or a sample of them if ``n_points`` gives the total. From a Dask
            collection, at most 8,192 rows are transferred to the client.
        y : ignored

        Returns
        -------
        self
        """
        self._validate_parameters()
        rng = np.random.default_rng(self.random_state)
        seed = int(rng.integers(2**63))
        row_count, sample = self._validate_and_sample(X, rng)
        point_count, dimension = int(self.n_points or row_count), sample.shape[1]
        if self.eps is None:
            limits = SizeLimits(float(self.bits or _DEFAULT_BITS), point_count, self.max_axes)
            codec = LatticeCodec.fit(sample, row_count, seed, limits, rng)
            return self._set_fitted_attributes(codec, None)
        plan = select_shortest_plan(
            point_count, dimension, float(self.eps), float(self.failure_probability)
        )
        key = derive_key(seed, [dimension, *plan])
        return self._set_fitted_attributes(GridCodec(key, dimension, plan), point_count)

    def _validate_and_sample(self, X: Any, rng: np.random.Generator) -> tuple[int, MatrixLike]:
        """Validate every row. Return the row count and the sample to fit the codec to."""
        is_chunked = chunked.is_chunked(X)
        X_local = validate_data(
            self, chunked.stand_in(X) if is_chunked else X, **CHECK_ARRAY_OPTIONS
        )
        dimension = X_local.shape[1]
        require_memory(_BYTES_PER_DIMENSION * dimension, f"A sketch of {dimension} dimensions")
        block_lengths = chunked.block_lengths(X) if is_chunked else [X_local.shape[0]]
        if not (row_count := sum(block_lengths)):
            raise ValueError("X has no rows.")
        sample_indices = (
            np.arange(0) if self.eps else LatticeCodec.sample_indices(row_count, dimension, rng)
        )
        if is_chunked:
            return row_count, _distributed.sample_rows(X, block_lengths, sample_indices)
        require_finite(X_local)
        return row_count, X_local[sample_indices]

    def _validate_parameters(self) -> None:
        if self.bits is not None and self.eps is not None:
            raise ValueError(
                f"Give bits or eps, not both; got bits={self.bits} and eps={self.eps}."
            )
        if self.bits is not None:
            require_between("bits", self.bits, 1, 16)
        if self.eps is not None:
            require_between("eps", fraction("eps", self.eps), MIN_EPS, 1)
        fraction("failure_probability", self.failure_probability)
        if self.n_points is not None:
            check_scalar(self.n_points, "n_points", Integral, min_val=1)
        check_scalar(self.max_axes, "max_axes", Integral, min_val=0)

    def _set_fitted_attributes(self, codec: _storage.Codec, n_points: int | None) -> Self:
        self._codec, self.n_points_ = codec, n_points
        self.n_features_in_, self.code_size_ = codec.dimension, codec.code_size
        self.bits_per_point_ = 8 * codec.code_size
        self.model_size_ = sum(np.asarray(array).nbytes for array in codec.to_arrays().values())
        self.optimal_bits_ = None
        if n_points and self.eps:
            self.optimal_bits_ = optimal_bits(n_points, codec.dimension, self.eps)
        return self

    def transform(self, X: Any) -> Array:
        """Encode vectors. A vector's code does not depend on the other rows of ``X``.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            It is read in chunks, so it may be memory-mapped.

        Returns
        -------
        codes : uint8 array of shape (n_samples, code_size_)
            A lazy Dask array if ``X`` is a Dask collection.
        """
        if chunked.is_chunked(X):
            self._validate_vectors(chunked.stand_in(X))
            codes = _distributed.encode_lazily(self._copy_for_workers()._encode, X, self.code_size_)
        else:
            codes = self._encode(self._validate_vectors(X))
        if self.n_points_ and (row_count := codes.shape[0]) > self.n_points_:
            warnings.warn(
                f"The eps guarantee covers {self.n_points_} vectors, but X has {row_count}. Fit "
                f"with n_points={row_count}.",
                stacklevel=3,
            )
        return codes

    def _encode(self, X: MatrixLike) -> Array:
        advice = "Encode X in batches, or as a Dask array."
        require_memory(X.shape[0] * self.code_size_, f"Storing {X.shape[0]} codes", advice)
        codes = np.empty((X.shape[0], self.code_size_), np.uint8)

        def encode_chunk(rows: slice) -> None:
            codes[rows] = self._codec.encode(VectorChunk.from_matrix(X[rows], self._codec.key))
            progress.advance(rows.stop - rows.start)

        with Progress("sketch", len(codes), "rows", self.verbose) as progress:
            map_chunks(encode_chunk, len(codes), X.shape[1], self.n_jobs)
        return codes

    def index(self, codes: Any) -> SketchIndex:
        """Build an index for repeated top-k searches, at d + 16 additional bytes per code.

        Parameters
        ----------
        codes : uint8 array of shape (n_codes, code_size_)

        Returns
        -------
        SketchIndex
        """
        return SketchIndex(copy(self), self._validate_codes(codes))

    def save(self, path: str | os.PathLike[str], codes: Any = None) -> None:
        """Write the sketch, and optionally codes, to an ``.npz`` archive that `load` reads.

        Parameters
        ----------
        path : str or path-like
        codes : uint8 array of shape (n_codes, code_size_), optional
            A Dask array is written a few blocks at a time.
        """
        if chunked.is_chunked(codes):
            self._require_codes(codes)
            with _distributed.spool_codes(
                np.atleast_2d(codes), Path(path).resolve().parent
            ) as mapped_codes:
                return self.save(path, mapped_codes)
        codes = None if codes is None else self._validate_codes(codes)
        if codes is not None:  # decoding a sample rejects the codes of another sketch
            self.norms(codes[:: len(codes) // 1000 + 1])
        parameters = self.get_params()
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        settings = {"parameters": parameters, "n_points": self.n_points_}
        if hasattr(self, "feature_names_in_"):
            settings["feature_names"] = self.feature_names_in_.tolist()
        _storage.write_sketch(path, _storage.SavedSketch(self._get_fitted_codec(), settings, codes))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> tuple[Self, Array | None]:
        """Read an archive that `save` wrote.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        sketch : InnerProductSketch
        codes : uint8 array, or None if the archive has no codes
        """
        codec, settings, codes = _storage.read_sketch(path)
        model = cls(**settings["parameters"])._set_fitted_attributes(codec, settings["n_points"])
        if "feature_names" in settings:
            model.feature_names_in_ = np.array(settings["feature_names"], object)
        return model, codes

    def __sklearn_is_fitted__(self) -> bool:
        """A failed `fit` may have changed ``n_features_in_`` without replacing the codec."""
        return hasattr(self, "_codec") and self._codec.dimension == self.n_features_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags
