"""Reads a WMTS 1.0 capabilities document."""

import math
import re
from dataclasses import replace
from urllib.parse import quote, urlencode, urljoin, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pyproj import CRS
from pyproj.exceptions import ProjError

from ...engines.errors import InputError
from .address import Address
from .client import Client, Failure
from .grid import EQUATOR_M, WEB_MERCATOR, TileGrid
from .service import PLACEHOLDER, Service

_PIXEL_M = 0.00028  # the standard's nominal pixel, which turns a scale into a resolution
_PIXEL_AT_96_DPI_M = 0.0254 / 96
_WEB_MERCATOR_CODES = ("3857", "900913", "3785", "102100", "102113")
_FORMATS = ("jpeg", "jpg", "png", "webp")  # the first is the smallest
_HREF = "{http://www.w3.org/1999/xlink}href"
_LAYERS_SHOWN = 20
_MAX_CREDIT = 500


def wmts_service(
    address: Address,
    client: Client,
    layer: str | None,
    place_deg: tuple[float, float],
    lossless: bool,
) -> Service:
    """The layer on a grid that covers `place_deg`."""
    root = _capabilities(address, client)
    chosen = _choose_layer(root, address, layer or address.parameter("layer"))
    try:
        set_name, grids = _choose_grids(root, chosen, address, place_deg)
        template = _template(root, chosen, set_name, address, lossless)
    except (ValueError, LookupError, ArithmeticError):
        raise InputError(
            f"The WMTS capabilities of {address.host} are incomplete, or offer no "
            f"{'PNG' if lossless else 'JPEG, PNG or WebP'} tiles of this layer. Choose another "
            "layer, or give an XYZ address of the service."
        ) from None
    words = [
        _text(root, "ServiceProvider/ProviderName"),
        _text(chosen, "Title"),
        _text(root, "ServiceIdentification/AccessConstraints"),
    ]
    credit = address.scrub("; ".join(w for w in words if w.lower() not in ("", "none")))
    fingerprint = address.fingerprint(
        _text(chosen, "Identifier"), set_name, repr(_dimensions(chosen, address))
    )
    return Service(address.host, fingerprint, grids, credit[:_MAX_CREDIT], template)


def _capabilities(address: Address, client: Client) -> Element:
    def parse(content: bytes) -> Element:
        try:
            root = ElementTree.fromstring(content)
        except (ElementTree.ParseError, ValueError, LookupError):
            root = None
        if root is None or root.find("{*}Contents/{*}Layer") is None:
            raise Failure("sends something other than WMTS capabilities", lasting=True)
        return root

    url = address.url
    if not (address.parameter("request") or urlsplit(url).path.lower().endswith(".xml")):
        service = "" if address.parameter("service") else "SERVICE=WMTS&"
        url = _with_query(url, f"{service}REQUEST=GetCapabilities")
    try:
        if (root := client.get(url, parse)) is None:
            raise Failure("has nothing at that address")
    except Failure as failure:
        raise InputError(
            f"The tile service {address.host} {failure}. Check the network and the key, and give "
            "the address of WMTS capabilities, or one with {z}, {x} and {y} ({-y} for TMS)."
        ) from None
    return root


def _choose_layer(root: Element, address: Address, wanted: str | None) -> Element:
    layers = {_text(each, "Identifier"): each for each in root.iterfind("{*}Contents/{*}Layer")}
    if wanted is None and len(layers) == 1:
        wanted = next(iter(layers))
    if wanted not in layers:
        names = address.scrub(", ".join(list(layers)[:_LAYERS_SHOWN]))
        raise InputError(
            f"Choose one of the {len(layers)} layers of {address.host} with --layer, or with "
            f"layer=NAME in its address: {names}{', ...' * (len(layers) > _LAYERS_SHOWN)}."
        )
    return layers[wanted]


def _choose_grids(
    root: Element, layer: Element, address: Address, place_deg: tuple[float, float]
) -> tuple[str, tuple[TileGrid, ...]]:
    linked = {_text(link, "TileMatrixSet") for link in layer.iterfind("{*}TileMatrixSetLink")}
    sets = [
        each
        for each in root.iterfind("{*}Contents/{*}TileMatrixSet")
        if _text(each, "Identifier") in linked
    ]
    # Web Mercator first, as it needs no change of datum.
    for matrix_set in sorted(sets, key=lambda each: _crs_name(each) != WEB_MERCATOR):
        try:
            grids = [_grid(m, _crs_name(matrix_set)) for m in matrix_set.iterfind("{*}TileMatrix")]
            grids.sort(key=lambda grid: -grid.span[0] / grid.tile_width_px)
            if math.isfinite(grids[-1].gsd_m(*place_deg)):
                return _text(matrix_set, "Identifier"), tuple(grids)
        except ProjError:
            continue
    raise InputError(
        f"The layer at {address.host} has no grid of tiles that covers "
        f"{place_deg[0]:.4f}, {place_deg[1]:.4f}. Check the area, or choose another layer."
    )


