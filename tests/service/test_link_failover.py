"""Who chooses ArduPilot's source set, and when."""

from dataclasses import replace

import numpy as np
import pytest
from pilotage.service.link.parameters import Output
from pilotage.service.link.wire import Firmware, Wire, mavlink
from pilotage.service.localization.records import GnssAgreement, Place, Status

from .link_rig import Rig, fix, lost

GNSS = Place(-35.3, 149.1, 1.0)  # only its health matters here: the estimates state the gap


def agreeing(time_s):
    return fix(time_s, gnss=GnssAgreement(gap_m=2.0))


def disagreeing(time_s):
    return fix(time_s, gnss=GnssAgreement(gap_m=100.0, alarm=True))


def sets(rig):
    return [chosen for _, chosen in rig.autopilot.switches]


def flying(mode="failover", parameters=None, **failover):
    rig = Rig(mode=mode, sections={"failover": {"return_after_s": 4, **failover}})
    rig.autopilot.parameters |= parameters or {}
    return rig.set(gnss=GNSS).run(2, agreeing)


def handed_over():
    rig = flying().set(gnss=None).run(1, fix)
    assert sets(rig) == [2]
    return rig


def test_it_switches_within_a_second_and_returns_after_the_hold():
    rig = handed_over().run(3, fix).set(gnss=GNSS).run(3.9, agreeing)
    assert sets(rig) == [2]
    assert sets(rig.run(6, agreeing)) == [2, 1]
    assert [text for text in rig.texts if "GNSS" in text or "failover" in text] == [
        "failover ready",
        "GNSS lost, now on vision",
        "GNSS agrees, now on GNSS",
    ]


def test_flapping_gnss_costs_one_switch():
    rig = flying().set(gnss=None).run(0.3, fix).set(gnss=GNSS).run(1, agreeing)
    assert sets(rig) == []
    for _ in range(4):
        rig.set(gnss=None).run(1, fix).set(gnss=GNSS).run(3, agreeing)
    assert sets(rig) == [2]


def test_a_silent_receiver_whose_fix_is_repeated_counts_as_lost():
    rig, wire = flying(), Wire(7, 1)
    rig.autopilot.lacks.add("GPS_RAW_INT")
    stale = mavlink.MAVLink_gps_raw_int_message(62_000_000, 3, 1, 1, 0, 90, 90, 0, 0, 14)
    for _ in range(9):
        rig.run(0.2, fix).session.receive(wire.encode(stale), rig.now_s)
    assert sets(rig) == [2]


def test_a_receivers_failsafe_pulses_are_not_the_pilots_choice():
    rig = flying()
    rig.autopilot.failsafe_pulse_us = 1500
    assert sets(rig.run(1, agreeing).set(gnss=None).run(1, fix)) == [2]
    state = rig.session.state(rig.now_s)
    assert (state.source, state.feeding, state.reception) == ("vision", True, "lost")


def test_no_news_of_gnss_is_not_its_loss():
    rig = flying()
    rig.autopilot.lacks.add("GPS_RAW_INT")
    assert sets(rig.run(3, fix)) == []


@pytest.mark.parametrize(
    "estimate",
    [
        lost,
        lambda time_s: fix(time_s, status=Status.COASTING, velocity=None),
        lambda t: fix(t, status=Status.COASTING, place=replace(fix(t).place, sigma_m=9.0)),
    ],
)
def test_it_waits_for_vision(estimate):
    rig = flying().run(2.2, estimate).set(gnss=None).run(3, estimate)
    assert 2 not in sets(rig)
    assert "GNSS lost, vision not ready" in rig.texts
    assert rig.run(0.5, fix).autopilot.source_set == 2


@pytest.mark.parametrize(
    ("name", "value"), [("VISO_TYPE", 0), ("EK3_SRC2_POSXY", 0), ("VISO_DELAY_MS", 10)]
)
def test_a_wrong_parameter_forbids_it_until_it_is_mended(name, value):
    rig = flying(parameters={name: value}).set(gnss=None).run(3, fix)
    assert sets(rig) == []
    assert f"no failover, check {name}" in rig.texts
    assert name in rig.session.waiting_for(rig.now_s)
    rig.autopilot.parameters |= Rig().autopilot.parameters
    assert sets(rig.run(27, fix)) == [2]


