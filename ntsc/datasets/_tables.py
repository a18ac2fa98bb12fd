"""The one reader of tables, as people and spreadsheets save them: sample sheets, cells, features and queries."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc.datasets._formats import existing, reading

type Rows = list[list[str]]
type HeaderFinder = Callable[[Rows], int]

HEAD_ROWS = 200
"""The separator and the header are told from this many rows."""
MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"}
# Full-width forms and the minus sign become ASCII. NUL, which HDF5 cannot store, and invisible marks go.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: 45, 0: None, 0x200B: None, 0xFEFF: None}


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a UTF-8 text table or an ``.xlsx`` workbook, or say what is unclear about it.

    Columns keep their names, and a first one without a name is called ``index``. A column is numeric if all its values
    are plain numbers, so that 007 and dates stay text. Rows are indexed by their number in the file.
    """
    path = existing(path)
    table = table_of_text(path, _first_full_row, parse_fractions=True)
    blank = table.eq("") | table.isna()
    # Notes below the table: after an empty row, and in the first column only.
    only_notes = blank.iloc[:, 1:].all(axis=1)[::-1].cummin()[::-1] & (table.shape[1] > 1)
    below_table = (only_notes & blank.all(axis=1)).cummax()
    repeats_header = table.eq(list(table.columns)).all(axis=1)
    table = table[~(blank.all(axis=1) | below_table | repeats_header)]
    if len(table) and any(str(value).lower().rstrip(":") in ("total", "grand total") for value in table.iloc[-1, :2]):
        table = table.iloc[:-1]
    table = named_columns(table.set_axis([table.columns[0] or "index", *table.columns[1:]], axis=1), f"'{path.name}'")
    if "index" in table and table["index"].eq("").all():
        del table["index"]
    return pd.DataFrame({name: typed(column, f"'{path.name}'") for name, column in table.items()})


def table_of_text(
    source: Path | pd.DataFrame, find_header: HeaderFinder, *, parse_fractions: bool = False
) -> pd.DataFrame:
    """The rows below the header, indexed by their number, as tidied text. `find_header` may raise a ValueError.

    With `parse_fractions`, columns of decimal fractions may be floats already, which is many times quicker.
    """
    if isinstance(source, pd.DataFrame):
        table = source.reset_index(drop=source.index.name is None or source.index.name in source)
        grids = [[list(table.columns), *table.astype(object).to_numpy().tolist()]]
    elif source.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"Save '{source.name}' as .xlsx or CSV: {source.suffix} files are not read.")
    elif source.suffix.lower() in (".xlsx", ".xlsm"):
        with reading(source, "an Excel workbook"):
            worksheets = pd.read_excel(source, sheet_name=None, header=None, dtype=object, keep_default_na=False)
        grids = [worksheet.to_numpy().tolist() for worksheet in worksheets.values()]
    else:
        try:
            return _delimited(source, find_header, parse_fractions=parse_fractions)
        except UnicodeDecodeError:
            raise ValueError(f"'{source.name}' is not UTF-8. Save it as 'CSV UTF-8' or .xlsx.") from None
        except (csv.Error, pd.errors.ParserError) as error:
            raise ValueError(f"'{source.name}' has an open quote or a row that is too long ({error}).") from None
    grids.sort(key=lambda grid: not grid or len(grid[0]) < 2)
    chosen, row, header = _first_with_header([grid[:HEAD_ROWS] for grid in grids], find_header)
    return _labelled(pd.DataFrame(grids[chosen][row + 1 :], columns=range(len(header)), dtype=object), header, row)


