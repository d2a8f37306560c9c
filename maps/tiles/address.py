"""A service's address. Any part of it but the host may be a key, so nothing else is ever shown."""

import hashlib
import re
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

from ...engines.errors import InputError

_KEY_NAME = re.compile(r"key|token|secret|passw|^(auth|sig|signature|session|tk)$", re.IGNORECASE)
_WMTS_NAMES = ("service", "request", "version", "acceptversions", "layer")
_SHORTEST_SECRET = 6
_LONGEST_PLAIN_WORD = 15


class Address:
    def __init__(self, url: str) -> None:
        self.url = url = url.strip()
        try:
            self._parts = parts = urlsplit(url)
            # The port of a template such as {switch:a,b}.host is read once that is filled in.
            self._origin = parts.hostname, parts.port
        except ValueError:
            raise _not_an_address() from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise _not_an_address()
        self.host = re.sub(r"[^\w.-]+", "-", parts.hostname).strip("-")
        self._query = parse_qsl(parts.query, keep_blank_values=True)

    def __repr__(self) -> str:
        return f"Address({self.host})"

    def parameter(self, name: str) -> str | None:
        return next((value for key, value in self._query if key.lower() == name), None)

    def fingerprint(self, *more: str) -> str:
        """Tells one service from another, and outlasts a change of password or of a named key."""
        query = sorted(pair for pair in self._query if not _KEY_NAME.search(pair[0]))
        identity = repr((self._origin, self._parts.path, query, more))
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def lend_keys(self, url: str) -> str:
        """`url` with this address's query and login, if it is on the same server.

        Capabilities often list their tiles without the key that fetched them.
        """
        other = Address(url)
        if other._origin != self._origin:
            return url
        taken = {*_WMTS_NAMES, *(name.lower() for name, _ in other._query)}
        lent = [
            pair
            for pair in self._parts.query.split("&")
            if unquote(pair.partition("=")[0]).lower() not in taken
        ]
        query = "&".join(filter(None, [other._parts.query, *lent]))
        # A server behind a proxy lists itself as http, and a key must not travel in the clear.
        scheme = "https" if "https" in (self._parts.scheme, other._parts.scheme) else "http"
        return urlunsplit((scheme, self._parts.netloc, other._parts.path, query, ""))

    def scrub(self, text: str) -> str:
        """Words from the server, without the addresses and keys that it may have echoed."""
        parts = self._parts
        secrets = [parts.username, parts.password]
        secrets += [
            value or name
            for pairs in (
                self._query,
                (pair.partition("=")[::2] for pair in parts.query.split("&")),
            )
            for name, value in pairs
            if _KEY_NAME.search(name)
            or (name.lower() not in _WMTS_NAMES and len(value or name) >= _SHORTEST_SECRET)
        ]
        secrets += [
            word
            for word in parts.path.split("/")
            if len(word) >= _SHORTEST_SECRET
            and (len(word) > _LONGEST_PLAIN_WORD or not (word.isalpha() and word[1:].islower()))
        ]
        text = re.sub(r"\w+://\S+", "...", text)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "...").replace(unquote(secret), "...")
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _not_an_address() -> InputError:
    return InputError(
        "The tile service's address is not a web address. Write it in quotes, as in "
        "'https://tiles.example.com/{z}/{x}/{y}.jpg'."
    )
