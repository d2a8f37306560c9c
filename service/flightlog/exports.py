"""Positions as GPX, KML and GeoJSON, for other people's maps."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..localization.records import Place, Status
from .files import printable, whole_file
from .folder import LatLon
from .replay import FIXES_NAME, write_fixes
from .score import Outcome

Properties = dict[str, object]

_KML_COLOURS = {"fix": "ff3ca014", "coasting": "ff00a5ff", "reference": "ffffffff"}  # ABGR


def write_exports(folder: Path, outcomes: Sequence[Outcome], title: str, *, joined: bool) -> None:
    """`fixes.csv` and its likes. `joined` draws a track; else the positions stand alone."""
    table = folder / FIXES_NAME
    write_fixes(table, outcomes)
    with whole_file(table.with_suffix(".geojson")) as file:
        file.write(json.dumps(geojson(outcomes)) + "\n")
    for suffix, build in (".gpx", _gpx), (".kml", _kml):
        document = build(outcomes, printable(title), joined)
        ElementTree.indent(document, " ")
        with whole_file(table.with_suffix(suffix)) as file:
            file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
            file.write(ElementTree.tostring(document, "unicode") + "\n")


def properties(outcome: Outcome) -> Properties:
    """Named as in `fixes.csv`. None is unknown."""
    estimate, place = outcome.estimate, outcome.estimate.place

    def rounded(value: float | None, decimals: int) -> float | None:
        return None if value is None or place is None else round(value, decimals)

    return {
        "file": outcome.name,
        "time_s": estimate.time_s,
        "status": estimate.status.value,
        "lat": rounded(place.lat_deg if place else None, 8),
        "lon": rounded(place.lon_deg if place else None, 8),
        "sigma_m": rounded(place.sigma_m if place else None, 2),
        "source": estimate.source.value if estimate.source else None,
        "reason": estimate.reason.value if estimate.reason else None,
        "heading_deg": rounded(estimate.heading_deg, 1),
        "above_ground_m": rounded(estimate.above_ground_m, 1),
        "error_m": rounded(outcome.error_m, 2),
    }


def geojson(outcomes: Sequence[Outcome]) -> Properties:
    """One feature a frame. One with no position has no geometry."""
    features = []
    for outcome in outcomes:
        known = properties(outcome)
        point = {"type": "Point", "coordinates": [known["lon"], known["lat"]]}
        geometry = point if outcome.estimate.place else None
        features.append({"type": "Feature", "geometry": geometry, "properties": known})
    return {"type": "FeatureCollection", "features": features}


def _gpx(outcomes: Sequence[Outcome], title: str, joined: bool) -> Element:
    root = Element(
        "gpx", xmlns="http://www.topografix.com/GPX/1/1", version="1.1", creator="Pilotage"
    )
    _add(_add(root, "metadata"), "name", title)
    track = _add(root, "trk") if joined else root
    if joined:
        _add(track, "name", title)
    for stretch in _stretches(outcomes):
        parent = _add(track, "trkseg") if joined else root
        for outcome, place in stretch:
            degrees = {"lat": f"{place.lat_deg:.8f}", "lon": f"{place.lon_deg:.8f}"}
            point = SubElement(parent, "trkpt" if joined else "wpt", degrees)
            _add(point, "name", printable(outcome.name))
            _add(point, "desc", _description(outcome, place))
    return root


def _kml(outcomes: Sequence[Outcome], title: str, joined: bool) -> Element:
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add(root, "Document")
    _add(document, "name", title)
    for name, colour in _KML_COLOURS.items():
        style = SubElement(document, "Style", id=name)
        _add(_add(style, "IconStyle"), "color", colour)
        line = _add(style, "LineStyle")
        _add(line, "color", colour)
        _add(line, "width", "3")

    stretches = _stretches(outcomes)
    if joined:
        tracks = [[(place.lat_deg, place.lon_deg) for _, place in part] for part in stretches]
        references = [one.reference for one in outcomes if one.reference]
        for name, style_name, lines in (
            ("Track", "fix", tracks),
            ("Reference", "reference", [references]),
        ):
            _kml_lines(document, name, style_name, [line for line in lines if len(line) > 1])
    folder = _add(document, "Folder")
    _add(folder, "name", "Positions")
    _add(folder, "visibility", str(int(not joined)))  # thousands of pins would hide the track
    for outcome, place in itertools.chain(*stretches):
        mark = _add(folder, "Placemark")
        _add(mark, "name", printable(outcome.name))
        _add(mark, "visibility", str(int(not joined)))
        # Viewers read a description as HTML, so it holds none of the user's text.
        _add(mark, "description", _description(outcome, place))
        _add(mark, "styleUrl", f"#{outcome.estimate.status.value}")
        _add(_add(mark, "Point"), "coordinates", _coordinates([(place.lat_deg, place.lon_deg)]))
    return root


def _kml_lines(document: Element, name: str, style: str, lines: list[list[LatLon]]) -> None:
    if not lines:
        return
    mark = _add(document, "Placemark")
    _add(mark, "name", name)
    _add(mark, "styleUrl", f"#{style}")
    geometry = _add(mark, "MultiGeometry")
    for points in lines:
        line = _add(geometry, "LineString")
        _add(line, "tessellate", "1")
        _add(line, "coordinates", _coordinates(points))


def _stretches(outcomes: Sequence[Outcome]) -> list[list[tuple[Outcome, Place]]]:
    """The runs of frames that have a position, so that no line crosses a gap."""
    runs = itertools.groupby(outcomes, lambda one: one.estimate.status is not Status.NONE)
    return [
        [(one, one.estimate.place) for one in run if one.estimate.place]
        for placed, run in runs
        if placed
    ]


def _description(outcome: Outcome, place: Place) -> str:
    error = "" if outcome.error_m is None else f", {outcome.error_m:.1f} m from the reference"
    return f"{outcome.estimate.status.value}, sigma {place.sigma_m:.1f} m{error}"


def _coordinates(points: Sequence[LatLon]) -> str:
    return " ".join(f"{lon_deg:.8f},{lat_deg:.8f}" for lat_deg, lon_deg in points)


def _add(parent: Element, tag: str, text: str | None = None) -> Element:
    child = SubElement(parent, tag)
    child.text = text
    return child
