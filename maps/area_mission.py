"""The ground track of a QGroundControl or Mission Planner mission.

A malformed mission raises ValueError or the like; `area_files` tells the user.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pyproj import Geod

from ..engines.arrays import Floats, Mask

MAX_ITEMS = 65_535  # MAVLink counts them in 16 bits
MAX_LENGTH_M = 20e6

_WAYPOINT, _RETURN_HOME, _LOITER_TO_HEIGHT, _JUMP = 16, 20, 31, 177
# Commands that take the aircraft to their position. Others have one too, such as a camera's target.
_GO_TO = {_WAYPOINT, 21, 22, 36, 82, 84, 85, 94, 192}
_RADIUS_PARAMETER = {17: 2, 18: 2, 19: 2, _LOITER_TO_HEIGHT: 1, 34: 0}  # loiters and the orbit
_ABOVE_SEA, _ABOVE_HOME, _ABOVE_TERRAIN = (0, 5), 3, (10, 11)
_GLOBAL_FRAMES = {*_ABOVE_SEA, 2, _ABOVE_HOME, 6, *_ABOVE_TERRAIN}
_COLUMNS = 12
_STEP_M = 500.0
_CIRCLE_POINTS = 25

_WGS84 = Geod(ellps="WGS84")


@dataclass(frozen=True, eq=False)
class Route:
    points_deg: Floats  # (N, 2) latitude and longitude, near enough to be joined by straight lines
    along_m: Floats  # (N,) distance flown
    heights_m: Floats  # (N,) on the way to each point, above the first; NaN where unknown
    over_terrain: Mask  # (N,) where the height is above the ground below instead

    @classmethod
    def through(
        cls, corners_deg: Floats, heights_m: ArrayLike = math.nan, over_terrain: ArrayLike = False
    ) -> "Route":
        """Along geodesics. A leg counts as flown at the lower of its ends that are in the air."""
        lat_deg, lon_deg = corners_deg.T
        bearings_deg, _, legs_m = _WGS84.inv(lon_deg[:-1], lat_deg[:-1], lon_deg[1:], lat_deg[1:])
        if legs_m.sum() > MAX_LENGTH_M:
            raise ValueError(f"it is over {MAX_LENGTH_M / 1000:,.0f} km long")
        steps = np.ceil(legs_m / _STEP_M).astype(int)
        leg = np.repeat(np.arange(len(steps)), steps)
        into_m = (
            legs_m[leg] * (np.arange(1, len(leg) + 1) - (steps.cumsum() - steps)[leg]) / steps[leg]
        )
        end_lon_deg, end_lat_deg, _ = _WGS84.fwd(
            lon_deg[leg], lat_deg[leg], bearings_deg[leg], into_m
        )
        aloft_m = np.broadcast_to(
            np.where(np.greater(heights_m, 0), heights_m, np.nan), len(lat_deg)
        )
        ends = np.concatenate([[0], leg + 1])
        starts = np.maximum(ends - 1, 0)
        lower = np.where(np.isnan(aloft_m[ends]) | (aloft_m[starts] < aloft_m[ends]), starts, ends)
        return cls(
            np.vstack([corners_deg[:1], np.column_stack([end_lat_deg, end_lon_deg])]),
            np.concatenate([[0.0], (legs_m.cumsum() - legs_m)[leg] + into_m]),
            aloft_m[lower],
            np.broadcast_to(over_terrain, len(lat_deg))[lower].astype(bool),
        )


@dataclass(frozen=True)
class _Item:
    number: int | None  # by which a jump names it
    command: int
    frame: int
    parameters: Sequence[float]  # four, then latitude, longitude and altitude; NaN where unset

    @classmethod
    def at(cls, place: Sequence[Any], frame: int = _ABOVE_HOME, radius_m: float = 0.0) -> "_Item":
        altitude_m = place[2] if len(place) > 2 else None
        values = _numbers([0, radius_m, 0, 0, place[0], place[1], altitude_m])
        return cls(None, _LOITER_TO_HEIGHT if radius_m else _WAYPOINT, frame, values)

    @property
    def place_deg(self) -> tuple[float, float] | None:
        """None where it is unset or zero, which means wherever the aircraft is."""
        lat_deg, lon_deg = self.parameters[4:6]
        if math.isnan(lat_deg + lon_deg) or lat_deg == lon_deg == 0:
            return None
        if self.frame not in _GLOBAL_FRAMES:
            raise ValueError(f"an item is in frame {self.frame}, which has no latitude")
        if abs(lat_deg) > 90 or abs(lon_deg) > 180:
            raise ValueError(f"{lat_deg:g}, {lon_deg:g} is not a latitude and then a longitude")
        return lat_deg, lon_deg


def plan_route(document: dict[str, Any]) -> Route:
    mission = document["mission"]
    home = _Item.at(mission.get("plannedHomePosition") or (0, 0), _ABOVE_SEA[0])
    return _fly(home, [item for entry in mission["items"] for item in _plan_items(entry)])


def waypoints_route(text: str) -> Route:
    """Each line: number, current, frame, command, four parameters, position, autocontinue."""
    items = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip()
        # Between tabs or spaces, a comma can only be a decimal mark.
        fields = line.replace(",", ".").split()
        if len(fields) != _COLUMNS or ", " in line:
            fields = re.findall(r"[^\s,]+", line)
        if not fields or line.startswith("QGC WPL"):
            continue
        try:
            index, _, frame, command, *parameters, _ = map(float, fields)
            if len(fields) != _COLUMNS:
                raise ValueError
            items.append(_Item(int(index), int(command), int(frame), parameters))
        except ValueError:
            raise ValueError(f"line {number} is not {_COLUMNS} numbers") from None
    has_home = bool(items) and items[0].number == 0 and items[0].command in (0, _WAYPOINT)
    return _fly(items[0] if has_home else _Item.at((0, 0)), items[has_home:])


def _plan_items(entry: dict[str, Any]) -> Iterator[_Item]:
    if "command" in entry:
        # Older plans keep the position apart from the first four parameters.
        values = _numbers([*entry["params"], *entry.get("coordinate", ())][:7])
        if len(values) < 7:
            raise ValueError("an item has fewer than seven params")
        yield _Item(entry.get("doJumpId"), int(entry["command"]), int(entry["frame"]), values)
    elif transects := entry.get("TransectStyleComplexItem"):  # a survey or a corridor scan
        if transects.get("Items"):
            for inner in transects["Items"]:
                yield from _plan_items(inner)
        elif transects.get("VisualTransectPoints"):
            yield from map(_Item.at, transects["VisualTransectPoints"])
        else:
            raise ValueError("a survey in it has no flight lines")
    elif entry["complexItemType"] == "StructureScan":
        yield from map(_Item.at, [*entry["polygon"], entry["polygon"][0]])
    elif "landCoordinate" in entry:  # the landing pattern of a plane or a VTOL
        approach = entry.get("landingApproachCoordinate") or entry["loiterCoordinate"]
        radius_m = entry.get("loiterRadius", 0.0) if entry.get("useLoiterToAlt", True) else 0.0
        yield _Item.at(approach[:2], radius_m=radius_m)
        yield _Item.at(entry["landCoordinate"][:2])
    else:
        raise ValueError(f"the route of its {entry['complexItemType']!r} item is unknown")


def _numbers(values: Sequence[Any]) -> list[float]:
    return [math.nan if value is None else float(value) for value in values]


def _fly(home: _Item, items: list[_Item]) -> Route:
    if len(items) > MAX_ITEMS:
        raise ValueError(f"it has over {MAX_ITEMS:,} items")
    home_m = home.parameters[6] if home.place_deg else math.nan
    corners = [(*home.place_deg, math.nan, False)] if home.place_deg else []
    for item in _in_order_flown(items):
        if item.command == _RETURN_HOME and corners:
            corners.append((*corners[0][:2], math.nan, False))
        elif item.command in _GO_TO or item.command in _RADIUS_PARAMETER:
            place_deg = item.place_deg or (corners[-1][:2] if corners else None)
            height_m = item.parameters[6] - (home_m if item.frame in _ABOVE_SEA else 0.0)
            if place_deg:
                height = height_m, item.frame in _ABOVE_TERRAIN
                corners += [(*point_deg, *height) for point_deg in _track(item, *place_deg)]
    if not (items and corners):
        raise ValueError("it has no waypoint with a position")
    table = np.array(corners)
    return Route.through(table[:, :2], table[:, 2], table[:, 3])


def _track(item: _Item, lat_deg: float, lon_deg: float) -> list[tuple[float, float]]:
    """The item's position, or once round its circle."""
    parameter = _RADIUS_PARAMETER.get(item.command)
    radius_m = 0.0 if parameter is None else abs(item.parameters[parameter])
    if not 1 < radius_m < math.inf:  # a radius of one only says which way to turn
        return [(lat_deg, lon_deg)]
    bearings_deg = np.linspace(0, 360, _CIRCLE_POINTS)
    each = np.ones(_CIRCLE_POINTS)
    lons_deg, lats_deg, _ = _WGS84.fwd(
        lon_deg * each, lat_deg * each, bearings_deg, radius_m * each
    )
    return list(zip(lats_deg, lons_deg, strict=True))


def _in_order_flown(items: list[_Item]) -> Iterator[_Item]:
    """A jump back is taken once, as further laps cover no new ground.

    A jump forward is not taken: the items that it skips are there to be flown some day.
    """
    places = {item.number: place for place, item in enumerate(items)}
    flown = 0
    for place, item in enumerate(items):
        target, repeats = item.parameters[:2]
        jumps = item.command == _JUMP and repeats != 0 and math.isfinite(target)
        lap = items[places.get(int(target), place) : place] if jumps else [item]
        if (flown := flown + len(lap)) > 2 * MAX_ITEMS:
            raise ValueError(f"its jumps repeat over {MAX_ITEMS:,} items")
        yield from lap
