"""CSV tables: read as people and spreadsheets save them, written so that text stays text."""

import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...engines.errors import InputError
from .files import read_text

MAX_BYTES = 64 << 20
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_UNKNOWN = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=\D?\d)(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in ((".", "[, ']"), (",", "[. ']"))
}
_PLAIN_SIGNS = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")


@dataclass(frozen=True)
class Record:
    """One row, with what is needed to tell the user where a bad value is."""

    path: Path
    line: int
    cells: dict[str, str]
    decimal_mark: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, limit: float = math.inf) -> float | None:
        """The cell's value, of a size below `limit`; None if it is blank."""
        text = self.text(column).translate(_PLAIN_SIGNS).lower()
        if text in _UNKNOWN:
            return None
        if not _NUMBER[self.decimal_mark].fullmatch(text):
            raise self.error(
                column, f"Write a plain number such as 12{self.decimal_mark}5, or leave it blank."
            )
        if self.decimal_mark == ",":
            text = text.replace(".", "").replace(",", ".")
        value = float(re.sub("[, ']", "", text))
        if not math.isfinite(value) or abs(value) > limit:
            raise self.error(
                column, f"It must lie between -{limit:g} and {limit:g}; check its unit."
            )
        return value

    def error(self, column: str, cure: str) -> InputError:
        return InputError(
            f"{self.path}, line {self.line}: {column} is {self.text(column)[:60]!r}. {cure}"
        )


def read_table(
    path: Path,
    required: Collection[str],
    optional: Collection[str],
    numeric: Collection[str],
    end_column: str,
) -> list[Record]:
    """The rows under the header, without empty rows and comments. Other columns are dropped.

    If the table has `end_column`, rows that leave it blank were cut short, and are dropped too.
    """
    text = read_text(path, MAX_BYTES >> 20, "Check the path, or split a long flight in parts.")
    text = text.rstrip("\0")  # a power cut leaves zeros where the last block should be
    try:
        rows = list(_rows(path, text, required, {*required, *optional, end_column}, end_column))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}. Save it as CSV UTF-8.") from error
    mark = _decimal_mark(path, rows, numeric)
    return [Record(path, line, cells, mark) for line, cells in rows]


def number_cell(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def text_cell(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _rows(
    path: Path, text: str, required: Collection[str], known: set[str], end_column: str
) -> Iterator[tuple[int, dict[str, str]]]:
    lines = io.StringIO(text)
    header_line, delimiter, names = _header(path, text, required, known)
    reader = csv.reader(
        itertools.islice(lines, header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    line = header_line + 1
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} values under {len(names)} column names. "
                f"Put quotes around any value that contains {delimiter!r}."
            )
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name in known}
        if any("\n" in cell for cell in row.values()):
            raise InputError(f"{path}, line {line}: a quote is never closed. Close or remove it.")
        is_comment = len(cells) > 0 and cells[0].startswith("#") and not any(cells[1:])
        repeats_header = all(_column_name(cell) == name for name, cell in row.items())
        is_cut = end_column in names and not row.get(end_column)
        if any(row.values()) and not (is_comment or repeats_header or is_cut):
            yield line, row
        line = header_line + reader.line_num + 1


def _header(
    path: Path, text: str, required: Collection[str], known: set[str]
) -> tuple[int, str, list[str]]:
    """The line, delimiter and names of the early line that names the most known columns."""
    readings = [
        (line, delimiter, [_column_name(cell) for cell in cells])
        for line, content in enumerate(itertools.islice(io.StringIO(text), _MAX_TITLE_LINES), 1)
        for delimiter in _DELIMITERS
        for cells in csv.reader([content], delimiter=delimiter, skipinitialspace=True)
    ]
    line, delimiter, names = max(
        readings, key=lambda reading: len(known.intersection(reading[2])), default=(0, ",", [])
    )
    if not known.intersection(names):
        raise InputError(
            f"{path} has no header with the columns {', '.join(required)}. "
            "Put their names on the first line, and save the file as CSV UTF-8."
        )
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"{path}, line {line}: no column is named {', '.join(missing)}. Rename or add "
            "the column; its cells may be blank where the value is unknown."
        )
    if twice := sorted(name for name in known if names.count(name) > 1):
        raise InputError(f"{path}, line {line}: two columns are named {twice[0]}. Remove one.")
    return line, delimiter, names


def _column_name(cell: str) -> str:
    """`Roll (deg)` and `roll-deg` are both `roll_deg`."""
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def _decimal_mark(
    path: Path, rows: list[tuple[int, dict[str, str]]], numeric: Collection[str]
) -> str:
    """The mark of the first number that can be read in only one way."""
    doubt = None
    for line, cells in rows:
        for column in numeric:
            text = cells.get(column, "").translate(_PLAIN_SIGNS).lower()
            marks = [mark for mark, form in _NUMBER.items() if form.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
            if marks and "," in text and doubt is None:
                doubt = Record(path, line, cells, ".").error(
                    column, "The comma may mark decimals or thousands. Use a decimal point."
                )
    if doubt:
        raise doubt
    return "."
