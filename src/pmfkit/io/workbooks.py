"""A workbook's sheet as a table. It has the same titles and totals as its CSV export, so it is read as one."""

import csv
import io
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from xml.etree import ElementTree

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import unpacking
from pmfkit.io.delimited import delimited_table
from pmfkit.io.options import FormatOptions
from pmfkit.io.table import Kind, Table
from pmfkit.io.terminal import first_line, quoted

_FORMULA = re.compile(rb'<c ([^>]*?)\br="([A-Z]+)(\d+)"([^>]*)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v>([^<]*))?')


def workbook_table(name: str, data: unpacking.Data, options: FormatOptions, wanted: str) -> Table:
    """Read one sheet of a workbook, by writing it out as CSV text. A cell merged down a column fills all its rows.

    Loading a column is an error if it has a formula with no stored value.
    """
    import python_calamine

    try:
        with python_calamine.load_workbook(io.BytesIO(data)) as book:
            merges = b"opendocument" not in data[:100]  # The library has none for ODS.
            sheets = {title: book.get_sheet_by_name(title, load_merged_cells=merges) for title in book.sheet_names}
            tables = [title for title, sheet in sheets.items() if sheet.width > 1 or title == options.sheet]
            title = unpacking.choose(name, tables, options.sheet, wanted, "sheet")
            sheet = sheets[title]
            above, left = sheet.start or (0, 0)
            rows = [list(map(_cell_text, row)) for row in sheet.to_python(preserve_errors=True)]
            for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else []:
                if top >= above and 0 <= column - left < sheet.width:
                    for row in rows[top - above + 1 : bottom - above + 1]:
                        row[column - left] = rows[top - above][column - left]
    except python_calamine.CalamineError as error:
        raise PmfkitError(f"cannot read {name} as a workbook: {first_line(error)}") from None
    text = io.StringIO()
    text.write("\n" * above)
    csv.writer(text, lineterminator="\n").writerows(rows)
    table = delimited_table(name, text.getvalue().encode(), replace(options, separator=","), wanted)

    totals = above + len(rows) if "totals" in table.skipped else None
    formulas = [
        (letters, row) for letters, row in _uncalculated(data, title) if row >= table.first_line and row != totals
    ]

    def load(part: int, columns: Mapping[int, Kind]) -> pl.DataFrame:
        for letters, row in formulas:
            column = _column_index(letters) - left
            if column in columns or (column >= table.width and not table.header):
                raise PmfkitError(
                    f"{name}, cell {letters}{row}: the formula has no stored value: "
                    "open the workbook in a spreadsheet, and save it again"
                )
        return table.load(part, columns)

    return replace(
        table, format=f"sheet {quoted(title)}", load=load, place=lambda row: table.place(row).replace("line", "row")
    )


def _column_index(letters: str) -> int:
    """Convert a spreadsheet's column letters to an index: A is 0, and AA is 26."""
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _cell_text(cell: object) -> str:
    """Return a cell as a CSV export would write it, with no ".0" on a whole number."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    text = str(getattr(cell, "value", cell))  # An error, such as #DIV/0!, holds its text.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _uncalculated(data: unpacking.Data, title: str) -> list[tuple[str, int]]:
    """Return the column and row of each formula in an xlsx sheet that a program wrote and no spreadsheet has run."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            book, links = archive.read("xl/workbook.xml"), archive.read("xl/_rels/workbook.xml.rels")
            sheet = next(s for s in ElementTree.fromstring(book).iterfind(".//{*}sheet") if s.get("name") == title)
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            target = next(r.attrib["Target"] for r in ElementTree.fromstring(links) if r.get("Id") == link)
            cells = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except zipfile.BadZipFile, KeyError, StopIteration, ElementTree.ParseError:  # Another kind of workbook.
        return []
    formulas = _FORMULA.findall(cells) if b"<f" in cells else []
    placeholders = b'fullCalcOnLoad="1"' in book and all(value in (b"", b"0") for *_, value in formulas)
    return [
        (letters.decode(), int(row))
        for before, letters, row, after, value in formulas
        if not (value or b't="str"' in before + after) or (placeholders and value)
    ]
