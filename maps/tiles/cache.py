"""The tiles of one zoom level of one service, kept on disk so that a download resumes."""

import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...engines.errors import InputError
from .content import Picture
from .grid import Tile

FORMAT_VERSION = 1
MAX_AGE_S = 90 * 86_400  # services renew their imagery

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS tiles (
    row, col, width_px, height_px, fetched_s, digest, content, PRIMARY KEY (row, col)
);
CREATE INDEX IF NOT EXISTS tiles_by_digest ON tiles (digest);
CREATE TABLE IF NOT EXISTS placards (digest PRIMARY KEY);
"""


class TileCache:
    """Holds ground and nothing else: a tile that was missing or failed is asked for again."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def held(self, tiles: Iterable[Tile]) -> dict[Tile, bytes]:
        """The digests of those that are fresh and undamaged."""
        query = "SELECT digest, content FROM tiles WHERE row = ? AND col = ? AND fetched_s > ?"
        oldest_s = time.time() - MAX_AGE_S
        return {
            tile: digest
            for tile in tiles
            for digest, content in self._database.execute(query, (*tile, oldest_s))
            if digest == _digest(content)
        }

    def read(self, tile: Tile) -> bytes:
        query = "SELECT content FROM tiles WHERE row = ? AND col = ?"
        content: bytes = self._database.execute(query, tile).fetchone()[0]
        return content

    def add(self, tile: Tile, picture: Picture) -> int:
        """Returns the change in the number of tiles held.

        Ground never repeats byte for byte. What does is a placard, and its first copy goes too.
        """
        digest, run = _digest(picture.content), self._database.execute
        with self._database:
            run("DELETE FROM tiles WHERE row = ? AND col = ?", tile)
            if not picture.plain:
                twins = run("DELETE FROM tiles WHERE digest = ?", (digest,)).rowcount
                if twins or run("SELECT 1 FROM placards WHERE digest = ?", (digest,)).fetchone():
                    run("INSERT OR IGNORE INTO placards VALUES (?)", (digest,))
                    return -twins
            values = (*tile, *picture.size_px, time.time(), digest, picture.content)
            run("INSERT INTO tiles VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        return 1

    def keep_usual_size(self) -> tuple[int, int]:
        """The width and height of most tiles. Any of another size is an error's picture."""
        sizes = Counter(self._database.execute("SELECT width_px, height_px FROM tiles"))
        usual_px: tuple[int, int] = sizes.most_common(1)[0][0] if sizes else (0, 0)
        with self._database:
            self._database.execute(
                "DELETE FROM tiles WHERE (width_px, height_px) != (?, ?)", usual_px
            )
        return usual_px


@contextmanager
def open_cache(folder: Path, name: str) -> Iterator[TileCache]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.v{FORMAT_VERSION}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.executescript(_SCHEMA)
            yield TileCache(database)
    except sqlite3.Error as error:
        raise InputError(
            f"The tile cache {path} cannot be used ({error}). Make room on its disk, delete it, "
            "or name another folder with --tile-cache."
        ) from error


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
