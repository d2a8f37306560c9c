"""Each autopilot's own flat earth. True metres would be out by up to 7 m a kilometre."""

import math

from .wire import Firmware

_ARDUPILOT_M_PER_DEG = 111_318.845
_PX4_RADIUS_M = 6_371_000.0


def north_east_m(
    firmware: Firmware, origin_deg: tuple[float, float], lat_deg: float, lon_deg: float
) -> tuple[float, float]:
    """The metres that this autopilot will turn back into that latitude and longitude."""
    origin_lat_deg, origin_lon_deg = origin_deg
    east_deg = math.remainder(lon_deg - origin_lon_deg, 360)
    if firmware is Firmware.ARDUPILOT:
        scale = math.cos(math.radians(lat_deg + origin_lat_deg) / 2)
        north_deg = lat_deg - origin_lat_deg
        return north_deg * _ARDUPILOT_M_PER_DEG, east_deg * _ARDUPILOT_M_PER_DEG * scale

    # Azimuthal equidistant: the place as a unit vector in the origin's north, east and up.
    lat0, lat, lon = map(math.radians, (origin_lat_deg, lat_deg, east_deg))
    outward, polar = math.cos(lat) * math.cos(lon), math.sin(lat)
    north = polar * math.cos(lat0) - outward * math.sin(lat0)
    east = math.cos(lat) * math.sin(lon)
    up = polar * math.sin(lat0) + outward * math.cos(lat0)
    range_m = _PX4_RADIUS_M * math.atan2(math.hypot(north, east), up)
    bearing_rad = math.atan2(east, north)
    return range_m * math.cos(bearing_rad), range_m * math.sin(bearing_rad)


def moved(lat_deg: float, lon_deg: float, north_m: float, east_m: float) -> tuple[float, float]:
    """A step of a few metres, over which a sphere is right to centimetres."""
    east_rad = east_m / _PX4_RADIUS_M / math.cos(math.radians(lat_deg))
    lon_deg = (lon_deg + math.degrees(east_rad) + 180) % 360 - 180
    return lat_deg + math.degrees(north_m / _PX4_RADIUS_M), lon_deg
