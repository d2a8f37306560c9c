"""Grades a map on a grid, and a mission along its route, in a bounded number of rehearsals."""

import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Ints, Mask
from ...engines.errors import InputError
from ...maps.area import Area
from ...maps.area_mission import Route
from ...maps.blocks import BLOCK_PX
from ...maps.geodesy import Bounds, distance_m
from ...maps.pack import MapPack
from ...maps.resample import Grid
from ...maps.workers import Progress
from ..localization import integrity
from ..localization.records import Reason
from .rehearsal import Grade, Rehearsal

# Coasting farther than this may cost the track, and the place must then be found anew.
TRACK_LOST_AFTER_M = 200.0
# Each new view of ground that holds a track adds half of its proof to that of a lost aircraft.
_VIEWS_TO_FIND = 2 * integrity.DECISIVE_PROOF / integrity.TRACKING_PROOF - 1

_CELLS_PER_VIEW = 3  # along a side; closer views share too much ground to differ
_STEPS_PER_VIEW = 8
_MAX_SIDE_CELLS = 4096
_FARTHEST_M = 1_000_000.0  # from the map's origin; the grid has no meaning much beyond
_LOWEST_TRIED_M, _HIGHEST_TRIED_M = 5, 8000


@dataclass(frozen=True, eq=False)
class Coverage:
    grid: Grid
    grades: Ints  # (rows, columns), for an aircraft over each cell's centre
    height_m: float
    sparse: bool  # whether there is ground between the views that were tried

    def share(self, grade: Grade) -> float:
        """Of the mapped ground."""
        return float(np.mean(self.grades[self.grades > Grade.NO_MAP] == grade))


@dataclass(frozen=True, eq=False)
class Flight:
    """A mission, in steps of equal length. Each array has one row for the middle of each step."""

    step_m: float
    points_deg: Floats
    heights_m: Floats
    grades: Ints
    fixed: Mask
    sparse: bool

    @property
    def length_m(self) -> float:
        return self.step_m * len(self.fixed)

    def blind_stretches(self) -> list[tuple[int, int]]:
        """The first step of each and the step after its last, longest first."""
        edges = np.flatnonzero(np.diff(~self.fixed, prepend=False, append=False)).tolist()
        return sorted(zip(edges[::2], edges[1::2], strict=True), key=lambda run: run[0] - run[1])


def cover(
    rehearsal: Rehearsal,
    height_m: float,
    samples: int,
    area: Area | None = None,
    progress: Progress | None = None,
) -> Coverage:
    """Each cell gets the worst grade of a few headings."""
    pack, span_m = rehearsal.pack, _view_span_m(rehearsal, height_m)
    grid, wanted = _cells(pack, area, span_m / _CELLS_PER_VIEW, samples)
    rows, columns = np.nonzero(wanted)
    places_m = np.column_stack(grid.to_frame(columns, rows))
    headings_deg = (0, 120, 240) if abs(rehearsal.pitch_deg) > 15 else (0, 90)
    grades = np.zeros(wanted.shape, np.uint8)
    # In bands, so that the blocks that one view needs are still decoded for the next.
    band = rows // math.ceil(4 * span_m / grid.gsd_m)
    for done, index in enumerate(np.lexsort((rows, columns, band)), 1):
        if _is_mapped(pack, places_m[index]):
            grade = Grade.FINDS
            for heading_deg in headings_deg:
                if grade >= Grade.TWINNED:
                    twins = heading_deg == headings_deg[0]
                    grade = min(
                        grade, rehearsal.grade(places_m[index], height_m, heading_deg, twins)
                    )
            grades[rows[index], columns[index]] = max(grade, Grade.TOO_PLAIN)
        if progress:
            progress("Checking the map", done, len(rows))
    if not grades.any():
        raise InputError(
            f"The map pack {pack.path} has no imagery in that area. Check the area's coordinates "
            "against `pilotage map info`."
        )
    return Coverage(grid, grades, height_m, grid.gsd_m > span_m)


