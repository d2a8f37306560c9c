"""Where to look first. It only orders a search, so a wrong hint costs time and never a fix."""

import math

from ...maps.geodesy import MapFrame
from .records import Prior
from .retrieval import Circle

FASTEST_M_S = 40.0


class Hint:
    def __init__(self, frame: MapFrame, prior: Prior | None) -> None:
        self._frame = frame
        self.circle: Circle | None = None
        if prior is not None:
            self.take(prior)

    @property
    def prior(self) -> Prior | None:
        if self.circle is None:
            return None
        lat_deg, lon_deg = self._frame.to_geodetic(*self.circle[:2])
        return Prior(float(lat_deg), float(lon_deg), self.circle[2])

    def take(self, prior: Prior) -> None:
        east_m, north_m = self._frame.to_grid(prior.lat_deg, prior.lon_deg)
        # The far side of the world has no place on a map's grid.
        self.circle = (east_m, north_m, prior.radius_m) if math.isfinite(east_m) else None

    def age(self, dt_s: float) -> None:
        if self.circle is not None:
            self.circle = (*self.circle[:2], self.circle[2] + FASTEST_M_S * dt_s)
