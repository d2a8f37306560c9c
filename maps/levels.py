"""The scales that a map is stored at, and the imagery and heights that suit each."""

from ..engines.graph import WINDOW_PX

LEVEL_GSDS_M = (0.6, 1.2, 2.4, 4.8, 9.6, 19.2)  # the last serves 5 km above ground
MAX_UPSAMPLING = 2.1

# The side of a square as large as the view, for a 16:9 camera 80 degrees wide that looks down.
_SPAN_PER_HEIGHT = 1.26


def level_gsds_m(source_gsd_m: float) -> list[float]:
    """The levels that imagery of this resolution can serve, finest first."""
    return [gsd_m for gsd_m in LEVEL_GSDS_M if gsd_m >= source_gsd_m / MAX_UPSAMPLING]


def lowest_height_m(level_gsd_m: float) -> float:
    """Below this, an ordinary camera sees less than one index window of a level."""
    return WINDOW_PX * level_gsd_m / _SPAN_PER_HEIGHT
