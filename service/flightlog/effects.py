"""What air, optics and a sensor do to a perfect view."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from . import defaults
from .defaults import Thermal
from .render import SKY_BGR, Pose, Renderer, View
from .wander import Wander

_EXPOSURE_CORRELATION_S = 8.0
_CONTRAST_LOST_AT_VISIBILITY = 3.912  # visibility is the range that leaves 2 % of the contrast
_HAZE_SCALE_HEIGHT_M = 1200.0
_MAX_SMEAR_PX = 40.0
_NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)], np.float32
)
# Blue, green, red and a constant: dark and reddish surfaces are warm, pale ones and the sky cold.
_HEAT_FROM_BGR = np.array([[-0.55, -0.75, 0.75, 200.0]], np.float32)
_THERMAL_MIDDLE_COUNTS = 8000.0  # a microbolometer uses a narrow band of its 14 bits
_THERMAL_COUNTS_PER_LEVEL = 8.0


@dataclass(frozen=True)
class Effects:
    blur_px: float = defaults.BLUR_PX  # the lens's Gaussian sigma
    exposure_s: float = defaults.EXPOSURE_S  # sets the motion blur
    noise: float = defaults.NOISE  # sigma, in 8 bit grey levels
    vignetting: float = defaults.VIGNETTING  # the share of light lost in the corners
    exposure_drift: float = defaults.EXPOSURE_DRIFT  # sigma of the logarithm of the gain
    visibility_m: float = defaults.VISIBILITY_M  # sets the haze
    thermal: Thermal | None = None  # a 16 bit picture whose tones only resemble a thermal one


ORDINARY_EFFECTS = Effects()
NO_EFFECTS = Effects(0.0, 0.0, 0.0, 0.0, 0.0, math.inf)


class SimulatedCamera:
    def __init__(self, renderer: Renderer, effects: Effects, seed: int = 0) -> None:
        self._renderer, self._effects = renderer, effects
        self._rng = np.random.default_rng([seed, 2])
        self._log_gain = Wander(effects.exposure_drift, _EXPOSURE_CORRELATION_S, self._rng)
        camera, lattice = renderer.camera, renderer.lattice
        radii2 = ((lattice.pixels_xy - (camera.cx_px, camera.cy_px)) ** 2).sum(axis=1)
        corner2 = (camera.width_px**2 + camera.height_px**2) / 4
        self._light = 1 - effects.vignetting * radii2.reshape(lattice.shape) / corner2
        self._noise_table = _NORMAL_QUANTILES * np.float32(effects.noise)

    def capture(self, time_s: float, pose: Pose, pose_after_exposure: Pose | None = None) -> Image:
        """The frame seen from `pose`. The second pose sets the motion blur, centred on it."""
        view = self._renderer.view(pose)
        smear_px = np.zeros(2)
        if pose_after_exposure is not None:
            smear_px = self._smear_px(view, pose, pose_after_exposure)
        planes, sky = self._planes(view.image)
        blurred = self._blur(planes, smear_px)

        clear = self._transmission(view)
        gain = self._light * math.exp(self._log_gain(time_s))
        spread = self._renderer.lattice.spread
        direct = spread((gain * clear).astype(np.float32))
        scattered = spread((gain * (1 - clear)).astype(np.float32))
        lit = []
        for plane, sky_level in zip(blurred, sky, strict=True):
            levels = cv2.scaleAdd(scattered, sky_level, plane * direct)
            if self._effects.noise:
                levels += self._noise(levels.shape)
            lit.append(self._digitise(levels))
        return cv2.merge(lit)

    def _planes(self, image: Image) -> tuple[list[Image], list[float]]:
        """The float32 planes that the sensor responds to, and the sky's level in each."""
        if self._effects.thermal:
            bgr = image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
            heat = cv2.transform(bgr.astype(np.float32), _HEAT_FROM_BGR)
            return [heat], [float(_HEAT_FROM_BGR[0] @ (*SKY_BGR, 1.0))]
        sky = list(SKY_BGR) if image.ndim == 3 else [SKY_BGR[1]]
        return [plane.astype(np.float32) for plane in cv2.split(image)], sky

    def _smear_px(self, view: View, pose: Pose, later: Pose) -> Floats:
        """How far the ground in the middle of the picture moves across it during the exposure."""
        renderer = self._renderer
        rows, cols = view.range_m.shape
        seen_m = renderer.grid_from_camera(pose)[:, 2] * view.range_m[rows // 2, cols // 2]
        seen_m -= (
            later.north_m - pose.north_m,
            later.east_m - pose.east_m,
            pose.altitude_m - later.altitude_m,
        )
        camera = renderer.camera
        x_px, y_px, _ = camera.project(seen_m @ renderer.grid_from_camera(later))
        smear_px = np.array([x_px - camera.cx_px, y_px - camera.cy_px])
        return smear_px * _MAX_SMEAR_PX / max(math.hypot(*smear_px), _MAX_SMEAR_PX)

    def _blur(self, planes: list[Image], smear_px: Floats) -> list[Image]:
        sigma_px, length_px = self._effects.blur_px, math.hypot(*smear_px)
        if length_px > 1.0:
            kernel = _streak(smear_px)
            planes = [cv2.filter2D(plane, -1, kernel) for plane in planes]
        else:  # so short a streak is no different from a little more defocus
            sigma_px = math.sqrt(sigma_px**2 + length_px**2 / 12)
        if sigma_px < 0.2:
            return planes
        side = 2 * math.ceil(2.5 * sigma_px) + 1
        return [cv2.GaussianBlur(plane, (side, side), sigma_px) for plane in planes]

    def _transmission(self, view: View) -> Floats:
        """Haze thins with altitude, so a high camera looks through less of it than its range."""
        depth = float(view.range_m.min()) / _HAZE_SCALE_HEIGHT_M
        hazy_m = view.range_m * -math.expm1(-depth) / depth
        return np.asarray(
            np.exp(-_CONTRAST_LOST_AT_VISIBILITY * hazy_m / self._effects.visibility_m)
        )

    def _noise(self, shape: tuple[int, ...]) -> Image:
        """Raw bytes through a table are many times faster than drawing normal numbers."""
        count = math.prod(shape)
        raw = self._rng.bit_generator.random_raw(count // 8 + 1).view(np.uint8)
        return cv2.LUT(raw[:count].reshape(shape), self._noise_table)

    def _digitise(self, levels: Image) -> Image:
        thermal = self._effects.thermal
        gain, offset, depth = 1.0, 0.0, cv2.CV_8U
        if thermal:
            gain = _THERMAL_COUNTS_PER_LEVEL * (1 if thermal is Thermal.WHITE_HOT else -1)
            offset, depth = _THERMAL_MIDDLE_COUNTS - 128 * gain, cv2.CV_16U
        # Rounds and saturates in one pass.
        return cv2.addWeighted(levels, gain, levels, 0.0, offset, dtype=depth)


def _streak(smear_px: Floats) -> Floats:
    """A line through the middle of a kernel, so that blurring moves nothing."""
    reach = math.ceil(np.abs(smear_px).max() / 2)
    taps = np.arange(-reach, reach + 1)
    along = np.linspace(-0.5, 0.5, 4 * reach + 1)[:, None]
    x_weights, y_weights = (np.maximum(1 - np.abs(taps - along * side), 0) for side in smear_px)
    kernel = y_weights.T @ x_weights
    return np.asarray(kernel / kernel.sum(), np.float32)
