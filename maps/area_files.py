"""Reads what a user drew from GeoJSON, KML, KMZ or a mission."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pyproj import Transformer
from pyproj.exceptions import ProjError

from ..engines.arrays import Floats
from ..engines.errors import InputError
from .area import Shapes
from .area_mission import Route, plan_route, waypoints_route

MAX_BYTES = 16 << 20
MAX_SHAPES = 20_000

# What a malformed file of any of these formats raises on its way through the readers.
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    ElementTree.ParseError,
    zipfile.BadZipFile,
    zlib.error,
)

_Rings = list[list[Any]]  # each shape's lists of (x, y, ...) positions


def read_shapes(path: Path) -> Shapes:
    drawn = _read(path)
    return Shapes(lines=(drawn.points_deg,)) if isinstance(drawn, Route) else drawn


def read_route(path: Path) -> Route:
    """A mission, or a drawing that holds one line."""
    drawn = _read(path)
    if isinstance(drawn, Route):
        return drawn
    lines = [line for line in drawn.lines if len(line) > 1]
    if len(lines) != 1:
        raise InputError(
            f"{path} holds {len(lines)} lines, so it is not a route. Give a .plan or .waypoints "
            "mission, or a drawing with one line."
        )
    try:
        return Route.through(lines[0])
    except ValueError as error:
        raise InputError(f"The line in {path} is not a route: {error}. Shorten it.") from error


def _read(path: Path) -> Shapes | Route:
    """By content, since these files go by many extensions."""
    with path.open("rb") as file:
        content = _bounded(path, file.read)
    kind = "a KMZ"
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                name = next(
                    (n for n in archive.namelist() if n.lower().endswith(".kml")), "doc.kml"
                )
                return _kml(_bounded(path, archive.open(name).read))
        whole = content.decode(json.detect_encoding(content), errors="replace")
        text = whole.lstrip()
        if text.startswith("<"):
            kind = "KML"
            return _kml(text)
        if text.startswith("{"):
            kind = "JSON"
            document = json.loads(text)
            kind = "a QGroundControl plan" if "mission" in document else "GeoJSON"
            return plan_route(document) if "mission" in document else _geojson(document)
        if text.startswith("QGC WPL"):
            kind = "a waypoints file"
            return waypoints_route(whole)
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{path} cannot be read as {kind}: {cause[:300]}. Correct it, or export it again."
        ) from error
    raise InputError(
        f"{path} is not GeoJSON, KML, KMZ, a QGroundControl .plan or a Mission Planner "
        ".waypoints file. Export the area as one of those."
    )


def _bounded(path: Path, read: Callable[[int], bytes]) -> bytes:
    content = read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES >> 20} MB. Export the outline alone.")
    return content


def _geojson(document: dict[str, Any]) -> Shapes:
    polygons: _Rings = []
    lines: list[Any] = []
    waiting: list[Any] = [document]
    while waiting:
        node = waiting.pop()
        match node and node["type"].strip().lower():
            case None:  # a feature without a place
                pass
            case "featurecollection":
                waiting += node["features"]
            case "feature":
                waiting.append(node.get("geometry"))
            case "geometrycollection":
                waiting += node["geometries"]
            case "polygon":
                polygons.append(node["coordinates"])
            case "multipolygon":
                polygons += node["coordinates"]
            case "linestring":
                lines.append(node["coordinates"])
            case "multilinestring":
                lines += node["coordinates"]
            case "point":
                lines.append([node["coordinates"]])
            case "multipoint":
                lines += ([point] for point in node["coordinates"])
            case other:
                raise ValueError(f"{other!r} is not a type of GeoJSON")
    # The standard has dropped `crs`, but a GIS still writes it for a projected layer.
    name = document["crs"]["properties"]["name"] if document.get("crs") else None
    try:
        to_wgs84 = Transformer.from_crs(name, "EPSG:4326", always_xy=True) if name else None
    except ProjError as error:
        raise ValueError(f"its coordinate system {name!r} is unknown") from error
    return _shapes(polygons, lines, to_wgs84)


def _kml(content: str | bytes) -> Shapes:
    def positions(element: ElementTree.Element) -> list[list[str]]:
        text = element.findtext(".//{*}coordinates") or ""
        return [point.split(",") for point in re.sub(r",\s+", ",", text).split()]

    root = ElementTree.fromstring(content)
    polygons = [
        [
            positions(ring)
            for side in ("outer", "inner")
            for ring in polygon.iterfind(f"{{*}}{side}BoundaryIs/{{*}}LinearRing")
        ]
        for polygon in root.iterfind(".//{*}Polygon")
    ]
    polygons += [[positions(ring)] for ring in root.iterfind(".//{*}Placemark/{*}LinearRing")]
    lines = [
        positions(element)
        for tag in ("LineString", "Point")
        for element in root.iterfind(f".//{{*}}{tag}")
    ]
    lines += [
        [(point.text or "").split() for point in track.iterfind("{*}coord")]
        for track in root.iterfind(".//{*}Track")
    ]
    return _shapes(polygons, lines)


def _shapes(polygons: _Rings, lines: list[Any], to_wgs84: Transformer | None = None) -> Shapes:
    def points_deg(positions: list[Any], fewest: int) -> Floats:
        if len(positions) < fewest:
            raise ValueError(f"a polygon has fewer than {fewest} corners")
        if odd := [position for position in positions if not 2 <= len(position) <= 4]:
            raise ValueError(f"{odd[0]!r} is not a longitude and a latitude")
        x, y = np.array([position[:2] for position in positions], float).T
        lon_deg, lat_deg = to_wgs84.transform(x, y) if to_wgs84 else (x, y)
        if not (on_earth := (np.abs(lat_deg) <= 90) & (np.abs(lon_deg) <= 360)).all():
            first = on_earth.argmin()
            raise ValueError(f"{x[first]:g}, {y[first]:g} is not a longitude and then a latitude")
        return np.column_stack([lat_deg, lon_deg])

    if len(polygons) + len(lines) > MAX_SHAPES:
        raise ValueError(f"it holds over {MAX_SHAPES:,} shapes")
    shapes = Shapes(
        tuple(tuple(points_deg(ring, 3) for ring in rings) for rings in polygons if rings),
        tuple(points_deg(line, 1) for line in lines if line),
    )
    if not (shapes.polygons or shapes.lines):
        raise ValueError("it holds no polygon, line or point")
    return shapes
