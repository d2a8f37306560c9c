"""The live page's web server: a small process of low priority that repeats what the daemon says.

Its arguments are a listening socket's descriptor and any further host names to answer to. Each line
of its input is a JSON object of news, and it ends with its input. Nothing flows the other way.
"""

import base64
import ipaddress
import json
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

FORMAT_VERSION = 1  # of /health
STALE_S = 2.5

_STALE = {"version": FORMAT_VERSION, "healthy": False, "state": "stale"}
_NICENESS = 10
_MOST_CLIENTS = 64
_PATIENCE_S = 5.0
_JSON, _TEXT = "application/json", "text/plain; charset=utf-8"
_FILES = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_Reply = tuple[HTTPStatus, str, bytes]


class Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, names: Iterable[str]) -> None:
        super().__init__(listener.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.news: dict[str, Any] = {"time_s": -math.inf}
        own = socket.gethostname()
        self._names = {name.lower() for name in ("localhost", own, f"{own}.local", *names)}
        self._seats = threading.Semaphore(_MOST_CLIENTS)

    def reply(self, host: str, path: str) -> _Reply:
        if not self._knows(host):
            advice = b"Use this machine's address, or add the name to status.names.\n"
            return HTTPStatus.FORBIDDEN, _TEXT, advice
        if path in _FILES:
            name, kind = _FILES[path]
            return HTTPStatus.OK, kind, Path(__file__).with_name(name).read_bytes()
        news = self.news
        age_s = time.monotonic() - news["time_s"]
        fresh = age_s <= STALE_S
        health = news["health"] if fresh else _STALE
        match path:
            case "/health":
                status = HTTPStatus.OK if health["healthy"] else HTTPStatus.SERVICE_UNAVAILABLE
                return status, _JSON, json.dumps(health).encode() + b"\n"
            case "/metrics" if fresh:
                return HTTPStatus.OK, f"{_TEXT}; version=0.0.4", news["metrics"].encode()
            case "/page.json" if fresh:
                page = {"health": health, "age_s": age_s, "stale_s": STALE_S, **news["scene"]}
                return HTTPStatus.OK, _JSON, json.dumps(page).encode()
            case "/map.jpg" if fresh:
                return HTTPStatus.OK, "image/jpeg", base64.b64decode(news["map_jpeg"])
            case "/metrics" | "/page.json" | "/map.jpg":
                return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"The daemon is not reporting.\n"
        return HTTPStatus.NOT_FOUND, _TEXT, b"Try /, /health or /metrics.\n"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Past the limit a client is turned away, so that none can use up the memory."""
        return self._seats.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # a phone that walks out of range is no news
        finally:
            self._seats.release()

    def _knows(self, host: str) -> bool:
        """A foreign page can point a name of its own at this machine, but never a bare address."""
        try:
            name = (urlsplit(f"//{host}").hostname or "").rstrip(".")
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _PATIENCE_S

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_head(self) -> bytes:
        # Every browser sends one; some monitors do not.
        host = self.headers.get("Host", "localhost")
        status, kind, body = self.server.reply(host, self.path.partition("?")[0])
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **_HEADERS}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the daemon too, which ends this
    os.nice(_NICENESS)
    server = Server(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for line in sys.stdin:
        if line.endswith("\n"):  # or the daemon was killed while writing it
            server.news = server.news | json.loads(line)


if __name__ == "__main__":
    main()
