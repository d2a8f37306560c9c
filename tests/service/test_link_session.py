"""The link against the simulated autopilot, on a clock that the test turns."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pilotage.maps.geodesy import distance_m
from pilotage.service.config import Config
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.demo.estimator_input import EstimatorInput
from pilotage.service.link.session import Session
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.wire import Firmware, Wire, mavlink
from pilotage.service.localization.records import (
    Datum,
    Estimate,
    GnssAgreement,
    Place,
    Reason,
    Status,
    Velocity,
)
from pyproj import Geod

ORIGIN = Origin(-35.3, 149.1, 584.0)
STEP_S = 0.005
START_S = 1000.0
both = pytest.mark.parametrize("firmware", list(Firmware))


def truth_deg(time_s):
    """North-east at 20 m/s, 5 km from the origin."""
    lon, lat, _ = Geod(ellps="WGS84").fwd(149.1, -35.3, 45, 5000 + 20 * (time_s - START_S))
    return lat, lon


def fix(time_s, **changes):
    velocity = Velocity(20 / math.sqrt(2), 20 / math.sqrt(2), 0.3)
    estimate = Estimate(time_s, Status.FIX, Place(*truth_deg(time_s), 3.0), 9 * np.eye(2), velocity)
    return replace(estimate, **changes)


def lost(time_s):
    return Estimate(time_s, Status.NONE, reason=Reason.NO_TEXTURE)


def readings(time_s):
    return Readings(10.0, -20.0, 40 * (time_s - START_S) % 360, 100.0, down_m_s=-2.0)


class Rig:
    def __init__(self, firmware=Firmware.ARDUPILOT, mode="feed", origin=ORIGIN, **link):
        camera = {"source": "/dev/video0", "calibration": "camera.json"}
        link = {"address": "/dev/ttyTHS1", **link}
        config = Config(version=1, mode=mode, map="map", camera=camera, link=link)
        self.now_s = START_S
        self.session = Session(config, has_terrain=False)
        self.autopilot = SimulatedAutopilot(firmware, readings, origin, START_S - 60, system_id=7)
        self.connected = True
        self.sent = []
        self._tap = Wire(0, 0)
        self._down, self._up = [], []

    @property
    def fused(self):
        return self.autopilot.estimator.fused

    def odometry(self):
        return [message for message in self.sent if message.get_type() == "ODOMETRY"]

    def run(self, seconds, estimate=None, period_s=0.07, latency_s=0.08):
        """Packets take one step each way."""
        for step in range(round(seconds / STEP_S)):
            self.now_s += STEP_S
            down, up = (self._down, self._up) if self.connected else ([], [])
            self.session.receive(b"".join(down), self.now_s)
            if estimate and step % round(period_s / STEP_S) == 0:
                self.session.publish(estimate(self.now_s - latency_s))
            self._down = self.autopilot.receive(b"".join(up), self.now_s)
            self._down += self.autopilot.tick(self.now_s)
            self._up = self.session.tick(self.now_s)
            self.sent += self._tap.decode(b"".join(self._up))
        return self

    def errors_m(self):
        return [distance_m(f.lat_deg, f.lon_deg, *truth_deg(f.time_s - STEP_S)) for f in self.fused]


@both
@pytest.mark.parametrize(("period_s", "latency_s"), [(0.035, 0.03), (0.07, 0.15), (0.3, 0.3)])
def test_positions_arrive_at_10_hz_and_one_age_whatever_inference_does(
    firmware, period_s, latency_s
):
    rig = Rig(firmware).run(4, fix, period_s, latency_s)
    assert len(rig.fused) > 30
    assert np.diff([f.arrival_s for f in rig.fused]) == pytest.approx(0.1, abs=1.1 * STEP_S)
    assert max(rig.errors_m()) < 0.05
    assert [f.down_m for f in rig.fused] == pytest.approx([-100.0] * len(rig.fused), abs=0.01)
    assert min(f.sigma_m for f in rig.fused) >= 3.0


def test_ardupilot_recovers_the_velocity_from_a_tilted_turning_body():
    rig = Rig().run(3, fix)
    for fused in rig.fused[-10:]:
        assert fused.velocity_ned_m_s == pytest.approx((14.142, 14.142, -2.0), abs=0.01)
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
    estimator = rig.autopilot.estimator = EstimatorInput(Firmware.ARDUPILOT, min_quality)
    rig.run(3, lost)
    assert estimator.healthy(rig.now_s)
    assert max(np.diff(estimator.arrivals_s)) < 0.11
    assert set(estimator.refused) == {"low quality" if min_quality == 0 else "no position"}
    assert not estimator.fused
    assert all(math.isnan(message.vx) for message in rig.odometry())


def test_px4_gets_nothing_without_a_position():
    assert Rig(Firmware.PX4).run(3, lost).odometry() == []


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


def test_px4s_height_above_take_off_is_not_believed_without_a_home():
    rig = Rig(Firmware.PX4, origin=None).run(2)
    assert rig.session.sensors(rig.now_s - 0.1).height is None
    assert "height" in rig.session.waiting_for(rig.now_s)
    rig.autopilot.origin = ORIGIN
    assert rig.run(2).session.sensors(rig.now_s - 0.1).height.datum is Datum.TAKEOFF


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


@both
@pytest.mark.parametrize("silence_s", [0, 4])
def test_a_reboot_with_a_new_origin_is_survived(firmware, silence_s):
    rig = Rig(firmware).run(2, fix)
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
    rig.autopilot.estimator = EstimatorInput(other)
    assert set(rig.run(2, fix).autopilot.estimator.refused) == {"wrong frame"}
