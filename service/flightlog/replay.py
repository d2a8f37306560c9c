"""Runs a localizer over frames, from a folder or from memory, and writes `fixes.csv`."""

import csv
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ...engines.errors import InputError
from ..localization.records import Estimate, Observation, Place
from .files import whole_file
from .folder import CAMERA_NAME, FRAMES_NAME, Flight, LatLon
from .score import Outcome
from .table import number_cell, text_cell

FIXES_NAME = "fixes.csv"
GNSS_SIGMA_M = 1.5  # of a healthy single-frequency receiver; logs do not record it

_COLUMNS = (
    *("file", "time_s", "status", "lat", "lon", "sigma_m", "source", "reason", "latency_ms"),
    *("north_m_s", "east_m_s", "velocity_sigma_m_s", "heading_deg", "above_ground_m"),
    *("compass_deg", "height_scale", "mount_roll_deg", "mount_pitch_deg"),
    *("gnss_gap_m", "gnss_alarm", "error_m"),
)


class Locates(Protocol):
    def process(self, observation: Observation) -> Estimate: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class Frame:
    observation: Observation
    reference: LatLon | None = None  # kept beside the observation, where no localizer sees it
    name: str = ""


def replay(
    localizer: Locates, frames: Iterable[Frame], *, independent: bool = False
) -> Iterator[Outcome]:
    """One outcome a frame. The latency is the localizer's alone, without decoding or rendering."""
    for frame in frames:
        if independent:
            localizer.reset()
        start_s = time.perf_counter()
        estimate = localizer.process(frame.observation)
        yield Outcome(frame.name, estimate, frame.reference, (time.perf_counter() - start_s) * 1e3)


def flight_frames(
    flight: Flight,
    gnss_until_s: float | None = None,
    warn: Callable[[str], None] | None = None,
) -> Iterator[Frame]:
    """Decoded to grey, one at a time. `warn` hears why an image could not be used."""
    positions = _gnss_positions(flight, gnss_until_s)
    _require_an_image(flight)

    def frames() -> Iterator[Frame]:
        for row, position in zip(flight.rows, positions, strict=True):
            gnss = Place(*position, GNSS_SIGMA_M) if position else None
            observation = replace(row.observation(warn, grey=True), gnss=gnss)
            yield Frame(observation, row.reference, row.file)

    return frames()


def write_fixes(path: Path, outcomes: Iterable[Outcome]) -> None:
    """An earlier file stays whole until the new one is."""
    with whole_file(path) as file:
        table = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
        table.writeheader()
        table.writerows(map(_cells, outcomes))


def _gnss_positions(flight: Flight, until_s: float | None) -> list[LatLon | None]:
    rows = flight.rows
    if not until_s:
        return [None] * len(rows)
    # Where a flight has a GNSS track, its blanks are outages, which the reference must not fill.
    logged = any(row.gnss for row in rows)
    positions = [row.gnss if logged else row.reference for row in rows]
    start_s = next((row.time_s for row in rows if row.time_s is not None), None)
    if start_s is None or not any(positions):
        raise InputError(
            f"--gnss-until needs time_s, and gnss_lat and gnss_lon or else lat and lon, in "
            f"{flight.path / FRAMES_NAME}. Fill them in, or leave the option out."
        )
    fed, lost = [], False
    for row, position in zip(rows, positions, strict=True):
        # Once lost it stays lost, even if the clock then jumps back.
        lost = lost or (row.time_s is not None and row.time_s - start_s >= until_s)
        fed.append(None if lost or row.time_s is None else position)
    return fed


def _require_an_image(flight: Flight) -> None:
    problems: list[str] = []
    if all(row.observation(problems.append, grey=True).image is None for row in flight.rows):
        raise InputError(
            f"No frame of {flight.path} can be used: {problems[0]}. Check the file column of "
            f"{FRAMES_NAME}, and the width and height in {CAMERA_NAME}."
        )


def _cells(outcome: Outcome) -> dict[str, object]:
    estimate = outcome.estimate
    cells: dict[str, object] = {
        "file": text_cell(outcome.name),
        "time_s": estimate.time_s,
        "status": estimate.status.value,
        "source": estimate.source.value if estimate.source else "",
        "reason": estimate.reason.value if estimate.reason else "",
        "latency_ms": number_cell(outcome.latency_ms, 2),
        "heading_deg": number_cell(estimate.heading_deg, 2),
        "above_ground_m": number_cell(estimate.above_ground_m, 2),
        "gnss_gap_m": number_cell(estimate.gnss.gap_m, 2),
        "gnss_alarm": int(estimate.gnss.alarm),
        "error_m": number_cell(outcome.error_m, 2),
    }
    if place := estimate.place:
        cells["lat"] = number_cell(place.lat_deg, 8)
        cells["lon"] = number_cell(place.lon_deg, 8)
        cells["sigma_m"] = number_cell(place.sigma_m, 3)
    if velocity := estimate.velocity:
        cells["north_m_s"] = number_cell(velocity.north_m_s, 3)
        cells["east_m_s"] = number_cell(velocity.east_m_s, 3)
        cells["velocity_sigma_m_s"] = number_cell(velocity.sigma_m_s, 3)
    if calibration := estimate.calibration:
        cells["compass_deg"] = number_cell(calibration.compass_deg, 2)
        cells["height_scale"] = number_cell(calibration.height_scale, 4)
        cells["mount_roll_deg"] = number_cell(calibration.mount_roll_deg, 2)
        cells["mount_pitch_deg"] = number_cell(calibration.mount_pitch_deg, 2)
    return cells
