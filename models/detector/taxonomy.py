"""How the classes relate, and which of them a set of labels speaks for."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from ...engines.arrays import Ints, Mask
from ...engines.detector import CLASS_NAMES
from ...engines.errors import InputError

logger = logging.getLogger(__name__)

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
# Turning one of these leaves its box about the same size.
ROUND_CLASSES = tuple(
    CLASS_NAMES.index(name) for name in ("storage tank", "baseball field", "intersection")
)
# The paper's other name for a tank, and what public sets call our classes.
_ALIASES = {
    "saving box": "storage tank",
    "oil tank": "storage tank",
    "baseball diamond": "baseball field",
    "ground track field": "playground",
    "soccer ball field": "football field",
    "soccer field": "football field",
    "vehicle lot": "parking lot",
    "car park": "parking lot",
    "crossroad": "intersection",
    "house": "building",
    "roof": "building",
}
_MOST_LISTED = 12


def class_mask(*indices: int) -> Mask:
    return np.isin(np.arange(len(CLASS_NAMES)), indices)


def is_building(classes: Ints) -> Mask:
    return np.isin(classes, (BUILDING, *BUILDING_KINDS))


def merge_kinds(classes: Ints) -> Ints:
    return np.where(is_building(classes), BUILDING, classes)


def class_indices(names: Sequence[str], renames: Mapping[str, str]) -> Ints:
    """Our class for each of someone else's names, or -1. `renames` is from theirs to ours."""
    ours = {_plain(name): index for index, name in enumerate(CLASS_NAMES)}
    ours |= {_plain(alias): ours[_plain(name)] for alias, name in _ALIASES.items()}
    chosen = {}
    for theirs, name in renames.items():
        if _plain(name) not in ours:
            raise InputError(f"There is no class {name!r}. Choose from: {', '.join(CLASS_NAMES)}.")
        chosen[_plain(theirs)] = ours[_plain(name)]
    indices = np.array([(ours | chosen).get(_plain(name), -1) for name in names], np.int64)
    if left_out := [name for name, index in zip(names, indices, strict=True) if index < 0]:
        listed = ", ".join(left_out[:_MOST_LISTED]) + ", ..." * (len(left_out) > _MOST_LISTED)
        cure = "If one is a landmark that never moves, add --class 'NAME=OURS'"
        if len(left_out) == len(names):
            raise InputError(
                f"None of the classes {listed} is one of ours. {cure}, where OURS is one of: "
                f"{', '.join(CLASS_NAMES)}."
            )
        logger.warning("Leaving out the classes %s. %s.", listed, cure)
    return indices


def spoken_for(classes: Ints) -> Mask:
    """Of labels with these classes. Only all three heights together stand for every building."""
    mask = class_mask(*classes)
    mask[BUILDING] |= mask[list(BUILDING_KINDS[:3])].all()
    return mask


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())).removesuffix("s")
