"""What a recording adds to a flight folder: the live estimates, and how the camera was set up."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ..localization.records import (
    Estimate,
    GnssAgreement,
    Observation,
    Place,
    Reason,
    Source,
    Status,
)
from .folder import FRAMES_NAME, WHOLE_COLUMN, WRITTEN_COLUMNS, position, row_cells
from .score import Outcome
from .table import Record, number_cell, read_table

NOTE_NAME = "recording.json"

_LIVE_NUMBERS = (
    *("live_lat", "live_lon", "live_sigma_m", "live_offset_east_m", "live_offset_north_m"),
    *("live_gnss_gap_m", "live_gnss_alarm"),
)
_LIVE_WORDS = ("live_status", "live_source", "live_reason")
HEADER = ",".join((*WRITTEN_COLUMNS, *_LIVE_WORDS, *_LIVE_NUMBERS, WHOLE_COLUMN)) + "\n"

_Choice = TypeVar("_Choice", bound=Enum)


@dataclass(frozen=True)
class Setup:
    """The configured values that are already in a recording's times and angles."""

    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0
    delay_ms: float = 0.0


class Note(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    name: str  # of the folder when it was written
    epoch_s: float  # added to time_s, it gives the tlog's Unix time
    setup: Setup


def write_note(folder: Path, note: Note) -> None:
    (folder / NOTE_NAME).write_text(note.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_note(folder: Path) -> Note | None:
    """None unless the recorder wrote that folder."""
    try:
        return Note.model_validate_json((folder / NOTE_NAME).read_bytes())
    except (OSError, ValidationError):
        return None


def line(file: str, observation: Observation, estimate: Estimate) -> str:
    """A row of `frames.csv`, whose reference is the receiver's own fix."""
    fix, place, gnss = observation.gnss, estimate.place, estimate.gnss
    cells = [
        *row_cells(file, observation, (fix.lat_deg, fix.lon_deg) if fix else None),
        estimate.status.value,
        estimate.source.value if estimate.source else "",
        estimate.reason.value if estimate.reason else "",
        number_cell(place.lat_deg if place else None, 8),
        number_cell(place.lon_deg if place else None, 8),
        number_cell(place.sigma_m if place else None, 3),
        number_cell(gnss.offset_east_m, 2),
        number_cell(gnss.offset_north_m, 2),
        number_cell(gnss.gap_m, 2),
        str(int(gnss.alarm)),
        "1",
    ]
    return ",".join(cells) + "\n"


def flown_outcomes(folder: Path) -> list[Outcome]:
    """What the daemon concluded in the air, beside the receiver's track."""
    records = read_table(
        folder / FRAMES_NAME,
        ("file", "time_s", "lat", "lon", "live_status"),
        (*_LIVE_WORDS, *_LIVE_NUMBERS),
        ("time_s", "lat", "lon", *_LIVE_NUMBERS),
        WHOLE_COLUMN,
    )
    return [
        Outcome(record.text("file"), _estimate(record), position(record, "lat", "lon"))
        for record in records
    ]


def _estimate(record: Record) -> Estimate:
    found, sigma_m = position(record, "live_lat", "live_lon"), record.number("live_sigma_m")
    return Estimate(
        record.number("time_s"),
        _member(record, "live_status", Status) or Status.NONE,
        Place(*found, sigma_m) if found and sigma_m else None,
        source=_member(record, "live_source", Source),
        reason=_member(record, "live_reason", Reason),
        gnss=GnssAgreement(
            record.number("live_offset_east_m") or 0.0,
            record.number("live_offset_north_m") or 0.0,
            gap_m=record.number("live_gnss_gap_m"),
            alarm=bool(record.number("live_gnss_alarm")),
        ),
    )


def _member(record: Record, column: str, choices: type[_Choice]) -> _Choice | None:
    text = record.text(column).lower()
    try:
        return choices(text) if text else None
    except ValueError:
        raise record.error(column, "Restore what was recorded, or upgrade Pilotage.") from None