def _crs_name(matrix_set: Element) -> str:
    """Servers spell a code in many ways, such as urn:ogc:def:crs:EPSG:6.18:3:3857."""
    code = re.split("[:/]", _text(matrix_set, "SupportedCRS"))[-1]
    if code in _WEB_MERCATOR_CODES:
        return WEB_MERCATOR
    return "OGC:CRS84" if code in ("CRS84", "84") else f"EPSG:{code}"


def _grid(matrix: Element, crs_name: str) -> TileGrid:
    crs = CRS(crs_name)
    x, y = map(float, _text(matrix, "TopLeftCorner").split())
    first, second = crs.axis_info[:2]
    # The corner is in the system's own order of axes, though some put longitude first anyway.
    swapped = first.direction == "north" and second.direction == "east"
    if (swapped and not (crs.is_geographic and abs(x) > 90)) or (crs.is_geographic and y < -90):
        x, y = y, x
    unit_m = EQUATOR_M / 360 if crs.is_geographic else first.unit_conversion_factor
    pixel = float(_text(matrix, "ScaleDenominator")) * _PIXEL_M / unit_m
    width_px, height_px, columns, rows = (
        int(_text(matrix, name))
        for name in ("TileWidth", "TileHeight", "MatrixWidth", "MatrixHeight")
    )
    if crs_name == WEB_MERCATOR or crs.is_geographic:
        # A scale rounded to six figures is tens of metres out on the far side of the world.
        world_px = (360 if crs.is_geographic else EQUATOR_M) / pixel
        exact_px = 2.0 ** round(math.log2(world_px))
        # Some state their scales at 96 dpi, and so would seem to go more than once round the Earth.
        at_96_dpi_px = world_px * _PIXEL_M / _PIXEL_AT_96_DPI_M
        readings_px = [world_px, at_96_dpi_px] if columns * width_px == exact_px else [world_px]
        if any(math.isclose(each_px, exact_px, rel_tol=2e-5) for each_px in readings_px):
            pixel *= world_px / exact_px
    span = pixel * width_px, pixel * height_px
    if not min(span) > 0:
        raise ValueError
    grid = TileGrid(_text(matrix, "Identifier"), crs_name, (x, y), span, columns, rows, width_px)
    usual = TileGrid.web_mercator(0)
    is_usual = crs_name == WEB_MERCATOR and math.dist(grid.corner, usual.corner) < 1
    return replace(grid, corner=usual.corner) if is_usual else grid


def _template(
    root: Element, layer: Element, set_name: str, address: Address, lossless: bool
) -> str:
    """With {z}, {x} and {y} left to fill."""
    styles = sorted(layer.iterfind("{*}Style"), key=lambda each: each.get("isDefault") != "true")
    fixed = {
        "layer": _text(layer, "Identifier"),
        "style": _text(styles[0], "Identifier") if styles else "default",
        "tilematrixset": set_name,
        **_dimensions(layer, address),
    }
    wanted = ("png",) if lossless else _FORMATS
    resources = [
        each.attrib["template"]
        for name in wanted
        for each in layer.iterfind("{*}ResourceURL[@resourceType='tile']")
        if name in each.get("format", "")
    ]
    if resources:
        values = {name: quote(value, safe=":") for name, value in fixed.items()}
        values |= {"tilematrix": "{z}", "tilerow": "{y}", "tilecol": "{x}"}
        url = PLACEHOLDER.sub(lambda found: values[found[1].lower()], resources[0])
    else:
        formats = [(each.text or "").strip() for each in layer.iterfind("{*}Format")]
        fixed["format"] = [each for name in wanted for each in formats if name in each][0]  # noqa: RUF015
        getter = root.find(".//{*}Operation[@name='GetTile']//{*}Get")
        query = urlencode({name.upper(): value for name, value in fixed.items()})
        url = _with_query(
            address.url.partition("?")[0] if getter is None else getter.attrib[_HREF],
            f"SERVICE=WMTS&REQUEST=GetTile&VERSION=1.0.0&{query}"
            "&TILEMATRIX={z}&TILEROW={y}&TILECOL={x}",
        )
    return address.lend_keys(urljoin(address.url, url))


def _dimensions(layer: Element, address: Address) -> dict[str, str]:
    """Such as the year of the imagery: as in the user's address, or else the default."""
    return {
        name: address.parameter(name) or _text(each, "Default") or _text(each, "Value")
        for each in layer.iterfind("{*}Dimension")
        for name in [_text(each, "Identifier").lower()]
    }


def _with_query(url: str, query: str) -> str:
    return f"{url.rstrip('?&')}{'&' if urlsplit(url).query else '?'}{query}"


def _text(element: Element, path: str) -> str:
    return (element.findtext("{*}" + path.replace("/", "/{*}")) or "").strip()
