import json
import math
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.maps.area import Area, Shapes
from pilotage.maps.area_files import read_route, read_shapes
from pilotage.maps.geodesy import MapFrame
from pilotage.service.cli.map_sources import parse_area
from pyproj import Geod, Transformer

WGS84 = Geod(ellps="WGS84")
HOME = 47.0, 8.0
SQUARE = [(8.0, 47.0), (8.02, 47.0), (8.02, 47.02), (8.0, 47.02), (8.0, 47.0)]
HOLE = [(8.005, 47.005), (8.015, 47.005), (8.015, 47.015), (8.005, 47.015), (8.005, 47.005)]


def moved(start, bearing_deg, distance_m):
    return WGS84.fwd(start[1], start[0], bearing_deg, distance_m)[1::-1]


def holds(area, place):
    """Asked in a frame other than the area's own, as a build may."""
    frame = MapFrame(*moved(area.centre, 70, 50_000))
    east_m, north_m = frame.to_grid(*place)
    return area.touches(frame, east_m, north_m, east_m + 0.1, north_m + 0.1)


def ring_km2(ring):
    return abs(WGS84.polygon_area_perimeter(*np.transpose(ring))[0]) / 1e6


def item(command, place=(0, 0), height_m=80, first=(0, 0, 0, None), frame=3, **more):
    params = [*first, *place, height_m]
    return {"type": "SimpleItem", "command": command, "frame": frame, "params": params, **more}


def plan(*items, home=HOME):
    mission = {"items": items, "plannedHomePosition": [*home, 400], "version": 2}
    return json.dumps({"fileType": "Plan", "mission": mission, "version": 1})


def waypoints(*items):
    rows = [
        [number, 0, each["frame"], each["command"], *(p or 0 for p in each["params"]), 1]
        for number, each in enumerate([item(16, HOME, 400, frame=0), *items])
    ]
    return "QGC WPL 110\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return save


anywhere = st.tuples(st.floats(-89.9, 89.9), st.floats(-180, 180) | st.floats(179.9, 180))
few = settings(max_examples=20, deadline=None, derandomize=True)


@few
@given(anywhere, st.floats(100, 100_000), st.floats(0, 360))
def test_a_circle_is_true_anywhere(centre, radius_m, bearing_deg):
    area = Area.of(Shapes(circles=((*centre, radius_m),)))
    assert area.area_km2 == pytest.approx(math.pi * radius_m**2 / 1e6, rel=2e-3)
    assert holds(area, moved(centre, bearing_deg, 0.995 * radius_m))
    assert not holds(area, moved(centre, bearing_deg, 1.005 * radius_m))


@pytest.mark.parametrize("start", [HOME, (78.2, 15.6), (-16.8, 179.0), (65.0, 177.0)])
def test_a_long_corridor_follows_the_geodesic_and_costs_its_own_area(saved, start):
    mission = saved(plan(item(16, moved(start, 60, 400_000)), home=start))
    area = Area.of(read_shapes(mission), 200)
    assert area.area_km2 == pytest.approx(400 * 0.4 + math.pi * 0.04, rel=3e-3)
    for along_m in (1_000, 200_000, 390_000):
        lon, lat, back_deg = WGS84.fwd(start[1], start[0], 60, along_m)
        for side_deg in (-90, 90):
            assert holds(area, moved((lat, lon), back_deg + side_deg, 195))
            assert not holds(area, moved((lat, lon), back_deg + side_deg, 205))


def test_a_box_follows_its_parallels_across_the_antimeridian():
    area = parse_area("176,70,-176,70.1", None, None, None)
    assert abs(area.centre[1]) == pytest.approx(180)
    inside = [holds(area, (lat, 180.0)) for lat in (69.9995, 70.0005, 70.0995, 70.1005)]
    assert inside == [False, True, True, False]


def test_boxes_are_tested_in_bulk_and_far_frames_touch_nothing():
    area = pickle.loads(pickle.dumps(parse_area(None, "47,8,100", None, 50)))
    west_m = np.array([[-300, 140], [160, -10]])
    assert area.touches(area.frame, west_m, 0, west_m + 20, 20).tolist() == [[0, 1], [0, 1]]
    assert area.bounds_m(area.frame) == pytest.approx((-150, -150, 150, 150), abs=0.1)
    assert not area.touches(MapFrame(-47, -172), -1e7, -1e8, 1e7, 1e8)


def kml(body):
    return f'<?xml version="1.0"?><kml xmlns="http://www.opengis.net/kml/2.2">{body}</kml>'


def kml_ring(side, ring):
    text = "\n ".join(f"{lon}, {lat},0" for lon, lat in ring)
    return f"<{side}><LinearRing><coordinates>{text}</coordinates></LinearRing></{side}>"


