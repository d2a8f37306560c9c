"""The picture of the ground that a simulated camera looks at."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import cv2

from ...engines.arrays import Image
from ...engines.errors import InputError
from ...maps.geodesy import Bounds, MapFrame
from ...maps.imagery import Imagery

_MAX_PIXELS = 100e6
_MAX_SIDE_PX = 32_000  # cv2.remap indexes its source with 16 bits

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Ground:
    """A north-up picture. Beyond its edges the ground is flat and of the picture's mean colour."""

    image: Image  # grey or BGR, 8 bit
    gsd_m: float
    west_m: float = 0.0  # the top-left corner of the first pixel, not its centre
    north_m: float = 0.0
    frame: MapFrame | None = None  # without one, grid north is true north

    @classmethod
    def from_imagery(
        cls, imagery: Imagery, area_m: Bounds | None = None, finest_gsd_m: float = 0.0
    ) -> "Ground":
        """Reads the imagery, or its part inside `area_m`, into memory. Holes become flat."""
        whole_m, area_m = imagery.bounds_m, area_m or imagery.bounds_m
        if not whole_m.overlaps(area_m):
            raise InputError("The flight is outside the imagery. Check that latitude comes first.")
        box_m = Bounds(*map(max, whole_m[:2], area_m[:2]), *map(min, whole_m[2:], area_m[2:]))
        wanted_m = max(imagery.gsd_m, finest_gsd_m)
        gsd_m = max(
            wanted_m,
            math.sqrt(box_m.width_m * box_m.height_m / _MAX_PIXELS),
            max(box_m.width_m, box_m.height_m) / _MAX_SIDE_PX,
        )
        if gsd_m > wanted_m:
            _log.warning("The area is so large that the ground is drawn at %.2f m a pixel.", gsd_m)
        size_px = math.ceil(box_m.width_m / gsd_m), math.ceil(box_m.height_m / gsd_m)
        image, valid = imagery.read(box_m.west_m, box_m.north_m, *size_px, gsd_m)
        if not valid.any():
            raise InputError("The imagery has no data under the flight. Choose other waypoints.")
        image[~valid] = cv2.mean(image, valid.view("uint8"))[:3]
        return cls(image, gsd_m, box_m.west_m, box_m.north_m, imagery.frame)

    @property
    def bounds_m(self) -> Bounds:
        rows, cols = self.image.shape[:2]
        south_m, east_m = self.north_m - rows * self.gsd_m, self.west_m + cols * self.gsd_m
        return Bounds(self.west_m, south_m, east_m, self.north_m)

    def convergence_deg(self, east_m: float, north_m: float) -> float:
        """The true bearing of grid north."""
        return 0.0 if self.frame is None else float(self.frame.convergence_deg(east_m, north_m))

    @cached_property
    def mean_colour(self) -> tuple[float, ...]:
        return tuple(cv2.mean(self.image))

    @cached_property
    def pyramid(self) -> tuple[Image, ...]:
        """Each level has pixels twice as large as the last, and the same top-left corner."""
        levels = [self.image]
        while max(levels[-1].shape[:2]) > 1:
            rows, cols = levels[-1].shape[:2]
            even = cv2.copyMakeBorder(levels[-1], 0, rows % 2, 0, cols % 2, cv2.BORDER_REPLICATE)
            levels.append(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return tuple(levels)
