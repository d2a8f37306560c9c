"""Labelled images at the map's scale: from boxes, and from the generated world."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Ints, Mask
from ...engines.detector import CLASS_NAMES, Detector, Landmarks
from ...maps.synthetic import Landscape, Season, World
from .taxonomy import ROUND_CLASSES, class_mask

GSD_M = 0.6
EVERY_CLASS = class_mask(*range(len(CLASS_NAMES)))
# A pixel's state. They are ordered so that resampling turns a boundary into doubt.
NO_DATA, DOUBTFUL, LABELLED = 0, 128, 255

_COMPASS = np.exp(1j * np.pi / 4 * np.arange(8)).view(np.float64).reshape(8, 2)
_GENERATED_PX = 1024
_BARE_LANDSCAPES = (
    *[Landscape.FARMLAND] * 5,
    Landscape.ORCHARD,
    Landscape.SOLAR_FARM,
    Landscape.FOREST,
)


@dataclass(frozen=True)
class Labelled:
    """(0, 0) is the image's top-left corner."""

    pixels: Image  # (H, W, 4) blue, green, red and state
    outlines_px: Floats  # (N, 8, 2) points that bound each landmark at any rotation
    classes: Ints  # (N,)
    speaks_for: Mask  # (17,) the classes that are absent wherever they are not labelled
    focus_px: Floats | None = None  # (2,) a place that every crop should show


def at_map_scale(bgr: Image, gsd_m: float) -> Image:
    method = cv2.INTER_AREA if gsd_m < GSD_M else cv2.INTER_LINEAR
    if min(bgr.shape[:2]) * gsd_m < GSD_M:
        return bgr[:1, :1]
    return cv2.resize(bgr, None, fx=gsd_m / GSD_M, fy=gsd_m / GSD_M, interpolation=method)


def detect_in(detector: Detector, pixels: Image) -> Landmarks:
    grey = cv2.cvtColor(np.ascontiguousarray(pixels[..., :3]), cv2.COLOR_BGR2GRAY)
    return detector.detect(grey, np.ones(grey.shape, bool))


def with_boxes(bgr: Image, boxes_px: Floats, classes: Ints, speaks_for: Mask) -> Labelled:
    outlines_px = boxes_px[:, None, :2] + boxes_px[:, None, 2:] / 2 * _COMPASS
    square = ~np.isin(classes, ROUND_CLASSES)
    outlines_px[square] = fit_outlines(bgr, boxes_px[square])
    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    return Labelled(pixels, outlines_px.astype(np.float32), classes, speaks_for)


def outline_of(polygon_px: Floats) -> Floats:
    """(8, 2) a polygon's outermost points."""
    return np.asarray(polygon_px[(polygon_px @ _COMPASS.T).argmax(axis=0)])


def with_nothing(bgr: Image) -> Labelled:
    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    return Labelled(pixels, np.zeros((0, 8, 2), np.float32), np.zeros(0, np.int64), EVERY_CLASS)


def bare_scene(seed: int) -> Labelled:
    """Generated ground with nothing to find, most of it farmland."""
    return generated_scene(seed, _BARE_LANDSCAPES[seed % len(_BARE_LANDSCAPES)])


def generated_scene(seed: int, landscape: Landscape = Landscape.MIXED) -> Labelled:
    """The ground about a world's origin, where a mixed landscape has its town."""
    half_m = _GENERATED_PX * GSD_M / 2
    season = list(Season)[np.random.default_rng(seed).integers(len(Season))]
    world = World(seed, landscape)
    scene = world.render(-half_m, half_m, _GENERATED_PX, _GENERATED_PX, GSD_M, season)
    pixels = cv2.cvtColor(scene.bgr, cv2.COLOR_BGR2BGRA)
    return Labelled(pixels, scene.outlines_px, scene.classes, EVERY_CLASS)


def mark_doubtful(state: Image, boxes_px: Floats) -> None:
    corners_px = np.maximum(np.rint(corner_boxes(boxes_px)), 0).astype(int)
    for left, top, right, bottom in corners_px:
        state[top:bottom, left:right] = np.minimum(state[top:bottom, left:right], DOUBTFUL)


def corner_boxes(boxes_px: Floats) -> Floats:
    """Centre and size to left, top, right, bottom."""
    centres_px, half_px = boxes_px[:, :2], boxes_px[:, 2:] / 2
    return np.hstack([centres_px - half_px, centres_px + half_px])


def overlaps(first_px: Floats, second_px: Floats) -> Floats:
    """(N, M) intersection over union."""
    a, b = corner_boxes(first_px)[:, None], corner_boxes(second_px)[None]
    shared = np.clip(np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2], 0, None).prod(axis=-1)
    total = first_px[:, None, 2:].prod(axis=-1) + second_px[None, :, 2:].prod(axis=-1)
    return np.asarray(shared / np.maximum(total - shared, 1e-6))


def fit_outlines(bgr: Image, boxes_px: Floats) -> Floats:
    """For each upright box, the inscribed rectangle that best follows the image's edges.

    Rotating the box itself would make it up to twice too wide, and teach loose boxes.
    """
    grey = cv2.GaussianBlur(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).astype(np.float32), (0, 0), 1.0)
    slopes = cv2.Sobel(grey, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(grey, cv2.CV_32F, 0, 1)
    u, v = (grid.ravel() for grid in np.meshgrid(*[np.linspace(0, 1, 17)] * 2))
    # Every parallelogram with a corner on each side of the unit square, as x + j y.
    inscribed = np.column_stack([u, 1 + 1j * v, 1 - u + 1j, 1j * (1 - v)]) - (0.5 + 0.5j)
    steps = np.linspace(0.1, 0.9, 8)
    outlines_px = np.zeros((len(boxes_px), 8, 2), np.float32)
    for outline_px, (x, y, width, height) in zip(outlines_px, boxes_px, strict=True):
        corners = x + 1j * y + inscribed.real * width + 1j * inscribed.imag * height
        sides = np.roll(corners, -1, axis=1) - corners
        along = np.exp(1j * np.angle(sides))
        plausible = np.abs((along[:, 0] * along[:, 1].conj()).real) < 0.13
        plausible &= np.abs(sides).min(axis=1) > 0.33 * min(width, height)
        corners, sides, along = corners[plausible], sides[plausible], along[plausible]
        points = corners[..., None] + sides[..., None] * steps
        rows = np.clip(points.imag.astype(int), 0, grey.shape[0] - 1)
        columns = np.clip(points.real.astype(int), 0, grey.shape[1] - 1)
        turned = slopes[rows, columns] * along[..., None].conj()
        fit = np.sqrt(np.abs(turned.imag)) - np.sqrt(np.abs(turned.real))
        best = np.tile(corners[fit.mean(axis=(1, 2)).argmax()], 2)
        outline_px[:] = np.column_stack([best.real, best.imag])
    return outlines_px
