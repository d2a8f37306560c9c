"""A camera frame, made grey and ready to be warped onto the ground."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from .camera import Camera
from .pose import LOG_HEIGHT, POSITION, SLOPE, ground_points, rays_to
from .records import Attitude

Relief = Callable[[Floats], Floats | float]

_LATTICE_PX = 8  # rays are cast this far apart, and interpolated between
_STEEPEST_USEFUL = math.cos(math.radians(70))
_FEWEST_USEFUL_RAYS = 12
_TEXTURE_WIDTH_PX = 160
_LEAST_TEXTURE = 0.35  # grey levels of detail; below it there is only sensor noise


def flat(points_m: Floats) -> float:
    return 0.0


@dataclass(frozen=True)
class Footprint:
    """The ground that a frame shows well."""

    centre_m: Floats
    span_m: float  # the side of a square of the same area
    gsd_m: float  # the size of one of the frame's pixels there


@dataclass(frozen=True)
class Canvas:
    """A north-up square of ground."""

    centre_m: Floats
    gsd_m: float
    size_px: int  # a multiple of 8

    def to_ground(self, pixels_xy: Floats) -> Floats:
        """(..., 2) pixel positions, the first pixel's centre being (0, 0), to east, north."""
        from_centre_px = pixels_xy - (self.size_px - 1) / 2
        return np.asarray(self.centre_m + from_centre_px * (self.gsd_m, -self.gsd_m))

    @cached_property
    def knots_m(self) -> Floats:
        """A coarse lattice of ground points, from half a step outside the canvas."""
        knots = self.size_px // _LATTICE_PX + 2
        steps_m = (np.arange(knots) - (knots - 1) / 2) * (_LATTICE_PX * self.gsd_m)
        points_m = np.empty((knots, knots, 2))
        points_m[..., 0], points_m[..., 1] = (
            self.centre_m[0] + steps_m,
            self.centre_m[1] - steps_m[:, None],
        )
        return points_m


class Frame:
    def __init__(self, image: Image, camera: Camera, attitude: Attitude) -> None:
        self.camera = camera
        self.attitude = attitude
        self._octaves = {0: to_grey(image)}

    @property
    def grey(self) -> Image:
        return self._octaves[0]

    def has_texture(self) -> bool:
        small = self._octave(max(0, round(math.log2(self.camera.width_px / _TEXTURE_WIDTH_PX))))
        # Coarser than noise, finer than vignetting.
        values = small.astype(np.float32)
        detail = cv2.blur(values, (3, 3)) - cv2.blur(values, (9, 9))
        return float(cv2.meanStdDev(detail)[1][0, 0]) > _LEAST_TEXTURE

    def footprint(self, pose: Floats) -> Footprint | None:
        """None if the camera looks too near the horizon."""
        points_m = ground_points(pose, self.attitude, self.camera.sample_rays)
        offsets_m = points_m - pose[POSITION]
        from_nadir_m = np.hypot(*offsets_m.T)
        range_m = np.hypot(from_nadir_m, math.exp(pose[LOG_HEIGHT]) - offsets_m @ pose[SLOPE])
        useful = from_nadir_m < range_m * math.sqrt(1 - _STEEPEST_USEFUL**2)
        points_m = points_m[useful]
        if len(points_m) < _FEWEST_USEFUL_RAYS:
            return None
        centre_m, (xx, xy, yy) = scatter(points_m)
        # The lattice of rays has a deviation of 0.323 of the side that it spans.
        span_m = abs(xx * yy - xy * xy) ** 0.25 / 0.323
        gsd_m = float(np.sort(range_m[useful])[len(points_m) // 10]) / self.camera.fx_px
        return Footprint(centre_m, span_m, gsd_m)

    def warp(
        self, pose: Floats, canvas: Canvas, frame_gsd_m: float, relief: Relief = flat
    ) -> tuple[Image, Mask]:
        """The frame as it lies on the ground, and which of the canvas's pixels it covers."""
        points_m = canvas.knots_m
        x_px, y_px, holds = self.camera.project(
            rays_to(pose, self.attitude, points_m, relief(points_m))
        )
        # Shrunk first, to about the canvas's own scale, so that fine detail does not alias.
        octave = max(0, math.floor(math.log2(canvas.gsd_m / frame_gsd_m) + 0.4))
        source = self._octave(octave)
        height_px, width_px = source.shape
        lattice = np.empty((*holds.shape, 2), np.float32)
        lattice[..., 0] = (x_px + 0.5) * (width_px / self.camera.width_px) - 0.5
        lattice[..., 1] = (y_px + 0.5) * (height_px / self.camera.height_px) - 0.5
        lattice[~holds] = -1e6
        in_frame = (0.0, 0.0), (width_px - 1.0, height_px - 1.0)

        # Only the knots around the frame are filled in; the first lies half a step outside.
        left, top, across, down = cv2.boundingRect(cv2.inRange(lattice, *in_frame))
        left, top, right, bottom = (
            max(left - 2, 0),
            max(top - 2, 0),
            left + across + 2,
            top + down + 2,
        )
        lookup = cv2.resize(lattice[top:bottom, left:right], None, fx=_LATTICE_PX, fy=_LATTICE_PX)
        lookup = lookup[_LATTICE_PX:-_LATTICE_PX, _LATTICE_PX:-_LATTICE_PX]
        warped, valid = np.zeros((2, canvas.size_px, canvas.size_px), np.uint8)
        if lookup.size:
            part = np.s_[top * _LATTICE_PX :, left * _LATTICE_PX :]
            covered: Image = cv2.inRange(lookup, *in_frame)
            filled = np.s_[: lookup.shape[0], : lookup.shape[1]]
            valid[part][filled] = covered & 1
            warped[part][filled] = cv2.remap(source, lookup, None, cv2.INTER_LINEAR) & covered
        return warped, valid.view(bool)

    def _octave(self, octave: int) -> Image:
        if octave not in self._octaves:
            larger = self._octave(octave - 1)
            size = (max(larger.shape[1] // 2, 2), max(larger.shape[0] // 2, 2))
            self._octaves[octave] = cv2.resize(larger, size, interpolation=cv2.INTER_AREA)
        return self._octaves[octave]


def scatter(points: Floats) -> tuple[Floats, tuple[float, float, float]]:
    """The mean of (N, 2) points, and the xx, xy and yy of their covariance."""
    mean = points.sum(axis=0) / len(points)
    centred = points - mean
    (xx, xy), (_, yy) = (centred.T @ centred / len(points)).tolist()
    return mean, (xx, xy, yy)


def is_usable(image: Image, camera: Camera) -> bool:
    return (
        image.shape[:2] == (camera.height_px, camera.width_px)
        and image.shape[2:] in ((), (1,), (3,), (4,))
        and image.dtype in (np.uint8, np.uint16)
    )


def to_grey(image: Image) -> Image:
    """Always a copy, so that the caller may fill its buffer again."""
    coloured = image.shape[2:] in ((3,), (4,))
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if coloured else image.reshape(image.shape[:2])
    if grey.dtype == np.uint8:
        return grey if coloured else grey.copy()
    # A thermal scene fills a sliver of the 16 bits, and a chimney must not flatten the rest.
    low, high = np.percentile(grey[::4, ::4], (0.5, 99.5))
    gain = min(255 / max(high - low, 1.0), 1.0)
    return cv2.addWeighted(grey, gain, grey, 0.0, -low * gain, dtype=cv2.CV_8U)
