"""What a perfect sensor behind a real lens sees of the ground from a pose."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ...maps.imagery import Imagery
from ..localization.camera import Camera, ned_from_camera
from .ground import Ground
from .raycast import FAR_M, Relief, inverse_lengths

SKY_BGR = (235.0, 214.0, 196.0)
_STEP_PX = 8  # between cast rays
_LEVEL_BIAS = 0.7  # a pixel then spans 0.6 to 1.2 pixels of the level that it samples
_GRAIN_TILE_PX = 512
_GRAIN_SIGMA = 0.1  # as a share of the brightness
_GRAINS_PER_PIXEL = (3.1, 9.7, 29.0, 89.0)  # no common period, so the sum does not repeat


@dataclass(frozen=True)
class Pose:
    """Where the camera truly is. The angles mean what they mean in `Attitude`."""

    east_m: float
    north_m: float
    altitude_m: float  # on the terrain's datum; without terrain the ground is at zero
    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0  # from true north, not grid north


@dataclass(frozen=True)
class View:
    image: Image  # grey or BGR, as the ground is
    range_m: Floats  # along each ray of the lattice; FAR_M in the sky


class Lattice:
    """Every eighth pixel, reaching past the edges so that the rest can be interpolated."""

    def __init__(self, camera: Camera) -> None:
        self._width_px, self._height_px = camera.width_px, camera.height_px
        # These are the places at which cv2.resize takes its source samples to lie.
        x_px, y_px = np.meshgrid(
            *(
                (np.arange(-1, math.ceil(side_px / _STEP_PX) + 1) + 0.5) * _STEP_PX - 0.5
                for side_px in (camera.width_px, camera.height_px)
            )
        )
        self.shape = x_px.shape
        self.pixels_xy = np.column_stack([x_px.ravel(), y_px.ravel()])

    def spread(self, values: Floats, interpolation: int = cv2.INTER_LINEAR) -> Image:
        """(rows, cols, ...) values at the nodes to one for each pixel."""
        full = cv2.resize(values, None, fx=_STEP_PX, fy=_STEP_PX, interpolation=interpolation)
        return full[_STEP_PX : _STEP_PX + self._height_px, _STEP_PX : _STEP_PX + self._width_px]


class Renderer:
    """With `grain`, ground seen from close by gains made-up detail that stays in its place, as
    grass and gravel do. Otherwise a raster is a smooth blank from a few metres up.
    """

    def __init__(
        self,
        ground: Ground | Imagery,
        camera: Camera,
        terrain: Relief | None = None,
        *,
        grain: bool = False,
    ) -> None:
        self.ground = ground if isinstance(ground, Ground) else Ground.from_imagery(ground)
        self.camera, self.terrain = camera, terrain
        self._grain = None
        if grain:
            shape = (_GRAIN_TILE_PX, _GRAIN_TILE_PX)
            self._grain = np.random.default_rng(0).normal(0, _GRAIN_SIGMA, shape).astype(np.float32)
        self.lattice = Lattice(camera)
        self._rays = camera.rays(self.lattice.pixels_xy)
        if camera.model == "pinhole":
            self._rays /= self._rays[:, 2:]  # linear across the picture, so interpolated exactly
        self._ray_lengths = np.linalg.norm(self._rays, axis=1).reshape(self.lattice.shape)
        sky: Image = np.array([[SKY_BGR]], np.uint8)
        sky = sky if self.ground.image.ndim == 3 else cv2.cvtColor(sky, cv2.COLOR_BGR2GRAY)
        self._sky = cv2.resize(sky, (camera.width_px, camera.height_px))

    def render(self, pose: Pose) -> Image:
        return self.view(pose).image

    def view(self, pose: Pose) -> View:
        ground, lattice = self.ground, self.lattice
        rays_ned = self._rays @ self.grid_from_camera(pose).T
        inverse = inverse_lengths(
            self.terrain, pose.east_m, pose.north_m, pose.altitude_m, rays_ned
        ).reshape(lattice.shape)
        # Homogeneous coordinates of the ground picture, from the point below the camera.
        right = rays_ned[:, 1].reshape(lattice.shape) / ground.gsd_m
        down = -rays_ned[:, 0].reshape(lattice.shape) / ground.gsd_m
        in_front = np.maximum(inverse, self._ray_lengths / FAR_M)
        footprints_px = _footprints_px(right / in_front, down / in_front)
        levels = np.log2(footprints_px) + _LEVEL_BIAS
        levels = np.clip(levels, 0, len(ground.pyramid) - 1).astype(np.uint8)

        nearness = lattice.spread(inverse.astype(np.float32))
        sky = None
        if inverse.min() < 1.0 / FAR_M:
            sky = nearness < 1.0 / FAR_M
            nearness = np.maximum(nearness, np.float32(1.0 / FAR_M))
        right_px = lattice.spread(right.astype(np.float32)) / nearness
        down_px = lattice.spread(down.astype(np.float32)) / nearness

        below_m = np.array([pose.east_m - ground.west_m, ground.north_m - pose.north_m])
        below_px = below_m / ground.gsd_m

        image = self._sky.copy()
        level_of_pixel = lattice.spread(levels, cv2.INTER_NEAREST)
        if sky is not None:
            level_of_pixel[sky] = 255
        for level in np.unique(levels):
            chosen = (level_of_pixel == level).view(np.uint8)
            x, y, width, height = cv2.boundingRect(chosen)
            if width:
                box = np.s_[y : y + height, x : x + width]
                sampled = self._sample(int(level), below_px, right_px[box], down_px[box])
                cv2.copyTo(sampled, chosen[box], image[box])
        if self._grain is not None:
            image = self._roughen(image, self._grain, footprints_px, below_px, right_px, down_px)
        return View(image, self._ray_lengths / in_front)

    def grid_from_camera(self, pose: Pose) -> Floats:
        """The rotation from camera axes to grid north, grid east and down."""
        yaw_deg = pose.yaw_deg - self.ground.convergence_deg(pose.east_m, pose.north_m)
        return ned_from_camera(*map(math.radians, (pose.roll_deg, pose.pitch_deg, yaw_deg)))

    def _sample(self, level: int, below_px: Floats, right_px: Floats, down_px: Floats) -> Image:
        shrink = 0.5**level
        # The half pixel moves from corner coordinates to OpenCV's pixel centres.
        below_x, below_y = (below_px * shrink - 0.5).tolist()
        return cv2.remap(
            self.ground.pyramid[level],
            right_px * shrink + below_x,
            down_px * shrink + below_y,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_CONSTANT,
            borderValue=self.ground.mean_colour,
        )

    def _roughen(
        self,
        image: Image,
        grain: Floats,
        footprints_px: Floats,
        below_px: Floats,
        right_px: Floats,
        down_px: Floats,
    ) -> Image:
        gain: Floats = np.ones(image.shape[:2], np.float32)
        for density in _GRAINS_PER_PIXEL:
            # Each size of grain fades in as it grows from one pixel to two.
            weights = np.clip(-np.log2(footprints_px * density), 0, 1).astype(np.float32)
            if weights.any():
                below_x, below_y = (below_px * density % _GRAIN_TILE_PX).tolist()
                x, y = right_px * density + below_x, down_px * density + below_y
                grains = cv2.remap(grain, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
                gain += grains * self.lattice.spread(weights)
        gain = cv2.merge([gain] * 3) if image.ndim == 3 else gain
        return cv2.multiply(image, gain, dtype=cv2.CV_8U)


def _footprints_px(right_px: Floats, down_px: Floats) -> Floats:
    """The longer side of a frame's pixel in the ground's pixels, at each node of the lattice."""
    sides_px = [
        np.hypot(np.gradient(right_px, axis=axis), np.gradient(down_px, axis=axis))
        for axis in (0, 1)
    ]
    return np.asarray(np.maximum(np.maximum(*sides_px) / _STEP_PX, 1e-6))
