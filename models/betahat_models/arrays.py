"""Names for array types. Shapes are given where they are used: n rows, d terms, k scores."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
"""Float64 throughout. NumPy's stubs lose the precision of a result, so it is not part of the type."""
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
