"""Areas, corridors, and the parts of the Earth where a flat grid is awkward."""

import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.area import Area, Shapes
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import MapFrame, distance_m
from pilotage.maps.imagery import open_imagery
from pilotage.maps.pack import MapPack
from pilotage.maps.pyramid import plan_cover
from pilotage.maps.synthetic import World
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Attitude, Datum, Height, Observation, Status
from pyproj import Transformer
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject

EQUATOR_M = 40_075_016.68557849
SIDE_PX = 300


def in_projection(path, bgr, lat_deg, lon_deg, crs, write_raster):
    """GDAL's own warp of a true north-up picture at 0.6 m/px."""
    own, half_m = MapFrame(lat_deg, lon_deg), 0.3 * SIDE_PX
    middle = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon_deg, lat_deg)
    size = 0.6 / np.cos(np.radians(lat_deg)) if crs == "EPSG:3857" else 0.6
    corner = middle[0] - size * SIDE_PX / 2, middle[1] + size * SIDE_PX / 2
    warped, _ = reproject(
        bgr.transpose(2, 0, 1)[::-1].copy(),
        np.zeros((3, SIDE_PX, SIDE_PX), np.uint8),
        src_crs=own.crs.to_wkt(),
        src_transform=Affine(0.6, 0, -half_m, 0, -0.6, half_m),
        dst_crs=crs,
        dst_transform=Affine(size, 0, corner[0], 0, -size, corner[1]),
        resampling=Resampling.cubic,
    )
    return write_raster(path, np.dstack(list(warped)), crs=crs, corner=corner, size=size, nodata=0)


@pytest.mark.parametrize(
    "sites",
    [
        [(70.0, 14.0, "EPSG:32633"), (70.5, 26.5, "EPSG:32635")],  # 470 km, and three UTM zones
        [(-78.0, 172.0, "EPSG:3031"), (-78.0, -172.0, "EPSG:3857")],  # across the antimeridian
    ],
)
def test_position_and_north_are_right_at_both_ends_of_a_wide_map(
    tmp_path, write_raster, shipped_models, sites
):
    pictures = [World(seed).render(-90, 90, SIDE_PX, SIDE_PX).bgr for seed in (41, 3)]
    files = [
        in_projection(tmp_path / f"{n}.tif", pictures[n], *site, write_raster)
        for n, site in enumerate(sites)
    ]
    build_pack(files, tmp_path / "a.pack", shipped_models)
    with MapPack.open(tmp_path / "a.pack") as pack:
        assert pack.bounds_m.width_m > 300e3
        assert not pack.covers(0, 0, 100e3)
        for bgr, (lat_deg, lon_deg, _) in zip(pictures, sites, strict=True):
            east_m, north_m = pack.frame.to_grid(lat_deg, lon_deg)
            assert abs(pack.frame.convergence_deg(east_m, north_m)) > 5
            # The middle 120 m, as a camera sees them from 60 m with its top to true north.
            localizer = Localizer(pack, Camera.from_hfov(200, 200, 90.0), shipped_models)
            seen = bgr[50:250, 50:250], Attitude(0, 0, 0), Height(60, Datum.GROUND)
            fix = localizer.process(Observation(0.0, *seen))
            assert fix.status is Status.FIX
            assert distance_m(fix.place.lat_deg, fix.place.lon_deg, lat_deg, lon_deg) < 1
            assert (fix.heading_deg + 180) % 360 == pytest.approx(180, abs=0.5)


@pytest.mark.parametrize("form", ["two files", "the whole world"])
def test_mercator_tiles_meet_at_the_antimeridian(tmp_path, write_raster, texture, form):
    pixels, size = texture(200, 200)[..., 0], EQUATOR_M / 2**26
    options = {"crs": "EPSG:3857", "size": size}
    files = [
        write_raster(tmp_path / f"{n}.tif", half, corner=(west, 100 * size), **options)
        for n, (half, west) in enumerate(
            [(pixels[:, :100], EQUATOR_M / 2 - 100 * size), (pixels[:, 100:], -EQUATOR_M / 2)]
        )
    ]
    area = None
    if form == "the whole world":
        sources = "".join(
            f"<SimpleSource><SourceFilename>{file}</SourceFilename>"
            '<SrcRect xOff="0" yOff="0" xSize="100" ySize="200"/>'
            f'<DstRect xOff="{left}" yOff="{2**25 - 100}" xSize="100" ySize="200"/></SimpleSource>'
            for file, left in zip(files, (2**26 - 100, 0), strict=True)
        )
        files = [tmp_path / "world.vrt"]
        files[0].write_text(
            f'<VRTDataset rasterXSize="{2**26}" rasterYSize="{2**26}"><SRS>EPSG:3857</SRS>'
            f"<GeoTransform>{-EQUATOR_M / 2}, {size}, 0, {EQUATOR_M / 2}, 0, {-size}</GeoTransform>"
            f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
        )
        area = Area.of(Shapes(circles=((0.0, 180.0, 50.0),)))
    bgr, valid = open_imagery(files, area).read(-60 * size, 60 * size, 120, 120, size)
    assert valid.all()
    assert np.abs(bgr[..., 0] - pixels[40:160, 40:160].astype(float)).mean() < 2.5


@pytest.fixture
def province(tmp_path):
    """240 km square, which is far too much for one pack."""
    path = tmp_path / "province.vrt"
    path.write_text(
        '<VRTDataset rasterXSize="480000" rasterYSize="480000"><SRS>EPSG:32633</SRS>'
        "<GeoTransform>380000, 0.5, 0, 5100000, 0, -0.5</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    return path


def test_a_huge_area_is_refused_before_any_work(province, shipped_models, tmp_path):
    with pytest.raises(InputError, match="limit for one pack"):
        build_pack([province], tmp_path / "a.pack", shipped_models)


def test_a_corridor_costs_its_own_area(province):
    area = Area.of(Shapes(lines=(np.array([[44.3, 14.0], [45.2, 15.3]]),)), 300)
    cover = plan_cover(open_imagery([province], area))
    blocks = sum(1 if mask is None else mask.mean() for mask in cover.values())
    assert 1 <= blocks * 0.3072**2 / area.area_km2 < 1.12
    assert len(cover) * 0.3072**2 < 2 * area.area_km2


def test_a_pack_is_cropped_to_its_area_and_keeps_its_credit(small_pack, shipped_models, tmp_path):
    imagery = small_pack.with_name("map.tif")
    centre = open_imagery([imagery]).frame.to_geodetic(30.0, -30.0)
    area = Area.of(Shapes(circles=((*centre, 36.0),)))
    build_pack([imagery], tmp_path / "a", shipped_models, area=area, attribution=["© A", "© A"])
    with MapPack.open(tmp_path / "a") as pack:
        assert pack.manifest.attribution == ("© A",)
        assert 1 <= pack.area_km2 / area.area_km2 < 1.45  # the square around the circle
        assert pack.covers(*pack.frame.to_grid(*centre))
        assert pack.distance_m(136, 0) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("centre", [(15.0, 45.153), (45.153, 15.01), (-45.153, -165.0)])
def test_an_area_that_the_imagery_misses_is_refused(small_pack, shipped_models, tmp_path, centre):
    area = Area.of(Shapes(circles=((*centre, 300.0),)))
    with pytest.raises(InputError, match="No imagery lies in the area"):
        build_pack([small_pack.with_name("map.tif")], tmp_path / "a", shipped_models, area=area)
