"""`pilotage simulate`: render a flight over georeferenced imagery."""

import logging
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ..flightlog import defaults
from .options import progress_bars
from .values import number_option, parse_position

_OBLIQUE_REACH = 10.0  # how many heights away an oblique camera's ground is still read
_LEAST_VIEW_PX = 32  # of the raster, from the middle of the view to its corner

_log = logging.getLogger(__name__)


# The localizer's own enumeration would bring NumPy into `--help`.
class HeightDatum(str, Enum):
    GROUND = "ground"
    TAKEOFF = "takeoff"
    SEA_LEVEL = "sea_level"
    RANGEFINDER = "rangefinder"


def simulate(
    imagery_paths: Annotated[
        list[Path],
        typer.Option("--imagery", metavar="RASTER", help="The ground. Repeat it for more files."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FLIGHT", help="A new or empty folder.")
    ],
    dem: Annotated[
        Path | None, typer.Option(metavar="RASTER", help="An elevation model; else level ground.")
    ] = None,
    waypoints: Annotated[
        list[str] | None,
        typer.Option("--waypoint", metavar="LAT,LON", help="Repeat it for a path; else a survey."),
    ] = None,
    length_m: Annotated[
        float, number_option("--length-m", 10, 200_000, "The survey's greatest length.")
    ] = 1500,
    height_m: Annotated[
        float | None,
        number_option(
            "--height-m",
            2,
            8000,
            f"Above the start: {defaults.HEIGHT_M:g}, or less on a small raster.",
        ),
    ] = None,
    speed_m_s: Annotated[
        float, number_option("--speed-m-s", 0.5, 100, "Over the ground.")
    ] = defaults.SPEED_M_S,
    acceleration_m_s2: Annotated[
        float, number_option("--acceleration-m-s2", 0.5, 8, "The limit that rounds the turns.")
    ] = defaults.ACCELERATION_M_S2,
    rate_hz: Annotated[float, number_option("--rate-hz", 0.01, 120, "Frames a second.")] = 5,
    take_off: Annotated[bool, typer.Option("--take-off", help="Start on the ground.")] = False,
    land: Annotated[bool, typer.Option("--land", help="End on the ground.")] = False,
    camera_path: Annotated[
        Path | None,
        typer.Option("--camera", metavar="FILE", help="A camera.json; else 640x360, 80 degrees."),
    ] = None,
    gimbal: Annotated[
        bool, typer.Option("--gimbal/--fixed-mount", help="A fixed camera tilts with the aircraft.")
    ] = True,
    pitch_deg: Annotated[
        float, number_option("--pitch-deg", -85, 85, "From straight down toward the nose.")
    ] = 0,
    blur_px: Annotated[
        float, number_option("--blur-px", 0, 20, "The lens's sigma.")
    ] = defaults.BLUR_PX,
    exposure_ms: Annotated[
        float, number_option("--exposure-ms", 0, 200, "For motion blur.")
    ] = defaults.EXPOSURE_S * 1000,
    noise: Annotated[
        float, number_option("--noise", 0, 100, "Sigma in grey levels.")
    ] = defaults.NOISE,
    vignetting: Annotated[
        float, number_option("--vignetting", 0, 1, "The share of light lost in the corners.")
    ] = defaults.VIGNETTING,
    exposure_drift: Annotated[
        float, number_option("--exposure-drift", 0, 1, "Sigma of the gain, as a share.")
    ] = defaults.EXPOSURE_DRIFT,
    visibility_km: Annotated[
        float, number_option("--visibility-km", 0.01, 10**6, "For haze.")
    ] = defaults.VISIBILITY_M / 1000,
    thermal: Annotated[
        defaults.Thermal | None, typer.Option(help="Thermal-like 16 bit frames.")
    ] = None,
    heading: Annotated[bool, typer.Option(help="Whether yaw_deg is filled in.")] = True,
    compass_bias_deg: Annotated[
        float, number_option("--compass-bias-deg", -180, 180, "Added to the true yaw.")
    ] = defaults.COMPASS_BIAS_DEG,
    compass_wander_deg: Annotated[
        float, number_option("--compass-wander-deg", 0, 90, "Sigma of the compass's slow drift.")
    ] = defaults.COMPASS_WANDER_DEG,
    attitude_noise_deg: Annotated[
        float, number_option("--attitude-noise-deg", 0, 20, "Sigma of each angle's smooth error.")
    ] = defaults.ATTITUDE_NOISE_DEG,
    mount_roll_deg: Annotated[
        float, number_option("--mount-roll-deg", -45, 45, "Added to the true roll.")
    ] = defaults.MOUNT_ROLL_DEG,
    mount_pitch_deg: Annotated[
        float, number_option("--mount-pitch-deg", -45, 45, "Added to the true pitch.")
    ] = defaults.MOUNT_PITCH_DEG,
    height_scale: Annotated[
        float, number_option("--height-scale", 0.25, 3, "The logged height over the true one.")
    ] = defaults.HEIGHT_SCALE,
    height_noise_m: Annotated[
        float, number_option("--height-noise-m", 0, 100, "Sigma of the height's smooth error.")
    ] = defaults.HEIGHT_NOISE_M,
    height_datum: Annotated[
        HeightDatum, typer.Option(help="What the logged height is measured from.")
    ] = HeightDatum.GROUND,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same flight.")] = 0,
) -> None:
    """Render a flight over imagery. The camera and the sensors have ordinary faults."""
    import numpy as np

    from ...maps.elevation import read_terrain
    from ...maps.geodesy import Bounds
    from ...maps.imagery import open_imagery
    from ..flightlog.camera_file import read_camera
    from ..flightlog.effects import Effects
    from ..flightlog.folder import FlightWriter, require_unused
    from ..flightlog.ground import Ground
    from ..flightlog.sensors import SensorErrors
    from ..flightlog.simulation import simulate_flight
    from ..flightlog.survey import fitting_height_m, survey_pattern, view_radius_m
    from ..flightlog.trajectory import Plan
    from ..footage.ahead import ahead
    from ..localization.camera import Camera
    from ..localization.records import Datum

    require_unused(output)
    positions = [parse_position("--waypoint", text, "47.3977,8.5456") for text in waypoints or []]
    camera = read_camera(camera_path) if camera_path else Camera.from_hfov(640, 360, 80.0)
    imagery = open_imagery(imagery_paths)
    height_m = height_m or fitting_height_m(imagery.bounds_m, camera)
    path_m = [imagery.frame.to_grid(lat_deg, lon_deg) for lat_deg, lon_deg in positions]
    plan = Plan(
        path_m or survey_pattern(imagery.bounds_m, camera, height_m, length_m),
        height_m=height_m,
        speed_m_s=speed_m_s,
        acceleration_m_s2=acceleration_m_s2,
        take_off=take_off,
        land=land,
        gimbal=gimbal,
        camera_pitch_deg=pitch_deg,
    )
    effects = Effects(
        blur_px=blur_px,
        exposure_s=exposure_ms / 1000,
        noise=noise,
        vignetting=vignetting,
        exposure_drift=exposure_drift,
        visibility_m=visibility_km * 1000,
        thermal=thermal,
    )
    errors = SensorErrors(
        compass_bias_deg=compass_bias_deg,
        compass_wander_deg=compass_wander_deg,
        heading=heading,
        attitude_noise_deg=attitude_noise_deg,
        mount_roll_deg=mount_roll_deg,
        mount_pitch_deg=mount_pitch_deg,
        height_scale=height_scale,
        height_noise_m=height_noise_m,
        datum=Datum(height_datum.value),
    )

    # Only the ground in sight is read, and no finer than the camera could show it.
    sight_m = _OBLIQUE_REACH * height_m
    in_sight_m = np.concatenate([np.add(plan.waypoints, side * sight_m) for side in (-1, 1)])
    ground = Ground.from_imagery(imagery, Bounds.around(*in_sight_m.T), height_m / camera.fx_px / 2)
    terrain = read_terrain(dem, imagery.frame, ground.bounds_m) if dem else None
    flight = simulate_flight(
        ground,
        camera,
        plan,
        rate_hz=rate_hz,
        terrain=terrain,
        effects=effects,
        errors=errors,
        seed=seed,
    )
    if view_radius_m(camera, height_m) < _LEAST_VIEW_PX * ground.gsd_m:
        _log.warning("At %.1f m a pixel the frames will be a blur. Raise --height-m.", ground.gsd_m)

    with FlightWriter(output, camera) as writer, progress_bars() as report:
        for done, (truth, observation) in enumerate(ahead(flight), 1):
            writer.add(observation, truth.reference)
            report("Rendering", done, len(flight))
    print(f"{output}: {len(flight)} frames, {len(flight) / rate_hz:.0f} s at {height_m:.0f} m")
