import numpy as np
import pytest
from pilotage.service.localization.gnss import GnssMonitor

OFFSET_M = np.array([6.0, -8.0])


def watch(gap_at, seconds, is_fix=lambda time_s: True):
    """Each tenth of a second's time and agreement, with 1.5 m of noise."""
    monitor, rng = GnssMonitor(15.0), np.random.default_rng(0)
    for time_s in np.arange(0, seconds, 0.1):
        monitor.update(0.1, gap_at(time_s) + rng.normal(0, 1.5, 2), 2.0, is_fix(time_s))
        yield time_s, monitor.agreement


def test_a_steady_offset_is_learned_and_raises_no_alarm():
    agreements = [agreement for _, agreement in watch(lambda _: OFFSET_M, 300)]
    last = agreements[-1]
    assert last.settled and not any(agreement.alarm for agreement in agreements)
    assert (last.offset_east_m, last.offset_north_m) == pytest.approx(OFFSET_M, abs=0.4)


@pytest.mark.parametrize("start_s", [0, 10, 200])
@pytest.mark.parametrize("direction", [(1, 0), (0.6, -0.8), (-0.6, 0.8)])
@pytest.mark.parametrize("pause", [False, True])
def test_a_slow_drift_raises_the_alarm_before_25_m(start_s, direction, pause):
    def gap_at(time_s):
        return OFFSET_M + 0.2 * max(time_s - start_s, 0) * np.array(direction)

    watched = watch(gap_at, 400, lambda time_s: not (pause and 2 < time_s < 60))
    alarm_s = next(time_s for time_s, agreement in watched if agreement.alarm)
    assert 10 < 0.2 * (alarm_s - start_s) < 25


def test_an_offset_past_the_bound_is_an_alarm_and_moves_nothing():
    *_, (_, agreement) = watch(lambda _: np.array([0.0, 24.0]), 40)
    assert agreement.alarm and (agreement.offset_east_m, agreement.offset_north_m) == (0, 0)


def test_an_alarm_stands_until_they_agree_again():
    monitor = GnssMonitor(15.0)
    for gap_m, seconds, alarm in (
        ((0, 0), 30, False),
        ((100, 0), 1, True),
        (None, 60, True),
        ((0, 0), 10, False),
    ):
        for _ in range(seconds):
            monitor.update(1.0, gap_m and np.array(gap_m, float), 2.0, True)
        assert monitor.agreement.alarm is alarm
