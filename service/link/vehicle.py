"""What the autopilot says of itself, as opposed to what its sensors say."""

from .parameters import Version
from .wire import Message, mavlink


class Vehicle:
    def __init__(self) -> None:
        self.version: Version | None = None
        self.armed: bool | None = None
        self.signs = False
        self.believed_deg: tuple[float, float] | None = None  # perhaps our own output
        self._rolls = False
        self._landed_state = mavlink.MAV_LANDED_STATE_UNDEFINED

    @property
    def parked(self) -> bool:
        """Known to stand still on the ground. An armed plane may be on its take-off run."""
        if self._landed_state == mavlink.MAV_LANDED_STATE_UNDEFINED or self._rolls:
            return self.armed is False
        return bool(self._landed_state == mavlink.MAV_LANDED_STATE_ON_GROUND)

    def handle(self, message: Message) -> None:
        self.signs = bool(message.get_header().incompat_flags & mavlink.MAVLINK_IFLAG_SIGNED)
        match message.get_type():
            case "HEARTBEAT":
                self.armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
                self._rolls = message.type == mavlink.MAV_TYPE_FIXED_WING
            case "EXTENDED_SYS_STATE":
                self._landed_state = message.landed_state
            case "AUTOPILOT_VERSION":
                major, minor, patch, _ = message.flight_sw_version.to_bytes(4, "big")
                self.version = major, minor, patch
            case "GLOBAL_POSITION_INT" if message.lat or message.lon:
                self.believed_deg = message.lat / 1e7, message.lon / 1e7
