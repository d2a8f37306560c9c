"""Makes one picture of the ground look like another day's, seen by another sensor from aloft."""

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Mask

Rng = np.random.Generator


def smooth_noise(rng: Rng, size_px: int, grain_px: float) -> Floats:
    """A square field of about unit deviation that varies over `grain_px`."""
    knots = max(2, round(size_px / grain_px) + 1)
    field = rng.standard_normal((knots, knots), np.float32)
    return cv2.resize(field, (size_px, size_px), interpolation=cv2.INTER_CUBIC)


def to_grey(rng: Rng, bgr: Image, strength: float) -> Floats:
    """Grey in 0-255. With `strength` toward one, materials change tone against each other."""
    colour = bgr.astype(np.float32)
    mix = np.array([0.114, 0.587, 0.299]) + rng.normal(0, 0.15 + 0.5 * strength, 3)
    mix += (1 - mix.sum()) / 3
    grey = cv2.transform(colour, mix[None])
    if rng.random() < strength:
        # Crops ripen, leaves fall and plants shine in near infrared: tone follows hue.
        hue_axis = rng.normal(0, 1, 3)
        hue = cv2.transform(colour, (hue_axis - hue_axis.mean())[None])
        hue = cv2.GaussianBlur(hue, (0, 0), 1.0)
        wave = np.sin(hue * (rng.uniform(0.4, 1.3) / (hue.std() + 2)) + rng.uniform(0, 6.3))
        grey += wave * (grey.std() * rng.uniform(0.3, 1.3))
    return np.asarray(grey, np.float32)


def retone(rng: Rng, grey: Floats, monotonic: bool) -> Floats:
    """A random tone curve, and the loss of contrast that haze brings."""
    low, high = float(grey.min()), float(grey.max())
    steps = rng.uniform(0.25, 1.0, 5) if monotonic else rng.normal(0.4, 1.0, 4)
    curve = np.concatenate([[0.0], np.cumsum(steps)])
    curve = (curve - curve.min()) / np.ptp(curve) * (high - low) * rng.uniform(0.35, 1.3)
    table = np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(curve)), curve)
    levels = cv2.convertScaleAbs(grey - low, alpha=255 / max(high - low, 1.0))
    return np.asarray(cv2.LUT(levels, table.astype(np.float32)) + 30.0)


def guess_heights(rng: Rng, bgr: Image) -> Floats:
    """Blobs in 0-1 that follow the picture's own shapes, to stand in for roofs and crowns."""
    tone = cv2.transform(bgr.astype(np.float32), rng.normal(0, 1, (1, 3)))
    blobs = cv2.GaussianBlur(tone, (0, 0), 1.5) - cv2.blur(tone, (31, 31))
    return np.asarray(np.clip(blobs / (blobs.std() + 1e-3) * 2 - rng.uniform(0.5, 2), 0, 1))


def cast_shadows(rng: Rng, grey: Floats, heights: Floats) -> Floats:
    """Darken the ground beside whatever stands up, as a sun in a random direction would."""
    step_px = rng.normal(0, 2.0, 2)
    shade = np.zeros_like(grey)
    for steps in (1, 2, 3):
        shift = np.column_stack([np.eye(2), step_px * steps])
        np.maximum(shade, cv2.warpAffine(heights, shift, grey.shape[::-1]), out=shade)
    return np.asarray(grey * (1 - rng.uniform(0.2, 0.7) * np.clip(shade - heights, 0, 1)))


def cloud_shadow(rng: Rng, grey: Floats) -> Floats:
    cover = np.clip(smooth_noise(rng, len(grey), rng.uniform(30, 90)) * rng.uniform(1, 5), 0, 1)
    return np.asarray(grey * (1 - rng.uniform(0.2, 0.6) * cover))


def rebuild(rng: Rng, grey: Floats, other: Floats) -> Floats:
    """Replace some of the ground with other ground, as building and ploughing do."""
    field = smooth_noise(rng, len(grey), rng.uniform(8, 40))
    share = np.clip((field - rng.uniform(0.3, 1.3)) * 5, 0, 1)
    return np.asarray(grey + share * (other - other.mean() + grey.mean() - grey))


def retexture(rng: Rng, grey: Floats, other: Floats) -> Floats:
    """Keep strong edges but swap faint texture, which seldom lasts from one year to the next."""
    sigma_px = rng.uniform(1.0, 3.5)
    base = cv2.GaussianBlur(grey, (0, 0), sigma_px)
    detail = grey - base
    faint = float(detail.std()) * rng.uniform(0.3, 1.5)
    foreign = other - cv2.GaussianBlur(other, (0, 0), sigma_px)
    gain = faint * rng.uniform(0.2, 0.8) / (float(foreign.std()) + 1e-3)
    return np.asarray(grey - np.clip(detail, -faint, faint) * rng.uniform(0.5, 1) + foreign * gain)


def degrade(rng: Rng, grey: Floats, most_blur_px: float) -> Floats:
    """Optics, motion, sharpening and sensor noise."""
    if rng.random() < 0.6:
        grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, most_blur_px))
    elif rng.random() < 0.5:
        grey = grey + (grey - cv2.GaussianBlur(grey, (0, 0), 1.2)) * rng.uniform(0.3, 1.5)
    if rng.random() < 0.15:
        streak = np.zeros((7, 7), np.float32)
        x_px, y_px = (int(value) for value in rng.integers(-3, 4, 2))
        cv2.line(streak, (3 - x_px, 3 - y_px), (3 + x_px, 3 + y_px), (1.0,))
        grey = cv2.filter2D(grey, -1, streak / streak.sum())
    noise = rng.standard_normal(grey.shape, np.float32) * (rng.uniform(0, 1.8) ** 2)
    return np.asarray(grey + noise, np.float32)


def frame_edge(rng: Rng, size_px: int) -> Mask:
    """All of a square, or the part on one side of a line, as at the edge of a levelled frame."""
    if rng.random() < 0.7:
        return np.ones((size_px, size_px), bool)
    angle_rad = rng.uniform(0, 2 * np.pi)
    axis_px = np.arange(size_px, dtype=np.float32) - size_px / 2
    across_px = axis_px * float(np.cos(angle_rad)) + axis_px[:, None] * float(np.sin(angle_rad))
    return np.asarray(across_px < rng.uniform(0.2, 0.5) * size_px)
