"""Cuts many small squares out of a stack of pictures at once."""

import numpy as np

from ...engines.arrays import Floats


def squares(stack: Floats, side: int) -> Floats:
    """A view of (..., H, W) in which [..., row, column] is the square that starts there.

    NumPy's `sliding_window_view` gives the same, but its checks cost more than the cutting.
    """
    stack = np.ascontiguousarray(stack)
    *leading, rows, columns = stack.shape
    shape = (*leading, rows - side + 1, columns - side + 1, side, side)
    return np.ndarray(shape, stack.dtype, stack, 0, (*stack.strides, *stack.strides[-2:]))
