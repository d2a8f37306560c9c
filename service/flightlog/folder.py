"""The flight folder: `frames.csv`, `camera.json` and the images."""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..localization.camera import Camera
from ..localization.records import Attitude, Datum, Height, Observation
from .camera_file import read_camera, write_camera
from .table import Record, number_cell, read_table

FRAMES_NAME = "frames.csv"
CAMERA_NAME = "camera.json"
IMAGES_NAME = "frames"
WRITTEN_COLUMNS = (
    *("file", "time_s", "lat", "lon", "agl_m", "roll_deg", "pitch_deg", "yaw_deg"),
    *("height_datum", "gnss_lat", "gnss_lon"),
)
WHOLE_COLUMN = "row_end"  # a recording's last: blank where a power cut has shortened the row

LatLon = tuple[float, float]  # WGS 84 degrees

_REQUIRED = ("file", "time_s", "agl_m", "roll_deg", "pitch_deg", "yaw_deg")
_OPTIONAL = ("lat", "lon", "height_datum", "range_m", "gnss_lat", "gnss_lon")
_NUMERIC = tuple(name for name in _REQUIRED + _OPTIONAL if name not in ("file", "height_datum"))
_MAX_HEIGHT_M = 30_000.0
_MIN_RANGE_COSINE = math.cos(math.radians(70.0))  # flatter beams say little about the height
_MAX_FRAME_BYTES = 1 << 30
# A calibration belongs to the sensor's own rows and columns, whichever way up EXIF says it was.
_DECODE_FLAGS = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
_JPEG_QUALITY = 92


@dataclass(frozen=True)
class Row:
    """One line of `frames.csv`. None is unknown."""

    file: str  # as written there
    path: Path | None  # None if there is no such file
    size_px: tuple[int, int]  # the camera's width and height
    time_s: float | None
    reference: LatLon | None  # for scoring only
    attitude: Attitude | None
    height: Height | None
    gnss: LatLon | None

    def observation(
        self, warn: Callable[[str], None] | None = None, *, grey: bool = False
    ) -> Observation:
        """Has neither the reference nor GNSS. `warn` hears why, if it has no image either."""
        image = None
        try:
            image = self._load(grey)
        except InputError as error:
            if warn:
                warn(str(error))
        return Observation(self.time_s, image, self.attitude, self.height)

    def _load(self, grey: bool) -> Image:
        if self.path is None:
            raise InputError(f"{self.file!r} is missing")
        try:
            image = read_image(self.path, grey=grey)
        except OSError as error:
            raise InputError(f"{self.file!r} cannot be read") from error
        if image is None:
            raise InputError(f"{self.file!r} is not a whole 8 or 16 bit image")
        if image.shape[1::-1] != self.size_px:
            raise InputError(
                f"{self.file!r} is {image.shape[1]}x{image.shape[0]} pixels, but {CAMERA_NAME} "
                f"says {self.size_px[0]}x{self.size_px[1]}"
            )
        return image


@dataclass(frozen=True)
class Flight:
    path: Path
    camera: Camera
    rows: tuple[Row, ...]


def read_flight(path: Path) -> Flight:
    """Reads the table and the camera. Images are left until a row is asked for its own."""
    find = _file_finder(path)
    frames_path = find(FRAMES_NAME)
    if frames_path is None:
        raise InputError(
            f"{path} is not a flight folder. Name the folder that holds {FRAMES_NAME}, "
            f"{CAMERA_NAME} and the images; `pilotage simulate` makes one."
        )
    camera = read_camera(find_camera(path) or path / CAMERA_NAME)
    records = read_table(frames_path, _REQUIRED, _OPTIONAL, _NUMERIC, WHOLE_COLUMN)
    # A footer, such as a row of totals, stands where a frame should but names no file.
    if records and "." in records[0].text("file"):
        while (last := records[-1].text("file")) and "." not in last and not find(last):
            records.pop()
    rows = tuple(_row(record, find(record.text("file")), camera) for record in records)
    if not rows:
        raise InputError(f"{frames_path} lists no frames. Add one row for each image.")
    return Flight(path, camera, rows)


def is_flight(path: Path) -> bool:
    return _file_finder(path)(FRAMES_NAME) is not None


def find_camera(folder: Path) -> Path | None:
    names = CAMERA_NAME, "camera.yaml", "camera.yml", "camera.xml"
    return next(filter(None, map(_file_finder(folder), names)), None)


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Name a new or empty folder, or remove it.")


class FlightWriter:
    """Writes a new flight folder, which can be read after every frame. Use it in a `with`."""

    def __init__(self, path: Path, camera: Camera) -> None:
        require_unused(path)
        self._path = path
        self._count = 0
        (path / IMAGES_NAME).mkdir(parents=True)
        write_camera(path / CAMERA_NAME, camera)
        self._file = (path / FRAMES_NAME).open("x", encoding="utf-8", newline="", buffering=1)
        self._table = csv.writer(self._file, lineterminator="\n")
        self._table.writerow(WRITTEN_COLUMNS)

    def __enter__(self) -> "FlightWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, observation: Observation, reference: LatLon | None = None) -> None:
        name, data = encode_image(self._count, observation.image)
        if name:
            (self._path / name).write_bytes(data)
        self._table.writerow(row_cells(name, observation, reference))
        self._count += 1


