"""Footage as aircraft write it, made to the formats' public descriptions."""

import math
import struct
from datetime import datetime, timedelta

import cv2
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from pymavlink.dialects.v20 import common as mavlink

EPOCH_S = 1_750_000_000
BOOT_S = 300.0  # the autopilot's uptime when its log begins


def equivalent_mm(camera):
    """Of a picture as wide as its 4:3 sensor."""
    return 34.62 * camera.fx_px / camera.width_px


def xmp_attributes(prefix, **values):
    attributes = "".join(f'\n   {prefix}:{name}="{value}"' for name, value in values.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
        'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        f'xmlns:{prefix}="http://example.com/{prefix}/1.0/"{attributes}/></rdf:RDF></x:xmpmeta>'
    )


def dji_xmp(seen, **changes):
    attitude = seen.attitude
    values = {
        "RelativeAltitude": seen.height.metres,
        "GimbalRollDegree": 0.0,
        "GimbalYawDegree": (attitude.yaw_deg + 180) % 360 - 180,
        "GimbalPitchDegree": attitude.pitch_deg - 90,
        "FlightYawDegree": (attitude.yaw_deg + 182) % 360 - 180,
    }
    return xmp_attributes("drone-dji", **{k: f"{v:+.2f}" for k, v in (values | changes).items()})


def write_photo(path, image, xmp="", geotag=None, time_s=None, orientation=1, **exif_tags):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    tags = exif.get_ifd(IFD.Exif)
    tags |= {Base[name]: value for name, value in exif_tags.items()}
    if time_s is not None:
        moment = datetime(2026, 5, 1, 23, 59, 55) + timedelta(seconds=time_s)
        tags[Base.DateTimeOriginal] = f"{moment:%Y:%m:%d %H:%M:%S}"
    if geotag:
        gps = exif.get_ifd(IFD.GPSInfo)
        for tag, degrees, sides in zip(
            (GPS.GPSLatitude, GPS.GPSLongitude), geotag, ("NS", "EW"), strict=True
        ):
            minutes, seconds = divmod(abs(degrees) * 3600, 60)
            gps[tag - 1], gps[tag] = sides[degrees < 0], (*divmod(minutes, 60), seconds)
    picture = Image.fromarray(image[..., ::-1] if image.ndim == 3 else image)
    picture.save(path, "JPEG", quality=92, exif=exif, xmp=xmp.encode())
    return path


