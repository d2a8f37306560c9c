"""Where the autopilot is, spelled as MAVProxy and pymavlink spell it."""

import re
from dataclasses import dataclass

_NETWORK = re.compile(r"(udpin|udpout|udp|tcp):(?://)?([\w-]{1,63}(?:\.[\w-]{1,63})*):(\d{1,5})")


@dataclass(frozen=True)
class Address:
    scheme: str  # serial, udpin (we listen), udpout or tcp (the other end listens)
    target: str  # a device or a host
    port: int = 0


def parse_address(text: str) -> Address:
    if re.fullmatch(r"/[^\0]+", text):
        if re.search(r"[:,]\d{4,}$", text):
            raise ValueError("Give the device alone, and its speed as baud")
        return Address("serial", text)
    match = _NETWORK.fullmatch(text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(
            'Write a serial device such as "/dev/ttyTHS1", "udpin:HOST:PORT" to listen, '
            'or "udpout:HOST:PORT" or "tcp:HOST:PORT" to connect'
        )
    return Address("udpin" if match[1] == "udp" else match[1], match[2], int(match[3]))
