"""The town before the tornado as a map, and after it through a network camera."""

import socket
import struct
import threading
import time
from contextlib import suppress

import cv2
import numpy as np
import rasterio
from pilotage.maps.geodesy import MapFrame
from pilotage.models.imagery import read_offsets_px, read_pair
from pilotage.service.flightlog.effects import ORDINARY_EFFECTS, SimulatedCamera
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.localization.camera import Camera
from pymavlink.quaternion import QuaternionBase

LAT_DEG, LON_DEG, GROUND_ABOVE_SEA_M = 37.07, -94.49, 310.0
FRAME = MapFrame(LAT_DEG, LON_DEG)
CAMERA = Camera.from_hfov(640, 480, 75.0)
CAMERA_DELAY_S = 0.07
CAMERA_PORT = 8080

_GSD_M = 0.6
_PERIOD_S = 0.1
_IVF_HEADER, _IVF_FRAME = struct.Struct("<4sHH4sHHII8x"), struct.Struct("<IQ")
_LENS_ABOVE_FEET_M = 0.3
_MOUNT_ERROR = QuaternionBase(np.radians([0.5, -0.5, 1.0]))  # the daemon is not told


def read_scene(data_dir, map_path):
    """Writes the earlier date as a GeoTIFF, and returns the later."""
    folder = data_dir / "pairs" / "joplin-tornado"
    before, after = read_pair(folder / "a" / "joplin.jpg", read_offsets_px(folder)["joplin"])
    height, width = before.shape[:2]
    west_m, north_m = -width * _GSD_M / 2, height * _GSD_M / 2
    crs = f"+proj=tmerc +lat_0={LAT_DEG} +lon_0={LON_DEG} +datum=WGS84"
    transform = rasterio.Affine(_GSD_M, 0, west_m, 0, -_GSD_M, north_m)
    with rasterio.open(map_path, "w", "GTiff", width, height, 3, crs, transform, "uint8") as file:
        file.write(np.moveaxis(before[..., ::-1], 2, 0))
    return Ground(cv2.cvtColor(after, cv2.COLOR_BGR2GRAY), _GSD_M, west_m, north_m, FRAME)


class NetworkCamera(threading.Thread):
    """Fixed to the airframe. It serves JPEG in IVF, the simplest stream that has time stamps, so
    a frame that a busy machine holds up still shows its true age.
    """

    def __init__(self, ground, station):
        super().__init__(daemon=True)
        self.sent_boot_s = []
        self._station = station
        self._lens = SimulatedCamera(Renderer(ground, CAMERA, grain=True), ORDINARY_EFFECTS)
        self._server = socket.create_server(("127.0.0.1", CAMERA_PORT))

    def run(self):
        while True:
            client, _ = self._server.accept()
            with client, suppress(ConnectionError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                size_px = CAMERA.width_px, CAMERA.height_px
                client.sendall(_IVF_HEADER.pack(b"DKIF", 0, 32, b"MJPG", *size_px, 1000, 1))
                first_s, beat = round(time.monotonic(), 1), 0
                while True:
                    beat = max(beat + 1, int((time.monotonic() - first_s) / _PERIOD_S))
                    if jpeg := self._expose(first_s + beat * _PERIOD_S):
                        client.sendall(
                            _IVF_FRAME.pack(len(jpeg), round(beat * _PERIOD_S * 1000)) + jpeg
                        )

    def _expose(self, exposure_s):
        """Returns when the frame is due, with none if the simulator has stalled."""
        boot_s = self._station.boot_s(exposure_s)
        while (later := self._station.truth_at(boot_s + ORDINARY_EFFECTS.exposure_s)) is None:
            if time.monotonic() > exposure_s + 2 * _PERIOD_S:
                return None
            time.sleep(0.005)
        pose = _pose(self._station.truth_at(boot_s))
        image = self._lens.capture(exposure_s, pose, _pose(later))
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
        time.sleep(max(exposure_s + CAMERA_DELAY_S - time.monotonic(), 0))
        self.sent_boot_s.append(boot_s)
        return jpeg


def _pose(truth):
    _, lat_deg, lon_deg, above_sea_m, *quaternion = truth
    attitude = QuaternionBase(quaternion / np.linalg.norm(quaternion)) * _MOUNT_ERROR
    height_m = max(above_sea_m - GROUND_ABOVE_SEA_M, 0.0) + _LENS_ABOVE_FEET_M
    return Pose(*FRAME.to_grid(lat_deg, lon_deg), height_m, *np.degrees(attitude.euler))
