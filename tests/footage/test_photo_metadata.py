import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pilotage.engines.errors import InputError
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.footage.aim import from_gimbal
from pilotage.service.footage.given import Given
from pilotage.service.footage.lens import reduced
from pilotage.service.footage.photos import read_photo
from pilotage.service.localization.camera import Camera

from .writers import write_photo, xmp_attributes

BLOCKS = np.random.default_rng(0).integers(0, 255, (6, 8), np.uint8)
PICTURE = np.kron(BLOCKS, np.ones((8, 8), np.uint8))
NADIR = {"GimbalPitchDegree": "-90.00", "GimbalYawDegree": "-140", "RelativeAltitude": "+80,5"}
ANY_LENS = Given(hfov_deg=80)


@pytest.fixture
def photo(tmp_path):
    def make(image=PICTURE, xmp="", given=Given(), **tags):  # noqa: B008
        return read_photo(write_photo(tmp_path / "a.jpg", image, xmp, **tags), given)

    return make


def hfov_deg(camera):
    return math.degrees(2 * math.atan(camera.width_px / 2 / camera.fx_px))


def angles(attitude):
    return attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg


@pytest.mark.parametrize(("name", "half_turned"), [("brighton-beach", 6), ("seneca", 0)])
def test_real_photos_read_as_their_flight_s_table(data_dir, name, half_turned):
    flight, turned = read_flight(data_dir / "flights" / name), 0
    for row in flight.rows:
        read = read_photo(row.path, Given())
        assert hfov_deg(read.camera) == pytest.approx(hfov_deg(flight.camera), abs=0.3)
        assert read.geotag == pytest.approx(row.reference, abs=1e-6)
        assert read.height.metres == pytest.approx(row.height.metres, abs=0.01)
        assert read.aim.attitude.tilt_from_deg(row.attitude) < 0.02
        assert read.notes == []
        gap_deg = abs(math.remainder(read.aim.attitude.yaw_deg - row.attitude.yaw_deg, 360))
        assert min(gap_deg, 180 - gap_deg) < 0.02
        turned += gap_deg > 90
    assert turned == half_turned


@pytest.mark.parametrize(
    ("xmp", "expected", "notes"),
    [
        (xmp_attributes("drone-dji", **NADIR), (0, 0, 220), []),
        (xmp_attributes("drone-dji", **NADIR, GimbalRollDegree=180), (0, 0, 40), []),
        (xmp_attributes("drone", **NADIR | {"GimbalPitchDegree": -60}), (0, 30, 220), []),
        (
            xmp_attributes("drone-dji", **NADIR | {"GimbalYawDegree": 0}, FlightYawDegree=75),
            (0, 0, 75),
            [],
        ),
        (
            xmp_attributes("drone-dji", GimbalPitchDegree=0, GimbalYawDegree=0, FlightYawDegree=75),
            (0, 0, 75),
            ["tilt unknown", "height unknown"],
        ),
        (
            "<a><drone-parrot:CameraPitchDegree>-80</drone-parrot:CameraPitchDegree>"
            "<Camera:AboveGroundAltitude>161/2</Camera:AboveGroundAltitude></a>",
            (0, 10, None),
            ["heading unknown"],
        ),
        (xmp_attributes("Camera", Roll=-3, Pitch=7, Yaw=9), (-3, 7, 9), ["height unknown"]),
        (
            xmp_attributes("drone-dji", GimbalPitchDegree="nan", RelativeAltitude="-12"),
            (0, 0, None),
            ["tilt unknown", "heading unknown", "height unknown"],
        ),
    ],
    ids=["dji", "rolled over", "autel", "no yaw", "zeros", "parrot", "pix4d", "nonsense"],
)
def test_each_maker_s_angles(photo, xmp, expected, notes):
    read = photo(xmp=xmp, given=ANY_LENS)
    assert angles(read.aim.attitude) == pytest.approx(expected, abs=1e-6)
    assert read.notes == notes
    assert read.height is None or read.height.metres == 80.5


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-120, -10), st.floats(1, 179))
def test_a_gimbal_rolled_over_is_the_same_view(pitch_deg, yaw_deg):
    expected = pytest.approx((0, pitch_deg + 90, yaw_deg), abs=1e-6)
    assert angles(from_gimbal(0, pitch_deg, yaw_deg)) == expected
    assert angles(from_gimbal(180, -180 - pitch_deg, yaw_deg + 180)) == expected


def test_options_overrule_the_metadata(photo):
    stated = Given(Camera.from_hfov(640, 480, 50), height_m=30, pitch_deg=20, yaw_deg=5)
    read = photo(xmp=xmp_attributes("drone-dji", **NADIR), given=stated, FocalLengthIn35mmFilm=24)
    assert (hfov_deg(read.camera), read.height.metres) == pytest.approx((50, 30))
    assert angles(read.aim.attitude) == pytest.approx((0, 20, 5), abs=1e-6)
    with pytest.raises(InputError, match="another shape"):
        photo(given=Given(Camera.from_hfov(640, 360, 50)))
    with pytest.raises(InputError, match="add 90"):
        Given(pitch_deg=-90)


