import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.maps.geodesy import distance_m
from pilotage.service.config import MountSettings
from pilotage.service.link.clock import BootClock
from pilotage.service.link.local_metres import north_east_m
from pilotage.service.link.telemetry import Telemetry
from pilotage.service.link.wire import Firmware, Wire, mavlink
from pilotage.service.localization.records import Datum, Height
from pyproj import Geod

NOW_S, BOOT_MS = 500.0, 20_000
ORIGIN = mavlink.MAVLink_gps_global_origin_message(470000000, 80000000, 400_000)
ALTITUDE = mavlink.MAVLink_global_position_int_message(BOOT_MS, 0, 0, 520_000, 110_000, 0, 0, 0, 0)


def turn(axis, angle_deg):
    half_rad = math.radians(angle_deg) / 2
    return [math.cos(half_rad), *(math.sin(half_rad) * (name == axis) for name in "xyz")]


def attitude(quaternion):
    return mavlink.MAVLink_attitude_quaternion_message(BOOT_MS, *quaternion, 0, 0, 0)


def synchronise(telemetry, now_s, boot_s):
    request = telemetry.clock.request(now_s)
    telemetry.handle(mavlink.MAVLink_timesync_message(round(boot_s * 1e9), request.ts1), now_s)


def sensors(*messages, has_terrain=False, later_s=0.0, firmware=Firmware.ARDUPILOT, **mount):
    telemetry = Telemetry(firmware, MountSettings(**mount), has_terrain=has_terrain)
    synchronise(telemetry, NOW_S, BOOT_MS / 1000)
    wire = Wire(1, 1)
    for message in wire.decode(b"".join(map(wire.encode, messages))):
        telemetry.handle(message, NOW_S)
    return telemetry.sensors(NOW_S + later_s)


def angles(found):
    return pytest.approx((found.roll_deg, found.pitch_deg, found.yaw_deg), abs=0.01)


def test_the_fastest_round_trip_sets_the_clock():
    clock = BootClock()
    for sent_s, out_s, back_s in [(1, 0.002, 0.07), (2, 0.003, 0.003), (3, 0.06, 0.002)]:
        ts1 = clock.request(sent_s).ts1
        reply = mavlink.MAVLink_timesync_message(round((sent_s + out_s + 40) * 1e9), ts1)
        clock.handle(reply, sent_s + out_s + back_s)
    clock.handle(mavlink.MAVLink_timesync_message(5, round(3.1e9)), 3.1)  # another program's
    assert clock.boot_s(4.0) == pytest.approx(44.0, abs=1e-6)
    assert clock.boot_s(20.0) is None


def test_a_stepped_clock_is_followed_at_once():
    clock = BootClock()
    clock.handle(mavlink.MAVLink_timesync_message(40 * 10**9, clock.request(1.0).ts1), 1.0)
    clock.handle(mavlink.MAVLink_timesync_message(45 * 10**9, clock.request(2.0).ts1), 2.02)
    assert clock.boot_s(2.01) == pytest.approx(45.0)


def test_a_slow_round_trip_sets_no_clock():
    clock = BootClock()
    clock.handle(mavlink.MAVLink_timesync_message(10**9, clock.request(1.0).ts1), 1.3)
    assert clock.boot_s(1.3) is None


def test_a_fixed_mount_turns_with_the_body():
    assert angles(sensors(attitude(turn("y", -10)), pitch_deg=45).attitude) == (0, 35, 0)
    # With the image's top to the right wing, nose up swings the view to the image's left.
    assert angles(sensors(attitude(turn("y", 10)), yaw_deg=90).attitude) == (10, 0, 90)


@pytest.mark.parametrize("quaternion", [[0, 0, 0, 0], [math.nan, 0, 0, 0], [2, 0, 0, 0]])
def test_a_broken_quaternion_is_no_attitude(quaternion):
    assert sensors(attitude(quaternion)).attitude is None


def gimbal(flags, failure=0):
    status = mavlink.MAVLink_gimbal_device_attitude_status_message
    return status(0, 0, BOOT_MS, flags, turn("y", -60), 0, 0, 0, failure)


