"""How each flight stack's own simulator is started, flown and deprived of GNSS."""

import math
import os
import struct
import time

import numpy as np

from .routes import FALSE_GNSS_NORTH_M
from .scene import FRAME, GROUND_ABOVE_SEA_M
from .station import PORT, mavlink

DAEMON_PORT = 14549
_WIND_M_S = 3.0  # from the north, across the legs
_FALSE_LAT_DEG = FRAME.to_geodetic(0, FALSE_GNSS_NORTH_M)[0] - FRAME.to_geodetic(0, 0)[0]
_ARMING_S = 120


class ArduCopter:
    model, stock_parameters, mission_mode = "quad", "default_params/copter.parm", 3
    # AUTO_OPTIONS lets a mission arm and take off with nobody at the sticks.
    airframe = (("AUTO_OPTIONS", 3), ("WPNAV_SPEED_UP", 400))
    first_items = 1  # ArduPilot keeps home in item 0

    def __init__(self, binary, station):
        self._binary, self._station = binary, station

    def launch(self, folder, home_deg, parameter_files):
        """The command line and the additions to the environment."""
        rig = {
            "SERIAL2_PROTOCOL": 2,
            "SERIAL2_BAUD": 921,
            "SIM_WIND_SPD": _WIND_M_S,
            "SIM_WIND_DIR": 0,
            **dict(self.airframe),
        }
        rig_file = folder / "rig.parm"
        rig_file.write_text("".join(f"{name} {value}\n" for name, value in rig.items()))
        stock_file = self._binary.parents[3] / "Tools" / "autotest" / self.stock_parameters
        return [
            self._binary,
            f"--model={self.model}",
            f"--home={home_deg[0]},{home_deg[1]},{GROUND_ABOVE_SEA_M},90",
            f"--defaults={','.join(map(str, [stock_file, rig_file, *parameter_files]))}",
            f"--serial0=udpclient:127.0.0.1:{PORT}",
            f"--serial2=udpclient:127.0.0.1:{DAEMON_PORT}",
        ], {}

    @staticmethod
    def read_parameter_file(path):
        lines = (line.partition("#")[0].replace(",", " ") for line in path.read_text().splitlines())
        return {words[0]: float(words[1]) for words in map(str.split, lines) if words}

    def parameter(self, name):
        return self._station.read_parameter(name).param_value

    def prepare(self):
        for name in ("ATTITUDE", "SIM_STATE"):
            self._station.stream(name, 40)
        for name in ("GLOBAL_POSITION_INT", "MISSION_CURRENT"):
            self._station.stream(name, 10)
        self._station.stream("HOME_POSITION", 1)

    def take_off(self):
        custom = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        self._station.command(mavlink.MAV_CMD_DO_SET_MODE, custom, self.mission_mode)
        self._station.command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1, timeout_s=_ARMING_S)

    def cut_gnss(self):
        self._station.set_parameter("SIM_GPS1_ENABLE", 0)

    def falsify_gnss(self):
        self._station.set_parameter("SIM_GPS1_GLTCH_X", _FALSE_LAT_DEG)
        self._station.set_parameter("SIM_GPS1_ENABLE", 1)


class ArduPlane(ArduCopter):
    model, stock_parameters, mission_mode = "plane", "models/plane.parm", 10
    # The bank limit is the firmware's default, which the simulator's file raises to 65.
    airframe = (("AIRSPEED_CRUISE", 25), ("ROLL_LIMIT_DEG", 45), ("WP_RADIUS", 90))


class Px4:
    """SIH's own receiver cannot be moved, so GNSS comes from here, as HIL_GPS."""

    mission_mode = 4 << 24 | 4 << 16
    first_items = 0

    def __init__(self, binary, station):
        self._binary, self._station = binary, station
        self._false_lat_deg = 0.0  # None is no fix
        self._gnss_due_s = 0.0
        self._rng = np.random.default_rng(0)

    def launch(self, folder, home_deg, parameter_files):
        parameters = {
            "SENS_EN_GPSSIM": 0,
            "MAV_USEHILGPS": 1,
            "SIH_WIND_N": -_WIND_M_S,
            "MPC_XY_CRUISE": 10,
            "SIH_KDV": 0.5,  # at the stock drag it needs 45 degrees of tilt to reach 9 m/s
            "SDLOG_PROFILE": 1,
        }
        for path in parameter_files:
            parameters |= self.read_parameter_file(path)
        environment = {f"PX4_PARAM_{name}": f"{value:g}" for name, value in parameters.items()}
        environment |= {
            "PX4_SIM_MODEL": "sihsim_quadx",
            "PX4_HOME_LAT": str(home_deg[0]),
            "PX4_HOME_LON": str(home_deg[1]),
            "PX4_HOME_ALT": str(GROUND_ABOVE_SEA_M),
        }
        # Flights at the same time share PX4's lock files. From 10 up, all use DAEMON_PORT.
        instance = 10 + os.getpid() % 200
        etc = self._binary.parents[1] / "etc"
        return [self._binary, "-d", "-i", str(instance), "-w", folder, etc], environment

    @staticmethod
    def read_parameter_file(path):
        lines = (line.partition("#")[0] for line in path.read_text().splitlines())
        return {words[2]: float(words[3]) for words in map(str.split, lines) if words}

    def parameter(self, name):
        reply = self._station.read_parameter(name)
        if reply.param_type == mavlink.MAV_PARAM_TYPE_REAL32:
            return reply.param_value
        return struct.unpack("<i", struct.pack("<f", reply.param_value))[0]

    def prepare(self):
        for name in ("POSITION_TARGET_LOCAL_NED", "LOCAL_POSITION_NED", "ATTITUDE_TARGET"):
            self._station.stream(name, 0)
        for name in ("ATTITUDE_QUATERNION", "SERVO_OUTPUT_RAW"):
            self._station.stream(name, 0)
        self._station.stream("HIL_STATE_QUATERNION", 50)
        self._station.stream("GLOBAL_POSITION_INT", 10)
        self._station.on_poll.append(self._send_gnss)

    def take_off(self):
        self._station.command(mavlink.MAV_CMD_MISSION_START, timeout_s=_ARMING_S)

    def cut_gnss(self):
        self._false_lat_deg = None

    def falsify_gnss(self):
        self._false_lat_deg = _FALSE_LAT_DEG

    def _send_gnss(self):
        true = self._station.latest.get("HIL_STATE_QUATERNION")
        if true is None or time.monotonic() < self._gnss_due_s:
            return
        self._gnss_due_s = time.monotonic() + 0.1
        if self._false_lat_deg is None:
            fields = 0, 0, 0, 0, 9999, 9999, 0, 0, 0, 0, 65535, 0
        else:
            # A centimetre or so of noise: PX4 takes readings that never change for a fault.
            place = np.array([true.lat + self._false_lat_deg * 1e7, true.lon, true.alt])
            place = np.rint(place + self._rng.normal(0, (1, 1, 10))).astype(int).tolist()
            speed = round(math.hypot(true.vx, true.vy))
            course = int(math.degrees(math.atan2(true.vy, true.vx)) % 360 * 100)
            fields = 3, *place, 90, 150, speed, true.vx, true.vy, true.vz, course, 12
        self._station.send(mavlink.MAVLink_hil_gps_message(0, *fields), as_aircraft=True)


SIMULATORS = {"arducopter": ArduCopter, "arduplane": ArduPlane, "px4": Px4}
