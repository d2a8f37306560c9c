"""What a tile service offers, and where each of its tiles is."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from ...engines.errors import InputError
from .address import Address
from .grid import Tile, TileGrid

MAX_ZOOM = 24

PLACEHOLDER = re.compile(r"(?:\$?\{|%7B)([\w-]+)(?:\}|%7D)", re.IGNORECASE)
_SUBDOMAINS = re.compile(r"\{(?:s|switch:(\w+)[\w,]*|([a-z0-9])-[a-z0-9])\}")
_SYNONYMS = {"zoom": "z", "q": "quadkey", "ty": "-y"}


@dataclass(frozen=True)
class Service:
    host: str  # all that may be shown of its address
    fingerprint: str
    grids: tuple[TileGrid, ...]  # coarsest first
    credit: str
    template: str = field(repr=False)  # may hold a key

    def url(self, grid: TileGrid, tile: Tile) -> str:
        row, column = tile
        bits = reversed(range((grid.rows - 1).bit_length()))
        values = {
            "z": quote(grid.name, safe=":"),
            "x": column,
            "y": row,
            "-y": grid.rows - 1 - row,
            "quadkey": "".join(str((column >> bit & 1) + 2 * (row >> bit & 1)) for bit in bits),
        }
        return PLACEHOLDER.sub(lambda found: str(values[_canonical(found[1])]), self.template)


def address_of(url: str) -> Address:
    """Of a choice of servers, the first: the limit on connections is for the whole service."""
    url = _SUBDOMAINS.sub(lambda found: found[1] or found[2] or "a", url)
    return Address(url.replace("{r}", ""))  # {r} asks for tiles of double the resolution


def template_service(address: Address) -> Service:
    """XYZ, TMS or quadkey tiles on the usual Web Mercator grid."""
    names = {_canonical(name) for name in PLACEHOLDER.findall(address.url)}
    if "tilematrix" in names:
        raise InputError(
            f"The address of {address.host} is a WMTS template, which does not say where its "
            "tiles lie. Give the address of the service's capabilities instead."
        )
    if names not in ({"z", "x", "y"}, {"z", "x", "-y"}, {"quadkey"}):
        raise InputError(
            f"The address of {address.host} must hold {{z}}, {{x}} and {{y}} ({{-y}} for TMS), or "
            "{quadkey}, and nothing else in braces. Fill in the rest, such as your key."
        )
    grids = tuple(map(TileGrid.web_mercator, range(MAX_ZOOM + 1)))
    return Service(address.host, address.fingerprint(), grids, "", address.url)


def _canonical(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())
