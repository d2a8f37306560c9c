"""What is flown, in metres east and north of the middle of the map."""

from dataclasses import dataclass, replace

HEIGHT_M = 120.0
HOVER_S = 20.0
FALSE_GNSS_NORTH_M = 100.0


@dataclass(frozen=True)
class Waypoint:
    east_m: float
    north_m: float
    height_m: float = HEIGHT_M
    hover_s: float = 0.0


@dataclass(frozen=True)
class Route:
    """GNSS is cut at the top of the climb. It is false along the leg that ends at the waypoint
    `false_leg`, which runs east or west so that following it shows as leaving the track.
    """

    home_m: tuple[float, float]
    climb_m: float  # before it makes for the first waypoint
    speed_m_s: float
    waypoints: tuple[Waypoint, ...]
    false_leg: int | None
    lands: bool = True


def _survey(west_m, east_m, norths_m):
    waypoints = []
    for index, north_m in enumerate(norths_m):
        ends_m = (east_m, west_m) if index % 2 else (west_m, east_m)
        waypoints += [Waypoint(end_m, north_m) for end_m in ends_m]
    return waypoints


_COPTER_HOME_M = (-225, -120)
_COPTER_WAYPOINTS = _survey(-225, 225, (-120, -40, 40, 120))[1:]
_COPTER_WAYPOINTS[2] = replace(_COPTER_WAYPOINTS[2], hover_s=HOVER_S)
_COPTER_SURVEY = Route(
    _COPTER_HOME_M, HEIGHT_M, 10.0, (*_COPTER_WAYPOINTS, Waypoint(*_COPTER_HOME_M)), 6
)

ROUTES = {
    "survey": _COPTER_SURVEY,
    # Two flights in place of one, for outputs on which the aircraft may follow false GNSS.
    "survey-only": replace(_COPTER_SURVEY, false_leg=None),
    "false-gnss-only": Route(
        _COPTER_HOME_M, HEIGHT_M, 10.0, (Waypoint(-125, -120), Waypoint(225, -120)), 1, lands=False
    ),
    # It takes off to the east, and comes down along the west side to land the same way.
    "plane-survey": Route(
        (0, -240),
        30.0,
        25.0,
        (*_survey(-380, 380, (-240, -80, 80, 240))[1:], Waypoint(-420, -240, 35.0)),
        6,
    ),
}
