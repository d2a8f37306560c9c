"""A photo's EXIF and XMP, as plain numbers. A value that makes no sense is a missing one."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timezone

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from ..flightlog.folder import LatLon
from .lens import Size

# Attributes and simple elements. Drones write XMP that no XML parser accepts.
_PROPERTY = re.compile(r"""[\s<]([\w-]{1,40}:\w{1,60})(?:\s*=\s*["']|>)([^"'<>]{1,400})""")
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


@dataclass(frozen=True)
class Tags:
    exif: dict[int, object]
    gps: dict[int, object]
    xmp: dict[str, str]  # in lower case, both with and without the prefix

    @classmethod
    def of(cls, picture: Image.Image) -> "Tags":
        exif = picture.getexif()
        packet = picture.info.get("xmp", b"")
        text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
        xmp = {name.lower(): value.strip() for name, value in _PROPERTY.findall(text)}
        xmp |= {name.partition(":")[2]: value for name, value in xmp.items()}
        return cls({**exif, **exif.get_ifd(IFD.Exif)}, dict(exif.get_ifd(IFD.GPSInfo)), xmp)

    def number(self, name: str) -> float | None:
        """From the XMP."""
        return _number(self.xmp.get(name.lower()))

    def positive(self, tag: int) -> float | None:
        """From the EXIF, where zero stands for unknown."""
        value = _number(self.exif.get(tag))
        return value if value and value > 0 else None

    @property
    def is_dji(self) -> bool:
        return any(name.startswith("drone-dji:") for name in self.xmp)

    @property
    def recorded_px(self) -> Size | None:
        """The size that the camera wrote, unless an editor has changed that too."""
        width, height = self.positive(Base.ExifImageWidth), self.positive(Base.ExifImageHeight)
        return (math.ceil(width), math.ceil(height)) if width and height else None

    @property
    def sensor_px_per_mm(self) -> float | None:
        per_unit = self.positive(Base.FocalPlaneXResolution)
        unit_mm = _MM_PER_RESOLUTION_UNIT.get(
            int(self.positive(Base.FocalPlaneResolutionUnit) or 2)
        )
        return per_unit / unit_mm if per_unit and unit_mm else None

    @property
    def time_s(self) -> float | None:
        """On the camera's own clock, whose zone is unknown."""
        written = str(self.exif.get(Base.DateTimeOriginal, ""))[:19]
        try:
            moment = datetime.strptime(written, "%Y:%m:%d %H:%M:%S")
        except ValueError:
            return None
        digits = str(self.exif.get(Base.SubsecTimeOriginal, "")).strip("\0 ")
        return moment.replace(tzinfo=timezone.utc).timestamp() + (_number(f"0.{digits}") or 0.0)

    @property
    def geotag(self) -> LatLon | None:
        lat_deg = self._degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
        lon_deg = self._degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
        if lat_deg is None or lon_deg is None:
            lat_deg = self.number("GpsLatitude")
            lon_deg = self.number("GpsLongitude") or self.number("GpsLongtitude")  # DJI's spelling
        if lat_deg is None or lon_deg is None or abs(lat_deg) > 90 or abs(lon_deg) > 180:
            return None
        return (lat_deg, lon_deg) if lat_deg or lon_deg else None

    def _degrees(self, tag: int, side_tag: int, negative: str) -> float | None:
        written = self.gps.get(tag)
        parts = [_number(part) for part in (written if isinstance(written, tuple) else [written])]
        if not parts or parts[0] is None:
            return None
        degrees = sum((part or 0.0) / 60**place for place, part in enumerate(parts[:3]))
        return float(-degrees if negative in str(self.gps.get(side_tag)).upper() else degrees)


def _number(value: object) -> float | None:
    """Text may be a fraction, or have the decimal comma of the program that wrote it."""
    try:
        top, _, bottom = str(value).replace(",", ".").partition("/")
        number = float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None