SENSOR = {"FocalLength": 4.3, "FocalPlaneXResolution": 16393.4, "FocalPlaneResolutionUnit": 2}
FULL_SIZE = {"ExifImageWidth": 4000, "ExifImageHeight": 3000}


@pytest.mark.parametrize(
    ("shape", "tags", "expected_deg", "cropped"),
    [
        ((48, 64), {"FocalLengthIn35mmFilm": 24}, 71.6, False),
        ((36, 64), {"FocalLengthIn35mmFilm": 24}, 71.6, False),
        ((40, 60), {"FocalLengthIn35mmFilm": 24}, 73.7, False),
        ((48, 64), SENSOR | FULL_SIZE, 71.6, False),
        ((36, 64), SENSOR | FULL_SIZE, 71.6, True),
        ((48, 48), {"FocalLengthIn35mmFilm": 24}, 56.8, True),
    ],
    ids=["4:3", "16:9", "3:2", "resized", "cut to 16:9", "cut square"],
)
def test_the_lens_survives_editing(photo, shape, tags, expected_deg, cropped):
    read = photo(PICTURE[: shape[0], : shape[1]], **tags)
    assert hfov_deg(read.camera) == pytest.approx(expected_deg, abs=0.1)
    assert ("cropped" in read.notes) == cropped


def test_a_sensor_resolution_without_the_original_size_is_no_lens(photo):
    with pytest.raises(InputError, match="--hfov-deg"):
        photo(**SENSOR, ExifImageWidth=64, ExifImageHeight=48)


@pytest.mark.parametrize(("flag", "distortion"), [(0, (-0.27, 0.11, 0, 0, -0.03)), (1, ())])
def test_a_factory_calibration_counts_unless_the_camera_applied_it(photo, flag, distortion):
    numbers = " 2018-09-04;2800.0,2800.0,62.5,0,-0.27,0.11,0,0,-0.03"
    xmp = xmp_attributes("drone-dji", DewarpData=numbers, DewarpFlag=flag)
    camera = photo(xmp=xmp, FocalLengthIn35mmFilm=24, **FULL_SIZE).camera
    assert camera.distortion == distortion
    assert camera.cx_px == pytest.approx(31.5 if flag else 32.5)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_the_picture_is_the_sensor_s_whatever_the_orientation(tmp_path, orientation, suffix):
    stored = PICTURE.T.copy() if orientation > 4 else PICTURE
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path, exif=exif, **{"quality": 95} if suffix == ".jpg" else {})
    with path.open("rb") as file, Image.open(file) as picture:
        shown = np.asarray(ImageOps.exif_transpose(picture))
    expected = PICTURE if (orientation, suffix) == (3, ".jpg") else shown
    assert np.abs(read_photo(path, ANY_LENS).observation().image - expected.astype(int)).max() < 4


def test_a_guess_at_which_way_is_up_does_not_turn_the_picture(photo):
    assert photo(given=ANY_LENS, orientation=6).observation().image.shape == (48, 64)


def test_a_picture_turned_by_an_editor_loses_its_angles(photo):
    xmp = xmp_attributes("drone-dji", **NADIR | {"GimbalPitchDegree": -70})
    read = photo(PICTURE.T.copy(), xmp, FocalLengthIn35mmFilm=24, **FULL_SIZE)
    assert read.notes == ["tilt unknown", "heading unknown"]
    assert read.camera.fx_px == pytest.approx(64 * 24 / 34.62, abs=0.1)


def test_a_large_photo_is_decoded_small_without_moving_anything(photo):
    image = np.zeros((2251, 3001), np.uint8)
    image[2000:2040, 2800:2840] = 255
    read, whole = photo(image, given=ANY_LENS), Camera.from_hfov(3001, 2251, 80)
    small = read.observation().image
    assert read.camera == reduced(whole)
    assert small.shape == (562, 750)
    centre_px = [np.average(np.arange(small.shape[1 - a]), weights=small.sum(a)) for a in (0, 1)]
    ray = read.camera.rays(np.array([centre_px]))
    assert ray == pytest.approx(whole.rays(np.array([[2819.5, 2019.5]])), abs=5e-4)


def test_a_thermal_tiff_keeps_its_depth(tmp_path):
    Image.fromarray(PICTURE.astype(np.uint16) + 8000).save(tmp_path / "a.tif")
    image = read_photo(tmp_path / "a.tif", ANY_LENS).observation().image
    assert np.array_equal(image, PICTURE.astype(np.uint16) + 8000)


def test_damage_anywhere_in_the_header_is_read_past_or_refused(tmp_path):
    xmp, path = xmp_attributes("drone-dji", **NADIR), tmp_path / "a.jpg"
    write_photo(path, PICTURE, xmp, (-29.4, -51.9), 5, FocalLengthIn35mmFilm=24, **FULL_SIZE)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    assert read_photo(path, Given()).geotag == pytest.approx((-29.4, -51.9))
    for _ in range(150):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(0, 330, 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            assert read_photo(path, Given()).observation().image.size
        except InputError:
            refused += 1
    assert 0 < refused < 100
