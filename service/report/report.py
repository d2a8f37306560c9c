"""Gathers a flight's outcomes, and writes them as one HTML file that needs no other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...engines.arrays import Floats
from ...maps.pack import MapPack
from ..flightlog.files import printable, whole_file
from ..flightlog.score import REAL, Outcome, Rule, score
from ..localization.records import Reason, Source
from ..pictures.drawing import jpeg_base64
from .advice import ADVICE
from .charts import Timeline, signed
from .columns import Columns
from .moments import Explainer, Moments
from .track import Track, draw_track

REPORT_NAME = "report.html"


class Explains(Protocol):
    @property
    def pack(self) -> MapPack: ...

    def explain_later(self) -> Explainer: ...


class Report:
    def __init__(self, localizer: Explains) -> None:
        self.outcomes: list[Outcome] = []
        self._localizer = localizer
        self._packs: dict[Path, MapPack] = {}  # those that gave a position
        self._moments = Moments()

    def add(self, outcome: Outcome) -> None:
        """Call it after each frame and before the next. It does none of the report's work."""
        self._moments.consider(len(self.outcomes), outcome, self._localizer.explain_later)
        self.outcomes.append(outcome)
        if outcome.estimate.place:
            self._packs[self._localizer.pack.path] = self._localizer.pack

    def write(
        self, path: Path, *, title: str, facts: Mapping[str, str] | None = None, rule: Rule = REAL
    ) -> None:
        """After at least one frame, with the localizer idle and its packs still open."""
        import jinja2

        pages = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters |= {"jpeg": jpeg_base64, "printable": printable, "signed": signed}
        pages.filters |= {"metres": _metres, "share": _share, "count": "{:,}".format}
        page = pages.get_template("report.html").render(
            self._contents(rule), title=title, facts=facts or {}
        )
        with whole_file(path) as file:
            file.write(page)

    def _contents(self, rule: Rule) -> dict[str, Any]:
        packs = list(self._packs.values()) or [self._localizer.pack]
        columns, result = Columns(self.outcomes, rule), score(self.outcomes, rule)
        timeline, track = Timeline(columns.time_s), draw_track(columns, packs)
        return {
            "outcomes": self.outcomes,
            "rule": rule,
            "score": result,
            "columns": columns,
            "packs": packs,
            "credits": dict.fromkeys(line for pack in packs for line in pack.manifest.attribution),
            "timeline": timeline,
            "track": track,
            "moments": self._moments.drawn(),
            "refusals": [(name, n, ADVICE[Reason(name)]) for name, n in result.refusals.items()],
            "biases": _biases(columns) if result.fixes else [],
            "latencies": _latencies(columns),
            "readings": self._readings(timeline, track),
        }

    def _readings(self, timeline: Timeline, track: Track) -> list[list[object]]:
        """What the pointer shows, for the first frame of each bin: x, a text, and the place."""
        rows: list[list[object]] = []
        for x, index in zip(timeline.x.tolist(), timeline.starts.tolist(), strict=True):
            outcome, point_px = self.outcomes[index], track.positions_px[index]
            estimate = outcome.estimate
            parts = [
                timeline.label(index),
                printable(outcome.name)[-60:],
                estimate.status.value + (f" ({estimate.reason.value})" if estimate.reason else ""),
                "" if outcome.error_m is None else f"error {_metres(outcome.error_m)}",
                f"sigma {_metres(estimate.place.sigma_m)}" if estimate.place else "",
            ]
            place_px = point_px.round(1).tolist() if np.isfinite(point_px).all() else None
            rows.append([round(x, 1), " · ".join(filter(None, parts)), place_px])
        return rows


def _biases(columns: Columns) -> list[tuple[str, str, float, Floats]]:
    """Name, unit, the median and all values."""
    series = (
        ("Compass", "°", columns.compass_deg),
        ("Height", " %", 100 * (columns.height_scale - 1)),
        ("Mount roll", "°", columns.mount_roll_deg),
        ("Mount pitch", "°", columns.mount_pitch_deg),
    )
    return [
        (name, unit, float(np.nanmedian(values)), values)
        for name, unit, values in series
        if np.isfinite(values).any()
    ]


def _latencies(columns: Columns) -> list[tuple[str, int, Floats]]:
    """A kind of frame, their number, and the median, 95th percentile and longest of their times."""
    names = {Source.TRACK: "Tracked", Source.GRAPH: "Found by graph", Source.QATM: "Found by QATM"}
    kinds = {name: columns.fixed & (columns.sources == by.value) for by, name in names.items()}
    return [
        (name, int(chosen.sum()), np.percentile(columns.latency_ms[chosen], (50, 95, 100)))
        for name, chosen in (kinds | {"No fix": ~columns.fixed}).items()
        if chosen.any()
    ]


def _metres(value_m: float) -> str:
    return f"{value_m:,.{1 if value_m < 100 else 0}f}\N{NO-BREAK SPACE}m"


def _share(share: float) -> str:
    """Never rounded up to all, or down to none."""
    if 0 < share < 0.001:
        return "<0.1\N{NO-BREAK SPACE}%"
    per_cent = min(100 * share, 99.9) if share < 1 else 100
    return f"{per_cent:.1f}".removesuffix(".0") + "\N{NO-BREAK SPACE}%"