def write_video(path, images, rate_hz):
    height_px, width_px = images[0].shape[:2]
    codec = cv2.VideoWriter.fourcc(*("mp4v" if path.suffix.lower() == ".mp4" else "MJPG"))
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, rate_hz, (width_px, height_px))
    for image in images:
        writer.write(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    writer.release()
    return path


SUBTITLES = {
    "phantom": "HOME({lon:.4f},{lat:.4f}) 2017.08.05 14:11:51\nGPS({lon:.6f},{lat:.6f},16) "
    "BAROMETER:{height:.1f}\nISO:100 Shutter:60 EV: Fnum:2.2",
    "matrice": "2021.06.01 10:00:00\nGPS({lat:.6f},{lon:.6f},0.0M) BAROMETER:{height:.1f}M",
    "mini": "F/2.8, SS 1667.11, ISO 100, EV -1/3, DZOOM 1.000, GPS ({lon:.6f}, {lat:.6f}, 26), "
    "D 499.16m, H {height:.2f}m, H.S 4.81m/s, V.S 0.10m/s ",
    "rtk": "F/6.3, SS 60, ISO 100, EV 0, RTK ({lon:.6f}, {lat:.6f}, 28), HOME (1.0, 2.0, 103.55m), "
    "D 75.36m, H {height:.2f}m, H.S 0.30m/s, V.S 0.00m/s, F.PRY (-5.3°, 2.1°, {yaw:.1f}°), "
    "G.PRY ({pitch:.1f}°, 0.0°, {yaw:.1f}°)",
    "air": '<font size="36">SrtCnt : 1, DiffTime : 33ms\n2020-06-05 17:26:54,398,766\n[iso : 100] '
    "[shutter : 1/240.0] [fnum : 280] [focal_len : {tenths:.0f}] [dzoom_ratio: 10000, delta:0],"
    "[latitude : {lat:.6f}] [longtitude : {lon:.6f}] [altitude: {altitude:.6f}] </font>",
    "enterprise": '<font size="28">FrameCnt: 1, DiffTime: 33ms\n2026-05-27 13:14:22.911\n'
    "[iso: 200] [shutter: 1/6400.0] [fnum: 1.8] [focal_len: {focal:.2f}] [dzoom_ratio: 1.00], "
    "[latitude: {lat:.6f}] [longitude: {lon:.6f}] [rel_alt: {height:.3f} abs_alt: {altitude:.3f}] "
    "[gb_yaw: {yaw:.1f} gb_pitch: {pitch:.1f} gb_roll: 0.0] </font>",
}


def subtitles(dialect, frames, focal_mm, period_s=1.0):
    """`frames` are (reference, observation) pairs."""

    def stamp(time_s):
        return f"{datetime.min + timedelta(seconds=time_s):%H:%M:%S,%f}"[:-3]

    cues = []
    for number, ((lat, lon), seen) in enumerate(frames, 1):
        text = SUBTITLES[dialect].format(
            **{"lat": lat, "lon": lon, "focal": focal_mm, "tenths": 10 * focal_mm},
            **{"height": seen.height.metres, "altitude": seen.height.metres + 412},
            **{
                "pitch": seen.attitude.pitch_deg - 90,
                "yaw": (seen.attitude.yaw_deg + 180) % 360 - 180,
            },
        )
        span = f"{stamp(seen.time_s)} --> {stamp(seen.time_s + period_s)}"
        cues.append(f"{number}\n{span}\n{text}\n\n")
    return "".join(cues)


def tlog(states, *, lag_s=lambda: 0.0):
    """`states` are (time_s, (roll, pitch, yaw) in degrees, height_m, (lat, lon))."""
    codec, entries = mavlink.MAVLink(None, 1, 1), []
    for time_s, angles_deg, height_m, (lat, lon) in states:
        boot_ms, position = round((BOOT_S + time_s) * 1000), (round(lat * 1e7), round(lon * 1e7))
        roll, pitch, yaw = (math.remainder(math.radians(angle), math.tau) for angle in angles_deg)
        heights_mm = round((height_m + 412) * 1000), round(height_m * 1000)
        for message in (
            codec.attitude_encode(boot_ms, roll, pitch, yaw, 0, 0, 0),
            codec.vfr_hud_encode(0, 0, 0, 0, 0, 0),
            codec.global_position_int_encode(boot_ms, *position, *heights_mm, 0, 0, 0, 0),
        ):
            stamp_us = round((EPOCH_S + time_s + lag_s()) * 1e6)
            entries.append(struct.pack(">Q", stamp_us) + message.pack(codec))
    return b"".join(entries)


_DATAFLASH = {  # ArduPilot's format letters and columns, and the same for `struct`
    "FMT": ("BBnNZ", "Type,Length,Name,Format,Columns", "BB4s16s64s"),
    "ATT": ("QccccCC", "TimeUS,DesRoll,Roll,DesPitch,Pitch,DesYaw,Yaw", "QhhhhHH"),
    "POS": ("QLLfff", "TimeUS,Lat,Lng,Alt,RelHomeAlt,RelOriginAlt", "Qiifff"),
    "GPS": (
        "QBBIHBcLLeff",
        "TimeUS,I,Status,GMS,GWk,NSats,HDop,Lat,Lng,Alt,Spd,GCrs",
        "QBBIHBhiiiff",
    ),
    "MNT": ("QBffffffff", "TimeUS,I,DRoll,Roll,DPitch,Pitch,DYawB,YawB,DYawE,YawE", "QBffffffff"),
    "RFND": ("QBCBB", "TimeUS,Instance,Dist,Stat,Orient", "QBHBB"),
}


def dataflash(states, gimbal_pitch_deg=None, range_m=None):
    """An ArduPilot .bin of the same states as `tlog` takes."""
    numbers = {name: 128 + index for index, name in enumerate(_DATAFLASH)}

    def record(name, *values):
        return bytes([0xA3, 0x95, numbers[name]]) + struct.pack(f"<{_DATAFLASH[name][2]}", *values)

    records = [
        record(
            "FMT",
            numbers[name],
            3 + struct.calcsize(f"<{packed}"),
            *map(str.encode, (name, letters, columns)),
        )
        for name, (letters, columns, packed) in _DATAFLASH.items()
    ]
    for time_s, (roll, pitch, yaw), height_m, (lat, lon) in states:
        time_us, position = round((BOOT_S + time_s) * 1e6), (round(lat * 1e7), round(lon * 1e7))
        roll_cd, pitch_cd, yaw_cd = round(roll * 100), round(pitch * 100), round(yaw % 360 * 100)
        records += [
            record("ATT", time_us, 0, roll_cd, 0, pitch_cd, 0, yaw_cd),
            record("POS", time_us, *position, height_m + 412, height_m, height_m),
            record("GPS", time_us, 0, 3, time_us // 1000, 2400, 14, 80, *position, 51200, 0, 0),
        ]
        if gimbal_pitch_deg is not None:
            records.append(record("MNT", time_us, 0, 0, 0, 0, gimbal_pitch_deg, 0, 10, 0, math.nan))
        if range_m is not None:
            records.append(record("RFND", time_us, 0, round(range_m * 100), 4, 25))
    return b"".join(records)
