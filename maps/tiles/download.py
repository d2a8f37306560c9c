"""Fetches tiles into the cache, a few at a time, and knows when to give up."""

import random
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from ...engines.errors import InputError
from .cache import TileCache
from .client import Client, Failure
from .content import Picture
from .grid import Tile

_SAMPLE = 64  # tiles from all over the area, which tell whether a zoom level has any ground
_FAILURES_IN_A_ROW = 8


def download(
    client: Client,
    fetch: Callable[[Tile], Picture | None],
    cache: TileCache,
    tiles: list[Tile],
    held: int,
    most_failures: int,
    report: Callable[[int], None],
) -> list[Failure]:
    """`held` counts the area's other tiles, already in the cache. Returns the failures borne."""
    # In random order the first answers speak for the whole area, and a run of failures for the
    # service rather than for one corner of it.
    unasked = iter(random.Random(0).sample(tiles, len(tiles)))
    failures: list[Failure] = []
    running: dict[Future[Picture | None], Tile] = {}
    done = in_a_row = 0
    with ThreadPoolExecutor(client.connections, "tiles") as pool:
        try:
            while True:
                room = client.connections - len(running) if held or done < _SAMPLE else 0
                running |= {pool.submit(fetch, tile): tile for tile in islice(unasked, room)}
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    tile, done = running.pop(future), done + 1
                    try:
                        picture, in_a_row = future.result(), 0
                        held = max(held + cache.add(tile, picture), 0) if picture else held
                    except Failure as failure:
                        failures.append(failure)
                        in_a_row += 1
                    if len(failures) > most_failures or in_a_row == _FAILURES_IN_A_ROW:
                        raise InputError(_giving_up(client.host, failures[-1], held))
                    if held:
                        report(done)
        except BaseException:
            client.cancel()
            raise
    return failures


def _giving_up(host: str, failure: Failure, held: int) -> str:
    kept = f": the {held:,} tiles fetched so far are kept" if held else ""
    return (
        f"The tile service {host} {failure}. Check the network, the address, and the key and its "
        f"quota, then run the same command again{kept}."
    )
