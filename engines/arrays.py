"""Short names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Loose on purpose: NumPy's and OpenCV's stubs lose the width of a number in most arithmetic.
Floats = NDArray[Any]
Ints = NDArray[Any]
Image = NDArray[Any]
Mask = NDArray[np.bool_]
