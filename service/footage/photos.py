"""Photos: what their metadata says about the shot, and their pixels at a useful size."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from PIL import UnidentifiedImageError
from PIL.ExifTags import Base

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..flightlog.files import printable
from ..flightlog.folder import LatLon
from ..localization.camera import Camera
from ..localization.filter import HIGHEST_M
from ..localization.records import Attitude, Datum, Height, Observation
from . import aim as aiming
from .aim import Aim
from .given import Given
from .lens import reduced
from .photo_lens import Lens, read_lens
from .tags import Tags

MAX_PHOTOS = 20_000
MATCH_SUFFIX = ".match.jpg"  # of our own pictures, which may lie among the photos

_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp"}
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP")
_SMALLEST_PX = 32
_NEARLY_DOWN_DEG = 2.0
_HEIGHTS = ("RelativeAltitude", "sensefly:Height", "Camera:AboveGroundAltitude")
_MIRRORING = (2, 4, 5, 7)
_UPRIGHT = {  # by EXIF orientation
    2: Pillow.Transpose.FLIP_LEFT_RIGHT,
    4: Pillow.Transpose.FLIP_TOP_BOTTOM,
    5: Pillow.Transpose.TRANSPOSE,
    6: Pillow.Transpose.ROTATE_270,
    7: Pillow.Transpose.TRANSVERSE,
    8: Pillow.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Photo:
    path: Path
    camera: Camera  # of the picture as `observation` gives it
    uncropped: Camera | None  # what it was cut from, if it shows signs of that
    aim: Aim
    height: Height | None
    time_s: float | None
    geotag: LatLon | None  # for scoring only
    orientation: int  # the EXIF one, where it has to be applied; else 1

    @property
    def notes(self) -> list[str]:
        """What had to be searched for or assumed."""
        doubts = {
            "tilt unknown": not self.aim.tilt_is_known,
            "heading unknown": self.aim.attitude.yaw_deg is None,
            "height unknown": self.height is None,
            "cropped": self.uncropped is not None,
        }
        return [note for note, holds in doubts.items() if holds]

    def observation(self) -> Observation:
        """Decodes the picture. The geotag is no part of it."""
        height = self.height or aiming.GUESSED_HEIGHT
        return Observation(self.time_s, self._grey(), self.aim.attitude, height)

    def _grey(self) -> Image:
        size_px = self.camera.width_px, self.camera.height_px
        stored_px = size_px[::-1] if self.orientation > 4 else size_px
        with _opened(self.path) as picture:
            _, box = picture.draft("L", stored_px) or (None, None)
            deep = picture.mode.startswith("I")
            grey = picture.convert("F" if deep else "L")
        grey = grey.resize(stored_px, Pillow.Resampling.BILINEAR, box)
        if self.orientation in _UPRIGHT:
            grey = grey.transpose(_UPRIGHT[self.orientation])
        levels = np.asarray(grey)
        return levels.clip(0, 65535).astype(np.uint16) if deep else levels


def find_photos(paths: Sequence[Path]) -> list[Path]:
    """Files as they are named, and the photos in folders by name."""
    found = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no {path}. Name photos, or a folder of them.")
        found += sorted(filter(_is_photo, path.iterdir())) if path.is_dir() else [path]
    if len(found) > MAX_PHOTOS:
        raise InputError(f"That is over {MAX_PHOTOS} photos. Take one flight at a time.")
    return found


def read_photo(path: Path, given: Given) -> Photo:
    """Reads no pixels."""
    name = printable(str(path))
    with _opened(path) as picture:
        size_px, is_tiff, tags = picture.size, picture.format == "TIFF", Tags.of(picture)
    if min(size_px) < _SMALLEST_PX:
        raise InputError(f"{name} is only {size_px[0]}x{size_px[1]} pixels. Use the original.")

    # The angles belong to the sensor, which is wider than tall. A camera that looks down cannot
    # tell which way is up, so its orientation counts only where it restores the sensor's view.
    # Pillow turns a TIFF upright by itself.
    orientation = 1 if is_tiff else round(tags.positive(Base.Orientation) or 1)
    if orientation not in _UPRIGHT or not (orientation in _MIRRORING or size_px[0] < size_px[1]):
        orientation = 1
    size_px = size_px[::-1] if orientation > 4 else size_px

    camera = given.camera_for(name, size_px)
    lens = Lens(camera) if camera else read_lens(tags, size_px)
    if lens is None:
        raise InputError(
            f"{name} does not say what lens took it. Give --hfov-deg or --camera, or use the "
            "original: messengers and editors strip the metadata."
        )
    aim, recorded_px = _aim(tags), tags.recorded_px
    if recorded_px and recorded_px[0] > recorded_px[1] and size_px[0] < size_px[1]:
        aim = _turned_aside(aim)
    return Photo(
        path,
        reduced(lens.camera),
        lens.uncropped,
        aim.overruled(given),
        _height(tags) if given.height_m is None else Height(given.height_m, Datum.TAKEOFF),
        tags.time_s,
        tags.geotag,
        orientation,
    )


def _is_photo(path: Path) -> bool:
    is_other = path.name.startswith(".") or path.name.endswith(MATCH_SUFFIX)
    return path.suffix.lower() in _SUFFIXES and not is_other and path.is_file()


@contextmanager
def _opened(path: Path) -> Iterator[Pillow.Image]:
    name = printable(str(path))
    try:
        # Given a path, Pillow maps a TIFF into memory, and then scrambles one that it has to turn.
        with path.open("rb") as file, warnings.catch_warnings():
            # It warns of damaged tags, which count as missing here, and of 100 megapixels.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            with Pillow.open(file, formats=_FORMATS) as picture:
                yield picture
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name} is no JPEG, PNG, TIFF or WebP picture. Export a raw or HEIC photo as JPEG, "
            "with its metadata; a video goes to `pilotage replay`."
        ) from error
    except Pillow.DecompressionBombError as error:
        raise InputError(f"{name} is over 178 megapixels. Reduce it.") from error
    except (OSError, SyntaxError, ValueError, struct.error) as error:  # all are Pillow's "damaged"
        problem = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise InputError(f"Cannot read {name}: {problem}. Copy it again.") from error


def _aim(tags: Tags) -> Aim:
    def angles(*names: str) -> aiming.Angles | None:
        roll_deg, pitch_deg, yaw_deg = map(tags.number, names)
        return None if pitch_deg is None else (roll_deg or 0.0, pitch_deg, yaw_deg)

    flight_yaw_deg = tags.number("FlightYawDegree")
    for form in "Gimbal{}Degree", "Camera{}Degree":  # DJI and Autel; Parrot
        gimbal = angles(*(form.format(axis) for axis in ("Roll", "Pitch", "Yaw")))
        # Some DJI models write zeros, whichever way the gimbal points: for all angles, or for yaw.
        if gimbal and any(gimbal):
            yaw_deg = gimbal[2] or (gimbal[2] if flight_yaw_deg is None else flight_yaw_deg)
            return Aim(aiming.from_gimbal(*gimbal[:2], yaw_deg), aiming.GIMBAL_SIGMA_DEG)
    airframe = angles("Camera:Roll", "Camera:Pitch", "Camera:Yaw") or angles(
        "sensefly:RollAngle", "sensefly:PitchAngle", "sensefly:Heading"
    )
    if airframe and any(airframe):
        return Aim(Attitude(*airframe), aiming.AIRFRAME_SIGMA_DEG)
    return aiming.unknown_tilt(flight_yaw_deg)


def _turned_aside(aim: Aim) -> Aim:
    """An editor has turned the picture by a right angle, and there is no telling which way."""
    if aim.attitude.tilt_from_deg(Attitude(0.0, 0.0, None)) > _NEARLY_DOWN_DEG:
        return aiming.unknown_tilt()
    return replace(aim, attitude=Attitude(0.0, 0.0, None))


def _height(tags: Tags) -> Height | None:
    """Whatever the tag's name says, it is a barometer's height over the place of take-off."""
    metres = next(filter(None, map(tags.number, _HEIGHTS)), None)
    # At or below the take-off, it says nothing about the ground in view.
    return Height(metres, Datum.TAKEOFF) if metres and 0 < metres < HIGHEST_M else None
