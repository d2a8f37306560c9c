"""Flies once, and leaves figures.json and every log in a folder.

The simulators listen on fixed ports of every interface, so this runs only in a network namespace
that has nothing but loopback.
"""

import argparse
import json
import math
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
from pilotage.service.flightlog.camera_file import write_camera

from .routes import HEIGHT_M, ROUTES
from .scene import (
    CAMERA,
    CAMERA_DELAY_S,
    CAMERA_PORT,
    FRAME,
    GROUND_ABOVE_SEA_M,
    NetworkCamera,
    read_scene,
)
from .score import Timeline, score
from .simulators import DAEMON_PORT, SIMULATORS
from .station import Station, mavlink

_PILOTAGE = Path(sys.executable).with_name("pilotage")
_TURN_S = 3.5  # at either end of a leg
_ON_TRACK_M = 5.0
_FLIGHT_S = 600
_LANDING_S = 180


def fly(options):
    folder, route = options.folder, ROUTES[options.route]
    ground = read_scene(options.data, folder / "map.tif")
    _configure(options)
    with ExitStack() as stack:
        tlog = stack.enter_context((folder / "station.tlog").open("wb"))
        station = stack.enter_context(closing(Station(tlog)))
        simulator = SIMULATORS[options.simulator](options.binary, station)
        launch = simulator.launch(folder, FRAME.to_geodetic(*route.home_m), options.parameters)
        stack.enter_context(_running(folder / "simulator.log", *launch))
        station.wait("a heartbeat", lambda: station.heartbeats, 60)
        simulator.prepare()
        _check_parameters(simulator, options.parameters)

        camera = NetworkCamera(ground, station)
        camera.start()
        command = [_PILOTAGE, "run", "--config", "pilotage.toml"]
        daemon = stack.enter_context(_running(folder / "daemon.log", command, {}))
        station.wait("the daemon to open the camera", lambda: camera.sent_boot_s, 60)
        station.wait("a home position", lambda: "HOME_POSITION" in station.latest, 120)
        station.upload(_mission(route, simulator.first_items))
        simulator.take_off()
        timeline, stopped = Timeline(), None
        try:
            _direct(station, simulator, route, timeline)
        except TimeoutError as error:
            if timeline.cut_s is None:
                raise
            stopped = str(error)
        timeline.end_s = station.boot_s()
        figures = score(station, route, timeline, simulator.mission_mode, camera.sent_boot_s)
        figures |= {"stopped": stopped, "daemon_exit": daemon.poll(), "timeline": vars(timeline)}
        (folder / "figures.json").write_text(json.dumps(figures, indent=1))


def _configure(options):
    folder = options.folder
    models = ["--models", options.models] if options.models else []
    build = [_PILOTAGE, "map", "build", "map.tif", "-o", "map.pack", *models]
    subprocess.run(build, cwd=folder, check=True)
    write_camera(folder / "camera.json", CAMERA)
    settings = {
        "version": 1,
        "mode": options.mode,
        "map": "map.pack",
        "models": options.models,
        "camera.source": f"tcp://127.0.0.1:{CAMERA_PORT}",
        "camera.calibration": "camera.json",
        "camera.delay_ms": 1000 * CAMERA_DELAY_S,
        "link.address": f"udpin:127.0.0.1:{DAEMON_PORT}",
        "link.output": options.output,
        "recorder.folder": "recordings",
    }
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items() if value)
    (folder / "pilotage.toml").write_text("".join(lines))


@contextmanager
def _running(log, command, environment):
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def _check_parameters(simulator, paths):
    """Both simulators skip a name that they do not know."""
    for path in paths:
        for name, value in simulator.read_parameter_file(path).items():
            if not math.isclose(loaded := simulator.parameter(name), value, rel_tol=1e-6):
                raise SystemExit(f"{path.name} sets {name} to {value}, but it is {loaded}")


def _mission(route, first_items):
    def item(command, place_m, height_m, first=0.0):
        frame = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT
        return frame, command, first, 0, 0, math.nan, *FRAME.to_geodetic(*place_m), height_m

    items = [item(mavlink.MAV_CMD_NAV_WAYPOINT, route.home_m, 0)] * first_items
    items.append(item(mavlink.MAV_CMD_NAV_TAKEOFF, route.home_m, route.climb_m))
    for point in route.waypoints:
        place_m = point.east_m, point.north_m
        items.append(item(mavlink.MAV_CMD_NAV_WAYPOINT, place_m, point.height_m, point.hover_s))
    return [*items, item(mavlink.MAV_CMD_NAV_LAND, route.home_m, 0)]


def _direct(station, simulator, route, timeline):
    """Takes GNSS away and falsifies it, by where the aircraft truly is."""

    def wait(what, condition, timeout_s):
        station.wait(what, lambda: condition() or not station.armed, timeout_s)

    def heading_for(waypoint):
        return station.latest["MISSION_CURRENT"].seq >= simulator.first_items + 1 + waypoint

    def apart_m(waypoint):
        east_m, north_m = FRAME.to_grid(*station.truth[-1][1:3])
        point = route.waypoints[waypoint]
        return abs(east_m - point.east_m), abs(north_m - point.north_m)

    def settled_on(leg):
        along_m, across_m = apart_m(leg - 1)
        return heading_for(leg) and along_m > turn_m and across_m < _ON_TRACK_M

    turn_m = _TURN_S * route.speed_m_s
    top_m = GROUND_ABOVE_SEA_M + HEIGHT_M - 5
    station.wait("the climb", lambda: station.truth[-1][3] > top_m, 120)
    timeline.cut_s = station.boot_s()
    simulator.cut_gnss()

    if (leg := route.false_leg) is not None:
        wait("the leg", lambda: settled_on(leg), _FLIGHT_S)
        if station.armed:
            timeline.false_from_s = station.boot_s()
            simulator.falsify_gnss()
            try:
                wait("the end of the leg", lambda: apart_m(leg)[0] < turn_m, 60)
            finally:
                timeline.false_until_s = station.boot_s()
            simulator.cut_gnss()
    if route.lands:
        wait("the last waypoint", lambda: heading_for(len(route.waypoints)), _FLIGHT_S)
        wait("the landing", lambda: False, _LANDING_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator", choices=SIMULATORS)
    parser.add_argument("route", choices=ROUTES)
    for name in ("--binary", "--data", "--folder"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--parameters", type=Path, nargs="+", required=True)
    parser.add_argument("--mode", required=True)
    parser.add_argument("--output")
    parser.add_argument("--models")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("run this under `unshare --net`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are stopped
    cv2.setNumThreads(1)
    fly(options)


if __name__ == "__main__":
    main()
