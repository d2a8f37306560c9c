"""Known mounts and delays, recovered from rendered flights."""

import math

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.terrain import Terrain
from pilotage.service.calibration.mount import calibrate_mount
from pilotage.service.cli.main import app
from pilotage.service.flightlog.effects import ORDINARY_EFFECTS, SimulatedCamera
from pilotage.service.flightlog.flown import Note, Setup, write_note
from pilotage.service.flightlog.folder import FlightWriter, read_flight
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.flightlog.wander import Wander
from pilotage.service.localization.camera import Camera, angles_deg, ned_from_camera
from pilotage.service.localization.records import Attitude, Observation
from typer.testing import CliRunner

CAMERA = Camera(320, 240, 210.0, 210.0, 162.0, 117.0, "pinhole", (-0.1, 0.02))
NOISE = np.random.default_rng(0).normal(size=(700, 700)).astype(np.float32)
TEXTURE = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 2.5), None, 0, 255, cv2.NORM_MINMAX)
GROUND = Ground(TEXTURE.astype(np.uint8), 0.7, -245.0, 245.0)
SLOPE = Terrain(np.array([[-20.0, 20.0]]), -250.0, 0.0, 500.0)


def rocking(t):
    return 12 * math.sin(1.9 * t), 10 * math.sin(1.3 * t + 1), 70 * math.sin(0.6 * t)


def yawing(t):
    return 0.0, 0.0, 70 * math.sin(0.9 * t)


def rotation(angles):
    return ned_from_camera(*np.radians(angles))


def fly(path, body_deg, truth, configured, *, felt_deg=None, seconds=25, spoil=None, seed=0):
    """With a compass error and noisy angles. Only the pictures that will be paired are drawn."""
    rng = np.random.default_rng(seed)
    lens = SimulatedCamera(Renderer(GROUND, CAMERA, SLOPE), ORDINARY_EFFECTS, seed)
    noises = [Wander(0.2, 2.0, rng) for _ in range(3)]
    true_mount, set_mount = (
        rotation([one.roll_deg, one.pitch_deg, one.yaw_deg]) for one in (truth, configured)
    )
    with FlightWriter(path, CAMERA) as writer:
        for step in range(10 * seconds):
            time_s, image = step / 10, None
            if step % 6 == 0:
                exposure_s = time_s - (truth.delay_ms - configured.delay_ms) / 1000
                angles = angles_deg(rotation(body_deg(exposure_s)) @ true_mount)
                place_m = 50 * math.sin(exposure_s / 6), 50 * math.cos(exposure_s / 6)
                image = lens.capture(time_s, Pose(*place_m, 100.0, *angles))
                image = spoil(image) if spoil else image
            felt = np.add((felt_deg or body_deg)(time_s), [noise(time_s) for noise in noises])
            logged = angles_deg(rotation(np.add(felt, (0, 0, 6))) @ set_mount)
            writer.add(Observation(time_s, image, Attitude(*logged), None))
    write_note(path, Note(name=path.name, epoch_s=0, setup=configured))
    return read_flight(path)


@pytest.mark.parametrize(
    ("truth", "configured"),
    [
        (Setup(2.5, -4.0, 3.0, 73.0), Setup()),
        (Setup(-1.0, 23.0, -88.0, 20.0), Setup(0.0, 20.0, -90.0, 150.0)),
        (Setup(1.0, 2.0, 175.0, 310.0), Setup()),
    ],
    ids=["as installed", "as corrected once", "backward"],
)
def test_the_mount_and_the_delay_are_recovered(tmp_path, truth, configured):
    mount = calibrate_mount(fly(tmp_path, rocking, truth, configured), configured)
    for key, tolerance in {
        "roll_deg": 0.3,
        "pitch_deg": 0.3,
        "yaw_deg": 0.5,
        "delay_ms": 5,
    }.items():
        measured = getattr(mount, key)
        assert measured.is_known
        assert abs(measured.value - getattr(truth, key)) < min(tolerance, 3 * measured.sigma)


def test_the_command_prints_settings_and_leaves_out_what_a_gimbal_cannot_show(tmp_path):
    fly(tmp_path, yawing, Setup(2.0, -3.0, 0.0, 90.0), Setup(delay_ms=40.0))
    printed = CliRunner().invoke(app, ["calibrate", "mount", str(tmp_path)]).stdout
    settings = [line.split() for line in printed.splitlines() if " = " in line]
    assert {words[0]: float(words[2]) for words in settings} == {
        "delay_ms": pytest.approx(90, abs=5),
        "roll_deg": pytest.approx(2, abs=0.3),
        "pitch_deg": pytest.approx(-3, abs=0.3),
    }
    assert "does not show yaw_deg" in printed


def test_a_steady_turn_does_not_show_the_delay(tmp_path):
    flight = fly(tmp_path, lambda t: (0, 0, 25 * t), Setup(delay_ms=100), Setup())
    mount = calibrate_mount(flight, Setup())
    assert mount.roll_deg.is_known and not mount.delay_ms.is_known


@pytest.mark.parametrize(
    ("body_deg", "options", "cure"),
    [
        (lambda _: (0, -8, 40), {}, "hardly turns"),
        (rocking, {"seconds": 1}, "too few frames"),
        (rocking, {"spoil": np.zeros_like}, "ground with detail"),
        (rocking, {"spoil": np.fliplr}, "mirrored"),
        (lambda t: (0, 0, rocking(t)[2]), {"felt_deg": rocking}, r"mount\.type"),
    ],
    ids=["straight", "short", "blank", "mirrored", "gimbal set as fixed"],
)
def test_a_flight_that_cannot_determine_them_is_refused(tmp_path, body_deg, options, cure):
    flight = fly(tmp_path, body_deg, Setup(), Setup(), **{"seconds": 15, **options})
    with pytest.raises(InputError, match=cure):
        calibrate_mount(flight, Setup())
