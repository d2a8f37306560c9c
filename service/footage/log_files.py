"""Autopilot logs, as the MAVLink messages that the live link would have brought."""

import contextlib
import io
import math
import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...engines.errors import InputError
from ..link.rotations import quaternion_of
from ..link.wire import Message, mavlink

MAX_BYTES = 4 << 30

Entry = tuple[float, Message]  # after the time at which it was recorded, on any steady clock

_WANTED = {
    getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
    for name in (
        *("HEARTBEAT", "ATTITUDE", "ATTITUDE_QUATERNION", "GIMBAL_DEVICE_ATTITUDE_STATUS"),
        *("GLOBAL_POSITION_INT", "ALTITUDE", "DISTANCE_SENSOR", "GPS_RAW_INT"),
    )
}
_STAMP_BYTES = 8
# A Unix time in microseconds begins with a zero byte until the year 4253.
_ENTRY = re.compile(rb"\x00.{7}(?:\xfe.{5}|\xfd.{9})", re.DOTALL)
_SAME_LOG_S = 3600.0
_DATAFLASH_START = b"\xa3\x95\x80"
_GOOD_RANGE = 4
_UINT16_MAX = 65535


def read_entries(path: Path) -> Iterator[Entry]:
    """From a .tlog or an ArduPilot .bin, told apart by their content."""
    with path.open("rb") as file:
        start = file.read(len(_DATAFLASH_START))
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 30} GB. Cut one flight out of it.")
        if start == b"ULo":
            raise InputError(f"{path} is a PX4 ULog. Use the ground station's .tlog instead.")
        if start == _DATAFLASH_START:
            yield from _dataflash_entries(path)
        elif start:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield from _tlog_entries(data)


def _tlog_entries(data: mmap.mmap) -> Iterator[Entry]:
    """Framed here, since pymavlink's reader decodes every packet and sets a global dialect."""
    codec, at, newest_s = mavlink.MAVLink(None), 0, math.inf
    while found := _ENTRY.search(data, at):
        start, head = found.start() + _STAMP_BYTES, found[0][_STAMP_BYTES:]
        time_s = int.from_bytes(found[0][:_STAMP_BYTES], "big") / 1e6
        kind, end = head[5], found.end() + head[1] + 2
        if head[0] == mavlink.PROTOCOL_MARKER_V2:
            kind = int.from_bytes(head[7:], "little")
            end += mavlink.MAVLINK_SIGNATURE_BLOCK_LEN * (head[2] & mavlink.MAVLINK_IFLAG_SIGNED)
        at = found.start() + 1  # unless it turns out to be a packet
        if kind not in _WANTED:
            at = end if abs(time_s - newest_s) < _SAME_LOG_S else at
            continue
        try:
            message = codec.decode(bytearray(data[start:end]))
        except mavlink.MAVError:
            continue
        at, newest_s = end, time_s
        yield time_s, message


def _dataflash_entries(path: Path) -> Iterator[Entry]:
    from pymavlink.DFReader import DFReader_binary

    kinds = {"ATT", "POS", "GPS", "MNT", "RFND"}
    try:
        # It prints a line for every damaged byte.
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            DFReader_binary(str(path), zero_time_base=True) as reader,
        ):
            records = iter(lambda: reader.recv_match(type=kinds, strict=True), None)
            entries = [entry for record in records if (entry := _translated(record))]
    except Exception as error:  # it has no error of its own, and lets through whatever it meets
        raise InputError(f"{path} is damaged: {error}. Download it again.") from error
    yield from entries


def _translated(record: Any) -> Entry | None:
    try:
        message = _message(record, record.TimeUS // 1000)
        return (record.TimeUS / 1e6, message) if message else None
    except (AttributeError, ValueError, OverflowError):  # another version's fields, or a NaN
        return None


def _message(record: Any, boot_ms: int) -> Message | None:
    match record.get_type():
        case "ATT":
            angles_rad = map(math.radians, (record.Roll, record.Pitch, record.Yaw))
            return mavlink.MAVLink_attitude_message(boot_ms, *angles_rad, 0, 0, 0)
        case "POS":
            return mavlink.MAVLink_global_position_int_message(
                *(boot_ms, round(record.Lat * 1e7), round(record.Lng * 1e7)),
                *(round(record.Alt * 1000), round(record.RelHomeAlt * 1000), 0, 0, 0, 0),
            )
        case "GPS" if getattr(record, "I", 0) == 0:
            return mavlink.MAVLink_gps_raw_int_message(
                *(record.TimeUS, record.Status, round(record.Lat * 1e7), round(record.Lng * 1e7)),
                *(round(record.Alt * 1000), round(record.HDop * 100), _UINT16_MAX),
                *(round(record.Spd * 100), round(record.GCrs % 360 * 100), record.NSats),
            )
        case "MNT" if record.I == 0:
            flags, yaw_deg = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME, record.YawE
            if math.isnan(yaw_deg):
                flags, yaw_deg = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME, record.YawB
            quaternion = quaternion_of(*map(math.radians, (record.Roll, record.Pitch, yaw_deg)))
            return mavlink.MAVLink_gimbal_device_attitude_status_message(
                0, 0, boot_ms, flags, quaternion, 0, 0, 0, 0
            )
        case "RFND" if record.Stat == _GOOD_RANGE:
            return mavlink.MAVLink_distance_sensor_message(
                boot_ms, 0, _UINT16_MAX, round(record.Dist * 100), 0, 0, record.Orient, 0
            )
    return None