def _delimited(path: Path, find_header: HeaderFinder, *, parse_fractions: bool) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:

        def first_rows(separator: str, count: int) -> Rows:
            file.seek(0)
            return list(islice(csv.reader(file, delimiter=separator, skipinitialspace=True), count))

        stated = re.fullmatch(r'"?sep=(.)"?\1*\n', file.readline(), re.IGNORECASE)
        heads = {separator: first_rows(separator, HEAD_ROWS) for separator in (stated[1] if stated else "\t;|,")}
        if stated:
            heads[stated[1]][0] = []
        separators = sorted(heads, key=lambda separator: (-_regularity(heads[separator]), separator == ","))
        chosen, row, header = _first_with_header([heads[separator] for separator in separators], find_header)
        head = heads[separators[chosen]]
        columns = range(max(map(len, head)))
        decimal, fractions = _fraction_columns(head[row + 1 :] if parse_fractions and len(head) == HEAD_ROWS else [])
        first_rows(separators[chosen], row + 1)
        body = pd.read_csv(
            file,
            sep=separators[chosen],
            names=columns,
            dtype={column: object for column in columns if column not in fractions},
            decimal=decimal,
            keep_default_na=False,
            na_values=dict.fromkeys(fractions, tuple(MISSING)),
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    return _labelled(body, header + [""] * (len(columns) - len(header)), row)


def _regularity(rows: Rows) -> int:
    """How many rows a separator splits into the same number of fields."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _fraction_columns(rows: Rows) -> tuple[str, set[int]]:
    """The decimal mark, and the columns that show it where it cannot be a mark of thousands."""
    found: dict[str, set[int]] = {".": set(), ",": set()}
    for row in rows:
        for column, text in enumerate(row):
            if match := re.fullmatch(r"-?(?:0(?=[.,])|\d+(?![.,]\d{3}$))([.,])\d+", text):
                found[match[1]].add(column)
    return max(found.items(), key=lambda item: len(item[1]))


def _first_with_header(readings: list[list[list[Any]]], find_header: HeaderFinder) -> tuple[int, int, list[str]]:
    """The first reading that has a header, the header's row, and the header."""
    errors = []
    for chosen, grid in enumerate(readings):
        rows = [[tidy(value) for value in row] for row in grid]
        try:
            row = find_header(rows)
        except ValueError as error:
            errors.append(error)
        else:
            return chosen, row, rows[row]
    raise errors[0]


def _first_full_row(rows: Rows) -> int:
    """Titles are narrower than the table."""
    widths = {line: max(i for i, text in enumerate(row) if text) for line, row in enumerate(rows) if any(row)}
    if not widths:
        raise ValueError("The table is empty. It needs a row of column names, and values below it.")
    counts = Counter(widths.values())
    usual = max(counts, key=lambda width: (counts[width], width))
    first = next(line for line, width in widths.items() if width >= usual)
    above = [line for line in widths if line < first]
    # Numbers in it suggest rows that are wider than their header, which is reported later.
    has_numbers = any(map(is_number, rows[first]))
    return above[-1] if above and has_numbers else first


def _labelled(body: pd.DataFrame, header: list[str], header_row: int) -> pd.DataFrame:
    for name, column in body.items():
        if not pd.api.types.is_float_dtype(column):
            body[name] = pd.Series([tidy(value) for value in column], dtype=object)
    return body.set_axis(header, axis=1).set_axis(body.index + header_row + 2)


def tidy(value: Any) -> str:
    """A value as text, without differences that a reader cannot see."""
    if isinstance(value, str) and value.isascii() and value.isalnum():
        return value
    return "" if pd.isna(value) else " ".join(unicodedata.normalize("NFC", str(value)).translate(_PLAIN).split())


def named_columns(table: pd.DataFrame, what: str) -> pd.DataFrame:
    """Drop the columns that have no name, unless values would be lost, and refuse names that repeat."""
    unnamed = table.columns == ""
    filled = table.loc[:, unnamed].fillna("").ne("").any(axis=1)
    if filled.any():
        stray = [value for value in table.loc[filled.idxmax(), unnamed].dropna() if value != ""]
        raise ValueError(
            f"Row {filled.idxmax()} of {what} has {listed(stray)} under no column name. Name the column, or put quotes "
            "around values that contain the separator, such as numbers with a decimal comma."
        )
    table = table.loc[:, ~unnamed]
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise ValueError(f"There are several columns called {listed(repeated.unique())} in {what}. Rename them.")
    return table


def typed(column: pd.Series, what: str) -> pd.Series:
    """Numbers if all values are plain numbers, with a decimal point or else a decimal comma. Otherwise text."""
    if pd.api.types.is_float_dtype(column):
        return column
    column = column.mask(column.isin(MISSING))
    texts = column.dropna().unique().tolist()
    if not all(map(is_number, texts)):
        return column
    readings = [[_number(text, *marks) for text in texts] for marks in (".,", ",.")]
    complete = [numbers for numbers in readings if None not in numbers]
    with_comma = [text for text in texts if "," in text]
    if with_comma and len(complete) != 1:
        raise ValueError(
            f"In the column {column.name!r} of {what}, the comma in {with_comma[0]!r} could mark "
            "thousands or decimals. Write numbers with a decimal point and no thousands separator."
        )
    return pd.to_numeric(column.map(dict(zip(texts, complete[0], strict=True)))) if complete else column


def is_number(text: str) -> bool:
    return _number(text, ".", ",") is not None or _number(text, ",", ".") is not None


def _number(text: str, decimal: str, thousands: str) -> float | None:
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{thousands} ']\d{{3}}){{1,4}}"
    # 1E5 is a plate's well.
    if not re.fullmatch(rf"[+-]?(({whole})?[{decimal}]\d+([eE][+-]?\d+)?|({whole})([eE][+-]\d+)?)", text):
        return None
    plain = re.sub(f"[{thousands} ']", "", text).replace(decimal, ".")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