@pytest.mark.parametrize(("flags", "yaw_deg"), [(0, 70), (32, 70), (48, 70), (16, 0), (64, 0)])
def test_a_gimbal_takes_the_heading_only_when_its_flags_say_so(flags, yaw_deg):
    found = sensors(attitude(turn("z", 70)), gimbal(flags), type="gimbal").attitude
    assert angles(found) == (0, 30, yaw_deg)


def test_a_gimbal_ignores_the_bodys_tilt_and_must_be_heard():
    body = attitude(turn("x", 25))
    assert angles(sensors(body, gimbal(32), type="gimbal").attitude) == (0, 30, 0)
    assert sensors(body, type="gimbal").attitude is None
    assert sensors(body, gimbal(32, failure=8), type="gimbal").attitude is None


@pytest.mark.parametrize(("flags", "pitch_deg"), [(32, 40), (32 | 4 | 8, 30)])
def test_px4s_servo_gimbal_tilts_with_the_body_unless_it_is_levelled(flags, pitch_deg):
    found = sensors(attitude(turn("y", 10)), gimbal(flags), firmware=Firmware.PX4, type="gimbal")
    assert angles(found.attitude) == (0, pitch_deg, 0)


def rangefinder(centimetres=11547, orientation=25, signal=0):
    fields = BOOT_MS, 20, 15000, centimetres, 0, 0, orientation, 0
    return mavlink.MAVLink_distance_sensor_message(*fields, signal_quality=signal)


def test_each_height_names_its_datum():
    measured = sensors(attitude(turn("x", 30)), ALTITUDE, rangefinder()).height
    assert (measured.metres, measured.datum) == (pytest.approx(100, abs=0.01), Datum.RANGEFINDER)
    assert sensors(ALTITUDE, ORIGIN, has_terrain=True).height == Height(520, Datum.SEA_LEVEL)
    assert sensors(ALTITUDE, ORIGIN).height == Height(110, Datum.TAKEOFF)
    assert sensors(ALTITUDE, has_terrain=True).height == Height(110, Datum.TAKEOFF)
    assert sensors(ALTITUDE, later_s=0.5).height is None


@pytest.mark.parametrize(
    ("tilt_deg", "reading"),
    [
        (0, rangefinder(15000)),
        (0, rangefinder(0)),
        (0, rangefinder(orientation=0)),
        (0, rangefinder(signal=1)),
        (50, rangefinder()),
    ],
)
def test_an_invalid_range_falls_back(tilt_deg, reading):
    assert sensors(attitude(turn("x", tilt_deg)), ALTITUDE, reading).height.datum is Datum.TAKEOFF


def gps(**changes):
    fields = {"time_usec": BOOT_MS * 1000, "fix_type": 3, "lat": 470000000, "lon": 80000000}
    fields |= {"alt": 0, "eph": 90, "epv": 0, "vel": 1000, "cog": 9000, "satellites_visible": 12}
    return mavlink.MAVLink_gps_raw_int_message(**{**fields, **changes})


def test_gnss_is_carried_to_the_exposure_but_not_for_long():
    place = sensors(gps(), later_s=0.2).gnss
    assert place.lon_deg > 8
    assert distance_m(47, 8, place.lat_deg, place.lon_deg) == pytest.approx(3, abs=0.02)
    assert sensors(gps(), later_s=1).gnss is None


@pytest.mark.parametrize(
    "changes",
    [
        {"fix_type": 2},
        {"fix_type": 7},
        {"satellites_visible": 4},
        {"eph": 552},
        {"h_acc": 30_000},
        {"lat": 0, "lon": 0},
        {"time_usec": (BOOT_MS - 2000) * 1000},
    ],
)
def test_unhealthy_gnss_withdraws_the_fix(changes):
    assert sensors(gps(), gps(**changes)).gnss is None


@settings(derandomize=True, deadline=None)
@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(0, 360), st.floats(0, 200_000))
def test_px4s_metres_are_azimuthal_equidistant(lat_deg, lon_deg, bearing_deg, range_m):
    lon, lat, _ = Geod(a=6_371_000, f=0).fwd(lon_deg, lat_deg, bearing_deg, range_m)
    bearing_rad = math.radians(bearing_deg)
    expected_m = range_m * math.cos(bearing_rad), range_m * math.sin(bearing_rad)
    found_m = north_east_m(Firmware.PX4, (lat_deg, lon_deg), lat, lon)
    assert found_m == pytest.approx(expected_m, abs=1e-3)


