"""Picks a few hundred metres of a map, whatever its size, and renders a flight over them."""

import math
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import rasterio

from ...engines.arrays import Floats, Image, Mask
from ...engines.model_folder import ModelFolder
from ...maps.build import build_pack
from ...maps.pack import MapPack
from ..flightlog.effects import Effects, SimulatedCamera
from ..flightlog.ground import Ground
from ..flightlog.raycast import ground_height_m
from ..flightlog.render import Pose, Renderer
from ..localization.records import Attitude, Datum, Height
from .frames import RATE_HZ, camera_of
from .records import Scene, Shot

# Lengths are in the map's finest pixels, so that a coarse map is flown from higher up.
_SIDE_PX = 800
_HEIGHT_PX = 200  # 120 m over the usual 0.6 m
_VIEW_PX = 320
_STILLS_WITHIN_PX = 200
_SWING_PX = 20  # to each side, which makes 9 m/s in the middle
_SWEEP_S = 4
_TRIED_PLACES = 24
_STILLS = 12
_LEAST_SCALE = 0.4
_SWEEP_YAW_DEG = 30.0
# An ordinary aircraft's. With perfect sensors the first guess of every search would be right.
_COMPASS_BIAS_DEG = 3.0
_HEIGHT_SCALE = 1.02


class Site:
    def __init__(self, pack: MapPack) -> None:
        self._pack, self._level = pack, pack.levels[0]
        self._rng = np.random.default_rng(0)
        self._gsd_m = gsd_m = self._level.gsd_m
        places_m = np.asarray(self._level.index.centres_m, float)
        self._centre_m = self._best_places(places_m)[0]
        near = np.abs(places_m - self._centre_m).max(axis=1) <= _STILLS_WITHIN_PX * gsd_m
        self._stills_m = self._best_places(places_m[near])[:_STILLS]
        self._bgr, self._valid, self._corner_m = self._square(self._centre_m, _SIDE_PX)
        narrowest_px = min(pack.bounds_m.width_m, pack.bounds_m.height_m) / gsd_m
        self._scale_m = gsd_m * float(np.clip(narrowest_px / _VIEW_PX, _LEAST_SCALE, 1.0))

    def render(
        self, path: Path, size_px: tuple[int, int], progress: Callable[[str, int, int], None]
    ) -> Scene:
        grey = cv2.cvtColor(self._bgr, cv2.COLOR_BGR2GRAY)
        grey[~self._valid] = grey[self._valid].mean()
        ground = Ground(grey, self._gsd_m, *self._corner_m, self._pack.frame)
        terrain = self._pack.terrain
        renderer = Renderer(ground, camera_of(size_px), terrain)
        lens = SimulatedCamera(renderer, Effects(exposure_drift=0.0))

        ground_m = ground_height_m(terrain, *self._centre_m)
        height_m, (east_m, north_m) = _HEIGHT_PX * self._scale_m, self._centre_m
        phases = np.linspace(0, math.pi, _SWEEP_S * RATE_HZ + 1)
        poses = [
            Pose(east_m + swing_m, north_m, ground_m + height_m, yaw_deg=_SWEEP_YAW_DEG)
            for swing_m in _SWING_PX * self._scale_m * np.cos(phases)
        ]
        for east_m, north_m in self._stills_m:
            altitude_m = ground_height_m(terrain, east_m, north_m) + height_m
            poses.append(Pose(east_m, north_m, altitude_m, yaw_deg=self._rng.uniform(0, 360)))
        with path.open("wb") as file:
            for number, pose in enumerate(poses, 1):
                file.write(lens.capture(0.0, pose).tobytes())
                progress("Rendering frames", number, len(poses))
        shots = tuple(map(self._shot, poses))
        sweep, stills = shots[: len(phases)], shots[len(phases) :]
        return Scene(frames=path, size_px=size_px, sweep=sweep, stills=stills, ground_m=ground_m)

    def pack_for(self, models: ModelFolder, folder: Path) -> Path:
        """A pack holds the index of one detector, so another needs a pack of its own."""
        raster, output = folder / "site.tif", folder / f"{models.detector_name}.pack"
        west_m, north_m = self._corner_m
        transform = rasterio.Affine(self._gsd_m, 0, west_m, 0, -self._gsd_m, north_m)
        crs = self._pack.frame.crs.to_wkt()
        with rasterio.open(
            raster, "w", "GTiff", _SIDE_PX, _SIDE_PX, 3, crs, transform, "uint8", nodata=0
        ) as file:
            file.write((np.maximum(self._bgr, 1) * self._valid[..., None]).transpose(2, 0, 1)[::-1])
        accuracy_m = max(self._pack.accuracy_m, self._gsd_m)
        build_pack([raster], output, models, accuracy_m=accuracy_m)
        return output

    def _best_places(self, places_m: Floats) -> list[Floats]:
        count = min(len(places_m), _TRIED_PLACES)
        tried_m = places_m[self._rng.choice(len(places_m), count, replace=False)]
        return sorted([np.median(places_m, axis=0), *tried_m], key=self._merit, reverse=True)

    def _merit(self, place_m: Floats) -> float:
        """A full view comes first, and then things the size of buildings."""
        bgr, valid, _ = self._square(place_m, _VIEW_PX)
        grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
        detail = cv2.absdiff(cv2.blur(grey, (7, 7)), cv2.blur(grey, (41, 41)))
        return float(valid.mean() ** 8 * (1 + np.median(detail * valid)))

    def _square(self, centre_m: Floats, side_px: int) -> tuple[Image, Mask, tuple[float, float]]:
        """The imagery, where it is valid, and its north-west corner."""
        row_px = round(-centre_m[1] / self._gsd_m) - side_px // 2
        col_px = round(centre_m[0] / self._gsd_m) - side_px // 2
        bgr, valid = self._level.imagery(row_px, col_px, side_px, side_px)
        return bgr, valid, (col_px * self._gsd_m, -row_px * self._gsd_m)

    def _shot(self, pose: Pose) -> Shot:
        lat_deg, lon_deg = self._pack.frame.to_geodetic(pose.east_m, pose.north_m)
        height_m = pose.altitude_m - ground_height_m(self._pack.terrain, pose.east_m, pose.north_m)
        return Shot(
            lat_deg=lat_deg,
            lon_deg=lon_deg,
            attitude=Attitude(0.0, 0.0, (pose.yaw_deg + _COMPASS_BIAS_DEG) % 360),
            height=Height(_HEIGHT_SCALE * height_m, Datum.GROUND),
        )
