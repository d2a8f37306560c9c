"""Against a server on loopback, which cuts its tiles from a picture by its own arithmetic."""

import logging
import math
import re
import threading
import traceback
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import cv2
import httpx
import numpy as np
import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.area import Area, Shapes
from pilotage.maps.geodesy import MapFrame, distance_m
from pilotage.maps.imagery import open_imagery
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.maps.tiles import client, content
from pilotage.maps.tiles.grid import TileGrid, tiles_under
from pilotage.maps.tiles.preload import ELEVATION, IMAGERY, Preload, Request
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Attitude, Datum, Height, Observation, Status
from pyproj import Transformer

KEY = "s3cr3tK3y"
PLACE = MapFrame(47.3, 8.5)
FIJI = MapFrame(-16.8, 179.9999)
HALF_M, HALF_WORLD_M = 240.0, 20037508.342789244


@pytest.fixture(autouse=True)
def direct_and_quick(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(client, "FIRST_BACKOFF_S", 0.001)


@pytest.fixture(scope="module")
def town():
    return World(3, Landscape.MIXED).render(-HALF_M, HALF_M, 800, 800, 0.6, Season.SUMMER).bgr


def ground_under(frame, crs, left, top, span, size_px=256):
    """East and north of each pixel of a tile, interpolated from exact knots."""
    knots = (np.arange(-1, size_px // 16 + 1) + 0.5) * 16 / size_px * span
    lon, lat = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *np.meshgrid(left + knots, top - knots)
    )
    planes = (plane.astype(np.float32) for plane in frame.to_grid(lat, lon))
    return [cv2.resize(plane, None, fx=16, fy=16)[16:-16, 16:-16] for plane in planes]


def mercator_under(frame, zoom, column, row, size_px=256):
    span = 2 * HALF_WORLD_M / 2**zoom
    corner = column * span - HALF_WORLD_M, HALF_WORLD_M - row * span
    return ground_under(frame, 3857, *corner, span, size_px)


def photograph(town, east_m, north_m, suffix=".jpg"):
    x, y = (east_m + HALF_M) / 0.6 - 0.5, (HALF_M - north_m) / 0.6 - 0.5
    tile = cv2.remap(town, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return cv2.imencode(suffix, tile)[1].tobytes()


def slope_m(east_m, north_m):
    return 400 + 0.05 * east_m - 0.02 * north_m


def heights_png(heights_m, encoding):
    heights_m = heights_m.astype(float)
    packed = (heights_m + 32768) * 256 if encoding == "terrarium" else (heights_m + 10000) * 10
    planes = [packed.round().astype(int) >> shift & 255 for shift in (0, 8, 16)]
    return cv2.imencode(".png", np.dstack(planes).astype(np.uint8))[1].tobytes()


def placard(words="No imagery here"):
    picture = np.full((256, 256, 3), 204, np.uint8)
    cv2.putText(picture, words, (10, 128), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    return cv2.imencode(".jpg", picture)[1].tobytes()


def zxy(path):
    return tuple(map(int, re.search(r"/(\d+)/(\d+)/(\d+)(\.\w+)?($|\?)", path).groups()[:3]))


@contextmanager
def serving(answer):
    """`answer(path)` gives the body, or (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers))
            result = answer(self.path)
            status, headers, body = result if isinstance(result, tuple) else (200, {}, result)
            self.send_response_only(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def xyz(town):
    """A healthy service's answer."""
    made = {}

    def answer(path):
        if (tile := zxy(path)) not in made:
            made[tile] = photograph(town, *mercator_under(PLACE, *tile))
        return made[tile]

    return answer


@pytest.fixture
def plan(tmp_path):
    def make(url, frame=PLACE, radius_m=120, kind=IMAGERY, **changes):
        area = Area.of(Shapes(circles=((frame.origin_lat_deg, frame.origin_lon_deg, radius_m),)))
        return Preload.plan(replace(Request(url, area, kind, tmp_path, 1000, 3), **changes))

    return make


def assert_shows(paths, town, frame=PLACE):
    """The middle of the town, whole and within a fifth of a pixel of its place."""
    mosaic = open_imagery(paths)
    east_m, north_m = mosaic.frame.to_grid(frame.origin_lat_deg, frame.origin_lon_deg)
    bgr, valid = mosaic.read(east_m - 76.8, north_m + 76.8, 256, 256, 0.6)
    assert valid.all()
    pair = [each[..., 1].astype(np.float32) for each in (bgr, town[272:528, 272:528])]
    assert np.corrcoef(*map(np.ravel, pair))[0, 1] > 0.9
    assert math.hypot(*cv2.phaseCorrelate(*pair)[0]) < 0.2


def stored_bytes(folder):
    paths = list(folder.rglob("*"))
    return repr(paths).encode() + b"".join(p.read_bytes() for p in paths if p.is_file())


def test_one_command_builds_a_pack_that_gives_a_right_fix(
    town, xyz, tmp_path, shipped_models, pilotage
):
    def answer(path):
        if "/dem/" in path:
            return heights_png(slope_m(*mercator_under(PLACE, *zxy(path))), "terrarium")
        return xyz(path)

    with serving(answer) as server:
        root = server.url.replace("//", f"//pilot:{KEY}@") + f"/{KEY}"
        command = ["map", "build", "-o", str(tmp_path / "a.pack"), "--around", "47.3,8.5,150"]
        command += ["--tiles", f"{root}/{{z}}/{{x}}/{{y}}.jpg?key={KEY}", "--attribution", "(c) Us"]
        command += ["--dem-tiles", f"{root}/dem/{{z}}/{{x}}/{{y}}.png"]
        command += ["--tile-cache", str(tmp_path / "cache")]
        _, estimate, _ = pilotage(*command, "--estimate")
        assert not server.seen and not (tmp_path / "a.pack").exists()
        status, *said = pilotage(*command)
    assert status == 0, said
    assert len(server.seen) == sum(map(int, re.findall(r"(\d+) to fetch", estimate)))
    assert KEY not in "".join([estimate, *said]) and KEY.encode() not in stored_bytes(tmp_path)

    camera = Camera.from_hfov(640, 360, 80.0)
    ground, hill = Ground(town, 0.6, -HALF_M, HALF_M), SimpleNamespace(heights_m=slope_m)
    frame = Renderer(ground, camera, hill).render(Pose(20, -10, slope_m(20, -10) + 110))
    with MapPack.open(tmp_path / "a.pack") as pack:
        assert "(c) Us" in pack.manifest.attribution
        assert pack.terrain.heights_m(100, 50) == pytest.approx(slope_m(100, 50), abs=0.2)
        seen = Observation(None, frame, Attitude(0, 0, 0), Height(110, Datum.GROUND))
        fix = Localizer(pack, camera, shipped_models).process(seen)
    assert fix.status is Status.FIX
    assert distance_m(fix.place.lat_deg, fix.place.lon_deg, *PLACE.to_geodetic(20, -10)) < 1


@pytest.mark.parametrize(("suffix", "size_px"), [(".png", 256), (".webp", 512)])
def test_tms_tiles_join_across_the_antimeridian(town, plan, suffix, size_px):
    def answer(path):
        zoom, column, row = zxy(path)
        under = mercator_under(FIJI, zoom, column, 2**zoom - 1 - row, size_px)
        return photograph(town, *under, suffix)

    with serving(answer) as server:
        preload = plan(server.url + "/{z}/{x}/{-y}", FIJI, 110, zoom=18 - size_px // 512)
        assert_shows(preload.fetch(), town, FIJI)


def test_tms_taken_for_xyz_is_refused(town, plan):
    def answer(path):
        zoom, column, row = zxy(path)
        return photograph(town, *mercator_under(mirrored, zoom, column, 2**zoom - 1 - row))

    mirrored = MapFrame(-47.3, 8.5)
    with serving(answer) as server, pytest.raises(InputError, match="run the other way"):
        plan(server.url + "/{z}/{x}/{y}").fetch()


def test_quadkeys_and_subdomains(plan):
    service = plan("https://t{switch:0,1}.example.test/{q}.jpg").service
    assert service.url(TileGrid.web_mercator(3), (5, 3)) == "https://t0.example.test/213.jpg"


CAPABILITIES = """<Capabilities xmlns="http://www.opengis.net/wmts/1.0"
 xmlns:ows="http://www.opengis.net/ows/1.1" xmlns:xlink="http://www.w3.org/1999/xlink">
<ows:ServiceProvider><ows:ProviderName>Survey Office for {key}</ows:ProviderName>
</ows:ServiceProvider><ows:OperationsMetadata><ows:Operation name="GetTile"><ows:DCP><ows:HTTP>
<ows:Get xlink:href="{url}/kvp?"/></ows:HTTP></ows:DCP></ows:Operation></ows:OperationsMetadata>
<Contents><Layer><ows:Identifier>roads</ows:Identifier></Layer>
<Layer><ows:Identifier>ortho</ows:Identifier><Format>image/jpeg</Format>
<Style isDefault="true"><ows:Identifier>plain</ows:Identifier></Style>
<Dimension><ows:Identifier>Time</ows:Identifier><Default>2024</Default></Dimension>
<TileMatrixSetLink><TileMatrixSet>set</TileMatrixSet></TileMatrixSetLink>{resource}</Layer>
<TileMatrixSet><ows:Identifier>set</ows:Identifier>
<ows:SupportedCRS>urn:ogc:def:crs:EPSG:6.18:3:{code}</ows:SupportedCRS>
<TileMatrix><ows:Identifier>7</ows:Identifier><ScaleDenominator>{scale}</ScaleDenominator>
<TopLeftCorner>{corner}</TopLeftCorner><TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>262144</MatrixWidth><MatrixHeight>262144</MatrixHeight></TileMatrix>
</TileMatrixSet></Contents></Capabilities>"""
RESOURCE = """<ResourceURL format="image/jpeg" resourceType="tile"
 template="{url}/ortho/{{Style}}/{{Time}}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}.jpg"/>"""


@pytest.mark.parametrize(
    ("code", "corner", "left", "top", "span", "scale", "restful"),
    [
        (
            3857,
            "-20037508.34 20037508",
            -HALF_WORLD_M,
            HALF_WORLD_M,
            HALF_WORLD_M / 2**17,
            2132.73,
            1,
        ),
        (4326, "90 -180", -180, 90, 180 / 2**17, 2132.7295838497840, 0),
        (4490, "90.0 -180.0", -180, 90, 180 / 2**17, 2256.998866688275, 0),  # at 96 dpi
        (2056, "2420000 1350000", 2_420_000, 1_350_000, 128, 0.5 / 0.00028, 1),
        (3035, "3000000 4000000", 4_000_000, 3_000_000, 128, 0.5 / 0.00028, 0),  # northing first
    ],
)
def test_wmts_on_any_grid(town, plan, code, corner, left, top, span, scale, restful):
    def answer(path):
        query = dict(parse_qsl(urlsplit(path).query))
        if query.get("apikey") != KEY:
            return 401, {}, b""
        if query.get("REQUEST") == "GetCapabilities":
            resource = RESOURCE.format(url=server.url) * restful
            facts = {"code": code, "corner": corner, "scale": scale, "resource": resource}
            return CAPABILITIES.format(url=server.url, key=KEY, **facts).encode()
        assert "/plain/2024/7/" in path or (query["STYLE"], query["TIME"]) == ("plain", "2024")
        column, row = zxy(path)[1:] if restful else map(int, (query["TILECOL"], query["TILEROW"]))
        return photograph(
            town, *ground_under(PLACE, code, left + column * span, top - row * span, span)
        )

    with serving(answer) as server:
        with pytest.raises(InputError, match=r"with --layer.*: roads, ortho"):
            plan(f"{server.url}/wmts?apikey={KEY}")
        preload = plan(f"{server.url}/wmts?apikey={KEY}", layer="ortho")
        assert_shows(preload.fetch(), town)
    assert "Survey Office" in preload.credit and KEY not in preload.credit + repr(preload)


def test_a_level_that_is_out_of_range_gives_way_to_a_coarser(xyz, plan):
    refusal = 400, {}, b'<ExceptionReport><Exception exceptionCode="TileOutOfRange"/>'
    with serving(lambda path: refusal if zxy(path)[0] > 17 else xyz(path)) as server:
        preload = plan(server.url + "/{z}/{x}/{y}")
        assert preload.zoom == 18
        assert open_imagery(preload.fetch()).gsd_m == pytest.approx(0.81, abs=0.01)


@pytest.mark.parametrize("encoding", ["terrarium", "terrain-rgb"])
def test_elevation_comes_from_the_finest_zoom_that_has_it(plan, encoding):
    def answer(path):
        if zxy(path)[0] > 12:
            return 404, {}, b""
        return heights_png(slope_m(*mercator_under(PLACE, *zxy(path))), encoding)

    with serving(answer) as server:
        (path,) = plan(server.url + "/{z}/{x}/{y}.png", kind=ELEVATION).fetch()
    with rasterio.open(path) as file:
        row, column = file.index(*Transformer.from_crs(4326, 3857).transform(47.3, 8.5))
        lat, lon = Transformer.from_crs(3857, 4326).transform(*file.xy(row, column))
        assert file.read(1)[row, column] == pytest.approx(
            slope_m(*PLACE.to_grid(lat, lon)), abs=0.1
        )


def test_elevation_tiles_follow_image_files_and_an_address_is_no_file(small_pack, pilotage):
    command = "map", "build", small_pack.with_name("map.tif"), "--estimate"
    url = f"http://127.0.0.1/{KEY}/{{z}}/{{x}}/{{y}}"
    _, out, _ = pilotage(*command, "--dem-tiles", url, "--tile-cache", small_pack.parent / "cache")
    assert "0.04 km2" in out and "elevation tiles from 127.0.0.1 at zoom 13" in out
    status, _, err = pilotage(*command, "--dem", url)
    assert status == 2 and "--dem-tiles" in err and KEY not in err


def test_pictures_are_not_heights(town):
    for picture in (town[:256, :256], cv2.imdecode(np.frombuffer(placard(), np.uint8), 1)):
        assert content.elevation_tile(cv2.imencode(".png", picture)[1].tobytes()) is None
    assert content.elevation_tile(heights_png(np.zeros((256, 256)), "terrain-rgb")).plain


def test_what_is_not_ground_enters_neither_the_map_nor_the_cache(town, xyz, plan, caplog):
    hatched = cv2.imencode(".png", np.indices((256, 256)).sum(axis=0).astype(np.uint8) * 16)[1]
    junk = [
        b"<html>Over quota</html>",
        placard(),
        hatched.tobytes(),
        hatched.tobytes(),
        cv2.imencode(".png", np.zeros((256, 256, 4), np.uint8))[1].tobytes(),
        cv2.imencode(".png", town[:100, :300])[1].tobytes(),
        (404, {}, xyz("/18/1/1")),
        (200, {"X-VE-Tile-Info": "no-tile"}, xyz("/18/137261/91911")),
        b"",
    ]
    with serving(lambda path: bad.get(zxy(path)[:0:-1], xyz(path))) as server:
        preload = plan(server.url + "/{z}/{x}/{y}", radius_m=170)
        bad = dict(zip(preload.tiles, junk, strict=False))
        mosaic = open_imagery(preload.fetch())
        for row, column in preload.tiles:
            middle = [plane[128, 128] for plane in mercator_under(PLACE, 18, column, row, 256)]
            corner_m = mosaic.frame.to_grid(*PLACE.to_geodetic(*map(float, middle)))
            assert mosaic.read(*corner_m, 8, 8, 0.6)[1].any() == ((row, column) not in bad)
        assert "1 of" in caplog.text and "no imagery for 8 of" in caplog.text

        asked_again, bad, server.seen[:] = set(bad), {}, []
        assert_shows(paths := preload.fetch(), town)
        assert {zxy(path)[:0:-1] for path, _ in server.seen} == asked_again
    written = [path.stat().st_mtime_ns for path in paths]
    assert [path.stat().st_mtime_ns for path in preload.fetch()] == written  # and with no server


def test_a_tile_cut_short_is_asked_for_again(town, xyz, plan):
    def answer(path):
        tries = sum(seen == path for seen, _ in server.seen)
        whole = xyz(path)
        return [whole[: len(whole) // 2], (503, {}, b""), whole][tries - 1]

    with serving(answer) as server:
        assert_shows(plan(server.url + "/{z}/{x}/{y}").fetch(), town)


def test_a_download_resumes_even_with_a_new_key(town, xyz, plan):
    def answer(path):
        return (403, {}, b"") if "old" in path and len(server.seen) > 4 else xyz(path)

    with serving(answer) as server:
        with pytest.raises(InputError, match=r"403 Forbidden.*the 4 tiles fetched so far are kept"):
            plan(server.url + "/{z}/{x}/{y}?key=old", connections=1).fetch()
        server.seen.clear()
        preload = plan(server.url + "/{z}/{x}/{y}?key=new")
        assert_shows(preload.fetch(), town)
    assert len(server.seen) == len(preload.tiles) - 4


def test_connections_are_bounded_and_all_used(xyz, plan):
    busy, most, full = [], [], threading.Event()

    def answer(path):
        busy.append(path)
        most.append(len(busy))
        if len(busy) == 3:
            threading.Timer(0.05, full.set).start()
        full.wait(10)
        busy.remove(path)
        return xyz(path)

    with serving(answer) as server:
        plan(server.url + "/{z}/{x}/{y}").fetch()
    assert max(most) == 3


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "90"},
        {"Retry-After": "Sun, 06 Nov 1994 08:51:07 GMT", "Date": "Sun, 06 Nov 1994 08:49:37 GMT"},
    ],
)
def test_retry_after_is_honoured(xyz, plan, monkeypatch, headers):
    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

    def sleep(_, seconds):
        clock.now_s += seconds

    def answer(path):
        return (429, headers, b"") if clock.now_s < 90 else xyz(path)

    monkeypatch.setattr(client, "time", clock := Clock())
    monkeypatch.setattr(client.Client, "_sleep", sleep)
    with serving(answer) as server:
        preload = plan(server.url + "/{z}/{x}/{y}", connections=1)
        preload.fetch()
    assert (clock.now_s, len(server.seen)) == (90, len(preload.tiles) + 1)


@pytest.mark.parametrize("text", ["", "soon", "nan", "inf"])
def test_a_senseless_retry_after_is_ignored(text):
    assert client.asked_wait_s(httpx.Headers({"Retry-After": text})) is None


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda path: (401, {}, path.encode()), "401 Unauthorized"),
        (lambda path: f"<html>{path}</html>".encode(), "sends a page"),
        (lambda path: (302, {"Location": path}, b""), "TooManyRedirects"),
        (lambda path: (302, {"Location": f"ftp://127.0.0.1{path}"}, b""), "cannot be reached"),
        (lambda path: (429, {"Retry-After": "86400"}, b""), "wait of 1,440 minutes"),
        (lambda path: placard(), "no imagery of this area at zoom 15 to 18"),
    ],
)
def test_a_failure_names_its_cause_and_never_the_key(plan, tmp_path, caplog, reply, cause):
    caplog.set_level(logging.DEBUG)
    with serving(reply) as server, pytest.raises(InputError, match=cause) as caught:
        root = server.url.replace("//", f"//{KEY}:{KEY}@")
        plan(f"{root}/{KEY}/{{z}}/{{x}}/{{y}}?odd={KEY}", radius_m=5, connections=1).fetch()
    assert KEY not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert KEY.encode() not in stored_bytes(tmp_path)


def test_a_redirect_carries_no_key_to_another_server(town, xyz, plan):
    def redirect(path):
        return 302, {"Location": "{}/{}/{}/{}".format(other.url, *zxy(path))}, b""

    with serving(xyz) as other, serving(redirect) as first:
        root = first.url.replace("//", f"//pilot:{KEY}@")
        assert_shows(plan(f"{root}/{{z}}/{{x}}/{{y}}?key={KEY}").fetch(), town)
    assert all("Authorization" in headers for _, headers in first.seen)
    assert not any("Authorization" in h or KEY in f"{path}{h}" for path, h in other.seen)


def test_a_corridor_takes_only_the_tiles_along_it():
    area = Area.of(Shapes(lines=(np.array([(64.0, 178.0), (66.0, -177.0)]),)), 300)
    grid = TileGrid.web_mercator(17)
    tiles = set(tiles_under(grid.outline(area)))
    assert 1 < len(tiles) * (256 * grid.gsd_m(65, 179)) ** 2 / 1e6 / area.area_km2 < 1.4
    for share in np.linspace(0, 1, 50):
        lat, lon = math.radians(64 + 2 * share), 178 + 5 * share
        row = (1 - math.asinh(math.tan(lat)) / math.pi) / 2
        assert (int(row * 2**17), int((lon + 180) % 360 / 360 * 2**17)) in tiles


@pytest.mark.parametrize(
    ("url", "changes", "cause"),
    [
        ("{root}/{{z}}/{{x}}/{{y}}", {"radius_m": 200_000}, "the limit is 1,000"),
        ("{root}/{{z}}/{{x}}/{{y}}", {"frame": MapFrame(87, 0)}, "ends at 85"),
        ("{root}/{{z}}/{{x}}/{{y}}?key={{apikey}}", {}, "nothing else in braces"),
        ("{root}/{{TileMatrix}}/{{TileRow}}/{{TileCol}}", {}, "capabilities instead"),
        ("tiles/{{z}}/{{x}}/{{y}}.png", {}, "not a web address"),
    ],
)
def test_a_bad_request_is_refused_before_any_tile_is_fetched(plan, url, changes, cause):
    with serving(lambda _: b"") as server, pytest.raises(InputError, match=cause):
        plan(url.format(root=server.url), **changes)
    assert not server.seen
