"""Labelled images at the map's scale: from YOLO-format sets, and from the generated world."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Ints, Mask
from ...engines.detector import CLASS_NAMES
from ...engines.errors import InputError
from ...maps.synthetic import Landscape, Season, World
from .taxonomy import BUILDING, class_mask

GSD_M = 0.6
EVERY_CLASS = class_mask(*range(len(CLASS_NAMES)))
# A pixel's state. They are ordered so that resampling turns a boundary into doubt.
NO_DATA, DOUBTFUL, LABELLED = 0, 128, 255

_GENERATED_PX = 1024
_BARE_LANDSCAPES = (Landscape.FARMLAND, Landscape.ORCHARD, Landscape.FARMLAND, Landscape.SOLAR_FARM)


@dataclass(frozen=True)
class Labelled:
    """(0, 0) is the image's top-left corner."""

    pixels: Image  # (H, W, 4) blue, green, red and state
    outlines_px: Floats  # (N, 8, 2) points that bound each landmark at any rotation
    classes: Ints  # (N,)
    speaks_for: Mask  # (17,) the classes that are absent wherever they are not labelled


def at_map_scale(bgr: Image, gsd_m: float) -> Image:
    method = cv2.INTER_AREA if gsd_m < GSD_M else cv2.INTER_LINEAR
    return cv2.resize(bgr, None, fx=gsd_m / GSD_M, fy=gsd_m / GSD_M, interpolation=method)


def read_yolo_set(folder: Path, gsd_m: float) -> list[tuple[Image, Floats]]:
    """Each image of a one-class set and its boxes (centre x, centre y, width, height), rescaled."""
    found = []
    for path in sorted(folder.glob("images/*")):
        label_path = folder / "labels" / f"{path.stem}.txt"
        bgr = cv2.imread(str(path), cv2.IMREAD_COLOR)
        if bgr is None:
            raise InputError(f"{path} is not a readable image. Remove or replace it.")
        try:
            rows = np.array(label_path.read_text("utf-8-sig").split(), np.float32).reshape(-1, 5)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {label_path}: {error}. Give it a line 'class x y width height' a box."
            ) from error
        bgr = at_map_scale(bgr, gsd_m)
        found.append((bgr, rows[:, 1:] * np.tile(bgr.shape[1::-1], 2)))
    if not found:
        raise InputError(f"{folder} holds no images. Give a folder with images/ and labels/.")
    return found


def with_buildings(bgr: Image, boxes_px: Floats, doubtful_px: Floats) -> Labelled:
    """An image that labels only buildings. Inside doubtful boxes, nothing counts as a mistake."""
    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    mark_doubtful(pixels[..., 3], doubtful_px)
    classes = np.full(len(boxes_px), BUILDING)
    return Labelled(pixels, fit_outlines(bgr, boxes_px), classes, class_mask(BUILDING))


def with_nothing(bgr: Image) -> Labelled:
    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    return Labelled(pixels, np.zeros((0, 8, 2), np.float32), np.zeros(0, np.int64), EVERY_CLASS)


def generated_scene(seed: int) -> Labelled:
    """Mostly the towns about a world's origin; one in eight is ground with nothing to find."""
    landscape = Landscape.MIXED if seed % 8 else _BARE_LANDSCAPES[seed // 8 % 4]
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
