"""Reading a table that says what each FCS file holds."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc.datasets._formats import existing, reading

Rows = list[list[str]]

_FILE_COLUMN = re.compile(r"(fcs_?)?(file_?(name|path)?|path)s?|fcs(_?name)?|\$?fil")
_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"}
# Full-width forms become ASCII, and NUL, which HDF5 cannot store, goes.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0: None}


def annotations(sheet: PathLike | pd.DataFrame, files: list[Path], file_column: str | None) -> pd.DataFrame:
    """The sheet's other columns, with a row for each of `files`. Rows for other files are ignored."""
    header, rows, position, first_line = _find_table(sheet, file_column)
    by_name = defaultdict(list)
    for line, row in enumerate(rows, first_line):
        row += [""] * (len(header) - len(row))
        by_name[_parts(row[position])[-1]].append((line, row))
    if absent := [file.name for file in files if _parts(file.name)[-1] not in by_name]:
        raise ValueError(
            f"The sample sheet has no row for {listed(absent, 5)}. It lists "
            f"{listed((row[position] for row in rows if row[position]), 5)}. Add the rows, or leave out those files."
        )
    chosen = [_row_for(file, by_name[_parts(file.name)[-1]], position) for file in files]
    if len({line for line, _ in chosen}) < len(files):
        raise ValueError("Several files have the same name. In the sample sheet, put the folder before each name.")
    for line, row in chosen:
        if stray := [value for i, value in enumerate(row) if value and i > position and not "".join(header[i : i + 1])]:
            raise ValueError(
                f"Row {line} of the sample sheet has {listed(stray)} under no column name. "
                "Name the column, or put quotes around values that contain the separator."
            )
    columns = {name: [row[i] for _, row in chosen] for i, name in enumerate(header) if name and i != position}
    return pd.DataFrame({name: _typed(name, values) for name, values in columns.items()}, index=range(len(files)))


def _find_table(sheet: PathLike | pd.DataFrame, file_column: str | None) -> tuple[list[str], Rows, int, int]:
    """The column names, the rows below them, the place of the file names, and the first of those rows' number."""
    wanted = _FILE_COLUMN if file_column is None else re.compile(re.escape(_column_name(file_column)))
    for grid in _readings(sheet):
        for line, row in enumerate(grid):
            header = [_column_name(value) for value in row]
            names = [name for name in header if name]
            places = [i for i, name in enumerate(header) if wanted.fullmatch(name)]
            if not places or len(names) < 2:
                continue
            position = header.index("file") if "file" in header and file_column is None else places[0]
            if repeated := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"The sample sheet has several columns called {listed(repeated)}. Rename them.")
            header = ["sheet_file" if name == "file" and i != position else name for i, name in enumerate(header)]
            return header, grid[line + 1 :], position, line + 2
    raise ValueError(
        f"The sample sheet has no header row with a column {file_column or 'file'!r} and at least one other. "
        "Give the column of file names that name, or pass its name as `file_column`."
    )


def _readings(sheet: PathLike | pd.DataFrame) -> Iterator[Rows]:
    """The sheet as rows of text: once for each worksheet, or for each separator that it might use."""
    if isinstance(sheet, pd.DataFrame):
        table = sheet.reset_index(drop=sheet.index.name is None or sheet.index.name in sheet)
        yield _as_text([list(table.columns), *table.astype(object).to_numpy().tolist()])
        return
    path = existing(sheet)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"Save the sample sheet '{path.name}' as .xlsx or CSV: {path.suffix} files are not read.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        with reading(path, "an Excel workbook"):
            worksheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
        yield from (_as_text(table.to_numpy().tolist()) for table in worksheets.values())
        return
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"The sample sheet '{path.name}' is not UTF-8. Save it as 'CSV UTF-8' or .xlsx.") from None
    for separator in "\t;,|":
        with reading(path, "a CSV or TSV file"):
            rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        yield _as_text(rows)


def _as_text(rows: list[list]) -> Rows:
    return [
        [
            "" if pd.isna(value) else " ".join(unicodedata.normalize("NFC", str(value)).translate(_PLAIN).split())
            for value in row
        ]
        for row in rows
    ]


def _column_name(text: str) -> str:
    return re.sub(r"[\s/_-]+", "_", text.lower()).strip("_#")


def _parts(path: str) -> list[str]:
    """A path's folders and name, in the form in which they are compared."""
    text = " ".join(unicodedata.normalize("NFC", path).translate(_PLAIN).split()).casefold()
    return re.split(r"[\\/]", text.removesuffix(".fcs"))


def _row_for(file: Path, candidates: list[tuple[int, list[str]]], position: int) -> tuple[int, list[str]]:
    """Of the rows with this file's name, the one that agrees with most of its folders."""
    ours = _parts(str(file))

    def agreement(row: list[str]) -> int:
        theirs = _parts(row[position])
        return max(n for n in range(1, len(theirs) + 1) if theirs[-n:] == ours[-n:])

    most = max(agreement(row) for _, row in candidates)
    (line, row), *rivals = (candidate for candidate in candidates if agreement(candidate[1]) == most)
    for other_line, other in rivals:
        if other != row:
            raise ValueError(f"Rows {line} and {other_line} of the sample sheet differ on '{file.name}'. Remove one.")
    return line, row


def _typed(name: str, texts: list[str]) -> pd.Series:
    """Numbers if all are plain numbers that stay distinct; otherwise labels, so that 007 and 1.10 stay as they are."""
    values = pd.Series([None if text in _MISSING else text for text in texts], dtype=object)
    distinct = values.dropna().unique().tolist()
    numbers = _numbers(name, distinct)
    if numbers is not None and len(set(numbers)) == len(distinct):
        return pd.to_numeric(values.map(dict(zip(distinct, numbers, strict=True))))
    spellings: dict[str, str] = {}
    for text in distinct:
        if (first := spellings.setdefault(text.casefold(), text)) != text:
            raise ValueError(
                f"The sample sheet's column {name!r} has both {first!r} and {text!r}. "
                "Spell them alike, or make them differ by more than letter case."
            )
    return pd.Series(pd.Categorical(values))


def _numbers(name: str, texts: list[str]) -> list[float] | None:
    """The texts as numbers, with a decimal point or else a decimal comma; None if any is not a number."""
    by_point, by_comma = ([_number(text, *marks) for text in texts] for marks in (".,", ",."))
    if any(first is None and second is None for first, second in zip(by_point, by_comma, strict=True)):
        return None
    complete = [[n for n in numbers if n is not None] for numbers in (by_point, by_comma) if None not in numbers]
    with_comma = [text for text in texts if "," in text]
    if with_comma and len(complete) != 1:
        raise ValueError(
            f"In the sample sheet's column {name!r}, the comma in {with_comma[0]!r} could mark "
            "thousands or decimals. Write numbers with a decimal point and no thousands separator."
        )
    return complete[0] if complete else None


def _number(text: str, decimal: str, thousands: str) -> float | None:
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{thousands} ]\d{{3}}){{1,4}}"
    if not re.fullmatch(rf"[+-]?(({whole})([{decimal}]\d+)?|[{decimal}]\d+)([eE][+-]\d+)?", text):
        return None
    plain = text.replace(thousands, "").replace(" ", "").replace(decimal, ".")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
