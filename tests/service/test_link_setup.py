"""Parameters, signing and the launch point."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.service.link import parameters
from pilotage.service.link.parameters import Output
from pilotage.service.link.signing import read_key
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.wire import Firmware, Wire, mavlink
from pilotage.service.localization.records import Place

from .link_rig import Rig, fix, lost

ROOT = Path(__file__).parents[2]
KEY = bytes(range(32))
LAUNCH = {"lat_deg": -35.31, "lon_deg": 149.11, "altitude_m": 580.0}


def faults(rig):
    autopilot = rig.run(3, fix).session.autopilot
    return {f.parameter.name: f for f in autopilot.feed.faults(autopilot.vehicle.version)}


def test_the_shipped_files_are_the_table():
    shipped = {path.name: path.read_text() for path in (ROOT / "deploy/params").iterdir()}
    assert shipped == parameters.files()


@pytest.mark.parametrize("firmware", list(Firmware))
def test_the_manual_lists_every_parameter_with_its_value(firmware):
    manual = (ROOT / f"docs/{firmware.name.lower()}.md").read_text()
    for output in Output:
        for parameter in parameters.table(firmware, output):
            assert f"| `{parameter.name}` | {parameter.value:g} |" in manual


def test_px4s_packed_integers_and_missing_parameters_are_read():
    rig = Rig(Firmware.PX4, delay_ms=150)
    rig.autopilot.parameters["EKF2_EV_CTRL"] = 15
    del rig.autopilot.parameters["EKF2_DELAY_MAX"], rig.autopilot.parameters["EKF2_HGT_REF"]
    found = faults(rig)
    expected = {"EKF2_EV_CTRL": 15, "EKF2_EV_DELAY": 200, "EKF2_HGT_REF": None}
    assert {name: fault.found for name, fault in found.items()} == expected
    assert str(found["EKF2_EV_DELAY"]).startswith("EKF2_EV_DELAY is 200. Set it to 150")


@pytest.mark.parametrize(("version", "advised"), [((4, 6, 3), True), ((4, 7, 0), False)])
def test_advice_for_an_older_release_does_not_stop_a_failover(version, advised):
    rig = Rig(mode="failover")
    rig.autopilot.version, rig.autopilot.parameters["EK3_POSNE_M_NSE"] = version, 0.5
    assert ("EK3_POSNE_M_NSE" in faults(rig)) == advised
    assert rig.autopilot.source_set == 2


def test_a_signed_link_works_and_takes_nothing_unsigned():
    rig = Rig(keys=(KEY, KEY)).run(2, fix)
    origin = mavlink.MAVLink_gps_global_origin_message(100000000, 100000000, 0)
    assert not rig.session.receive(Wire(7, 1).encode(origin), rig.now_s)
    assert max(rig.run(1, fix).errors_m()) < 0.05


@pytest.mark.parametrize("keys", [(KEY, None), (None, KEY), (KEY, KEY[::-1])])
def test_a_missing_or_wrong_key_is_named(keys):
    rig = Rig(keys=keys).run(3, fix)
    assert "link.signing_key_file" in rig.session.waiting_for(rig.now_s)
    assert not rig.fused


def test_noise_in_a_signatures_time_stamp_costs_one_packet():
    sender, receiver = Wire(1, 1, key=KEY), Wire(1, 191, key=KEY)
    packets = [sender.encode(mavlink.MAVLink_timesync_message(1, n)) for n in range(3)]
    damaged = bytearray(packets[1])
    damaged[-7] ^= 0x80
    heard = receiver.decode(packets[0] + damaged + packets[2] + packets[0])
    assert [message.ts1 for message in heard] == [0, 2]


def test_a_computer_that_woke_in_1970_takes_its_stamps_from_the_autopilot(monkeypatch):
    rig = Rig(keys=(KEY, KEY))
    monkeypatch.setattr("time.time", lambda: 100.0)
    assert rig.restart().run(2, fix).fused


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (KEY.hex() + "\n", KEY),
        ("\ufeff" + KEY.hex().upper() + "\r\n", KEY),
        ("correct horse\n", hashlib.sha256(b"correct horse").digest()),
    ],
)
def test_a_key_file_holds_digits_or_a_passphrase(tmp_path, text, key):
    (tmp_path / "key").write_bytes(text.encode())
    assert read_key(tmp_path / "key") == key


@pytest.mark.parametrize(
    "data", [None, b"", b"\n", b"secret\nmore", b"secret\xff", b"secret" * 999]
)
def test_a_bad_key_file_is_refused_without_quoting_it(tmp_path, data):
    if data is not None:
        (tmp_path / "key").write_bytes(data)
    with pytest.raises(InputError, match="key") as caught:
        read_key(tmp_path / "key")
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


def test_a_key_given_in_place_of_its_file_is_not_quoted(tmp_path):
    with pytest.raises(InputError, match="a file that holds the key") as caught:
        read_key(tmp_path / KEY.hex())
    assert KEY.hex() not in str(caught.value)


def parked(**settings):
    settings = {"origin": None, "sections": {"launch": LAUNCH}, **settings}
    return Rig(**settings).set(flying=False, above_home_m=0.0)


@pytest.mark.parametrize(
    ("firmware", "takes"),
    [
        (Firmware.ARDUPILOT, Output.ODOMETRY),
        (Firmware.ARDUPILOT, Output.GPS_INPUT),
        (Firmware.PX4, Output.ODOMETRY),
        (Firmware.PX4, Output.GLOBAL_POSITION_SENSOR),
    ],
)
def test_a_start_without_gnss_sets_the_origin_and_feeds_the_launch_point(firmware, takes):
    rig = parked(firmware=firmware, takes=takes, mode="failover").run(4, lost)
    assert rig.autopilot.origin == Origin(-35.31, 149.11, 580.0)
    assert [m.get_type() for m in rig.sent].count("SET_GPS_GLOBAL_ORIGIN") == 1
    places = np.array([(fused.lat_deg, fused.lon_deg) for fused in rig.fused])
    assert len(places) > 15
    assert places == pytest.approx(np.tile((-35.31, 149.11), (len(places), 1)), abs=1e-7)
    assert rig.session.sensors(rig.now_s - 0.1).gnss == Place(-35.31, 149.11, 3.0)
    assert rig.texts[-1] == "on the ground, sigma 3.0 m"
    switched = (firmware, takes) == (Firmware.ARDUPILOT, Output.ODOMETRY)
    assert rig.autopilot.source_set == 1 + switched


def test_the_launch_point_ends_at_take_off_and_never_returns():
    rig = parked().run(3, lost).set(flying=True)
    left_s = rig.now_s
    assert 3.1 < rig.run(1.2, lost).session.sensors(rig.now_s).gnss.sigma_m < 4
    rig.run(1, lost).set(flying=False).autopilot.reboot(rig.now_s)
    assert rig.run(4, lost).session.sensors(rig.now_s - 0.1).gnss is None
    assert rig.fused[-1].arrival_s < left_s + 0.3


def test_the_origin_is_set_again_after_a_reboot_on_the_ground():
    rig = parked().run(3, lost)
    rig.autopilot.reboot(rig.now_s)
    rig.autopilot.origin = None
    assert rig.run(3, lost).fused[-1].arrival_s > rig.now_s - 0.11


@pytest.mark.parametrize(
    "rig",
    [
        lambda: parked().set(flying=True),
        lambda: parked().set(above_home_m=80.0),
        lambda: parked().set(gnss=Place(-35.0, 149.0, 1.0)),
        lambda: parked(origin=Origin(-35.32, 149.11, 580.0)),  # it has a position, a kilometre off
        lambda: parked(mode="shadow"),
    ],
)
def test_the_launch_point_is_not_fed_against_the_evidence(rig):
    rig = rig().run(4, lost)
    assert not rig.fused
    assert "SET_GPS_GLOBAL_ORIGIN" not in {message.get_type() for message in rig.sent}