@pytest.mark.parametrize(
    "rig",
    [
        lambda: Rig(mode="feed"),
        lambda: Rig(mode="shadow"),
        lambda: Rig(mode="failover", takes=Output.GPS_INPUT),
        lambda: Rig(Firmware.PX4, mode="failover"),
    ],
)
def test_nothing_else_ever_commands(rig):
    assert rig().run(4, fix).autopilot.commands == {511, 512}


@pytest.mark.parametrize(("policy", "expected"), [("alarm", []), ("switch", [2])])
def test_disagreement_alarms_and_switches_only_if_configured(policy, expected):
    rig = flying(on_disagreement=policy).run(6, disagreeing)
    assert "GNSS disagrees by 100 m" in rig.texts
    assert sets(rig) == expected


def test_gnss_that_returns_wrong_is_not_taken_back_even_when_vision_fails():
    assert sets(handed_over().set(gnss=GNSS).run(6, disagreeing).run(6, lost)) == [2]


def test_gnss_that_has_agreed_is_taken_back_early_when_vision_fails():
    rig = handed_over().set(gnss=GNSS).run(1, agreeing).run(2.3, lost)
    assert sets(rig) == [2, 1]
    assert rig.texts[-1] == "vision lost, now on GNSS"


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("chosen", [2, 3])
def test_a_set_that_the_pilot_chose_is_left_alone(chosen, announced):
    rig = flying()
    rig.autopilot.move_switch(chosen, announced=announced)
    rig.run(5, agreeing).set(gnss=None).run(2, fix).restart().run(3, fix)
    assert sets(rig.set(gnss=GNSS).run(5, agreeing)) == []
    assert "failover yields to the pilot" in rig.texts
    rig.autopilot.move_switch(1, announced=announced)
    assert sets(rig.run(0.7, agreeing).set(gnss=None).run(1, fix)) == [2]


@pytest.mark.parametrize("announced", [True, False])
def test_a_pilot_who_undoes_a_handover_is_obeyed_until_gnss_is_trusted_again(announced):
    rig = handed_over()
    for chosen in (2, 1):
        rig.autopilot.move_switch(chosen, announced=announced)
        rig.run(0.5, fix)
    rig.connected = False
    rig.run(4, fix).connected = True
    rig.run(3, fix).set(gnss=GNSS).run(1, agreeing).set(gnss=None).run(2, fix)
    assert (sets(rig), rig.autopilot.source_set) == ([2], 1)
    assert sets(rig.set(gnss=GNSS).run(5, agreeing).set(gnss=None).run(1, fix)) == [2, 2]


def test_a_reversed_switch_is_read_as_the_autopilot_reads_it():
    rig = flying(parameters={"RC7_REVERSED": 1, "RC_OPTIONS": 160})  # so low is set 3
    assert sets(rig.set(gnss=None).run(2, fix)) == []


def test_an_aircraft_without_a_switch_fails_over():
    assert sets(flying(parameters={"RC7_OPTION": 0}).set(gnss=None).run(1, fix)) == [2]


@pytest.mark.parametrize(("estimate", "source_set"), [(agreeing, 1), (disagreeing, 2), (lost, 2)])
def test_after_its_own_restart_it_returns_only_to_gnss_that_agrees(estimate, source_set):
    rig = handed_over().set(gnss=GNSS).restart().run(3, estimate)
    assert rig.autopilot.source_set == 2
    assert rig.run(4, estimate).autopilot.source_set == source_set


def test_after_the_autopilots_reboot_it_switches_again():
    rig = handed_over()
    rig.autopilot.reboot(rig.now_s)
    assert (rig.autopilot.source_set, rig.run(2, fix).autopilot.source_set) == (1, 2)


def test_it_switches_over_a_link_that_loses_a_third_of_its_packets():
    rig, rng = flying(), np.random.default_rng(0)
    rig.line = lambda packet: packet if rng.random() > 1 / 3 else b""
    assert rig.set(gnss=None).run(2, fix).autopilot.source_set == 2


def test_a_refusal_is_told_and_not_hammered():
    rig = flying()
    rig.autopilot.lacks.add("SET_EKF_SOURCE_SET")
    rig.set(gnss=None).run(7, fix)
    assert rig.texts.count("source switch refused") == 1
    assert sum(getattr(message, "command", 0) == 42007 for message in rig.sent) == 2
