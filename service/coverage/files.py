"""A forecast as a picture for people and as a GeoTIFF for a GIS."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.transform import Affine

from ...engines.arrays import Image
from ...maps.geodesy import Bounds
from ...maps.pack import MapPack
from ..pictures.drawing import INK, PAPER, WHITE, dot, line, paste, text
from ..pictures.map_view import MapView
from .forecast import Coverage, Flight
from .rehearsal import Grade

FORMAT_VERSION = 1
LABELS = {
    Grade.FINDS: "fixes even when lost",
    Grade.HOLDS: "holds a track",
    Grade.TWINNED: "holds, but has a twin",
    Grade.REPEATING: "no fix: repeats",
    Grade.TOO_PLAIN: "no fix: too plain",
}

# Blue, green, red. They differ in lightness too, for readers who do not tell red from green.
_COLOURS = {
    Grade.NO_MAP: INK,
    Grade.TOO_PLAIN: (30, 60, 220),
    Grade.REPEATING: (170, 40, 150),
    Grade.TWINNED: (60, 220, 240),
    Grade.HOLDS: (170, 235, 130),
    Grade.FINDS: (230, 130, 20),
}
_BLIND_ROUTE = (40, 40, 255)
_TINT = 0.45
_WIDTH_PX, _HEIGHTS_PX, _FOOTER_PX = 1200, (400, 1400), 92


def write_geotiff(path: Path, pack: MapPack, coverage: Coverage) -> None:
    grid = coverage.grid
    transform = Affine(grid.gsd_m, 0, grid.west_m, 0, -grid.gsd_m, grid.north_m)
    layout = grid.width_px, grid.height_px, 1, pack.frame.crs.to_wkt(), transform, "uint8"
    with rasterio.MemoryFile() as memory:
        with memory.open("GTiff", *layout, nodata=int(Grade.NO_MAP), compress="deflate") as file:
            file.write_colormap(1, {int(grade): bgr[::-1] for grade, bgr in _COLOURS.items()})
            file.write(coverage.grades, 1)
            file.update_tags(
                format_version=FORMAT_VERSION,
                height_m=f"{coverage.height_m:g}",
                **{f"value_{int(grade)}": label for grade, label in LABELS.items()},
            )
        path.write_bytes(memory.read())


def write_picture(path: Path, pack: MapPack, coverage: Coverage, flight: Flight | None) -> None:
    view = _view(pack, coverage, flight)
    picture = _tinted(view.draw([pack]), view, coverage)
    caption = f"Fixes expected from {coverage.height_m:.0f} m above the ground."
    if flight:
        points_px = view.pixels(*flight.points_deg.T)
        line(picture, points_px, INK, 4)
        line(picture, points_px, WHITE, 2)
        stretches = flight.blind_stretches()
        for rank, (first, after) in reversed(list(enumerate(stretches))):
            blind_px = points_px[[first, *range(first, after)]]
            line(picture, blind_px, WHITE, 6 if rank else 11)
            line(picture, blind_px, _BLIND_ROUTE, 3 if rank else 7)
        dot(picture, points_px[0], INK, 14)
        dot(picture, points_px[0], WHITE, 10)
        longest_m = flight.step_m * (stretches[0][1] - stretches[0][0]) if stretches else 0
        caption += f" The mission is red where blind: {longest_m:,.0f} m at the longest."

    page = np.full((view.height_px + _FOOTER_PX, _WIDTH_PX, 3), PAPER, np.uint8)
    paste(page, picture, 0, 0)
    top_px = view.height_px
    text(page, caption, (16, top_px + 26), 0.55, INK)
    for place, (grade, label) in enumerate(LABELS.items()):
        left_px = 16 + place * 235
        page[top_px + 40 : top_px + 58, left_px : left_px + 18] = _COLOURS[grade]
        text(page, f"{label}, {coverage.share(grade):.0%}", (left_px + 26, top_px + 55), 0.5, INK)
    credit = "; ".join(pack.manifest.attribution).replace("\N{COPYRIGHT SIGN}", "(c)")
    text(page, credit.encode("ascii", "replace").decode(), (16, top_px + 81), 0.4, INK)
    label, share = view.scale_bar()
    left_px = round(_WIDTH_PX * (1 - share)) - 16
    line(page, [(left_px, top_px + 30), (_WIDTH_PX - 16, top_px + 30)], INK, 2)
    text(page, label, (left_px, top_px + 22), 0.5, INK)
    path.write_bytes(cv2.imencode(".png", page)[1].tobytes())


def _view(pack: MapPack, coverage: Coverage, flight: Flight | None) -> MapView:
    corners_m = np.reshape(coverage.grid.bounds_m, (2, 2))
    if flight:
        corners_m = np.vstack(
            [corners_m, np.column_stack(pack.frame.to_grid(*flight.points_deg.T))]
        )
    box = Bounds.around(*corners_m.T)
    height_px = int(np.clip(_WIDTH_PX * box.height_m / box.width_m, *_HEIGHTS_PX))
    return MapView.showing(pack.frame, box, _WIDTH_PX, height_px)


def _tinted(picture: Image, view: MapView, coverage: Coverage) -> Image:
    grid = coverage.grid
    east_m = view.west_m + (np.arange(view.width_px) + 0.5) * view.gsd_m
    north_m = view.north_m - (np.arange(view.height_px) + 0.5) * view.gsd_m
    rows = np.floor((grid.north_m - north_m) / grid.gsd_m).clip(-1, grid.height_px).astype(int)
    columns = np.floor((east_m - grid.west_m) / grid.gsd_m).clip(-1, grid.width_px).astype(int)
    grades = np.pad(coverage.grades, 1)[np.ix_(rows + 1, columns + 1)]
    # Cells over the edge of the imagery are tinted only as far as it goes.
    grades[cv2.inRange(picture, INK, INK) > 0] = Grade.NO_MAP
    grey = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    colours = np.array([_COLOURS[grade] for grade in Grade], np.uint8)[grades]
    return cv2.addWeighted(grey, 1 - _TINT, colours, _TINT, 0)
