"""What a season decides: the sun, and the colours of what grows."""

import cmath
import math
from dataclasses import dataclass
from enum import Enum
from random import Random

# Red, green, blue, and a fourth byte: how rough a surface looks, or how dense a crown is.
Paint = tuple[float, float, float, float]


class Season(str, Enum):
    SPRING = "spring"
    SUMMER = "summer"
    AUTUMN = "autumn"
    WINTER = "winter"


@dataclass(frozen=True)
class Palette:
    grass: Paint
    litter: Paint  # the forest floor
    water: Paint
    crops: tuple[Paint, ...]
    leaves: tuple[Paint, ...]
    sun_elevation_deg: float


_SOIL = ((150, 132, 108, 110), (122, 106, 88, 120), (170, 157, 132, 100))
_GREEN_CROPS = ((84, 112, 68, 80), (68, 96, 64, 90), (108, 128, 78, 80))
_STRAW = ((186, 170, 122, 80), (164, 152, 110, 90))
PALETTES = {
    Season.SPRING: Palette(
        grass=(104, 128, 78, 130),
        litter=(104, 100, 74, 220),
        water=(62, 82, 84, 8),
        crops=(*_SOIL, *_GREEN_CROPS, (168, 168, 84, 80)),
        leaves=((98, 126, 68, 200), (84, 112, 62, 220), (118, 132, 84, 160)),
        sun_elevation_deg=50,
    ),
    Season.SUMMER: Palette(
        grass=(104, 120, 78, 130),
        litter=(70, 82, 56, 200),
        water=(48, 76, 80, 8),
        crops=(*_GREEN_CROPS, *_GREEN_CROPS, *_STRAW, _SOIL[0]),
        leaves=((66, 94, 56, 255), (78, 104, 58, 255), (58, 84, 56, 255)),
        sun_elevation_deg=60,
    ),
    Season.AUTUMN: Palette(
        grass=(120, 122, 84, 140),
        litter=(108, 90, 64, 220),
        water=(54, 70, 74, 8),
        crops=(*_SOIL, *_STRAW, _GREEN_CROPS[2]),
        leaves=((134, 116, 62, 215), (126, 94, 58, 200), (88, 98, 56, 240)),
        sun_elevation_deg=42,
    ),
    Season.WINTER: Palette(
        grass=(130, 128, 102, 150),
        litter=(124, 108, 90, 240),
        water=(60, 72, 82, 8),
        crops=(*_SOIL, *_SOIL, (112, 122, 92, 100), (178, 174, 164, 120)),
        leaves=((112, 100, 86, 105), (98, 90, 80, 120)),
        sun_elevation_deg=34,
    ),
}
NEEDLES: Paint = (48, 72, 54, 255)


@dataclass(frozen=True)
class Sun:
    toward: complex  # unit vector, east + j north
    rise: float  # metres a ray climbs in one metre over the ground


def sun_for(seed: int, season: Season) -> Sun:
    """Each season is photographed at its own hour, so that shadows never repeat."""
    hours_deg = [-50, -18, 18, 50]
    Random(f"sun {seed}").shuffle(hours_deg)
    azimuth_deg = 180 + hours_deg[list(Season).index(season)]
    return Sun(
        cmath.rect(1, math.radians(90 - azimuth_deg)),
        math.tan(math.radians(PALETTES[season].sun_elevation_deg)),
    )


def shade(paint: Paint, gain: float) -> Paint:
    return (paint[0] * gain, paint[1] * gain, paint[2] * gain, paint[3])