def row_cells(file: str, observation: Observation, reference: LatLon | None) -> list[str]:
    """One cell for each of `WRITTEN_COLUMNS`."""
    attitude, height, gnss = observation.attitude, observation.height, observation.gnss
    return [
        file,
        number_cell(observation.time_s, 4),
        *(number_cell(degrees, 9) for degrees in reference or (None, None)),
        number_cell(height.metres if height else None, 3),
        number_cell(attitude.roll_deg if attitude else None, 3),
        number_cell(attitude.pitch_deg if attitude else None, 3),
        number_cell(attitude.yaw_deg if attitude else None, 3),
        height.datum.value if height else "",
        number_cell(gnss.lat_deg if gnss else None, 9),
        number_cell(gnss.lon_deg if gnss else None, 9),
    ]


def encode_image(number: int, image: Image | None) -> tuple[str, bytes]:
    """The file's name within the folder, and its content. Both are empty without an image."""
    if image is None:
        return "", b""
    if image.dtype == np.uint16:
        suffix, options = ".png", []
    else:
        suffix, options = ".jpg", [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    return f"{IMAGES_NAME}/{number:06d}{suffix}", cv2.imencode(suffix, image, options)[1].tobytes()


def read_image(path: Path, *, grey: bool = False) -> Image | None:
    """None unless the file is a whole 8 or 16 bit image. Grey decodes three times as fast."""
    flags = _DECODE_FLAGS if grey else _DECODE_FLAGS | cv2.IMREAD_ANYCOLOR
    try:
        image = (
            _decode(path.read_bytes(), flags) if path.stat().st_size <= _MAX_FRAME_BYTES else None
        )
    except cv2.error:
        return None
    return image if image is not None and image.dtype in (np.uint8, np.uint16) else None


def _decode(data: bytes, flags: int) -> Image | None:
    if data.startswith(b"\xff\xd8"):
        # OpenCV 4.10 fills the rest of a cut JPEG with an earlier frame, so look for the end
        # marker. The segments before the picture are skipped: a thumbnail has a marker too.
        at = 2
        while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] not in (b"\xda", b"\xff"):
            at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if data.find(b"\xff\xd9", at) < 0:
            return None
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None


def _row(record: Record, path: Path | None, camera: Camera) -> Row:
    roll_deg, pitch_deg = record.number("roll_deg", 360.0), record.number("pitch_deg", 360.0)
    yaw_deg = record.number("yaw_deg", 36_000.0)  # some logs keep counting past a full turn
    attitude = None
    if roll_deg is not None and pitch_deg is not None:
        attitude = Attitude(roll_deg, pitch_deg, yaw_deg)
    return Row(
        file=record.text("file"),
        path=path,
        size_px=(camera.width_px, camera.height_px),
        time_s=record.number("time_s", 1e11),
        reference=position(record, "lat", "lon"),
        attitude=attitude,
        height=_height(record, attitude),
        gnss=position(record, "gnss_lat", "gnss_lon"),
    )


def position(record: Record, lat_column: str, lon_column: str) -> LatLon | None:
    lat_deg, lon_deg = record.number(lat_column, 90.0), record.number(lon_column, 360.0)
    if lat_deg is None or lon_deg is None or lat_deg == lon_deg == 0:  # 0, 0 is a log's "no fix"
        return None
    return lat_deg, lon_deg


def _height(record: Record, attitude: Attitude | None) -> Height | None:
    metres, range_m = record.number("agl_m", _MAX_HEIGHT_M), record.number("range_m", _MAX_HEIGHT_M)
    spelling = record.text("height_datum").lower().replace("take-off", "takeoff")
    try:
        datum = Datum(spelling.replace(" ", "_").replace("-", "_") or Datum.GROUND)
    except ValueError:
        choices = ", ".join(choice.value for choice in Datum)
        raise record.error("height_datum", f"Use one of {choices}.") from None
    # Rangefinders report zero or less when no echo returns.
    if range_m is not None and range_m > 0 and attitude is not None:
        cosine = math.cos(math.radians(attitude.roll_deg)) * math.cos(
            math.radians(attitude.pitch_deg)
        )
        if cosine > _MIN_RANGE_COSINE:
            return Height(range_m * cosine, Datum.RANGEFINDER)
    return None if metres is None else Height(metres, datum)


def _file_finder(folder: Path) -> Callable[[str], Path | None]:
    """Finds files as Windows would: with either slash, in any letter case."""

    @cache
    def listing(directory: Path) -> dict[str, str]:
        return {entry.name.lower(): entry.name for entry in directory.iterdir()}

    def below(parts: tuple[str, ...]) -> Path | None:
        path = folder
        try:
            for part in parts:
                path /= part if (path / part).exists() else listing(path).get(part.lower(), part)
            return path if path.is_file() else None
        except (OSError, ValueError):
            return None

    def find(name: str) -> Path | None:
        written = PureWindowsPath(name)
        if not written.anchor:
            return below(written.parts)
        # A full path may be from before the folder was moved: then its longest ending counts.
        endings = (written.parts[start:] for start in range(1, len(written.parts)))
        return next(filter(None, map(below, [(name,), *endings])), None)

    return find
