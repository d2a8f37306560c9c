"""The figures of one flight, from the cut of GNSS to touchdown."""

import re
from dataclasses import dataclass

import numpy as np

from .scene import FRAME, GROUND_ABOVE_SEA_M
from .station import mavlink

_FAILSAFE = re.compile(r"failsafe(?! cleared)|EKF variance|DCM active|crash", re.IGNORECASE)
_TOUCHDOWN_M = 0.3
_ALARM = "GNSS disagrees"


@dataclass
class Timeline:
    """On the autopilot's clock."""

    cut_s: float | None = None
    false_from_s: float | None = None
    false_until_s: float | None = None
    end_s: float | None = None


def score(station, route, timeline, mission_mode, frames_s):
    truth, estimates = np.array(station.truth), np.array(station.estimates)
    truth = truth[(timeline.cut_s <= truth[:, 0]) & (truth[:, 0] <= timeline.end_s)]
    touched = np.flatnonzero(truth[:, 3] < GROUND_ABOVE_SEA_M + _TOUCHDOWN_M)
    truth = truth[: touched[0]] if len(touched) else truth
    estimates = estimates[(truth[0, 0] <= estimates[:, 0]) & (estimates[:, 0] <= truth[-1, 0])]
    times_s, true_m = truth[:, 0], _grid_m(truth)
    then_m = np.column_stack([np.interp(estimates[:, 0], times_s, axis) for axis in true_m.T])
    errors_m = np.linalg.norm(_grid_m(estimates) - then_m, axis=1)
    duration_s = times_s[-1] - times_s[0]
    figures = {
        "duration_s": duration_s,
        "flown_m": np.linalg.norm(np.diff(true_m[::25], axis=0), axis=1).sum(),
        "rms_m": np.sqrt(np.mean(errors_m**2)),
        "worst_m": errors_m.max(),
        # PX4 falls silent rather than report a position that it does not trust.
        "longest_silence_s": np.diff([times_s[0], *estimates[:, 0], times_s[-1]]).max(),
        "frame_rate_hz": sum(times_s[0] <= s <= times_s[-1] for s in frames_s) / duration_s,
        "failsafes": _failsafes(station, timeline, mission_mode),
        "landed": len(touched) > 0 and not station.armed,
        "from_home_m": np.linalg.norm(true_m[-1] - route.home_m),
    }
    alarms_s = [boot_s for boot_s, text in station.texts if _ALARM in text]
    false_from_s = timeline.false_from_s or np.inf
    figures["false_alarms"] = sum(boot_s < false_from_s for boot_s in alarms_s)
    if timeline.false_from_s:
        during = (false_from_s <= times_s) & (times_s <= timeline.false_until_s)
        track_north_m = route.waypoints[route.false_leg].north_m
        figures["false_gnss_s"] = timeline.false_until_s - false_from_s
        figures["off_track_m"] = np.abs(true_m[during, 1] - track_north_m).max()
        figures["alarm_after_s"] = min(
            (boot_s - false_from_s for boot_s in alarms_s if boot_s >= false_from_s), default=None
        )
    return {
        name: round(value, 2) if isinstance(value, float) else value
        for name, value in figures.items()
    }


def _grid_m(rows):
    return np.column_stack(FRAME.to_grid(rows[:, 1], rows[:, 2]))


def _failsafes(station, timeline, mission_mode):
    signs = {text for boot_s, text in station.texts if boot_s > timeline.cut_s}
    signs = set(filter(_FAILSAFE.search, signs))
    for boot_s, beat in station.heartbeats:
        if boot_s > timeline.cut_s and beat.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED:
            if beat.custom_mode != mission_mode:
                signs.add(f"left the mission for mode {beat.custom_mode}")
            if beat.system_status > mavlink.MAV_STATE_ACTIVE:
                signs.add(mavlink.enums["MAV_STATE"][beat.system_status].name)
    return sorted(signs)