def test_every_format_gives_the_same_polygon(saved, tmp_path):
    polygon = {"type": "Polygon", "coordinates": [SQUARE, HOLE]}
    features = [{"type": "Feature", "geometry": each} for each in (polygon, None)]
    to_utm = Transformer.from_crs(4326, 32632, always_xy=True).transform
    projected = {
        "type": "MultiPolygon",
        "crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32632"}},
        "coordinates": [[[to_utm(*point) for point in ring] for ring in (SQUARE, HOLE)]],
    }
    rings = kml_ring("outerBoundaryIs", SQUARE) + kml_ring("innerBoundaryIs", HOLE)
    drawing = kml(f"<Document><Placemark><Polygon>{rings}</Polygon></Placemark></Document>")
    with zipfile.ZipFile(tmp_path / "a.kmz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("files/icon.png", "")
        archive.writestr("doc.kml", drawing)
    texts = json.dumps({"type": "FeatureCollection", "features": features}), json.dumps(projected)
    found = [read_shapes(saved("\ufeff\r\n" + text)) for text in (*texts, drawing)]
    for area in map(Area.of, [*found, read_shapes(tmp_path / "a.kmz")]):
        assert area.area_km2 == pytest.approx(ring_km2(SQUARE) - ring_km2(HOLE), rel=1e-4)
        assert holds(area, (47.002, 8.002)) and not holds(area, (47.01, 8.01))


def test_an_outline_that_crosses_itself_keeps_both_loops():
    bow = np.array([SQUARE[i][::-1] for i in (0, 2, 1, 3)])
    area = Area.of(Shapes(polygons=((bow,),)))
    assert area.area_km2 == pytest.approx(ring_km2(SQUARE) / 2, rel=1e-3)


@pytest.mark.parametrize("write", [plan, waypoints])
def test_a_mission_is_flown_as_the_autopilot_would(saved, write):
    a, b, c = moved(HOME, 0, 1000), moved(HOME, 0, 2000), moved(HOME, 0, 4000)
    text = write(
        item(22),  # a take-off where it stands
        item(195, moved(HOME, 90, 9000)),  # where the camera looks
        item(16, a, doJumpId=3),
        item(16, b),
        item(177, first=(3, 5, 0, 0), frame=2),
        item(18, c, 520, first=(1, 0, -100, 0), frame=0),
        item(20),
    )
    route = read_route(saved(text))
    assert route.along_m[-1] == pytest.approx(2000 + 2000 + 2100 + 628 + 4100, abs=3)
    assert np.interp([500, 5000, 6400], route.along_m, route.heights_m).tolist() == [80, 80, 120]
    assert np.abs(route.points_deg[:, 1] - 8).max() < 0.002


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("\t", ","),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("\n", "\n# a comment\n"),
    ],
)
def test_waypoints_read_however_they_were_saved(saved, respell):
    route = read_route(saved(respell(waypoints(item(16, (47.01, 8.01))))))
    assert route.points_deg[[0, -1]].ravel() == pytest.approx([*HOME, 47.01, 8.01])


def test_complex_items_are_flown(saved):
    a, b, c, d, e, f = (moved(HOME, bearing_deg, 2000) for bearing_deg in range(0, 360, 60))
    complex_items = [
        ("survey", {"TransectStyleComplexItem": {"Items": [item(16, a), item(206, frame=2)]}}),
        ("CorridorScan", {"TransectStyleComplexItem": {"VisualTransectPoints": [b, c]}}),
        ("StructureScan", {"polygon": [d, moved(d, 0, 30), moved(d, 90, 30)]}),
        (
            "fwLandingPattern",
            {"landingApproachCoordinate": [*e, 40], "loiterRadius": 75, "landCoordinate": [*f, 0]},
        ),
    ]
    entries = [{"type": "ComplexItem", "complexItemType": kind, **k} for kind, k in complex_items]
    area = Area.of(read_shapes(saved(plan(*entries))), 20)
    assert all(holds(area, place) for place in (a, b, c, d, moved(e, 200, 75), f))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lat,lon\n47,8", "is not GeoJSON, KML"),
        ('{"type": "Point", "coordinates": [47, 120]}', "a longitude and then a latitude"),
        ('{"type": "Point", "coordinates": [NaN, 1]}', "a longitude and then a latitude"),
        ('{"type": "FeatureCollection", "features": []}', "no polygon, line or point"),
        ('{"type": "Polygon"}', "'coordinates' is missing"),
        ('{"type": "Polygon", "coordinates": [[[8, 47], [8, 47], [8, 47]]]}', "area is empty"),
        ('{"a": ' * 100_000, "cannot be read as JSON"),
        (kml("<Placemark>"), "cannot be read as KML"),
        ("PK\x03\x04", "cannot be read as a KMZ"),
        (plan(), "no waypoint"),
        (plan(item(16, (10, 20), frame=1)), "frame 1"),
        (plan(item(16, (40, 20))), "spans 1,2.. km"),
        (plan({"type": "ComplexItem", "complexItemType": "spiral"}), "'spiral' item is unknown"),
        (waypoints(item(16, HOME))[:-12], "line 3 is not 12 numbers"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_with_its_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        Area.of(read_shapes(saved(text)))


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [("8,47,9", "not a box"), ("8,48,9,47", "not a box"), ("nan,1,2,3", "not a box")]
    + [(box, "limit for one map") for box in ("9,47,8,48", "-180,-90,180,90")],
)
def test_a_bad_box_is_refused(bbox, cause):
    with pytest.raises(InputError, match=cause):
        parse_area(bbox, None, None, None)
