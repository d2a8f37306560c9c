"""The link against the simulated autopilot, on a clock that the test turns."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from pilotage.service.demo.estimator_input import EstimatorInput
from pilotage.service.link.parameters import Output
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.wire import Firmware, Wire, mavlink
from pilotage.service.localization.records import (
    Datum,
    GnssAgreement,
    Place,
    Reason,
    Status,
)

from .link_rig import ORIGIN, START_S, STEP_S, Rig, fix, lost, readings

both = pytest.mark.parametrize("firmware", list(Firmware))
every_output = pytest.mark.parametrize(
    ("firmware", "takes"),
    [
        (Firmware.ARDUPILOT, Output.ODOMETRY),
        (Firmware.ARDUPILOT, Output.GPS_INPUT),
        (Firmware.PX4, Output.ODOMETRY),
        (Firmware.PX4, Output.GLOBAL_POSITION_SENSOR),
    ],
)


@every_output
@pytest.mark.parametrize(("period_s", "latency_s"), [(0.035, 0.03), (0.07, 0.15), (0.3, 0.3)])
def test_positions_arrive_at_10_hz_and_one_age_whatever_inference_does(
    firmware, takes, period_s, latency_s
):
    rig = Rig(firmware, takes=takes).run(5, fix, period_s, latency_s)
    assert len(rig.fused) > 30
    assert np.diff([f.arrival_s for f in rig.fused]) == pytest.approx(0.1, abs=1.1 * STEP_S)
    assert max(rig.errors_m()) < 0.05
    if takes is Output.ODOMETRY:
        downs_m = [-readings(f.time_s).above_home_m for f in rig.fused[1:]]  # 0 is held
        assert [f.down_m for f in rig.fused[1:]] == pytest.approx(downs_m, abs=0.05)
    assert min(f.sigma_m for f in rig.fused) >= 3.0


def test_ardupilot_recovers_the_velocity_from_a_tilted_turning_body():
    """It climbs at 2 m/s while its EKF claims 7, which must not come back to it."""
    rig = Rig().run(3, fix)
    for fused in rig.fused[-10:]:
        assert fused.velocity_ned_m_s[:2] == pytest.approx((14.142, 14.142), abs=0.01)
        assert fused.velocity_ned_m_s[2] == pytest.approx(-2.0, rel=0.1)
    rig.run(2, lambda time_s: fix(time_s, velocity=None))
    assert [fused.velocity_ned_m_s for fused in rig.fused[-10:]] == [None] * 10
    assert rig.fused[-1].arrival_s > rig.now_s - 0.11


@both
def test_covariance_is_north_first(firmware):
    covariance_en_m2 = np.array([[16.0, 1.0], [1.0, 4.0]])
    rig = Rig(firmware).run(2, lambda time_s: fix(time_s, covariance_en_m2=covariance_en_m2))
    sent = rig.odometry()[-1]
    assert [sent.pose_covariance[i] for i in (0, 1, 6)] == pytest.approx([4, 1, 16], abs=0.01)
    assert (sent.pose_covariance[11] == 0) == (firmware is Firmware.ARDUPILOT)
    assert 1 <= sent.quality <= 100


@both
def test_a_hung_localizer_is_carried_briefly_with_a_growing_sigma(firmware):
    rig = Rig(firmware).run(2, fix)
    hung_s = rig.now_s
    rig.run(3)
    assert hung_s + 0.3 < rig.fused[-1].arrival_s < hung_s + 0.7
    assert rig.fused[-1].sigma_m > rig.fused[-2].sigma_m > rig.fused[-3].sigma_m
    assert rig.fused[-1].velocity_ned_m_s is None
    assert max(rig.errors_m()) < 0.05


@both
@pytest.mark.parametrize(
    "unusable",
    [
        lost,
        lambda time_s: fix(
            time_s, status=Status.COASTING, place=Place(-35.3, 149.1, 15.1), relocations=1
        ),
        lambda time_s: fix(time_s, place=Place(math.nan, 149.0, 3.0), relocations=1),
    ],
)
def test_the_feed_stops_at_once_without_a_usable_estimate(firmware, unusable):
    rig = Rig(firmware).run(2, fix)
    stopped_s = rig.now_s
    rig.run(1, unusable)
    assert stopped_s - 0.11 < rig.fused[-1].arrival_s <= stopped_s + 1.1 * STEP_S


@pytest.mark.parametrize("min_quality", [0, -1])
def test_the_keep_alive_lets_ardupilot_arm_and_is_never_fused(min_quality):
    rig = Rig(origin=None)
    estimator, rig.autopilot.parameters["VISO_QUAL_MIN"] = rig.autopilot.estimator, min_quality
    rig.run(3, lost)
    assert estimator.healthy(rig.now_s)
    assert max(np.diff(estimator.arrivals_s)) < 0.11
    assert set(estimator.refused) == {"low quality" if min_quality == 0 else "no position"}
    assert not estimator.fused
    assert all(math.isnan(message.vx) for message in rig.odometry())


@pytest.mark.parametrize("takes", [Output.ODOMETRY, Output.GLOBAL_POSITION_SENSOR])
def test_px4_gets_nothing_without_a_position(takes):
    kinds = {m.get_type() for m in Rig(Firmware.PX4, takes=takes).run(3, lost).sent}
    assert not kinds & {"ODOMETRY", "GLOBAL_POSITION_SENSOR"}


@both
def test_shadow_mode_sends_no_odometry(firmware):
    rig = Rig(firmware, mode="shadow").run(3, fix)
    assert rig.odometry() == []
    assert rig.autopilot.texts[-1] == "Pilotage shadow: tracking, sigma 3.0 m"


@both
def test_no_position_is_sent_before_there_is_an_origin(firmware):
    rig = Rig(firmware, origin=None).run(3, fix)
    assert all(math.isnan(message.x) for message in rig.odometry())
    assert rig.autopilot.texts[-1] == "Pilotage: no position, no EKF origin"
    rig.autopilot.origin = ORIGIN
    rig.run(2, fix)
    assert max(rig.errors_m()) < 0.05


def test_px4_with_no_position_of_its_own_gives_a_height_and_takes_ours_without_an_origin():
    rig = Rig(Firmware.PX4, origin=None, takes=Output.GLOBAL_POSITION_SENSOR).run(2, fix)
    height = rig.session.sensors(rig.now_s - 0.1).height
    assert (height.metres, height.datum) == (pytest.approx(103.8, abs=0.05), Datum.TAKEOFF)
    assert rig.session.waiting_for(rig.now_s) is None
    assert max(rig.errors_m()) < 0.05


def test_the_reset_counter_changes_with_relocations_alone():
    rig = Rig().run(2, fix).run(1, lost).run(1, fix)
    assert {message.reset_counter for message in rig.odometry()} == {0}
    before = len(rig.fused)
    rig.run(1, lambda time_s: fix(time_s, place=Place(-35.0, 149.0, 3.0), relocations=257))
    rig.run(1, lost)
    assert {(round(f.lat_deg, 3), f.reset_counter) for f in rig.fused[before + 1 :]} == {(-35, 1)}
    assert rig.odometry()[-1].reset_counter == 1


@both
def test_identity_and_good_manners(firmware):
    rig = Rig(firmware).run(5, fix)
    assert (7, 191) in rig.autopilot.companions
    assert rig.autopilot.commands == {511, 512}
    kinds = {"HEARTBEAT", "TIMESYNC", "COMMAND_LONG", "ODOMETRY", "STATUSTEXT"}
    kinds |= {"PARAM_REQUEST_READ", "NAMED_VALUE_FLOAT"}
    assert {message.get_type() for message in rig.sent} == kinds
    assert {message.get_msgbuf()[0] for message in rig.sent} == {0xFD}

    rig.session.receive(Wire(7, 1).encode(mavlink.MAVLink_timesync_message(0, 123)), rig.now_s)
    assert all(m.tc1 == 0 for m in rig.run(1).sent if m.get_type() == "TIMESYNC")


def test_requests_stop_once_streams_flow_and_thin_out_for_absent_sensors():
    asked = [m.param1 for m in Rig().run(20).sent if getattr(m, "command", None) == 511]
    assert asked.count(mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION) == 1
    assert asked.count(mavlink.MAVLINK_MSG_ID_DISTANCE_SENSOR) == 5


def test_attitude_is_that_of_the_exposure_and_none_when_stale():
    rig = Rig().run(10)
    for age_s in np.linspace(0.03, 1.5, 50):  # through north, where the quaternion changes sign
        attitude = rig.session.sensors(rig.now_s - age_s).attitude
        expected_deg = readings(rig.now_s - age_s).yaw_deg
        assert math.remainder(attitude.yaw_deg - expected_deg, 360) == pytest.approx(0, abs=0.06)
        assert (attitude.roll_deg, attitude.pitch_deg) == pytest.approx((10, -20), abs=0.01)
    rig.connected = False
    assert rig.run(0.2).session.sensors(rig.now_s - 0.1).attitude is None


@every_output
@pytest.mark.parametrize("silence_s", [0, 4])
def test_a_reboot_with_a_new_origin_is_survived(firmware, takes, silence_s):
    rig = Rig(firmware, takes=takes).run(2, fix)
    rig.connected = False
    rig.run(silence_s + 0.4, fix)
    rig.autopilot.reboot(rig.now_s)
    rig.autopilot.origin, rig.connected = Origin(-35.29, 149.12, 600.0), True
    before = len(rig.fused)
    rig.run(2, fix)
    assert len(rig.fused) > before
    assert max(rig.errors_m()) < 0.05


def test_other_aircraft_components_and_noise_are_ignored():
    rig = Rig().run(2, fix)
    heartbeat = mavlink.MAVLink_heartbeat_message(2, 3, 0, 0, 4, 3)
    origin = mavlink.MAVLink_gps_global_origin_message(100000000, 100000000, 0)
    for sender in (Wire(8, 1), Wire(7, 154), Wire(255, 190)):
        assert not rig.session.receive(sender.encode(heartbeat) + sender.encode(origin), rig.now_s)
    rig.run(1, fix)
    rig.session.receive(np.random.default_rng(0).bytes(20_000), rig.now_s)
    rig.run(1, fix)
    assert rig.fused[-1].arrival_s > rig.now_s - 0.11
    assert max(rig.errors_m()) < 0.05


def test_a_wrong_system_id_is_named():
    rig = Rig(system_id=1).run(2, fix)
    assert rig.odometry() == []
    assert "only system 7 was heard" in rig.session.waiting_for(rig.now_s)


def test_the_pilot_hears_each_change_once():
    def flickering(time_s):
        return fix(time_s, status=Status.COASTING if round(time_s * 5) % 2 else Status.FIX)

    rig = Rig().run(2, lost).run(4, flickering)
    rig.run(3, lambda time_s: fix(time_s, status=Status.COASTING)).run(1, lost)
    rig.run(3, lambda time_s: fix(time_s, gnss=GnssAgreement(gap_m=31.0, alarm=True))).run(1, fix)
    assert [text.removeprefix("Pilotage: ") for text in rig.autopilot.texts] == [
        "no position, no texture",
        "tracking, sigma 3.0 m",
        "coasting, sigma 3.0 m",
        "no position, no texture",
        "GNSS disagrees by 31 m",
        "tracking, sigma 3.0 m",
        "GNSS alarm ended",
    ]


@both
def test_the_simulated_autopilot_refuses_the_other_firmwares_form(firmware):
    rig = Rig(firmware)
    (other,) = set(Firmware) - {firmware}
    rig.autopilot.estimator = EstimatorInput(other, {"VISO_TYPE": 1, "EKF2_EV_CTRL": 1})
    assert set(rig.run(2, fix).autopilot.estimator.refused) == {"wrong frame"}


@every_output
@pytest.mark.parametrize("silence_s", [1, 5])
def test_nothing_is_queued_into_a_dead_link_and_the_feed_resumes(firmware, takes, silence_s):
    rig = Rig(firmware, takes=takes).run(3, fix)
    rig.connected = False
    rig.run(0.4, fix).sent.clear()
    for message in rig.run(silence_s, fix).sent:
        assert not getattr(message, "lat", 0)
        assert math.isnan(getattr(message, "x", math.nan))
    rig.connected = True
    assert rig.run(0.8, fix).fused[-1].arrival_s > rig.now_s - 0.11


def test_euler_angles_stand_in_for_a_missing_quaternion():
    rig = Rig()
    rig.autopilot.lacks.add("ATTITUDE_QUATERNION")
    attitude = rig.run(3, fix).session.sensors(rig.now_s - 0.1).attitude
    assert (attitude.roll_deg, attitude.pitch_deg) == pytest.approx((10, -20), abs=0.01)
    assert attitude.yaw_deg == pytest.approx(readings(rig.now_s - 0.1).yaw_deg, abs=0.06)
    assert rig.fused


def test_without_a_barometer_there_is_no_velocity():
    rig = Rig()
    rig.autopilot.lacks.add("SCALED_PRESSURE")
    assert {fused.velocity_ned_m_s for fused in rig.run(3, fix).fused} == {None}


def test_gps_input_repeats_the_receiver_only_while_parked():
    rig = Rig(takes=Output.GPS_INPUT).set(gnss=Place(-35.3, 149.1, 1.0), flying=False)
    estimator = rig.set(above_home_m=0.0).run(3, lost).autopilot.estimator
    assert estimator.receiver_passes(-35.3, 149.1, ORIGIN.above_sea_m)
    rig.set(flying=True).run(0.5, lost)
    assert estimator.receiver.fix_type < 3
    assert max(np.diff(estimator.arrivals_s)) < 0.11


def test_gps_input_always_has_a_real_velocity_or_no_fix():
    rig = Rig(takes=Output.GPS_INPUT).run(2, fix)
    rig.run(3, lambda time_s: fix(time_s, velocity=None))
    assert {round(speed, 2) for fused in rig.fused for speed in fused.velocity_ned_m_s} == {14.14}
    assert rig.autopilot.estimator.receiver.fix_type < 3
    assert rig.texts[-1] == "no position, no velocity"


def test_gps_input_in_flight_states_the_widest_speed_sigma_that_ardupilot_takes():
    for sigma_m_s in (0.1, 3.0):
        velocity = replace(fix(START_S).velocity, sigma_m_s=sigma_m_s)
        rig = Rig(takes=Output.GPS_INPUT).run(2, partial(fix, velocity=velocity))
        assert 1 < rig.autopilot.estimator.receiver.speed_accuracy < 1.3


def test_an_output_that_the_autopilot_cannot_take_is_named():
    rig = Rig(Firmware.PX4, output="gps_input").run(3, fix)
    assert "GPS_INPUT" not in {message.get_type() for message in rig.sent}
    assert "link.output" in rig.session.waiting_for(rig.now_s)
    assert rig.texts[-1] == "no position, wrong link.output"


def test_the_pilot_is_warned_once_before_coasting_runs_out_and_sees_sigma():
    def drifting(time_s):
        place = replace(fix(time_s).place, sigma_m=3 + 0.6 * max(time_s - START_S - 3, 0))
        return fix(time_s, status=Status.COASTING, place=place)

    rig = Rig().run(3, fix)
    assert rig.autopilot.values == {"PLT_SIGMA": pytest.approx(3, abs=0.01), "PLT_GAP": -1}
    assert not any("ends soon" in text for text in rig.run(9, drifting).texts)
    assert rig.run(3, drifting).texts[-1] == "position ends soon, 9 of 15 m"
    assert rig.run(10, drifting).texts[-2:] == ["position ends soon, 9 of 15 m", "no position"]
    assert rig.autopilot.values["PLT_SIGMA"] == -1


def test_the_recorder_gets_whole_packets_of_both_directions():
    rig = Rig().run(2, fix)
    rig.session.receive(b"noise", rig.now_s)
    senders = [Wire(0, 0).decode(packet)[0].get_srcComponent() for packet in rig.recorded]
    assert set(senders) == {1, 191}


@every_output
def test_a_short_gap_in_telemetry_costs_no_position(firmware, takes):
    rig = Rig(firmware, takes=takes).run(3, fix)
    rig.line = lambda packet: b"" if packet[6] == 1 else packet  # by the sender's component
    rig.run(0.25, fix).line = lambda packet: packet
    assert max(np.diff([fused.arrival_s for fused in rig.run(1, fix).fused])) < 0.11


@pytest.mark.parametrize("silence_s", [1, 5])
def test_a_guess_made_without_telemetry_is_not_sent_when_the_link_returns(silence_s):
    def guess(time_s):
        return fix(time_s - 1, time_s=time_s, status=Status.COASTING, reason=Reason.NO_ATTITUDE)

    rig = Rig().run(3, fix)
    rig.connected = False
    rig.run(silence_s, guess).connected = True
    rig.run(1, guess).run(1, fix)
    assert rig.fused[-1].arrival_s > rig.now_s - 0.11
    assert max(rig.errors_m()) < 0.05


@both
def test_a_restart_in_flight_does_not_wait_for_the_next_heartbeat(firmware):
    rig = Rig(firmware, takes=None).run(3.05, fix).restart().run(0.6, fix)
    assert rig.fused[-1].arrival_s > rig.now_s - 0.11


@every_output
def test_a_new_connection_gets_no_position_until_the_autopilot_speaks_on_it(firmware, takes):
    rig = Rig(firmware, takes=takes).run(3, fix)
    rig.session.hang_up()
    rig.connected, rig.sent = False, []
    assert {message.get_type() for message in rig.run(1, fix).sent} == {"HEARTBEAT"}


def test_the_alarm_is_repeated_only_while_gnss_gives_a_position():
    rig = Rig().run(11, lambda time_s: fix(time_s, gnss=GnssAgreement(gap_m=31.0, alarm=True)))
    rig.run(11, lambda time_s: fix(time_s, gnss=GnssAgreement(alarm=True)))
    assert [text for text in rig.texts if "GNSS" in text] == ["GNSS disagrees by 31 m"] * 2