def fly(
    rehearsal: Rehearsal,
    route: Route,
    height_m: float | None,
    samples: int,
    progress: Progress | None = None,
) -> Flight:
    """At `height_m` above the ground, or else at the mission's own heights. It starts lost."""
    pack, length_m = rehearsal.pack, float(route.along_m[-1])
    origin_deg = (np.full(len(route.along_m), v) for v in pack.frame.to_geodetic(0.0, 0.0))
    if distance_m(*origin_deg, *route.points_deg.T).max() > _FARTHEST_M or length_m == 0:
        raise InputError(
            f"The mission {'lies far from the map' if length_m else 'goes nowhere'}. Check that it "
            f"is the one for {pack.path}, and its home position."
        )
    corners_m = np.column_stack(pack.frame.to_grid(*route.points_deg.T))

    def steps(count: int) -> tuple[Ints, Floats, Floats]:
        along_m = (np.arange(count) + 0.5) * length_m / count
        places_m = np.column_stack(
            [np.interp(along_m, route.along_m, axis) for axis in corners_m.T]
        )
        ends = route.along_m.searchsorted(along_m)
        heights_m = (
            np.full(count, height_m) if height_m else _heights_m(pack, route, ends, places_m)
        )
        return ends, places_m, heights_m

    layout = rehearsal.layout(float(np.median(steps(samples)[2])), 0)
    span_m = math.inf if isinstance(layout, Reason) else layout.span_m
    count = min(math.ceil(length_m / min(span_m / _STEPS_PER_VIEW, 50)), samples)
    ends, places_m, heights_m = steps(count)
    headings_deg = np.degrees(np.arctan2(*(corners_m[ends] - corners_m[ends - 1]).T))
    grades, fixed = np.zeros(count, np.uint8), np.zeros(count, bool)
    blind_m, followed_m = math.inf, 0.0
    for step, place_m in enumerate(places_m):
        lost = blind_m > TRACK_LOST_AFTER_M
        grades[step] = rehearsal.grade(place_m, heights_m[step], headings_deg[step], twins=lost)
        needed = Grade.HOLDS if followed_m >= _VIEWS_TO_FIND * span_m else Grade.FINDS
        fixed[step] = grades[step] >= (needed if lost else Grade.TWINNED)
        followed_m = followed_m + length_m / count if grades[step] >= Grade.HOLDS else 0.0
        blind_m = 0.0 if fixed[step] else blind_m + length_m / count
        if progress:
            progress("Checking the mission", step + 1, count)
    points_deg = np.column_stack(pack.frame.to_geodetic(*places_m.T))
    return Flight(length_m / count, points_deg, heights_m, grades, fixed, length_m / count > span_m)


def _heights_m(pack: MapPack, route: Route, ends: Ints, places_m: Floats) -> Floats:
    """Above the ground. A leg with no height of its own gets the mission's usual one."""
    heights_m = route.heights_m[ends]
    if np.isnan(heights_m).all():
        raise InputError("The mission does not say how high it is flown. Give --height-m.")
    heights_m = np.where(np.isnan(heights_m), np.nanmedian(heights_m), heights_m)
    if terrain := pack.terrain:
        home_m = terrain.heights_m(*pack.frame.to_grid(*route.points_deg[0]))
        heights_m -= (terrain.heights_m(*places_m.T) - home_m) * ~route.over_terrain[ends]
    return heights_m


def _view_span_m(rehearsal: Rehearsal, height_m: float) -> float:
    layout = rehearsal.layout(height_m, 0)
    if layout is Reason.TOO_OBLIQUE:
        raise InputError("The camera sees too little ground at that tilt. Lower --pitch-deg.")
    if isinstance(layout, Reason):
        tried_m = np.geomspace(max(height_m, _LOWEST_TRIED_M), _HIGHEST_TRIED_M, 100)
        enough_m = next(
            (h for h in tried_m if not isinstance(rehearsal.layout(h, 0), Reason)), None
        )
        cure = f"Fly well above {enough_m:.0f} m" if enough_m else "Use a wider lens"
        raise InputError(
            f"From {height_m:.0f} m this camera sees too little of a map of "
            f"{rehearsal.pack.levels[0].gsd_m} m/px to get any fix. {cure}, or use finer imagery."
        )
    return layout.span_m


def _cells(pack: MapPack, area: Area | None, finest_m: float, samples: int) -> tuple[Grid, Mask]:
    """A grid with about `samples` cells at most over the pack's blocks, and which those are."""
    level, box = pack.levels[0], pack.bounds_m
    keys, block_m = np.array(sorted(level.keys)), BLOCK_PX * level.gsd_m
    area_m2 = len(keys) * block_m**2
    if area:
        west_m, north_m = keys[:, 1] * block_m, -keys[:, 0] * block_m
        met = area.touches(pack.frame, west_m, north_m - block_m, west_m + block_m, north_m)
        if met.any():
            limits = area.bounds_m(pack.frame)
            box = Bounds(*map(max, box[:2], limits[:2]), *map(min, box[2:], limits[2:]))
        keys, area_m2 = keys[met], met.sum() * block_m**2
    area_m2 = min(area_m2, abs(box.width_m * box.height_m))
    side_m = max(box.width_m, box.height_m)
    cell_m = max(min(finest_m, side_m / 8), math.sqrt(area_m2 / samples), side_m / _MAX_SIDE_CELLS)
    size = (max(math.ceil(length_m / cell_m), 1) for length_m in (box.width_m, box.height_m))
    grid = Grid(box.west_m, box.north_m, next(size), next(size), cell_m)
    east_m, north_m = grid.to_frame(np.arange(grid.width_px), np.arange(grid.height_px))
    rows, columns = (np.floor(axis_m / block_m).astype(int) for axis_m in (-north_m, east_m))
    wanted = np.zeros((len(rows), len(columns)), bool)
    for row in np.unique(keys[:, 0]):
        wanted[rows == row] = np.isin(columns, keys[keys[:, 0] == row, 1])
    return grid, wanted


def _is_mapped(pack: MapPack, place_m: Floats) -> bool:
    """Whether there is imagery close by. A hole smaller than the view hides nothing."""
    level, reach_px = pack.levels[0], 32
    column, row = np.floor(place_m * (1, -1) / level.gsd_m).astype(int).tolist()
    return bool(level.valid(row - reach_px, column - reach_px, 2 * reach_px, 2 * reach_px).any())
