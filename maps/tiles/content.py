"""Tells a tile of ground from an error page or a "no imagery here" placard."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from .client import Failure

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_JPEG_END = b"\xff\xd9"
_SIDES_PX = range(64, 2049)
_PLACARD_SHARE = 0.75  # of one flat tone; lettering and its ringing cover less than the rest
_HEIGHTS_M = (-11_100.0, 9_000.0)  # Terrarium includes the sea floor
_STEEPEST_STEP_M = 200.0  # between neighbouring pixels; one level of Terrarium's red is 256 m


@dataclass(frozen=True)
class Picture:
    content: bytes
    size_px: tuple[int, int]  # width and height
    plain: bool = False  # one colour, so that it may rightly occur twice


def decode(content: bytes) -> Image:
    """(H, W, 4) blue, green, red and alpha."""
    is_webp = content[:4] + content[8:12] == b"RIFFWEBP"
    if not (content.startswith((_JPEG, _PNG)) or is_webp):
        raise Failure("sends a page or data where a JPEG, PNG or WebP tile should be")
    # A decoder fills in the rest of a JPEG that was cut short.
    cut_short = content.startswith(_JPEG) and _JPEG_END not in content[content.rfind(b"\xff\xda") :]
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None or cut_short or image.dtype != np.uint8:
        raise Failure("sends a tile that is damaged, or is not of 8 bits")
    if image.shape[2:] == (4,):
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA if image.ndim == 2 else cv2.COLOR_BGR2BGRA)


def imagery_tile(content: bytes) -> Picture | None:
    """None if it shows no ground."""
    bgra = decode(content)
    opaque = (bgra[..., 3] > 127).view(np.uint8)
    tones = cv2.calcHist([cv2.cvtColor(bgra, cv2.COLOR_BGRA2GRAY)], [0], opaque, [256], [0, 256])
    commonest = np.convolve(tones.ravel(), np.ones(3)).max()
    if not _is_tile_sized(bgra) or commonest >= _PLACARD_SHARE * tones.sum():
        return None
    # GDAL may lack WebP, and ignores some of the forms of transparency that PNG has.
    if not (opaque.all() and content.startswith((_JPEG, _PNG))):
        content = cv2.imencode(".png", bgra)[1].tobytes()
    return Picture(content, bgra.shape[1::-1])


def elevation_tile(content: bytes) -> Picture | None:
    """None if it holds no heights."""
    bgra = decode(content)
    if content.startswith(_JPEG):
        raise Failure("sends JPEG, which cannot hold heights", lasting=True)
    is_grey = (bgra[..., 0] == bgra[..., 1]).all() and (bgra[..., 1] == bgra[..., 2]).all()
    if is_grey or not _is_tile_sized(bgra):
        return None
    heights_m = decode_heights_m(bgra)
    shown = (bgra[..., 3] > 127) & bgra[..., :3].any(axis=2)
    steps_m = np.abs(np.diff(heights_m))
    odd = np.count_nonzero(shown & np.isnan(heights_m)) + np.count_nonzero(
        steps_m > _STEEPEST_STEP_M
    )
    if not shown.any() or odd > 0.005 * np.count_nonzero(shown):
        return None
    return Picture(content, bgra.shape[1::-1], plain=not (steps_m > 0).any())


def decode_heights_m(bgra: Image) -> Floats:
    """NaN where there is none. For heights on Earth, red alone tells the two encodings apart."""
    blue, green, red = np.moveaxis(bgra[..., :3].astype(np.float32), 2, 0)
    packed = red * 65536 + green * 256 + blue
    terrain_rgb_m, terrarium_m = packed * 0.1 - 10_000, packed / 256 - 32_768
    heights_m = np.where(red < 64, terrain_rgb_m, terrarium_m)
    known = (bgra[..., 3] > 127) & (packed > 0)
    known &= (heights_m > _HEIGHTS_M[0]) & (heights_m < _HEIGHTS_M[1])
    return np.where(known, heights_m, np.float32(np.nan))


def _is_tile_sized(bgra: Image) -> bool:
    return bgra.shape[0] in _SIDES_PX and bgra.shape[1] in _SIDES_PX
