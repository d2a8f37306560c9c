"""Bytes to and from the autopilot. Every failure is an OSError, and the cure is to reopen.

Writes give up rather than queue, because a position that arrives late is a wrong position.
"""

import socket
from contextlib import suppress
from typing import Protocol

import serial

from .address import Address

_READ_BYTES = 65536
_CONNECT_S = 1.0
_SERIAL_WRITE_S = 0.05
_OWN_PORTS = range(20_000, 30_000)  # below those that Linux hands out


class Transport(Protocol):
    def fileno(self) -> int: ...

    def read(self) -> bytes:
        """What has arrived. Call it when `select` says that something has."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class SerialPort:
    def __init__(self, device: str, baud: int) -> None:
        try:
            self._port = serial.Serial(
                device, baud, timeout=0, write_timeout=_SERIAL_WRITE_S, exclusive=True
            )
        except ValueError as error:  # the driver refuses this speed
            raise OSError(str(error)) from error

    def fileno(self) -> int:
        return int(self._port.fileno())

    def read(self) -> bytes:
        return bytes(self._port.read(_READ_BYTES))

    def write(self, data: bytes) -> None:
        self._port.write(data)

    def close(self) -> None:
        self._port.close()


class _Socket:
    def __init__(self, opened: socket.socket) -> None:
        opened.setblocking(False)
        self._socket = opened

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()


class TcpStream(_Socket):
    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self) -> bytes:
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionResetError("the other end closed the connection")
        return data

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)


class UdpPort(_Socket):
    """Speaks to a given peer, or listens and answers one sender."""

    def __init__(self, host: str, port: int, *, listen: bool) -> None:
        address = socket.gethostbyname(host), port
        super().__init__(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self._peer = self._sender = None if listen else address
        if not listen:
            # PX4 answers the first port that it hears until it reboots, and ArduPilot for 3 s. So
            # each reopening, and each restart, must speak from the same one if it is free.
            with suppress(OSError):
                self._socket.bind(("", _OWN_PORTS[(port + 1) % len(_OWN_PORTS)]))
        try:
            self._socket.bind(address) if listen else self._socket.connect(address)
        except OSError:
            self.close()
            raise

    @property
    def port(self) -> int:
        return int(self._socket.getsockname()[1])

    def read(self) -> bytes:
        # A datagram with a bad checksum wakes `select` and then vanishes.
        with suppress(BlockingIOError):
            data, self._sender = self._socket.recvfrom(_READ_BYTES)
            return data
        return b""

    def answer_last_sender(self) -> None:
        self._peer = self._sender

    def write(self, data: bytes) -> None:
        if self._peer:
            self._socket.sendto(data, self._peer)


def open_transport(address: Address, baud: int) -> Transport:
    if address.scheme == "serial":
        return SerialPort(address.target, baud)
    if address.scheme == "tcp":
        return TcpStream(socket.create_connection((address.target, address.port), _CONNECT_S))
    return UdpPort(address.target, address.port, listen=address.scheme == "udpin")
