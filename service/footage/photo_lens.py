"""A photo's lens from its tags, allowing for what an editor has done to the picture since."""

from dataclasses import dataclass, replace

from PIL.ExifTags import Base

from ..localization.camera import Camera
from .lens import Size, from_equivalent, resized, same_shape, with_focal
from .tags import Tags

_SENSOR_SHAPES = ((4, 3), (3, 2), (16, 9), (5, 4))
# Any less, and the recorded size is an editor's, which the sensor's resolution does not go with.
_NARROWEST_SENSOR_MM = 3.5
_FOCAL_PER_WIDTH = (0.2, 30.0)  # views of 136 to 2 degrees
_DEWARP_AGREEMENT = 0.15


@dataclass(frozen=True)
class Lens:
    camera: Camera
    uncropped: Camera | None = None  # what it was cut from, at a place and scale that are unknown


def read_lens(tags: Tags, size_px: Size) -> Lens | None:
    whole_px = _whole_size(tags, size_px)
    whole = _stated_camera(tags, whole_px)
    if whole is None or not _FOCAL_PER_WIDTH[0] < whole.fx_px / whole_px[0] < _FOCAL_PER_WIDTH[1]:
        return None
    if same_shape(whole_px, size_px) and tags.xmp.get("crs:hascrop", "").lower() != "true":
        return Lens(resized(_factory_calibration(tags, whole) or whole, size_px))
    # The largest such cut, from the middle. The search over heights makes up for a smaller one.
    scale = max(size_px[0] / whole_px[0], size_px[1] / whole_px[1])
    return Lens(with_focal(size_px, whole.fx_px * scale), whole)


def _whole_size(tags: Tags, size_px: Size) -> Size:
    """Before any cropping, and turned if the picture has been."""
    sides_px = tags.recorded_px or size_px
    long_px, short_px = max(sides_px), min(sides_px)
    if not any(same_shape((long_px, short_px), shape) for shape in _SENSOR_SHAPES):
        long_px = max(long_px, round(short_px * 4 / 3))
        short_px = round(long_px * 3 / 4)
    whole_px = (long_px, short_px) if sides_px[0] >= sides_px[1] else (short_px, long_px)
    return whole_px[::-1] if same_shape(whole_px[::-1], size_px) else whole_px


def _stated_camera(tags: Tags, whole_px: Size) -> Camera | None:
    zoom = max(tags.positive(Base.DigitalZoomRatio) or 1.0, 1.0)
    if equivalent_mm := tags.positive(Base.FocalLengthIn35mmFilm):
        # Other makers count the digital zoom in.
        return from_equivalent(whole_px, equivalent_mm * (zoom if tags.is_dji else 1.0))
    focal_mm, px_per_mm = tags.positive(Base.FocalLength), tags.sensor_px_per_mm
    if focal_mm and px_per_mm and max(whole_px) / px_per_mm >= _NARROWEST_SENSOR_MM:
        return with_focal(whole_px, focal_mm * zoom * px_per_mm)
    return None


def _factory_calibration(tags: Tags, stated: Camera) -> Camera | None:
    """DJI's survey cameras: "date;fx,fy,cx,cy,k1,k2,p1,p2,k3", the centre as an offset."""
    try:
        numbers = tags.xmp.get("dewarpdata", "").rpartition(";")[2].split(",")
        fx_px, fy_px, right_px, down_px, k1, k2, p1, p2, k3 = map(float, numbers)
    except ValueError:
        return None
    if tags.number("DewarpFlag"):  # the camera has straightened the picture already
        return None
    # The numbers are for the full size, which only the stated centre still shows after a resize.
    if middle_px := tags.number("CalibratedOpticalCenterX"):
        width_px = max(round(2 * middle_px), 2)
        stated = resized(stated, (width_px, round(width_px * stated.height_px / stated.width_px)))
    off_px = abs(fx_px - stated.fx_px), abs(fy_px - stated.fx_px), abs(right_px), abs(down_px)
    distortion = k1, k2, p1, p2, k3
    if not (
        all(px < _DEWARP_AGREEMENT * stated.fx_px for px in off_px)
        and all(abs(coefficient) < 10 for coefficient in distortion)
    ):
        return None
    return replace(
        stated,
        fx_px=fx_px,
        fy_px=fy_px,
        cx_px=stated.cx_px + right_px,
        cy_px=stated.cy_px + down_px,
        distortion=distortion,
    )
