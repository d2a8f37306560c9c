"""The ground station: it commands the simulator, and records its truth and its estimate."""

import select
import socket
import struct
import time
from bisect import bisect_left
from collections import deque

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

PORT = 14550
_POLL_S = 0.01
_RETRY_S = 1.0
_CLOCK_SAMPLES = 150


class Station:
    """Times that end in `boot_s` are the autopilot's. The rest are `time.monotonic`."""

    def __init__(self, tlog):
        self.latest = {}
        self.truth = []  # boot_s, lat_deg, lon_deg, above_sea_m, quaternion w, x, y, z
        self.estimates = []  # boot_s, lat_deg, lon_deg
        self.heartbeats = []  # boot_s, message
        self.texts = []  # boot_s, text
        self.parameters = {}
        self.on_poll = []
        self._tlog = tlog
        self._offsets_s = deque(maxlen=_CLOCK_SAMPLES)
        self._offset_s = 0.0
        self._peer = self._system_id = None
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", PORT))
        self._codec = mavlink.MAVLink(None, 255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self._codec.robust_parsing = True
        self._beat_s = 0.0

    @property
    def target(self):
        return self._system_id, mavlink.MAV_COMP_ID_AUTOPILOT1

    @property
    def armed(self):
        return bool(self.latest["HEARTBEAT"].base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)

    def boot_s(self, time_s=None):
        return (time.monotonic() if time_s is None else time_s) + self._offset_s

    def truth_at(self, boot_s):
        """None until the simulator has got that far."""
        count = len(self.truth)  # another thread may be adding to it
        after = bisect_left(self.truth, boot_s, hi=count, key=lambda row: row[0])
        if not 0 < after < count:
            return None
        first, second = np.array(self.truth[after - 1 : after + 1])
        second[4:] *= np.sign(first[4:] @ second[4:])
        return first + (second - first) * (boot_s - first[0]) / (second[0] - first[0])

    def send(self, message, *, as_aircraft=False):
        self._codec.srcSystem = self._system_id if as_aircraft else 255
        self._socket.sendto(message.pack(self._codec), self._peer)
        self._codec.seq = (self._codec.seq + 1) % 256

    def wait(self, what, condition, timeout_s, retry=None):
        deadline_s, retry_s = time.monotonic() + timeout_s, 0.0
        while not condition():
            if time.monotonic() > deadline_s:
                last_words = [text for _, text in self.texts[-5:]]
                raise TimeoutError(f"Waited {timeout_s} s for {what}. Last heard: {last_words}")
            if retry and time.monotonic() > retry_s:
                retry_s = time.monotonic() + _RETRY_S
                retry()
            self.poll()

    def command(self, command, *values, timeout_s=10):
        """Repeats it until it is accepted."""
        values = (*values, *[0] * (7 - len(values)))
        message = mavlink.MAVLink_command_long_message(*self.target, command, 0, *values)
        self.latest.pop("COMMAND_ACK", None)

        def accepted():
            ack = self.latest.get("COMMAND_ACK")
            return ack and (ack.command, ack.result) == (command, mavlink.MAV_RESULT_ACCEPTED)

        name = mavlink.enums["MAV_CMD"][command].name
        self.wait(name, accepted, timeout_s, lambda: self.send(message))

    def stream(self, name, rate_hz):
        message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
        interval_us = 1e6 / rate_hz if rate_hz else -1
        self.command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, interval_us)

    def read_parameter(self, name):
        request = mavlink.MAVLink_param_request_read_message(*self.target, name.encode(), -1)
        return self._parameter_after(name, request)

    def set_parameter(self, name, value):
        kind = mavlink.MAV_PARAM_TYPE_REAL32
        self._parameter_after(
            name, mavlink.MAVLink_param_set_message(*self.target, name.encode(), value, kind)
        )

    def upload(self, items):
        """Each item is a frame, a command, four parameters, latitude, longitude and height."""
        self.latest.pop("MISSION_ACK", None)
        self.send(mavlink.MAVLink_mission_count_message(*self.target, len(items)))

        def accepted():
            for kind in ("MISSION_REQUEST", "MISSION_REQUEST_INT"):
                if request := self.latest.pop(kind, None):
                    frame, command, *values, lat_deg, lon_deg, height_m = items[request.seq]
                    place = round(lat_deg * 1e7), round(lon_deg * 1e7), height_m
                    header = *self.target, request.seq, frame, command, 0, 1
                    self.send(mavlink.MAVLink_mission_item_int_message(*header, *values, *place))
            ack = self.latest.get("MISSION_ACK")
            return ack and ack.type == mavlink.MAV_MISSION_ACCEPTED

        self.wait("the mission to be accepted", accepted, 20)

    def poll(self):
        time.sleep(_POLL_S)
        while select.select([self._socket], [], [], 0)[0]:
            data, self._peer = self._socket.recvfrom(65536)
            for message in self._codec.parse_buffer(data) or ():
                self._handle(message)
        if self._system_id and time.monotonic() > self._beat_s:
            self._beat_s = time.monotonic() + 1
            kind = mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID
            self.send(mavlink.MAVLink_heartbeat_message(*kind, 0, 0, 0, 3))
        for hook in self.on_poll:
            hook()

    def close(self):
        self._socket.close()

    def _parameter_after(self, name, request):
        self.parameters.pop(name, None)
        self.wait(
            f"parameter {name}", lambda: name in self.parameters, 10, lambda: self.send(request)
        )
        return self.parameters[name]

    def _handle(self, message):
        kind = message.get_type()
        if kind == "BAD_DATA":
            return
        self._tlog.write(struct.pack(">Q", time.time_ns() // 1000) + message.get_msgbuf())
        if kind == "STATUSTEXT":
            self.texts.append((self.boot_s(), message.text))
        if message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
            return
        self.latest[kind] = message
        match kind:
            case "HEARTBEAT":
                self._system_id = message.get_srcSystem()
                self.heartbeats.append((self.boot_s(), message))
            case "PARAM_VALUE":
                self.parameters[message.param_id] = message
            case "GLOBAL_POSITION_INT":
                place = message.lat / 1e7, message.lon / 1e7
                self.estimates.append((message.time_boot_ms / 1000, *place))
            case "SIM_STATE" if "ATTITUDE" in self.latest:
                # It has no stamp, but follows an ATTITUDE of the same rate in the same loop.
                self._add_truth(
                    self.latest["ATTITUDE"].time_boot_ms / 1000,
                    (message.lat_int / 1e7, message.lon_int / 1e7, message.alt),
                    (message.q1, message.q2, message.q3, message.q4),
                )
            case "HIL_STATE_QUATERNION":
                place = message.lat / 1e7, message.lon / 1e7, message.alt / 1000
                self._add_truth(message.time_usec / 1e6, place, message.attitude_quaternion)

    def _add_truth(self, boot_s, place, quaternion):
        if not self.truth or boot_s > self.truth[-1][0]:
            self.truth.append((boot_s, *place, *quaternion))
            self._offsets_s.append(boot_s - time.monotonic())
            self._offset_s = max(self._offsets_s)  # by the promptest
