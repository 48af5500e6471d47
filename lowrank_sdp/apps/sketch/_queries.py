"""The methods of `InnerProductSketch` that decode codes."""

import math
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from lowrank_sdp import chunked
from lowrank_sdp.apps.sketch import _distributed
from lowrank_sdp.apps.sketch._estimates import Operand, PairwiseEstimator, Points, get_metric_sign
from lowrank_sdp.apps.sketch._hashing import hash_codes
from lowrank_sdp.apps.sketch._storage import Codec
from lowrank_sdp.apps.sketch._vectors import CHECK_ARRAY_OPTIONS, Shrinkage, VectorChunk, map_chunks
from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import require_integer


class SketchQueries:
    """Mixin with the estimation, search and decoding methods of `InnerProductSketch`."""

    _codec: Codec
    shrink: bool
    n_jobs: int | None
    verbose: bool | None

    def inner_products(self, codes_a: Any, codes_b: Any = None, *, pairs: Any = None) -> Array:
        """Estimate inner products between encoded vectors.

        Parameters
        ----------
        codes_a : uint8 array of shape (n_a, code_size_)
        codes_b : uint8 array of shape (n_b, code_size_), default=codes_a
        pairs : int array of shape (n_pairs, 2), optional
            Index pairs (i, j). Only these entries are estimated.

        Returns
        -------
        array of shape (n_a, n_b) or (n_pairs,)
            The inner product of two equal codes is their stored squared norm.
        """
        return self._compare_codes(codes_a, codes_b, "inner_product").estimate(pairs)

    def squared_distances(self, codes_a: Any, codes_b: Any = None, *, pairs: Any = None) -> Array:
        """Estimate squared distances between encoded vectors.

        Parameters
        ----------
        codes_a : uint8 array of shape (n_a, code_size_)
        codes_b : uint8 array of shape (n_b, code_size_), default=codes_a
        pairs : int array of shape (n_pairs, 2), optional
            Index pairs (i, j). Only these entries are estimated.

        Returns
        -------
        nonnegative array of shape (n_a, n_b) or (n_pairs,)
        """
        return self._compare_codes(codes_a, codes_b, "squared_distance").estimate(pairs)

    def top_k(
        self, codes_a: Any, codes_b: Any = None, *, k: int = 10, metric: str = "inner_product"
    ) -> tuple[Array, Array]:
        """Find the k best of ``codes_b`` for each of ``codes_a``, without forming the matrix.

        Parameters
        ----------
        codes_a : uint8 array of shape (n_a, code_size_)
        codes_b : uint8 array of shape (n_b, code_size_), default=codes_a
            Each block of a Dask array is searched on its worker.
        k : int, default=10
        metric : {"inner_product", "squared_distance"}, default="inner_product"
            Select the largest inner products, or the smallest squared distances.

        Returns
        -------
        indices, values : arrays of shape (n_a, k)
            Sorted best first. Ties go to the lower index.
        """
        return self._find_top_k(SketchQueries._compare_codes, codes_a, codes_b, k, metric)

    def query_inner_products(self, queries: Any, codes: Any, *, pairs: Any = None) -> Array:
        """Estimate inner products between exact vectors and encoded vectors.

        The variance is half that of `inner_products`.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features) or (n_features,)
        codes : uint8 array of shape (n_codes, code_size_)
        pairs : int array of shape (n_pairs, 2), optional
            Index pairs (i, j). Only these entries are estimated.

        Returns
        -------
        array of shape (n_queries, n_codes) or (n_pairs,)
        """
        return self._compare_queries(queries, codes, "inner_product").estimate(pairs)

    def query_squared_distances(self, queries: Any, codes: Any, *, pairs: Any = None) -> Array:
        """Estimate squared distances between exact vectors and encoded vectors.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features) or (n_features,)
        codes : uint8 array of shape (n_codes, code_size_)
        pairs : int array of shape (n_pairs, 2), optional
            Index pairs (i, j). Only these entries are estimated.

        Returns
        -------
        nonnegative array of shape (n_queries, n_codes) or (n_pairs,)
        """
        return self._compare_queries(queries, codes, "squared_distance").estimate(pairs)

    def query_top_k(
        self, queries: Any, codes: Any, *, k: int = 10, metric: str = "inner_product"
    ) -> tuple[Array, Array]:
        """Find the k best codes for each exact vector. For repeated searches, use `index`.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features) or (n_features,)
        codes : uint8 array of shape (n_codes, code_size_)
            Each block of a Dask array is searched on its worker.
        k : int, default=10
        metric : {"inner_product", "squared_distance"}, default="inner_product"
            Select the largest inner products, or the smallest squared distances.

        Returns
        -------
        indices, values : arrays of shape (n_queries, k)
            Sorted best first. Ties go to the lower index.
        """
        return self._find_top_k(SketchQueries._compare_queries, queries, codes, k, metric)

    def norms(self, codes: Any) -> Array:
        """Decode the norms, which are stored to six significant digits.

        Parameters
        ----------
        codes : uint8 array of shape (n_codes, code_size_)

        Returns
        -------
        array of shape (n_codes,)
        """
        codes, codec = self._validate_codes(codes), self._get_fitted_codec()
        shape = len(codes), codec.dimension
        parts = map_chunks(lambda rows: codec.decode(codes[rows]).norms, *shape, self.n_jobs)
        return np.concatenate([np.zeros(0), *parts])

    def inverse_transform(self, codes: Any) -> Array:
        """Decode the vectors.

        Parameters
        ----------
        codes : uint8 array of shape (n_codes, code_size_)

        Returns
        -------
        array of shape (n_codes, n_features)
            Each vector plus zero-mean noise, so its norm slightly exceeds the original's.
        """
        codes, codec = self._validate_codes(codes), self._get_fitted_codec()
        require_memory(8 * len(codes) * codec.dimension, f"Decoding {len(codes)} vectors")
        vectors = np.empty((len(codes), codec.dimension))

        def decode_chunk(rows: slice) -> None:
            points = codec.decode(codes[rows])
            vectors[rows] = codec.restore(points.directions) * points.norms[:, None]

        map_chunks(decode_chunk, *vectors.shape, self.n_jobs)
        return vectors

    def _get_fitted_codec(self) -> Codec:
        check_is_fitted(self)
        return self._codec

    def _copy_for_workers(self) -> Self:
        """A single-threaded copy that a later `fit` does not modify. Dask supplies the threads."""
        sketch = copy(self)
        sketch.n_jobs, sketch.verbose = 1, False
        return sketch

    def _validate_vectors(self, X: Any) -> MatrixLike:
        shape = (self._get_fitted_codec().dimension,)
        is_float_array = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == shape
        if is_float_array and not hasattr(self, "feature_names_in_"):
            return X  # scikit-learn's checks would take longer than a small search
        return validate_data(self, X, reset=False, ensure_min_samples=0, **CHECK_ARRAY_OPTIONS)

    def _validate_codes(self, codes: Any) -> Array:
        if chunked.is_chunked(codes):
            self._require_codes(codes)
            advice = "top_k, query_top_k and save process a Dask array block by block."
            require_memory(2 * codes.nbytes, "Collecting these codes on the client", advice)
        codes = np.atleast_2d(np.asarray(codes))
        self._require_codes(codes)
        return codes

    def _require_codes(self, codes: Any) -> None:
        size, dtype = self._get_fitted_codec().code_size, getattr(codes, "dtype", "a table")
        if dtype != np.uint8 or codes.ndim not in (1, 2):
            raise ValueError(
                f"codes must be rows of uint8 from transform; got {dtype} in {codes.ndim} "
                "dimensions. The query_ methods take exact vectors."
            )
        if codes.shape[-1] != size:
            raise ValueError(
                f"codes are from another sketch: they have {codes.shape[-1]} bytes each, but "
                f"code_size_ is {size}."
            )

    def _find_top_k(
        self, compare: Callable[..., PairwiseEstimator], left: Any, codes: Any, k: int, metric: str
    ) -> tuple[Array, Array]:
        if not chunked.is_chunked(codes):
            return compare(self, left, codes, metric).find_top_k(k)
        self._require_codes(codes)
        require_integer("k", k, 1, math.inf)
        left = left.compute() if chunked.is_chunked(left) else left
        search = partial(self._copy_for_workers()._find_top_k, compare, left, metric=metric)
        indices, values, code_count = _distributed.find_top_k(
            search, np.atleast_2d(codes), k, get_metric_sign(metric)
        )
        require_integer("k", k, 1, code_count)
        return indices, values

    def _make_code_operand(
        self, codes: Any, hash_function: Callable[[Array], Array] = hash_codes
    ) -> Operand:
        codes, codec = self._validate_codes(codes), self._codec

        def read_points(index: slice | Array) -> Points:
            selected = codes[index]
            return Points(*codec.decode(selected), hash_function(selected))

        return Operand(len(codes), codec.dimension, read_points)

    def _get_shrinkage(self, coded_operand_count: int) -> Shrinkage | None:
        return self._codec.get_shrinkage(coded_operand_count) if self.shrink else None

    def _compare_codes(self, codes_a: Any, codes_b: Any, metric: str) -> PairwiseEstimator:
        left = self._make_code_operand(codes_a)
        right = left if codes_b is None else self._make_code_operand(codes_b)
        return PairwiseEstimator(left, right, metric, self._get_shrinkage(2), self.n_jobs)

    def _compare_queries(self, queries: Any, codes: Any, metric: str) -> PairwiseEstimator:
        # A query never counts as equal to a code, so constant hashes suffice: 1 here, 0 for
        # queries.
        right = self._make_code_operand(codes, lambda selected: np.ones(len(selected), np.uint64))
        X = self._validate_vectors(np.atleast_2d(queries) if np.ndim(queries) == 1 else queries)

        def read_points(index: slice | Array) -> Points:
            directions, norms = self._codec.embed(VectorChunk.from_matrix(X[index]))
            return Points(directions, norms, np.zeros(len(norms), np.uint64))

        left = Operand(X.shape[0], right.width, read_points)
        return PairwiseEstimator(left, right, metric, self._get_shrinkage(1), self.n_jobs)
