"""Names for the array types in signatures."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: A ``scipy.sparse`` array. scipy ships no annotations.
Sparse: TypeAlias = Any
#: Anything with ``.shape``, ``.dtype`` and ``@``: an array, a sparse array or an operator.
MatrixLike: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
