"""The flight on the map: a picture, and SVG paths whose size does not grow with the flight."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Mask
from ...maps.geodesy import Bounds, distance_m
from ...maps.pack import MapPack
from ..pictures.drawing import jpeg_base64
from ..pictures.map_view import MapView
from .columns import Columns

_SIZE_PX = 1280, 960
_MARGIN, _LEAST_MARGIN_M = 0.08, 90.0
_MOST_POINTS = 4000  # in one path
_NEAR_MAP = 1.0  # in the map's own size: a reference farther out than this is not drawn


@dataclass(frozen=True)
class Track:
    view: MapView
    picture: str  # JPEG in base 64
    reference: str
    dots: dict[str, str]  # by CSS class, the topmost last
    positions_px: Floats  # (N, 2) of the estimate, or else of the reference
    reference_off_km: float | None  # from the map's middle, if none of it is near the map


def draw_track(columns: Columns, packs: Sequence[MapPack]) -> Track:
    frame = packs[0].frame
    placed_m = np.column_stack(frame.to_grid(columns.lat_deg, columns.lon_deg))
    reference_m = np.column_stack(frame.to_grid(*columns.reference_deg.T))
    corners_m = np.vstack([_corners_m(pack, packs[0]) for pack in packs])
    reach_m = _NEAR_MAP * np.ptp(corners_m, axis=0).max()
    low_m, high_m = corners_m.min(axis=0) - reach_m, corners_m.max(axis=0) + reach_m
    near = ((low_m < reference_m) & (reference_m < high_m)).all(axis=1)

    # With no position, the question is how the flight lies to the map.
    shown_m = np.vstack(
        [placed_m[columns.placed] if columns.placed.any() else corners_m, reference_m[near]]
    )
    margin_m = max(_MARGIN * np.ptp(shown_m, axis=0).max(), _LEAST_MARGIN_M)
    bounds = Bounds(*(shown_m.min(axis=0) - margin_m), *(shown_m.max(axis=0) + margin_m))
    view = MapView.showing(frame, bounds, *_SIZE_PX)

    placed_px = view.pixels(columns.lat_deg, columns.lon_deg)
    reference_px = np.where(near[:, None], view.pixels(*columns.reference_deg.T), np.nan)
    kinds = {
        "coasting": columns.placed & ~columns.fixed,
        "fix": columns.fixed,
        "wrong": columns.wrong,
    }
    return Track(
        view,
        jpeg_base64(view.draw(packs), 75),
        _line(reference_px[near]),
        {kind: _dots(placed_px[chosen]) for kind, chosen in kinds.items() if chosen.any()},
        np.where(columns.placed[:, None], placed_px, reference_px),
        _off_km(columns.reference_deg, near, packs[0]),
    )


def _corners_m(pack: MapPack, first: MapPack) -> Floats:
    east_m, north_m = np.reshape(pack.bounds_m, (2, 2)).T
    return np.column_stack(first.frame.to_grid(*pack.frame.to_geodetic(east_m, north_m)))


def _off_km(reference_deg: Floats, near: Mask, pack: MapPack) -> float | None:
    known_deg = reference_deg[np.isfinite(reference_deg).all(axis=1)]
    if near.any() or not len(known_deg):
        return None
    lat_deg, lon_deg = known_deg[len(known_deg) // 2].tolist()
    return distance_m(lat_deg, lon_deg, pack.frame.origin_lat_deg, pack.frame.origin_lon_deg) / 1000


def _line(points_px: Floats) -> str:
    if not len(points_px):
        return ""
    tolerance_px = 0.25
    while len(points_px) > _MOST_POINTS:
        points_px = cv2.approxPolyDP(points_px.astype(np.float32), tolerance_px, False)[:, 0]
        tolerance_px *= 2
    return "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in points_px.tolist()) + "h0"


def _dots(points_px: Floats) -> str:
    """Unjoined, so that no position is drawn that was not claimed. Crowded ones share a dot."""
    cell_px = 1.0
    while len(points_px) > _MOST_POINTS:
        cells = np.floor(points_px / cell_px) @ (1, 1j)
        points_px, cell_px = points_px[np.unique(cells, return_index=True)[1]], 1.5 * cell_px
    return "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points_px.tolist())
