"""A picture of any part of the map at any scale, at a cost that follows the picture's size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ...maps.blocks import BLOCK_PX
from ...maps.geodesy import Bounds, MapFrame
from ...maps.pack import Level, MapPack
from .drawing import INK

_MOST_ENLARGEMENT = 1.25  # past this a finer level is worth its fourfold cost
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], np.float32)


@dataclass(frozen=True)
class MapView:
    """A north-up rectangle of a grid, and its size in pixels."""

    frame: MapFrame
    west_m: float
    north_m: float
    gsd_m: float
    width_px: int
    height_px: int

    @classmethod
    def showing(cls, frame: MapFrame, bounds: Bounds, width_px: int, height_px: int) -> "MapView":
        gsd_m = max(bounds.width_m / width_px, bounds.height_m / height_px)
        west_m = (bounds.west_m + bounds.east_m - width_px * gsd_m) / 2
        north_m = (bounds.south_m + bounds.north_m + height_px * gsd_m) / 2
        return cls(frame, west_m, north_m, gsd_m, width_px, height_px)

    def pixels(self, lat_deg: Floats | float, lon_deg: Floats | float) -> Floats:
        """(..., 2) x and y from the top-left corner."""
        east_m, north_m = self.frame.to_grid(np.asarray(lat_deg), np.asarray(lon_deg))
        return np.stack([east_m - self.west_m, self.north_m - north_m], axis=-1) / self.gsd_m

    def scale_bar(self) -> tuple[str, float]:
        """A round length, and its share of the width."""
        width_m = self.width_px * self.gsd_m
        length_m = round_step(width_m / 8)
        label = f"{length_m:g} m" if length_m < 1000 else f"{length_m / 1000:g} km"
        return label, length_m / width_m

    def draw(self, packs: Iterable[MapPack]) -> Image:
        picture = np.full((self.height_px, self.width_px, 3), INK, np.uint8)
        for pack in packs:
            sharp = [one for one in pack.levels if one.gsd_m <= _MOST_ENLARGEMENT * self.gsd_m]
            self._draw_level(picture, pack.frame, (sharp or pack.levels[:1])[-1])
        return picture

    def _draw_level(self, picture: Image, frame: MapFrame, level: Level) -> None:
        """Block by block: a corridor has no coarse levels, and each pack has its own grid."""
        keys, size_px = np.array(sorted(level.keys)), (self.width_px, self.height_px)
        corners_m = (keys[:, None, ::-1] + _UNIT_SQUARE) * BLOCK_PX * level.gsd_m
        corners_px = self.pixels(*frame.to_geodetic(corners_m[..., 0], -corners_m[..., 1]))
        starts = np.clip(np.floor(corners_px.min(axis=1)), 0, size_px)
        stops = np.clip(np.ceil(corners_px.max(axis=1)), 0, size_px)
        side_px = min(math.ceil(BLOCK_PX * level.gsd_m / self.gsd_m), BLOCK_PX)
        for index in np.flatnonzero((starts < stops).all(axis=1)):
            row_px, col_px = keys[index] * BLOCK_PX
            bgr, valid = level.imagery(row_px, col_px, BLOCK_PX, BLOCK_PX)
            bgr[~valid] = INK
            bgr = cv2.resize(bgr, (side_px, side_px), interpolation=cv2.INTER_AREA)
            warp = cv2.getAffineTransform(
                _UNIT_SQUARE[:3] * side_px - np.float32(0.5),
                (corners_px[index, :3] - starts[index] - 0.5).astype(np.float32),
            )
            (left, top), (right, bottom) = starts[index].astype(int), stops[index].astype(int)
            shape = right - left, bottom - top
            warped = cv2.warpAffine(bgr, warp, shape, borderMode=cv2.BORDER_REPLICATE)
            # One pixel wider than the block, so that no seam opens between two.
            inside = cv2.warpAffine(cv2.bitwise_not(cv2.inRange(bgr, INK, INK)), warp, shape) > 0
            np.copyto(picture[top:bottom, left:right], warped, where=inside[..., None])


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is no less."""
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
