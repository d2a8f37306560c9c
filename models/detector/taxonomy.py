"""How the classes relate, and which of them a set of labels speaks for."""

import numpy as np

from ...engines.arrays import Ints, Mask
from ...engines.detector import CLASS_NAMES

BUILDING = CLASS_NAMES.index("building")
# Public footprints say only "building". So the network first decides that, for every building, and
# these four outputs say which kind it is, given that it is one.
BUILDING_KINDS = tuple(
    CLASS_NAMES.index(name)
    for name in (
        "low-rise residential",
        "mid-rise residential",
        "high-rise residential",
        "irregular building",
    )
)


def class_mask(*indices: int) -> Mask:
    return np.isin(np.arange(len(CLASS_NAMES)), indices)


def is_building(classes: Ints) -> Mask:
    return np.isin(classes, (BUILDING, *BUILDING_KINDS))


def merge_kinds(classes: Ints) -> Ints:
    return np.where(is_building(classes), BUILDING, classes)
