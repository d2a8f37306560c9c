"""The live page's pictures: the camera's, and the map round the aircraft with its trail."""

from collections import deque
from typing import Any

import cv2
import numpy as np

from ...engines.arrays import Image
from ...maps.geodesy import Bounds
from ...maps.pack import DamagedPack, MapPack
from ..localization.frame import to_grey
from ..localization.records import Place, Reason
from ..pictures.drawing import jpeg_base64
from ..pictures.map_view import MapView
from .snapshot import Snapshot, Tally

_MAP_PX = 640
_CAMERA_PX = 480
_QUALITY = 70
_LEAST_SPAN_M = 380.0
_SPAN_PER_HEIGHT = 3.0
_OFF_CENTRE = 0.25  # of the picture: past this it is drawn again
_TRAIL_SNAPSHOTS = 240
_RATE_SNAPSHOTS = 5
_CAMERA_FAULTS = (Reason.BAD_FRAME, Reason.FROZEN_FRAME)


class Scene:
    """Give it each snapshot in turn."""

    def __init__(self) -> None:
        self.map_jpeg = ""  # in base 64
        self._pack: MapPack | None = None
        self._view: MapView | None = None
        self._drawn = 0.0  # when: it names the picture, even across a restart
        self._trail: deque[Place | None] = deque(maxlen=_TRAIL_SNAPSHOTS)
        self._recent: deque[tuple[float, Tally]] = deque(maxlen=_RATE_SNAPSHOTS)

    def describe(self, snapshot: Snapshot) -> dict[str, Any]:
        place = snapshot.place
        self._trail.append(place)
        self._recent.append((snapshot.time_s, snapshot.tally))
        receiver = _near(snapshot.pack, snapshot.receiver)
        view = self._follow(snapshot, place or receiver)

        def pixel(place: Place | None) -> list[float] | None:
            return view.pixels(place.lat_deg, place.lon_deg).round(1).tolist() if place else None

        return {
            "camera": self._camera(snapshot),
            "map": {
                "picture": f"map.jpg?{self._drawn:.1f}",
                "side_px": _MAP_PX,
                "scale": view.scale_bar(),
                "credit": " · ".join(snapshot.pack.manifest.attribution),
                "aircraft_px": pixel(place),
                "sigma_px": place.sigma_m / view.gsd_m if place else None,
                "receiver_px": pixel(receiver),
                "trail": self._trail_path(view),
            },
        }

    def _follow(self, snapshot: Snapshot, place: Place | None) -> MapView:
        """The whole pack until there is a place to look at."""
        pack, view, bounds = snapshot.pack, self._view, snapshot.pack.bounds_m
        keep = pack is self._pack
        if place:
            height_m = snapshot.estimate.above_ground_m or 0.0
            half_m = max(_LEAST_SPAN_M, _SPAN_PER_HEIGHT * height_m) / 2
            east_m, north_m = pack.frame.to_grid(place.lat_deg, place.lon_deg)
            bounds = Bounds(east_m - half_m, north_m - half_m, east_m + half_m, north_m + half_m)
            if view:
                off_centre = np.abs(view.pixels(place.lat_deg, place.lon_deg) / _MAP_PX - 0.5).max()
                keep &= (
                    off_centre < _OFF_CENTRE and 0.6 < view.gsd_m * _MAP_PX / bounds.width_m < 1.6
                )
        if view is None or not keep:
            view = MapView.showing(pack.frame, bounds, _MAP_PX, _MAP_PX)
            try:
                picture = view.draw([pack])
            except DamagedPack:  # the page is most needed then, to say so
                picture = view.draw([])
            self.map_jpeg = jpeg_base64(picture, _QUALITY)
            self._pack, self._view, self._drawn = pack, view, snapshot.time_s
        return view

    def _trail_path(self, view: MapView) -> str:
        """For SVG, broken wherever there was no position."""
        known = np.array([place is not None for place in self._trail])
        if not known.any():
            return ""
        points_px = view.pixels(*np.array([(p.lat_deg, p.lon_deg) for p in self._trail if p]).T)
        joined = np.append(False, known[:-1])[known]
        steps = zip(joined.tolist(), points_px.tolist(), strict=True)
        return "".join(f"{'L' if join else 'M'}{x:.0f} {y:.0f}" for join, (x, y) in steps)

    def _camera(self, snapshot: Snapshot) -> dict[str, Any] | None:
        if snapshot.image is None:
            return None
        now, (then_s, then) = snapshot.tally, self._recent[0]
        span_s = snapshot.time_s - then_s
        steps = now.statuses.total() - then.statuses.total()
        return {
            "picture": "data:image/jpeg;base64," + jpeg_base64(_small(snapshot.image), _QUALITY),
            "size_px": snapshot.image.shape[1::-1],
            "usable": snapshot.estimate.reason not in _CAMERA_FAULTS,
            "rate_hz": (now.camera_frames - then.camera_frames) / span_s if span_s else None,
            "latency_s": (now.total_latency_s - then.total_latency_s) / steps if steps else None,
        }


def _near(pack: MapPack, place: Place | None) -> Place | None:
    """A false fix may lie anywhere on Earth, and the map's grid does not reach that far."""
    if place and pack.covers(*pack.frame.to_grid(place.lat_deg, place.lon_deg), _LEAST_SPAN_M):
        return place
    return None


def _small(image: Image) -> Image:
    stride = max(max(image.shape[:2]) // (2 * _CAMERA_PX), 1)  # averaging all of 4K would be slow
    image = image[::stride, ::stride]
    scale = min(_CAMERA_PX / max(image.shape[:2]), 1.0)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return image if image.dtype == np.uint8 else to_grey(image)
