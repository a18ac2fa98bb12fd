"""Reading a table that says what each FCS file holds."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import pandas as pd

from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc.datasets._formats import existing
from ntsc.datasets._tables import MISSING, Rows, named_columns, table_of_text, tidy, typed

_FILE_COLUMN = re.compile(r"(fcs_?)?(file_?(name|path)?|path)s?|fcs(_?name)?|\$?fil")
_SHEET = "the sample sheet"


def annotations(sheet: PathLike | pd.DataFrame, files: list[Path], file_column: str | None) -> pd.DataFrame:
    """The sheet's other columns, with a row for each of `files`. Rows for other files are ignored."""
    source = sheet if isinstance(sheet, pd.DataFrame) else existing(sheet)
    table = table_of_text(source, partial(_header_row, file_column=file_column)).rename(columns=column_name)
    key = _file_columns(list(table), file_column)[0]
    # Row numbers often stand before the first name.
    table = table.loc[:, (table.columns != "").cumsum() > 0]
    lines = _lines_of(files, table, table.iloc[:, list(table).index(key)])
    table = named_columns(table.loc[lines], _SHEET).drop(columns=key).rename(columns={"file": "sheet_file"})
    return pd.DataFrame({name: _labels(column) for name, column in table.items()}).reset_index(drop=True)


def column_name(text: str) -> str:
    return re.sub(r"[\s/_-]+", "_", text.lower()).strip("_#")


def _file_columns(names: list[str], file_column: str | None) -> list[str]:
    if file_column is not None:
        return [name for name in names if name == column_name(file_column)]
    return sorted(filter(_FILE_COLUMN.fullmatch, names), key=lambda name: name != "file")


def _header_row(rows: Rows, file_column: str | None) -> int:
    for line, row in enumerate(rows):
        names = [name for name in map(column_name, row) if name]
        if len(names) > 1 and _file_columns(names, file_column):
            return line
    raise ValueError(
        f"The sample sheet has no header row with a column {file_column or 'file'!r} and at least one other. "
        "Give the column of file names that name, or pass its name as `file_column`."
    )


def _parts(path: str) -> list[str]:
    """A path's folders and name, in the form in which they are compared."""
    return re.split(r"[\\/]", re.sub(r"\.(fcs|lmd)$", "", tidy(path).casefold()))


def _lines_of(files: list[Path], table: pd.DataFrame, paths: pd.Series) -> list[int]:
    """For each file, the row with its name that agrees with most of its folders."""
    by_name: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for line, parts in zip(paths.index, map(_parts, paths), strict=True):
        by_name[parts[-1]][line] = parts
    if absent := [file.name for file in files if _parts(file.name)[-1] not in by_name]:
        raise ValueError(
            f"The sample sheet has no row for {listed(absent, 5)}. It lists {listed(filter(None, paths), 5)}. "
            "Add the rows, or leave out those files."
        )
    lines = []
    for file in files:
        ours = _parts(str(file))
        agreement = {
            line: max(n for n in range(1, len(theirs) + 1) if theirs[-n:] == ours[-n:])
            for line, theirs in by_name[ours[-1]].items()
        }
        line, *rivals = (line for line, n in agreement.items() if n == max(agreement.values()))
        for rival in rivals:
            if list(table.loc[rival]) != list(table.loc[line]):
                raise ValueError(f"Rows {line} and {rival} of the sample sheet differ on '{file.name}'. Remove one.")
        lines.append(line)
    if len(set(lines)) < len(files):
        raise ValueError("Several files have the same name. In the sample sheet, put the folder before each name.")
    return lines


def _labels(column: pd.Series) -> pd.Series:
    """Numbers if they stay distinct as such; otherwise labels, so that 1.1 and 1.10 stay apart."""
    texts = column.mask(column.isin(MISSING))
    values = typed(column, _SHEET)
    if pd.api.types.is_numeric_dtype(values) and values.nunique() == texts.nunique():
        return values
    return distinct_labels(texts, _SHEET)


def distinct_labels(texts: pd.Series, what: str) -> pd.Series:
    """The column as categories, unless two differ in letter case alone."""
    spellings: dict[str, str] = {}
    for text in map(str, texts.dropna().unique()):
        if (first := spellings.setdefault(text.casefold(), text)) != text:
            raise ValueError(
                f"The column {texts.name!r} of {what} has both {first!r} and {text!r}. "
                "Spell them alike, or make them differ by more than letter case."
            )
    return texts.astype("category")