def test_ardupilots_metres_use_the_middle_latitude_across_the_antimeridian():
    found_m = north_east_m(Firmware.ARDUPILOT, (59.5, 179.9), 60.5, -179.9)
    assert found_m == pytest.approx((111_318.845, 11_131.8845))


def logged(data_dir, name):
    """The autopilot's messages, through our own framing, with the times they were logged."""
    data, start = (data_dir / "telemetry" / name).read_bytes(), 0
    wire = Wire(0, 0)
    while start + 11 < len(data):
        # Eight bytes of time, then one packet.
        overhead = {0xFE: 8, 0xFD: 12}.get(data[start + 8], 0)
        end = start + 8 + overhead + data[start + 9]
        messages = wire.decode(data[start + 8 : end]) if overhead else []
        for message in messages:
            if message.get_srcSystem() == 1:
                yield int.from_bytes(data[start : start + 8], "big") / 1e6, message
        start = end if messages else start + 1


@pytest.mark.parametrize("mount", ["fixed", "gimbal"])
def test_a_sitl_log_agrees_with_the_simulators_truth(data_dir, mount):
    telemetry = Telemetry(Firmware.ARDUPILOT, MountSettings(type=mount), has_terrain=False)
    truths, tilts_deg, heights_m, misses_m, flat_m, local = [], [], [], [], [], None
    for now_s, message in logged(data_dir, "sitl-copter-survey-100m.tlog"):
        now_s -= 1_750_000_000
        if message.get_type() == "HEARTBEAT":
            synchronise(telemetry, now_s, now_s)
        telemetry.handle(message, now_s)
        if message.get_type() == "LOCAL_POSITION_NED":
            local = message
        elif message.get_type() == "GLOBAL_POSITION_INT" and telemetry.origin and local:
            origin = telemetry.origin.lat_deg, telemetry.origin.lon_deg
            ours = north_east_m(Firmware.ARDUPILOT, origin, message.lat / 1e7, message.lon / 1e7)
            age_s = (message.time_boot_ms - local.time_boot_ms) / 1000
            flat_m.append(math.dist(ours, (local.x + local.vx * age_s, local.y + local.vy * age_s)))
        elif message.get_type() == "SIM_STATE":
            truths.append((now_s, message))
            if len(truths) < 100 or len(truths) % 10:
                continue
            then_s, truth = truths[-5]
            found = telemetry.sensors(then_s)
            true_deg = np.degrees([truth.roll, truth.pitch]) * (mount == "fixed")
            tilts_deg.append(
                math.dist((found.attitude.roll_deg, found.attitude.pitch_deg), true_deg)
            )
            heights_m.append(found.height.metres)
            true_place = truth.lat_int / 1e7, truth.lon_int / 1e7
            misses_m.append(distance_m(found.gnss.lat_deg, found.gnss.lon_deg, *true_place))
            assert found.height.datum is Datum.RANGEFINDER
    assert len(tilts_deg) > 200
    assert max(tilts_deg) < 2
    assert heights_m == pytest.approx([100] * len(heights_m), abs=2)
    assert max(misses_m) < 1.5
    assert max(flat_m) < 0.15


@pytest.mark.parametrize(
    ("name", "reboots", "has_gnss"),
    [("real-copter-dronekit-2015.tlog", 1, True), ("real-plane-ground-2012.tlog", 0, False)],
)
def test_old_real_logs_pass_through(data_dir, name, reboots, has_gnss):
    telemetry, seen = None, Counter()
    for now_s, message in logged(data_dir, name):
        if telemetry is None or telemetry.shows_reboot(message):
            telemetry = Telemetry(Firmware.ARDUPILOT, MountSettings(), has_terrain=False)
            seen["boots"] += 1
        telemetry.handle(message, now_s)
        if message.get_type() == "GLOBAL_POSITION_INT":
            synchronise(telemetry, now_s, message.time_boot_ms / 1000)
            found = telemetry.sensors(now_s)
            seen.update(key for key, value in vars(found).items() if value)
    assert seen["boots"] == 1 + reboots
    assert seen["height"] > 10
    assert (seen["gnss"] > 0) == has_gnss
    assert seen["attitude"] > 0  # from Euler angles: they hold no quaternions
